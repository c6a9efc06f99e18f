//! What this machine offers a VMM.

use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Gid, Group};

use crate::processor;
pub use crate::sys::landlock_version;

pub(crate) const KVM: &str = "/dev/kvm";
const ROOT_GROUP: u32 = 0;
const GROUP_READ_WRITE: u32 = libc::S_IRGRP | libc::S_IWGRP;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum NoKvm {
    #[error("this processor offers no hardware virtualization")]
    #[diagnostic(help(
        "turn on VT-x or AMD-V in the firmware, or nested virtualization for this cloud machine"
    ))]
    Processor,
    #[error("/dev/kvm is PVM here, on which a stock kernel does not boot")]
    #[diagnostic(help("use a machine with hardware or nested virtualization"))]
    Pvm,
    #[error("there is no /dev/kvm")]
    #[diagnostic(help("{}", processor::HOW_TO_GET_KVM))]
    Missing,
    #[error("this login is not in the group {0}, which may open /dev/kvm")]
    #[diagnostic(help("join it with `sudo usermod -aG {0} $USER`, then log in again"))]
    OutsideGroup(String),
    #[error("/dev/kvm does not open")]
    #[diagnostic(help(
        "allow it with `sudo setfacl -m u:$USER:rw /dev/kvm`; in a container, pass the device in"
    ))]
    Closed(#[source] io::Error),
}

/// Whether KVM is worth a try; that `/dev/kvm` opens is not enough. Only a guest that boots is proof.
pub fn kvm() -> Result<(), NoKvm> {
    if Path::new("/sys/module/kvm_pvm").exists() {
        return Err(NoKvm::Pvm);
    }
    if !processor::can_virtualize(&processor_facts()) {
        return Err(NoKvm::Processor);
    }
    let Err(error) = OpenOptions::new().read(true).write(true).open(KVM) else {
        return Ok(());
    };
    Err(match (error.kind(), group_to_join()) {
        (io::ErrorKind::NotFound, _) => NoKvm::Missing,
        (io::ErrorKind::PermissionDenied, Some(group)) => NoKvm::OutsideGroup(group),
        _ => NoKvm::Closed(error),
    })
}

/// The group whose members may open the device. Root's does not count, since it would open much else.
pub(crate) fn kvm_group(device: &fs::Metadata) -> Option<Gid> {
    let may_open = device.mode() & GROUP_READ_WRITE == GROUP_READ_WRITE;
    (may_open && device.gid() != ROOT_GROUP).then(|| Gid::from_raw(device.gid()))
}

/// That group's name, if this process is outside it.
fn group_to_join() -> Option<String> {
    let group = kvm_group(&fs::metadata(KVM).ok()?)?;
    if nix::unistd::getgroups().ok()?.contains(&group) {
        return None;
    }
    Some(Group::from_gid(group).ok()??.name)
}

/// The first processor's model, microcode and features, a line each.
pub fn processor_facts() -> String {
    let lines = fs::File::open("/proc/cpuinfo")
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let first = lines.take_while(|line| !line.is_empty());
    let is_stable = |line: &String| {
        let mut names = processor::STABLE_FACTS.iter();
        names.any(|name| line.starts_with(name))
    };
    first.filter(is_stable).collect::<Vec<_>>().join("\n")
}

/// As `uname -r` prints it.
pub fn kernel_release() -> String {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease");
    release.unwrap_or_default().trim_end().to_owned()
}
