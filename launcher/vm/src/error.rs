//! Why a VM did not start.

use std::io;
use std::path::PathBuf;

use crate::host::{self, QEMU_PROGRAM};
use crate::jail;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("{} is not installed, and Firecracker cannot run here", QEMU_PROGRAM)]
    #[diagnostic(help(
        "install it with `sudo apt-get install qemu-system-x86`; see `doberman doctor`"
    ))]
    NoVmm(#[source] host::NoKvm),
    #[error("{} is not installed", QEMU_PROGRAM)]
    #[diagnostic(help(
        "install it with `sudo apt-get install qemu-system-x86`; one in the workspace is never used"
    ))]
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
        "use Firecracker on a machine with KVM (see `doberman doctor`), or set `isolation = \"any\"`"
    ))]
    Emulated,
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
