//! x86-64.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use libc::c_long;
use nix::errno::Errno;
use seccompiler::TargetArch;

use crate::sys::{self, forbidden};

/// The lines of `/proc/cpuinfo` that a snapshot depends on.
pub const STABLE_FACTS: &[&str] = &[
    "vendor_id",
    "cpu family",
    "model",
    "stepping",
    "microcode",
    "flags",
];
pub const HOW_TO_GET_KVM: &str = "load kvm_intel or kvm_amd; in a container, pass the device in";

pub const QEMU_BOARD: &str = "microvm,pit=on,pic=on,rtc=on";
pub const QEMU_OPTIONS: &[(&str, &str)] = &[
    // The guest hangs under QEMU 10 with the default firmware, which is also slower.
    ("-bios", "qboot.rom"),
    // Five-level paging and the "fast" bytewise string instructions are slow to emulate.
    ("-cpu", "max,-la57,-erms,-fsrm"),
];
/// Firecracker ends when the guest resets through the keyboard controller.
pub const FIRECRACKER_KERNEL_ARGUMENTS: &str =
    "console=ttyS0 reboot=k pci=off i8042.noaux i8042.nomux i8042.dumbkbd";
/// Firecracker gives a guest its memory in one piece up to this size.
pub const MEBIBYTES_IN_ONE_SLOT: u64 = 3 << 10;

pub const SECCOMP_ARCHITECTURE: TargetArch = TargetArch::x86_64;
/// What a VMM may call with any arguments, beside the calls that every processor has.
pub const OWN_CALLS: &[c_long] = &[
    libc::SYS_access,     // may I open it?
    libc::SYS_stat,       // a file's type and size
    libc::SYS_lstat,      // the same, of a link
    libc::SYS_readlink,   // QEMU finds its own program
    libc::SYS_dup2,       // copies a descriptor to a given number
    libc::SYS_poll,       // glib's and Rust's wait for descriptors
    libc::SYS_epoll_wait, // glibc's wait in Firecracker's main loop
    libc::SYS_arch_prctl, // thread-local storage, and the guest's vector registers
    libc::SYS_time,       // the time, where the vDSO cannot tell it
    libc::SYS_getrlimit,  // the size of a stack
];
/// `open(path, flags)`, where there is such a call.
pub const OPEN: Option<c_long> = Some(libc::SYS_open);

/// Whether the processor's own facts admit of KVM.
pub fn can_virtualize(facts: &str) -> bool {
    let mut flags = facts.split_whitespace();
    flags.any(|flag| flag == "vmx" || flag == "svm")
}

/// What puts a disk at this place in the guest's order. Here that is the order of the command line.
pub fn qemu_disk_place(_place: usize) -> String {
    String::new()
}

pub fn qemu_kernel_arguments() -> String {
    let rate = counter_kilohertz();
    format!("console=ttyS0 reboot=t tsc_early_khz={rate} tsc=reliable no_timer_check")
}

/// For the jail's probe: the calls of this processor alone that could empty a file, or open it past Landlock.
pub fn attempts_to_truncate(path: &CStr) -> Vec<(&'static str, Result<(), Errno>)> {
    let reading = libc::O_RDONLY | libc::O_TRUNC;
    vec![
        ("creat", forbidden::creat(path)),
        ("open to read", forbidden::open(path, reading)),
        ("open for ioctl", forbidden::open(path, libc::O_ACCMODE)),
    ]
}

/// An emulated guest reads the host's counter, and is too slow to measure its rate itself.
fn counter_kilohertz() -> u128 {
    const INTERVAL: Duration = Duration::from_millis(20);
    const NANOSECONDS_PER_MILLISECOND: u128 = 1_000_000;
    let first = CounterReading::best();
    std::thread::sleep(INTERVAL);
    let last = CounterReading::best();
    let ticks = u128::from(last.ticks.wrapping_sub(first.ticks));
    ticks * NANOSECONDS_PER_MILLISECOND / (last.time - first.time).as_nanos()
}

struct CounterReading {
    time: Instant,
    ticks: u64,
    took: Duration,
}

impl CounterReading {
    fn take() -> Self {
        let time = Instant::now();
        let ticks = sys::time_stamp_counter();
        let took = time.elapsed();
        Self { time, ticks, took }
    }

    /// Of several readings, the quickest is the one that no other process interrupted.
    fn best() -> Self {
        const READINGS: usize = 5;
        let readings = std::iter::repeat_with(Self::take).take(READINGS);
        readings
            .min_by_key(|reading| reading.took)
            .unwrap_or_else(Self::take)
    }
}
