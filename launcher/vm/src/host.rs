//! What this machine offers a VMM.

use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::sys;

pub(crate) const QEMU_PROGRAM: &str = "qemu-system-x86_64";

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
    #[diagnostic(help("load kvm_intel or kvm_amd; in a container, pass the device in"))]
    Missing,
    #[error("cannot open /dev/kvm")]
    #[diagnostic(help("join its group with `sudo usermod -aG kvm $USER`, then log in again"))]
    Closed(#[source] io::Error),
}

/// Whether KVM can really run a guest; that `/dev/kvm` opens is not enough.
pub fn kvm() -> Result<(), NoKvm> {
    if Path::new("/sys/module/kvm_pvm").exists() {
        return Err(NoKvm::Pvm);
    }
    if !processor()
        .split_whitespace()
        .any(|flag| flag == "vmx" || flag == "svm")
    {
        return Err(NoKvm::Processor);
    }
    match OpenOptions::new().read(true).write(true).open("/dev/kvm") {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(NoKvm::Missing),
        Err(error) => Err(NoKvm::Closed(error)),
    }
}

/// The first processor's model, microcode and features.
pub(crate) fn processor() -> String {
    const STABLE: [&str; 6] = [
        "vendor_id",
        "cpu family",
        "model",
        "stepping",
        "microcode",
        "flags",
    ];
    let lines = fs::File::open("/proc/cpuinfo")
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let first = lines.take_while(|line| !line.is_empty());
    first
        .filter(|line| STABLE.iter().any(|name| line.starts_with(name)))
        .collect::<Vec<_>>()
        .join("\n")
}

/// An emulated guest reads the host's counter, and is too slow to measure its rate itself.
pub(crate) fn counter_kilohertz() -> u128 {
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
