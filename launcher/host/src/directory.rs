//! The one way to open, make or remove something that a workspace or a guest can name.
//!
//! A [`Directory`] is a held descriptor. The kernel resolves each name beneath it, follows no link on
//! the way, and refuses an absolute name or a `..` that would leave. A link that is swapped in after a
//! check therefore leads nowhere.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Dir, DirEntry, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::io::Errno;

/// The umask narrows it.
pub const FILE_MODE: u32 = 0o666;
/// The umask narrows it.
pub const DIRECTORY_MODE: u32 = 0o777;

/// Why a name was not opened, inside the [`io::Error`]. See [`Refusal::of`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("a link is in the way, and none is followed here")]
    Link,
    #[error("the name leads out of its directory")]
    Outside,
    #[error("it is not a regular file")]
    NotAFile,
}

impl Refusal {
    /// The refusal behind an error; none if the error is the system's own.
    pub fn of(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(io::ErrorKind::InvalidInput, refusal)
    }
}

#[derive(Debug)]
pub struct Directory {
    descriptor: OwnedFd,
    path: PathBuf,
}

impl Directory {
    /// Opens a path that only the user or doberman has shaped, and so follows its links. For any
    /// other path, see [`Untrusted`](crate::Untrusted).
    pub fn open_trusted(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let descriptor = rustix::fs::open(path, flags, Mode::empty())?;
        Ok(Self {
            descriptor,
            path: path.to_owned(),
        })
    }

    /// Opens an absolute path that has been resolved, and fails at any link in it.
    pub fn open_resolved(real: &Path) -> io::Result<Self> {
        let root = Self::open_trusted(Path::new("/"))?;
        root.directory(real.strip_prefix("/").unwrap_or(real))
    }

    /// Where it was when it was opened. This is for messages: never open it again by this path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            descriptor: self.descriptor.try_clone()?,
            path: self.path.clone(),
        })
    }

    /// A directory beneath this one. An empty name is this one again.
    pub fn directory(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        let name = name.as_ref();
        let descriptor =
            self.open_beneath(name, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        let path = self.path.components().chain(name.components()).collect();
        Ok(Self { descriptor, path })
    }

    /// Makes one new directory.
    pub fn create_directory(&self, name: impl AsRef<Path>, mode: u32) -> io::Result<Self> {
        let (parent, last) = self.parent_of(name.as_ref())?;
        rustix::fs::mkdirat(&parent, last, Mode::from_raw_mode(mode))?;
        parent.directory(last)
    }

    /// Opens a directory, making it and its parents where they are missing.
    pub fn create_directories(&self, name: impl AsRef<Path>, mode: u32) -> io::Result<Self> {
        let mut reached = self.try_clone()?;
        for step in name.as_ref().components() {
            reached = match reached.directory(step) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    match reached.create_directory(step, mode) {
                        // Another process was quicker.
                        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                            reached.directory(step)?
                        }
                        made => made?,
                    }
                }
                opened => opened?,
            };
        }
        Ok(reached)
    }

    /// Opens a regular file for reading. A pipe or a device is refused without waiting for it.
    pub fn open_file(&self, name: impl AsRef<Path>) -> io::Result<File> {
        self.open_regular(name.as_ref(), OFlags::RDONLY, Mode::empty())
    }

    /// Makes a new file, open for reading and writing.
    pub fn create_file(&self, name: impl AsRef<Path>, mode: u32) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        self.open_regular(name.as_ref(), flags, Mode::from_raw_mode(mode))
    }

    /// Opens a regular file for reading and appending, making it if it is missing.
    pub fn append_to_file(&self, name: impl AsRef<Path>, mode: u32) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::APPEND;
        self.open_regular(name.as_ref(), flags, Mode::from_raw_mode(mode))
    }

    /// Puts a whole file in place at once. A link of that name is replaced, never written through.
    pub fn replace_file(
        &self,
        name: impl AsRef<Path>,
        content: &[u8],
        mode: u32,
    ) -> io::Result<()> {
        let (parent, last) = self.parent_of(name.as_ref())?;
        let draft = format!(
            ".doberman-{:016x}",
            getrandom::u64().map_err(io::Error::other)?
        );
        let mut file = parent.create_file(&draft, mode)?;
        let placed = file
            .write_all(content)
            .and_then(|()| parent.rename(&draft, &parent, last));
        if placed.is_err() {
            let _ = parent.remove_file(&draft);
        }
        placed
    }

    pub fn create_link(&self, name: impl AsRef<Path>, target: &Path) -> io::Result<()> {
        let (parent, last) = self.parent_of(name.as_ref())?;
        Ok(rustix::fs::symlinkat(target, &parent, last)?)
    }

    /// The status of the name itself, which may be a link.
    pub fn status(&self, name: impl AsRef<Path>) -> io::Result<Metadata> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW;
        File::from(self.open_beneath(name.as_ref(), flags, Mode::empty())?).metadata()
    }

    pub fn read_link(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        let (parent, last) = self.parent_of(name.as_ref())?;
        let target = rustix::fs::readlinkat(&parent, last, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// The names in this directory, in no order.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let listed = self.list(Path::new(""), |_, _| Ok(()))?;
        Ok(listed.into_iter().map(|(name, ())| name).collect())
    }

    /// The names in a directory beneath this one, in no order, each with its own status.
    pub fn statuses(&self, name: impl AsRef<Path>) -> io::Result<Vec<(OsString, Statx)>> {
        self.list(name.as_ref(), status_of_child)
    }

    /// As [`Self::statuses`], but only the types, which most file systems list with the names.
    pub fn file_types(&self, name: impl AsRef<Path>) -> io::Result<Vec<(OsString, FileType)>> {
        self.list(name.as_ref(), |parent, child| match child.file_type() {
            FileType::Unknown => {
                let status = status_of_child(parent, child)?;
                Ok(FileType::from_raw_mode(status.stx_mode.into()))
            }
            known => Ok(known),
        })
    }

    /// Describes each name in a directory. One that goes meanwhile is passed over.
    fn list<T>(
        &self,
        name: &Path,
        describe: impl Fn(BorrowedFd, &DirEntry) -> Result<T, Errno>,
    ) -> io::Result<Vec<(OsString, T)>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY;
        let mut reader = Dir::new(self.open_beneath(name, flags, Mode::empty())?)?;
        let mut listed = Vec::new();
        while let Some(child) = reader.read() {
            let child = child?;
            let name = child.file_name().to_bytes();
            if matches!(name, [b'.'] | [b'.', b'.']) {
                continue;
            }
            match describe(reader.fd()?, &child) {
                Ok(description) => listed.push((OsStr::from_bytes(name).to_owned(), description)),
                Err(Errno::NOENT) => {}
                Err(other) => return Err(other.into()),
            }
        }
        Ok(listed)
    }

    /// Moves a name into `destination`, in place of whatever has the new name.
    pub fn rename(
        &self,
        name: impl AsRef<Path>,
        destination: &Self,
        new_name: impl AsRef<Path>,
    ) -> io::Result<()> {
        let (old_parent, old_last) = self.parent_of(name.as_ref())?;
        let (new_parent, new_last) = destination.parent_of(new_name.as_ref())?;
        Ok(rustix::fs::renameat(
            &old_parent,
            old_last,
            &new_parent,
            new_last,
        )?)
    }

    /// Waits until the names in it would survive a crash of the host.
    pub fn sync(&self) -> io::Result<()> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY;
        File::from(self.open_beneath(Path::new(""), flags, Mode::empty())?).sync_all()
    }

    /// Removes a file or a link.
    pub fn remove_file(&self, name: impl AsRef<Path>) -> io::Result<()> {
        let (parent, last) = self.parent_of(name.as_ref())?;
        Ok(rustix::fs::unlinkat(&parent, last, AtFlags::empty())?)
    }

    /// Removes an empty directory.
    pub fn remove_directory(&self, name: impl AsRef<Path>) -> io::Result<()> {
        let (parent, last) = self.parent_of(name.as_ref())?;
        Ok(rustix::fs::unlinkat(&parent, last, AtFlags::REMOVEDIR)?)
    }

    /// Removes a name and all that is beneath it.
    pub fn remove_tree(&self, name: impl AsRef<Path>) -> io::Result<()> {
        let (parent, last) = self.parent_of(name.as_ref())?;
        if !parent.status(last)?.is_dir() {
            return parent.remove_file(last);
        }
        let directory = parent.directory(last)?;
        for child in directory.names()? {
            directory.remove_tree(child)?;
        }
        parent.remove_directory(last)
    }

    /// The directory that holds a name, and the name's last part. Calls that take no resolve flags
    /// get only that one part, which they do not follow.
    fn parent_of<'name>(&self, name: &'name Path) -> io::Result<(Self, &'name OsStr)> {
        let mut steps = name.components();
        let Some(Component::Normal(last)) = steps.next_back() else {
            return Err(Refusal::Outside.into());
        };
        Ok((self.directory(steps.as_path())?, last))
    }

    fn open_regular(&self, name: &Path, flags: OFlags, mode: Mode) -> io::Result<File> {
        // Neither flag changes how a regular file behaves.
        let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(self.open_beneath(name, flags, mode)?);
        if !file.metadata()?.is_file() {
            return Err(Refusal::NotAFile.into());
        }
        Ok(file)
    }

    /// Every name that this type opens goes through here.
    fn open_beneath(&self, name: &Path, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        let name = if name.as_os_str().is_empty() {
            Path::new(".")
        } else {
            name
        };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match rustix::fs::openat2(self, name, flags | OFlags::CLOEXEC, mode, resolve) {
            Ok(descriptor) => Ok(descriptor),
            Err(Errno::LOOP) => Err(Refusal::Link.into()),
            Err(Errno::XDEV) => Err(Refusal::Outside.into()),
            Err(other) => Err(other.into()),
        }
    }
}

/// A listed name has one part, so there is no link before it to follow.
fn status_of_child(parent: BorrowedFd, child: &DirEntry) -> Result<Statx, Errno> {
    let flags = AtFlags::SYMLINK_NOFOLLOW;
    rustix::fs::statx(parent, child.file_name(), flags, StatxFlags::BASIC_STATS)
}

/// The descriptor serves only as the start of a path; it cannot be read or locked.
impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    /// `inside` holds links to `outside` and to the file in it.
    fn tree() -> (tempfile::TempDir, Directory) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("inside")).unwrap();
        fs::create_dir(root.path().join("outside")).unwrap();
        fs::write(root.path().join("outside/file"), "canary").unwrap();
        symlink("../outside", root.path().join("inside/folder")).unwrap();
        symlink("../outside/file", root.path().join("inside/link")).unwrap();
        let inside = Directory::open_trusted(&root.path().join("inside")).unwrap();
        (root, inside)
    }

    #[test]
    fn no_call_leaves_the_directory() {
        let (root, inside) = tree();
        inside.replace_file("own", b"", FILE_MODE).unwrap();
        let absolute = root.path().join("outside/file");
        let ways = [
            (Path::new("folder/file"), Refusal::Link),
            (Path::new("../outside/file"), Refusal::Outside),
            (absolute.as_path(), Refusal::Outside),
        ];
        for (name, expected) in ways {
            let results = [
                inside.statuses(name).map(drop),
                inside.file_types(name).map(drop),
                inside.directory(name).map(drop),
                inside.create_directory(name, DIRECTORY_MODE).map(drop),
                inside.create_directories(name, DIRECTORY_MODE).map(drop),
                inside.open_file(name).map(drop),
                inside.create_file(name, FILE_MODE).map(drop),
                inside.append_to_file(name, FILE_MODE).map(drop),
                inside.replace_file(name, b"", FILE_MODE),
                inside.create_link(name, Path::new("target")),
                inside.status(name).map(drop),
                inside.read_link(name).map(drop),
                inside.rename(name, &inside, "taken"),
                inside.rename("own", &inside, name),
                inside.remove_file(name),
                inside.remove_directory(name),
                inside.remove_tree(name),
            ];
            for (call, result) in results.into_iter().enumerate() {
                assert_eq!(
                    Refusal::of(&result.unwrap_err()),
                    Some(expected),
                    "call {call} on {name:?}"
                );
            }
        }
        assert_eq!(fs::read(absolute).unwrap(), b"canary");
    }

    #[test]
    fn a_link_is_seen_replaced_and_removed_but_never_followed() {
        let (root, inside) = tree();
        assert!(inside.status("link").unwrap().is_symlink());
        assert_eq!(
            inside.read_link("link").unwrap(),
            Path::new("../outside/file")
        );
        for opened in [
            inside.open_file("link"),
            inside.append_to_file("link", FILE_MODE),
        ] {
            assert_eq!(Refusal::of(&opened.unwrap_err()), Some(Refusal::Link));
        }
        inside.replace_file("link", b"new", FILE_MODE).unwrap();
        inside.remove_tree("folder").unwrap();
        assert_eq!(inside.names().unwrap(), ["link"]);
        assert_eq!(fs::read(root.path().join("inside/link")).unwrap(), b"new");
        assert_eq!(
            fs::read(root.path().join("outside/file")).unwrap(),
            b"canary"
        );
    }

    #[test]
    fn a_pipe_is_refused_without_waiting_for_a_writer() {
        let (root, inside) = tree();
        nix::unistd::mkfifo(
            &root.path().join("inside/pipe"),
            nix::sys::stat::Mode::S_IRWXU,
        )
        .unwrap();
        assert_eq!(
            Refusal::of(&inside.open_file("pipe").unwrap_err()),
            Some(Refusal::NotAFile)
        );
    }
}
