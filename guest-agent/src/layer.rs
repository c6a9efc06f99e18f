//! Sends the changes to the root file system to the host, as an OCI layer.
//!
//! The changes are the overlay's upper directory, which marks a deleted file with a 0:0 device and a
//! replaced directory with an attribute. A layer marks both with files named `.wh.*`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use doberman_protocol::{Error, Stream};
use tar::{EntryType, Header};
use tokio::io::{AsyncWrite, AsyncWriteExt};

const CHUNK: u64 = 256 << 10;
const TAR_BLOCK: usize = 512;

/// A failure drops the stream without a shutdown, which the host sees as a cut.
pub async fn serve(mut stream: Stream, changes: &Path) -> Result<(), Error> {
    send(&mut stream, changes).await?;
    Ok(stream.shutdown().await?)
}

async fn send(output: &mut (impl AsyncWrite + Unpin), changes: &Path) -> io::Result<()> {
    let mut layer = Layer {
        archive: tar::Builder::new(Vec::new()),
        linked: HashMap::new(),
    };
    let mut directories = vec![PathBuf::new()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(changes.join(&directory))? {
            let entry = entry?;
            let (name, metadata) = (directory.join(entry.file_name()), entry.metadata()?);
            let mut left = layer.describe(&entry.path(), &name, &metadata)?;
            let pending = layer.archive.get_mut();
            if left > 0 {
                let (mut file, padding) = (
                    File::open(entry.path())?,
                    left.next_multiple_of(TAR_BLOCK as u64) - left,
                );
                while left > 0 {
                    output.write_all(pending).await?;
                    pending.clear();
                    match (&mut file).take(left.min(CHUNK)).read_to_end(pending)? {
                        0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                        length => left -= length as u64,
                    }
                }
                io::repeat(0).take(padding).read_to_end(pending)?;
            }
            if metadata.is_dir() {
                directories.push(name);
            }
        }
    }
    output.write_all(&layer.archive.into_inner()?).await
}

struct Layer {
    /// Holds only what has not been sent yet.
    archive: tar::Builder<Vec<u8>>,
    /// The first name of each file that has several.
    linked: HashMap<u64, PathBuf>,
}

impl Layer {
    /// Appends a file's headers, and returns how many bytes of content must follow.
    fn describe(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> io::Result<u64> {
        let kind = metadata.file_type();
        if kind.is_char_device() && metadata.rdev() == 0 {
            let mut marker = OsString::from(".wh.");
            marker.push(name.file_name().unwrap_or_default());
            return self.mark(&name.with_file_name(marker)).map(|()| 0);
        }
        // A socket is dead without its process, and the guest mounts its root without devices.
        if kind.is_socket() || kind.is_char_device() || kind.is_block_device() {
            return Ok(0);
        }
        let mut header = Header::new_gnu();
        header.set_metadata(metadata);
        header.set_mtime(metadata.mtime().max(0).cast_unsigned());
        if !kind.is_dir() && metadata.nlink() > 1 {
            let first = self
                .linked
                .entry(metadata.ino())
                .or_insert_with(|| name.into());
            if first != name {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                return self
                    .archive
                    .append_link(&mut header, name, first)
                    .map(|()| 0);
            }
        }
        if kind.is_symlink() {
            return self
                .archive
                .append_link(&mut header, name, fs::read_link(path)?)
                .map(|()| 0);
        }

        let mut attributes = Vec::new();
        for key in xattr::list(path)?.filter_map(|key| key.into_string().ok()) {
            if !key.starts_with("trusted.overlay.") {
                attributes.extend(
                    xattr::get(path, &key)?.map(|value| (format!("SCHILY.xattr.{key}"), value)),
                );
            }
        }
        self.archive.append_pax_extensions(
            attributes
                .iter()
                .map(|(key, value)| (key.as_str(), &value[..])),
        )?;
        self.archive.append_data(&mut header, name, io::empty())?;
        if kind.is_dir()
            && xattr::get(path, "trusted.overlay.opaque")?.is_some_and(|value| value == b"y")
        {
            self.mark(&name.join(".wh..wh..opq"))?;
        }
        header.size()
    }

    fn mark(&mut self, name: &Path) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_size(0);
        header.set_mode(0);
        header.set_uid(0);
        header.set_gid(0);
        self.archive.append_data(&mut header, name, io::empty())
    }
}
