//! QEMU's command line. A change to the devices needs a new snapshot `FORMAT`.

use std::os::fd::RawFd;

use crate::host;
use crate::jail::Access;
use crate::machine::{DISKS, INITRD, KERNEL, LASTING_DISK, MEMORY, Machine, Origin};

/// The cache of translated code.
const TRANSLATION_CACHE_MEBIBYTES: u32 = 256;

/// The numbers of the sockets that QEMU inherits.
pub struct Descriptors {
    pub console: RawFd,
    pub monitor: RawFd,
    pub channel: RawFd,
}

pub fn all(machine: &Machine, origin: Origin<'_>, descriptors: &Descriptors) -> Vec<String> {
    // No device or setting but those below, and a guest that resets ends QEMU.
    let switches = ["-nodefaults", "-no-user-config", "-no-reboot"];
    let mut arguments = Arguments(switches.map(String::from).into());
    arguments.board(machine);
    arguments.memory(machine, origin);
    arguments.disks();
    arguments.sockets(descriptors);
    arguments.start(origin);
    arguments.0
}

struct Arguments(Vec<String>);

impl Arguments {
    fn add(&mut self, option: &str, value: impl Into<String>) {
        self.0.push(option.to_owned());
        self.0.push(value.into());
    }

    fn board(&mut self, machine: &Machine) {
        let board = "microvm,pit=on,pic=on,rtc=on,memory-backend=ram,dump-guest-core=off";
        self.add("-M", board);
        let threads = threads(&machine.vmm.version);
        let emulator = format!("tcg,tb-size={TRANSLATION_CACHE_MEBIBYTES},thread={threads}");
        self.add("-accel", emulator);
        // The guest hangs under QEMU 10 with the default firmware, which is also slower.
        self.add("-bios", "qboot.rom");
        // Five-level paging and the "fast" bytewise string instructions are slow to emulate.
        self.add("-cpu", "max,-la57,-erms,-fsrm");
        self.add("-smp", machine.size.cpus.to_string());
        self.add("-global", "virtio-mmio.force-legacy=false");
        self.add("-display", "none");
    }

    fn memory(&mut self, machine: &Machine, origin: Origin<'_>) {
        let backend = match origin {
            Origin::Boot => "memory-backend-ram".to_owned(),
            // The guest's writes reach the file.
            Origin::BootToSave(_) => format!("memory-backend-file,mem-path={MEMORY},share=on"),
            // They reach only a private copy.
            Origin::Snapshot(_) => format!("memory-backend-file,mem-path={MEMORY},share=off"),
        };
        let size = format!("{}M", machine.size.mebibytes);
        self.add("-object", format!("{backend},id=ram,size={size}"));
        self.add("-m", size);
    }

    fn disks(&mut self) {
        for (name, access) in DISKS {
            let read_only = match access {
                Access::Read => "on",
                Access::Write => "off",
            };
            let no_flush = if name == LASTING_DISK { "off" } else { "on" };
            // The jail allows no lock.
            let file = format!("driver=file,filename={name},locking=off,cache.no-flush={no_flush}");
            self.add(
                "-blockdev",
                format!("{file},node-name={name},read-only={read_only}"),
            );
            let device = format!("virtio-blk-device,drive={name},num-queues=1,werror=report");
            self.add("-device", device);
        }
    }

    fn sockets(&mut self, descriptors: &Descriptors) {
        let socket = |name, number| format!("socket,id={name},fd={number}");
        self.add("-chardev", socket("monitor", descriptors.monitor));
        self.add("-mon", "monitor,mode=control");
        self.add("-chardev", socket("console", descriptors.console));
        self.add("-serial", "chardev:console");
        self.add("-chardev", socket("channel", descriptors.channel));
        self.add("-device", "virtio-serial-device,max_ports=2");
        self.add("-device", "virtserialport,chardev=channel");
    }

    fn start(&mut self, origin: Origin<'_>) {
        self.add("-kernel", KERNEL);
        self.add("-initrd", INITRD);
        if matches!(origin, Origin::Snapshot(_)) {
            // QEMU waits until the monitor says where the state comes from.
            self.add("-incoming", "defer");
            return;
        }
        let common = origin.kernel_arguments();
        let rate = host::counter_kilohertz();
        let clock = format!("tsc_early_khz={rate} tsc=reliable no_timer_check");
        // The guest's defences against speculation cannot act on the emulator's own code.
        let all = format!("{common} {clock} mitigations=off DOBERMAN_CHANNEL=serial");
        self.add("-append", all);
    }
}

/// Before 8.1, one emulated processor can go on running code that another has just rewritten, which
/// now and then crashes a kernel or a JIT compiler. There the processors take turns on one thread.
fn threads(version: &str) -> &'static str {
    let mut numbers = version
        .split(|character: char| !character.is_ascii_digit())
        .filter_map(|number| number.parse::<u32>().ok());
    if (numbers.next(), numbers.next()) >= (Some(8), Some(1)) {
        "multi"
    } else {
        "single"
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_version_that_is_known_to_be_sound_gets_a_thread_for_each_processor() {
        let versions = [
            "QEMU emulator version 7.2.22 (Debian 1:7.2)",
            "version 8.0.5",
            "",
            "version 8.1.0",
            "version 10.0.2",
        ];
        assert_eq!(
            versions.map(super::threads),
            ["single", "single", "single", "multi", "multi"]
        );
    }
}
