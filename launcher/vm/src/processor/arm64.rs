//! arm64.

use std::ffi::CStr;

use libc::c_long;
use nix::errno::Errno;
use seccompiler::TargetArch;

/// The lines of `/proc/cpuinfo` that a snapshot depends on.
pub const STABLE_FACTS: &[&str] = &["Features", "CPU "];
pub const HOW_TO_GET_KVM: &str =
    "use a bare-metal machine or turn on nested virtualization; in a container, pass the device in";

/// The older interrupt controller serves only eight processors.
pub const QEMU_BOARD: &str = "virt,gic-version=3";
/// Signed pointers and scalable vectors are slow to emulate.
pub const QEMU_OPTIONS: &[(&str, &str)] = &[("-cpu", "max,pauth=off,sve=off")];
pub const FIRECRACKER_KERNEL_ARGUMENTS: &str = "console=ttyS0 pci=off";
/// Firecracker gives a guest its memory in one piece up to this size.
pub const MEBIBYTES_IN_ONE_SLOT: u64 = 254 << 10;

pub const SECCOMP_ARCHITECTURE: TargetArch = TargetArch::aarch64;
/// What a VMM may call with any arguments, beside the calls that every processor has.
pub const OWN_CALLS: &[c_long] = &[];
/// `open(path, flags)`, where there is such a call.
pub const OPEN: Option<c_long> = None;

/// Whether the processor's own facts admit of KVM. No flag tells; without it there is no `/dev/kvm`.
pub fn can_virtualize(_facts: &str) -> bool {
    true
}

/// What puts a disk at this place in the guest's order. Left alone, the board would reverse it.
pub fn qemu_disk_place(place: usize) -> String {
    format!(",bus=virtio-mmio-bus.{place}")
}

pub fn qemu_kernel_arguments() -> String {
    "console=ttyAMA0".to_owned()
}

/// For the jail's probe: the calls of this processor alone that could empty a file. It has none.
pub fn attempts_to_truncate(_path: &CStr) -> Vec<(&'static str, Result<(), Errno>)> {
    Vec::new()
}
