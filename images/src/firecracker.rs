//! The pinned Firecracker release.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use doberman_host::Processor;

use crate::digest::Digest;
use crate::error::Error;
use crate::store::{Lease, Origin, Pin, Store};

const VERSION: &str = "v1.16.1";
const ARCHIVE_DIGEST: &str = match Processor::THIS {
    Processor::X86_64 => "sha256:382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6",
    Processor::Arm64 => "sha256:8d0e69f6d6f9a1724551f607f18504052c16c1828ee3d4d7b6e6c73380871e0e",
};
const PROCESSOR: &str = Processor::THIS.linux_name();
const RELEASES: &str = "https://github.com/firecracker-microvm/firecracker/releases/download";
/// Several times a release's size.
const MAX_ARCHIVE_BYTES: u64 = 128 << 20;
/// The name of the pin, of the entry's kind and of its file.
const NAME: &str = "firecracker";

/// A verified Firecracker binary, which stays in the store for as long as this value does.
#[derive(Debug)]
pub struct Firecracker {
    pub path: PathBuf,
    /// The binary's digest.
    pub digest: Digest,
    _entry: Lease,
}

impl Store {
    /// The pinned release, downloaded on first use.
    pub fn firecracker(&self) -> Result<Firecracker, Error> {
        let url = format!("{RELEASES}/{VERSION}/firecracker-{VERSION}-{PROCESSOR}.tgz");
        self.firecracker_from(&url, ARCHIVE_DIGEST.parse()?)
    }

    /// The pinned release, if it has been downloaded.
    pub fn stored_firecracker(&self) -> Result<Option<Firecracker>, Error> {
        self.open_firecracker(ARCHIVE_DIGEST.parse()?)
    }

    fn open_firecracker(&self, archive: Digest) -> Result<Option<Firecracker>, Error> {
        self.pinned(NAME, archive, "Firecracker binary")?
            .map(Firecracker::new)
            .transpose()
    }

    fn firecracker_from(&self, url: &str, archive: Digest) -> Result<Firecracker, Error> {
        if let Some(stored) = self.open_firecracker(archive)? {
            return Ok(stored);
        }
        let _lock = self.lock("Firecracker")?;
        if let Some(stored) = self.open_firecracker(archive)? {
            return Ok(stored);
        }
        self.note(format!("downloading Firecracker {VERSION}"));
        let download = self.download_release(url, archive);
        let download = download.map_err(|source| Error::Firecracker {
            version: VERSION,
            source: source.into(),
        })?;
        let draft = self.draft()?;
        draft.write(
            NAME,
            &binary(download).map_err(|source| Error::malformed(url, source))?,
        )?;
        let path = draft.file(NAME);
        fs::set_permissions(&path, Permissions::from_mode(0o755))
            .map_err(Error::file("write", &path))?;
        let entry = draft.pin(NAME, archive, None)?;
        self.set_pin(&Pin::new(
            NAME,
            Origin::Release,
            entry.digest(NAME)?,
            vec![(NAME.into(), archive)],
        ))?;
        Firecracker::new(entry)
    }

    fn download_release(&self, url: &str, digest: Digest) -> Result<fs::File, Error> {
        let archive = self.download(url, "Firecracker", MAX_ARCHIVE_BYTES)?;
        archive.expect(digest, url)?;
        archive.into_file()
    }
}

impl Firecracker {
    fn new(entry: Lease) -> Result<Self, Error> {
        Ok(Self {
            path: entry.file(NAME),
            digest: entry.digest(NAME)?,
            _entry: entry,
        })
    }
}

fn binary(archive: fs::File) -> io::Result<Vec<u8>> {
    let wanted = format!("firecracker-{VERSION}-{PROCESSOR}");
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.path()?.ends_with(Path::new(&wanted)) {
            let mut bytes = Vec::new();
            return entry.read_to_end(&mut bytes).map(|_| bytes);
        }
    }
    Err(io::Error::other(format!("it holds no {wanted}")))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    fn release() -> Vec<u8> {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
            Vec::new(),
            flate2::Compression::fast(),
        ));
        for (suffix, content) in [(".debug", "symbols"), ("", "binary")] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            let path =
                format!("release-{VERSION}-{PROCESSOR}/firecracker-{VERSION}-{PROCESSOR}{suffix}");
            archive
                .append_data(&mut header, path, content.as_bytes())
                .unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    /// Answers one request, promising `length` bytes.
    fn serve_once(status: u16, length: usize, body: &[u8]) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/release.tgz", listener.local_addr().unwrap());
        let response = [
            format!("HTTP/1.1 {status} -\r\ncontent-length: {length}\r\n\r\n").as_bytes(),
            body,
        ]
        .concat();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream)
                .lines()
                .find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(&response).unwrap();
        });
        url
    }

    #[test]
    fn only_the_whole_release_with_the_right_digest_is_stored_and_then_needs_no_network() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), doberman_host::Notices::to(drop)).unwrap();
        let release = release();
        let digest = Digest::of(&release);
        let cause = |url: String| match store.firecracker_from(&url, digest) {
            Err(Error::Firecracker { source, .. }) => *source,
            other => panic!("{other:?}"),
        };
        assert!(matches!(
            cause(serve_once(404, 0, b"")),
            Error::Download { .. }
        ));
        assert!(matches!(
            cause(serve_once(200, release.len(), &release[..9])),
            Error::Download { .. }
        ));
        assert!(matches!(
            cause(serve_once(200, 5, b"other")),
            Error::WrongDigest { .. }
        ));
        assert!(store.open_firecracker(digest).unwrap().is_none());

        let url = serve_once(200, release.len(), &release);
        drop(store.firecracker_from(&url, digest).unwrap());
        store.trim(crate::store::Trim::ALL).unwrap();
        let stored = store.firecracker_from(&url, digest).unwrap();
        assert_eq!(stored.digest, Digest::of(b"binary"));
        assert_eq!(
            fs::metadata(stored.path).unwrap().permissions().mode() & 0o777,
            0o555
        );
    }
}
