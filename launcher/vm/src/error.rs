//! Why a VM did not start.

use std::io;
use std::path::PathBuf;

use doberman_host::{Distribution, Package, Processor, hint};

use crate::{host, jail};

const QEMU: &str = Processor::THIS.qemu();

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("{QEMU} is not installed, and Firecracker cannot run here")]
    #[diagnostic(help("{}; or for Firecracker, {}", how_to_get_qemu(), how_to_get(_0)))]
    NoVmm(#[source] host::NoKvm),
    #[error("{QEMU} is not installed")]
    #[diagnostic(help("{}; one in the workspace is never used", how_to_get_qemu()))]
    NoQemu,
    #[error("Firecracker cannot run here")]
    NoKvm(
        #[source]
        #[diagnostic_source]
        host::NoKvm,
    ),
    #[error("DOBERMAN_FIRECRACKER names {}, which cannot be used", path.display())]
    #[diagnostic(help(
        "give the path of a Firecracker binary, 1.12 or later and outside the workspace, or unset it for the pinned release"
    ))]
    NoFirecracker { path: PathBuf, source: io::Error },
    #[error("the profile asks for hardware isolation, but this run would be emulated")]
    #[diagnostic(help(
        "{}, or set `isolation = \"any\"`",
        _0.as_ref().map_or("leave out `--backend qemu`".to_owned(), how_to_get)
    ))]
    Emulated(#[source] Option<host::NoKvm>),
    #[error("DOBERMAN_BOOT_TIMEOUT is not a length of time")]
    #[diagnostic(help("write it as in 90s or 5m"))]
    BootTimeout,
    #[error("cannot prepare the VM's files")]
    #[diagnostic(help("check that the disk has room; `doberman gc` frees some"))]
    Files(#[from] io::Error),
    #[error("the guest did not start: {cause}\nits console ended with:\n{console}")]
    #[diagnostic(help(
        "see `doberman doctor`; on a slow or busy machine, raise DOBERMAN_BOOT_TIMEOUT (1m by default)"
    ))]
    Boot { cause: String, console: String },
    #[error(transparent)]
    #[diagnostic(transparent)]
    Jail(#[from] jail::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Store(#[from] doberman_images::Error),
}

fn how_to_get_qemu() -> String {
    Distribution::of_host().how_to_install(Package::Qemu)
}

fn how_to_get(kvm: &host::NoKvm) -> String {
    hint(kvm).unwrap_or_default()
}
