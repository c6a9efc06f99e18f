//! A file that is being written. It gets its real name whole, or not at all.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use data_encoding::HEXLOWER;
use doberman_host::{DIRECTORY_MODE, Directory};
use doberman_images::Digest;
use sha2::{Digest as _, Sha256};

pub const PRIVATE_FILE: u32 = 0o600;
pub const PRIVATE_DIRECTORY: u32 = 0o700;

pub const DRAFT_PREFIX: &str = ".doberman-draft";

/// Dropping it removes it.
pub struct Draft {
    directory: Arc<Directory>,
    /// None once it has been moved into place.
    name: Option<String>,
    file: BufWriter<File>,
    sha256: Sha256,
}

impl Draft {
    pub fn new(directory: Arc<Directory>) -> io::Result<Self> {
        let name = unused_name(DRAFT_PREFIX)?;
        let file = directory.create_file(&name, PRIVATE_FILE)?;
        Ok(Self {
            directory,
            name: Some(name),
            file: BufWriter::new(file),
            sha256: Sha256::new(),
        })
    }

    /// Waits until what was written would survive a crash of the host.
    pub fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.file.get_ref().sync_data()
    }

    pub fn digest(&self) -> io::Result<Digest> {
        digest_of(self.sha256.clone())
    }

    /// Moves it to `name` beneath `top`. A file, link or pipe of that name is replaced, never opened.
    pub fn place(mut self, top: &Directory, name: &Path, mode: u32) -> io::Result<()> {
        let parent = create_parent(top, name)?;
        let last = name.file_name().unwrap_or_default();
        match self.rename(&parent, last, mode) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                let parent = Arc::new(parent);
                let mut copy = Self::new(Arc::clone(&parent))?;
                self.file.rewind()?;
                io::copy(self.file.get_mut(), copy.file.get_mut())?;
                copy.rename(&parent, last, mode)
            }
            renamed => renamed,
        }
    }

    fn rename(&mut self, parent: &Directory, new_name: &OsStr, mode: u32) -> io::Result<()> {
        self.file.flush()?;
        let permissions = Permissions::from_mode(mode);
        self.file.get_ref().set_permissions(permissions)?;
        if let Some(name) = &self.name {
            self.directory.rename(name, parent, new_name)?;
        }
        self.name = None;
        Ok(())
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        self.sha256.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = self.directory.remove_file(name);
        }
    }
}

pub fn digest_of(hasher: Sha256) -> io::Result<Digest> {
    let hex = HEXLOWER.encode(&hasher.finalize());
    format!("sha256:{hex}").parse().map_err(io::Error::other)
}

/// A file without a name, for what is too large for memory.
pub fn scratch_file(directory: &Directory) -> io::Result<File> {
    let name = unused_name(DRAFT_PREFIX)?;
    let file = directory.create_file(&name, PRIVATE_FILE)?;
    directory.remove_file(&name)?;
    Ok(file)
}

/// A name that no workspace or guest can have foreseen.
pub fn unused_name(prefix: &str) -> io::Result<String> {
    Ok(format!("{prefix}-{:016x}", getrandom::u64()?))
}

/// Opens the directory that is to hold `name`, and makes it if it is missing.
pub fn create_parent(top: &Directory, name: &Path) -> io::Result<Directory> {
    let parent = name.parent().unwrap_or(name);
    match top.directory(parent) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            top.create_directories(parent, DIRECTORY_MODE)
        }
        opened => opened,
    }
}
