//! Fetches the kernel's package as apt would, with the sources and the keyring of an image.
//!
//! The keyring vouches for a release, the release for its index, and the index for the package. Nothing is unpacked
//! or parsed before that link has been checked.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use doberman_host::Processor;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;

use super::sources::AptSource;
use super::stanza::Stanza;
use super::{KEYRING, SUITE, signature};
use crate::digest::Digest;
use crate::disk;
use crate::error::{Cause, Error};
use crate::network::without_logins;
use crate::store::Store;

const SOURCES: &str = "/etc/apt/sources.list";
const MORE_SOURCES: &str = "/etc/apt/sources.list.d";
/// What follows the release's name in the suites that it keeps up to date.
const SUITE_ENDINGS: [&str; 3] = ["", "-updates", "-security"];
/// Each is several times what Debian has.
const MAX_RELEASE_BYTES: u64 = 4 << 20;
const MAX_INDEX_BYTES: u64 = 512 << 20;
const MAX_LINKS: usize = 8;

/// A file that something signed has vouched for.
struct Vouched {
    url: String,
    digest: Digest,
    bytes: u64,
}

struct Candidate {
    /// The numbers in its version, which is all that tells one release's kernels apart.
    version: Vec<u64>,
    file: Vouched,
}

impl Store {
    /// A tar archive of the newest package that `metapackage` leads to. `image` is the disk of a Debian image.
    pub(crate) fn fetch_package(&self, image: &Path, metapackage: &str) -> Result<File, Error> {
        let image = disk::Reader::open(image)?;
        let mut candidates = Vec::new();
        for source in sources_of(&image)? {
            let keyring = keyring_of(&image, &source)?;
            let index = self.fetch_index(&source, &keyring)?;
            candidates.extend(candidate(&source, &index, metapackage));
        }
        let newest = candidates
            .into_iter()
            .max_by(|one, other| one.version.cmp(&other.version))
            .ok_or_else(|| lacks(format!("a mirror of {SUITE} that has {metapackage}")))?;
        let package = self.fetch_vouched(&newest.file, "the kernel")?;
        self.files_of(package)
    }

    fn fetch_index(&self, source: &AptSource, keyring: &[u8]) -> Result<String, Error> {
        let url = in_suite(source, "InRelease");
        let refused = |source| Error::Unverified {
            what: without_logins(&url),
            source,
        };
        let document = self.download(&url, "Debian's release", MAX_RELEASE_BYTES)?;
        let document = io::read_to_string(document.into_file()?);
        let document = document.map_err(|error| refused(error.into()))?;
        let release = signature::signed_text(document.as_bytes(), keyring).map_err(refused)?;
        let index = index_in(&release, source, OffsetDateTime::now_utc()).map_err(refused)?;

        let packed = self.fetch_vouched(&index, "Debian's index")?;
        let unpacked = liblzma::read::XzDecoder::new(packed).take(MAX_INDEX_BYTES);
        io::read_to_string(unpacked).map_err(|error| refused(error.into()))
    }

    fn fetch_vouched(&self, file: &Vouched, label: &'static str) -> Result<File, Error> {
        let fetched = self.download(&file.url, label, file.bytes)?;
        fetched.expect(file.digest, &without_logins(&file.url))?;
        fetched.into_file()
    }

    /// The tar archive inside a `.deb`.
    fn files_of(&self, package: File) -> Result<File, Error> {
        let unusable = || Error::KernelPackage {
            part: "data.tar.xz".into(),
        };
        let mut members = ar::Archive::new(package);
        while let Some(Ok(member)) = members.next_entry() {
            let files: Box<dyn Read> = match member.header().identifier() {
                b"data.tar.xz" => Box::new(liblzma::read::XzDecoder::new(member)),
                b"data.tar" => Box::new(member),
                _ => continue,
            };
            let mut archive = self.blob_writer()?;
            archive.copy(files, |_| unusable())?;
            return archive.into_file();
        }
        Err(unusable())
    }
}

fn lacks(part: String) -> Error {
    Error::NotDebian { part }
}

/// Those of the image's sources that lead to this release of Debian.
fn sources_of(image: &disk::Reader) -> Result<Vec<AptSource>, Error> {
    let mut files = vec![PathBuf::from(SOURCES)];
    files.extend(image.list(MORE_SOURCES.as_ref())?);
    let mut sources = Vec::new();
    for file in files {
        let text = image.read(&file)?.unwrap_or_default();
        sources.extend(AptSource::all_in(&file, &String::from_utf8_lossy(&text)));
    }
    sources.retain(|source| {
        let ending = source.suite.strip_prefix(SUITE);
        source.uri.starts_with("http") && ending.is_some_and(|it| SUITE_ENDINGS.contains(&it))
    });
    sources.dedup();
    Ok(sources)
}

fn keyring_of(image: &disk::Reader, source: &AptSource) -> Result<Vec<u8>, Error> {
    let named = source.keyring.as_deref().unwrap_or(KEYRING);
    let mut path = PathBuf::from(named);
    for _ in 0..MAX_LINKS {
        let Some(target) = image.read_link(&path)? else {
            break;
        };
        path.pop();
        path.push(&*String::from_utf8_lossy(&target));
    }
    let keyring = image.read(&path)?;
    keyring.ok_or_else(|| lacks(format!("the keyring {named:?}")))
}

fn in_suite(source: &AptSource, path: &str) -> String {
    in_mirror(source, &format!("dists/{}/{path}", source.suite))
}

fn in_mirror(source: &AptSource, path: &str) -> String {
    format!("{}/{path}", source.uri.trim_end_matches('/'))
}

/// The index of this processor's packages, if the signed `release` is the one that was asked for, and current.
fn index_in(release: &str, source: &AptSource, now: OffsetDateTime) -> Result<Vouched, Cause> {
    let release = *Stanza::all(release).first().ok_or("it is empty")?;
    if release.field("Codename") != Some(&source.suite) {
        return Err(format!("it is not the release of {}", source.suite).into());
    }
    if let Some(end) = release.field("Valid-Until") {
        // Debian names the zone in a way that the standard does not have.
        let end = OffsetDateTime::parse(&end.replace("UTC", "+0000"), &Rfc2822)?;
        if end < now {
            return Err(format!("it expired on {}", end.date()).into());
        }
    }

    let folder = format!("main/binary-{}", Processor::THIS.package_name());
    let name = format!("{folder}/Packages.xz");
    let lines = release.further_lines("SHA256");
    let mut rows = lines.map(|line| line.split_whitespace().collect::<Vec<_>>());
    let row = rows.find(|row| row.last() == Some(&&*name));
    let Some([hex, bytes, _]) = row.as_deref() else {
        return Err(format!("it gives no SHA-256 of {name}").into());
    };
    // That name stays valid while the mirror is being updated.
    let path = match release.field("Acquire-By-Hash") {
        Some("yes") => format!("{folder}/by-hash/SHA256/{hex}"),
        _ => name.clone(),
    };
    Ok(Vouched {
        url: in_suite(source, &path),
        digest: format!("sha256:{hex}").parse()?,
        bytes: bytes.parse()?,
    })
}

/// The package that the index's newest `metapackage` depends on.
fn candidate(source: &AptSource, index: &str, metapackage: &str) -> Option<Candidate> {
    let packages = Stanza::all(index);
    let newest = |name: &str| {
        let named = packages
            .iter()
            .filter(|it| it.field("Package") == Some(name));
        named.copied().max_by_key(|package| version_of(*package))
    };
    let depends = newest(metapackage)?.field("Depends")?;
    let package = newest(depends.split([' ', ',']).next()?)?;
    let file = Vouched {
        url: in_mirror(source, package.field("Filename")?),
        digest: format!("sha256:{}", package.field("SHA256")?)
            .parse()
            .ok()?,
        bytes: package.field("Size")?.parse().ok()?,
    };
    let version = version_of(package);
    Some(Candidate { version, file })
}

fn version_of(package: Stanza<'_>) -> Vec<u64> {
    let version = package.field("Version").unwrap_or_default();
    let numbers = version.split(|character: char| !character.is_ascii_digit());
    numbers.filter_map(|number| number.parse().ok()).collect()
}
