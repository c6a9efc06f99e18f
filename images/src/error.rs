//! What can go wrong, and what the user can do about it.

use std::io;
use std::path::{Path, PathBuf};

use doberman_host::Processor;

use crate::digest::{BadDigest, Digest};
use crate::disk;

const PROCESSOR: &str = Processor::THIS.package_name();

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("cannot {action} {path:?}")]
    #[diagnostic(help("check that the path is right and that you may use it"))]
    File {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error("the disk that holds {path:?} is full")]
    #[diagnostic(help("free some space; `doberman gc` and `doberman image rm` shrink the store"))]
    Full { path: PathBuf, source: io::Error },
    #[error("the stored {what} is corrupt: {path:?} no longer matches its checksum")]
    #[diagnostic(help(
        "the bad copy is now removed; run the command again to restore it or learn how"
    ))]
    Corrupt { what: String, path: PathBuf },
    #[error("part of \"{name}\" is missing from the store")]
    #[diagnostic(help(
        "`doberman image update {name}` fetches it again; import or build a local image anew"
    ))]
    Incomplete { name: String },
    #[error("the pin {path:?} is corrupt, or comes from a newer doberman")]
    #[diagnostic(help("upgrade doberman, or delete that file to pin afresh"))]
    Pin { path: PathBuf },
    #[error(transparent)]
    #[diagnostic(transparent)]
    BadDigest(#[from] BadDigest),
    #[error("{what} has the wrong digest: expected {expected}, got {actual}")]
    #[diagnostic(help(
        "nothing of it was stored; try again, and distrust the source if this repeats"
    ))]
    WrongDigest {
        what: String,
        expected: Digest,
        actual: Digest,
    },
    #[error("{what} is larger than the limit of {limit}")]
    #[diagnostic(help("use a smaller image, and bring large data in with a profile's [[mount]]"))]
    TooLarge { what: String, limit: String },
    #[error("cannot download {what}")]
    #[diagnostic(help(
        "nothing partial was stored; check the network, HTTPS_PROXY and SSL_CERT_FILE, then try again"
    ))]
    Download { what: String, source: Cause },
    #[error("cannot fetch Firecracker {version}")]
    #[diagnostic(help(
        "set DOBERMAN_FIRECRACKER to a Firecracker binary, or pass `--backend qemu`"
    ))]
    Firecracker {
        version: &'static str,
        source: Box<Error>,
    },
    #[error("{missing} is not there to build {what}")]
    #[diagnostic(help("install it; without it, doberman needs Debian's official image"))]
    NoBootstrap { missing: &'static str, what: String },
    #[error("mmdebstrap could not build {what}:\n{log}")]
    #[diagnostic(help("{hint}"))]
    Bootstrap {
        what: String,
        log: String,
        hint: &'static str,
    },
    #[error("{why}\nand the image {name} cannot take its place")]
    #[diagnostic(help(
        "check the network, HTTPS_PROXY and SSL_CERT_FILE, or set DOBERMAN_DEBIAN_IMAGE to another reference \
         or to an archive of that image, outside the workspace"
    ))]
    NoDebian {
        name: String,
        why: String,
        source: Box<Error>,
    },
    #[error("the Debian image lacks {part}")]
    #[diagnostic(help(
        "DOBERMAN_DEBIAN_IMAGE must name Debian 13 with its apt sources and keyring; unset it for the official image"
    ))]
    NotDebian { part: String },
    #[error("{what} cannot be trusted")]
    #[diagnostic(help(
        "nothing of it was used; check this machine's clock and try again, and distrust the mirror if this repeats"
    ))]
    Unverified { what: String, source: Cause },
    #[error("Debian's kernel package has no usable {part}")]
    #[diagnostic(help("try `doberman image update kernel` later, or upgrade doberman"))]
    KernelPackage { part: String },
    #[error("{what} is malformed")]
    #[diagnostic(help(
        "doberman takes OCI and Docker images whose layers are tar archives, plain or in gzip or zstd"
    ))]
    Malformed { what: String, source: Cause },
    #[error("the image is for {found}, not linux/{PROCESSOR}")]
    #[diagnostic(help("choose an image that is built for linux/{PROCESSOR}"))]
    Platform { found: String },
    #[error("there is no image \"{name}\"")]
    #[diagnostic(help("check the name and tag; `doberman image list` shows the stored images"))]
    UnknownImage { name: String },
    #[error("{name:?} is not an image reference")]
    #[diagnostic(help("write [REGISTRY/]NAME[:TAG][@sha256:...], with NAME in lower case"))]
    Reference {
        name: String,
        source: oci_client::ParseError,
    },
    #[error("{name:?} cannot name a new image")]
    #[diagnostic(help("choose a name without a digest, other than base, kernel and firecracker"))]
    ReservedName { name: String },
    #[error("cannot pull \"{name}\"")]
    #[diagnostic(help(
        "nothing partial was stored; check the name (`doberman image list` shows the stored images), the network, \
         HTTPS_PROXY and SSL_CERT_FILE"
    ))]
    Pull { name: String, source: Cause },
    #[error("{registry} refused {login} for \"{name}\"")]
    #[diagnostic(help(
        "check the image's name, then log in with `docker login {registry}` or `skopeo login {registry}`"
    ))]
    Login {
        name: String,
        registry: String,
        login: &'static str,
    },
    #[error("{path:?} is neither an OCI layout nor an archive of an image")]
    #[diagnostic(help(
        "make one with `docker save -o FILE IMAGE` or `skopeo copy SOURCE oci:DIRECTORY:TAG`"
    ))]
    NotAnImage { path: PathBuf },
    #[error("{name:?} in {path:?} is a link, or lies behind one")]
    #[diagnostic(help(
        "a link could lead to any of your files, so none in a layout is followed; if you trust these, import a copy made with `cp -rL`"
    ))]
    LinkInLayout { path: PathBuf, name: PathBuf },
    #[error("cannot tell which image in {path:?} to import")]
    #[diagnostic(help("choose one with --tag; its tags are {tags:?}"))]
    WhichImage { path: PathBuf, tags: Vec<String> },
    #[error("\"{name}\" has no source to update it from")]
    #[diagnostic(help("import or build it again under the same name"))]
    NotUpdatable { name: String },
    #[error("{name:?} is not a Debian package's name")]
    #[diagnostic(help("a name has lower-case letters, digits, and + - ."))]
    Package { name: String },
    #[error("the profile's image \"{name}\" was not built or imported here, and has no digest")]
    #[diagnostic(help(
        "make it with `doberman image build {name}`, or run `doberman image pull {name}` and write image = \"{name}@{digest}\""
    ))]
    Unpinned { name: String, digest: String },
    #[error(transparent)]
    #[diagnostic(transparent)]
    Disk(#[from] disk::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Path(#[from] doberman_host::PathError),
}

impl Error {
    /// For `map_err`: a failed operation on a file.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full {
                path: path.into(),
                source,
            },
            _ => Self::File {
                action,
                path: path.into(),
                source,
            },
        }
    }

    pub(crate) fn malformed(what: impl Into<String>, source: impl Into<Cause>) -> Self {
        Self::Malformed {
            what: what.into(),
            source: source.into(),
        }
    }

    /// Refuses `what` unless it has the digest that was expected of it.
    pub(crate) fn check_digest(what: &str, expected: Digest, actual: Digest) -> Result<(), Self> {
        if expected == actual {
            return Ok(());
        }
        tracing::debug!(?what, %expected, %actual, "refused a wrong digest");
        Err(Self::WrongDigest {
            what: what.into(),
            expected,
            actual,
        })
    }

    pub(crate) fn download(what: impl Into<String>, source: impl Into<Cause>) -> Self {
        Self::Download {
            what: what.into(),
            source: source.into(),
        }
    }
}
