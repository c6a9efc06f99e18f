//! QEMU's command line. A change to the devices needs a new snapshot `FORMAT`.

use std::os::fd::RawFd;

use crate::jail::Access;
use crate::machine::{DISKS, INITRD, KERNEL, LASTING_DISK, MEMORY, Origin, Parts};
use crate::{faults, processor};

/// The cache of translated code.
const TRANSLATION_CACHE_MEBIBYTES: u32 = 256;

/// The numbers of the sockets that QEMU inherits.
pub struct Descriptors {
    pub console: RawFd,
    pub monitor: RawFd,
    pub channel: RawFd,
}

pub fn all(machine: Parts<'_>, origin: Origin<'_>, descriptors: &Descriptors) -> Vec<String> {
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

    fn board(&mut self, machine: Parts<'_>) {
        let board = processor::QEMU_BOARD;
        self.add(
            "-M",
            format!("{board},memory-backend=ram,dump-guest-core=off"),
        );
        let threads = if faults::has_sound_threads(&machine.vmm.version) {
            "multi"
        } else {
            "single"
        };
        let emulator = format!("tcg,tb-size={TRANSLATION_CACHE_MEBIBYTES},thread={threads}");
        self.add("-accel", emulator);
        for (option, value) in processor::QEMU_OPTIONS {
            self.add(option, *value);
        }
        self.add("-smp", machine.size.cpus.to_string());
        self.add("-global", "virtio-mmio.force-legacy=false");
        self.add("-display", "none");
    }

    fn memory(&mut self, machine: Parts<'_>, origin: Origin<'_>) {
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
        for (place, (name, access)) in DISKS.into_iter().enumerate() {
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
            self.add("-device", device + &processor::qemu_disk_place(place));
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
        let own = processor::qemu_kernel_arguments();
        // The guest's defences against speculation cannot act on the emulator's own code.
        let all = format!("{common} {own} mitigations=off DOBERMAN_CHANNEL=serial");
        self.add("-append", all);
    }
}
