//! A running VMM, from its start in the jail to its end.

use std::io;
use std::path::Path;

use doberman_host::causes;
use tokio::net::UnixStream;

use crate::agent::AGENT;
use crate::console::Console;
use crate::error::Error;
use crate::firecracker::Firecracker;
use crate::jail::{self, Access, Jail, Needs, ResourceLimits};
use crate::machine::{DISKS, Disks, INITRD, KERNEL, MEMORY, Machine, Origin, STATE};
use crate::qemu::Qemu;
use crate::vmm::Kind;

/// The VMM's own code, threads and buffers, beyond the guest's memory.
const VMM_ADDRESS_SPACE: u64 = 2 << 30;

pub(crate) enum Driver {
    Qemu(Qemu),
    Firecracker(Firecracker),
}

/// Dropping it kills the VMM.
pub struct Vm {
    process: tokio::process::Child,
    console: Console,
    pub(crate) driver: Driver,
    pub jail: jail::Effective,
}

impl Vm {
    /// Starts the VMM in `directory`, which must not exist yet.
    pub fn spawn(
        machine: &Machine,
        disks: &Disks<'_>,
        origin: Origin<'_>,
        directory: &Path,
    ) -> Result<Self, Error> {
        let memory = machine.size.mebibytes << 20;
        let largest_file = if matches!(origin, Origin::BootToSave(_)) {
            memory
        } else {
            disks.scratch.metadata()?.len()
        };
        // Each processor has a thread and a stack.
        let address_space = memory + VMM_ADDRESS_SPACE + (u64::from(machine.size.cpus) << 24);
        let needs = if machine.vmm.kind == Kind::Qemu {
            Needs::Emulation
        } else {
            Needs::Kvm
        };
        let mut jail = Jail::new(
            directory.to_owned(),
            needs,
            ResourceLimits {
                address_space,
                file_size: largest_file,
            },
        )?;

        jail.grant(KERNEL, &machine.kernel.path, Access::Read)?;
        for ((name, access), path) in
            DISKS
                .into_iter()
                .zip([&machine.image.disk, disks.base, disks.delta, disks.scratch])
        {
            jail.grant(name, path, access)?;
        }
        let initrd = match origin {
            Origin::Boot => directory.with_extension(INITRD),
            Origin::BootToSave(snapshot) | Origin::Snapshot(snapshot) => snapshot.join(INITRD),
        };
        if !matches!(origin, Origin::Snapshot(_)) {
            machine.kernel.write_initramfs(AGENT, &initrd)?;
        }
        jail.grant(INITRD, &initrd, Access::Read)?;
        match origin {
            Origin::Boot => {}
            Origin::BootToSave(snapshot) => {
                std::fs::File::create(snapshot.join(MEMORY))?.set_len(memory)?;
                std::fs::File::create(snapshot.join(STATE))?;
                [MEMORY, STATE]
                    .iter()
                    .try_for_each(|name| jail.grant(name, &snapshot.join(name), Access::Write))?;
            }
            Origin::Snapshot(snapshot) => {
                [MEMORY, STATE]
                    .iter()
                    .try_for_each(|name| jail.grant(name, &snapshot.join(name), Access::Read))?;
                if needs == Needs::Emulation {
                    jail.grant_template(&snapshot.join(MEMORY))?;
                }
            }
        }

        let (console, console_end) = Console::new()?;
        let (driver, arguments) = match machine.vmm.kind {
            Kind::Qemu => Qemu::prepare(&mut jail, machine, origin, &console_end)
                .map(|(qemu, arguments)| (Driver::Qemu(qemu), arguments)),
            Kind::Firecracker => Firecracker::prepare(directory, machine.size)
                .map(|(api, arguments)| (Driver::Firecracker(api), arguments)),
        }?;
        let (process, jail) = jail.spawn(&machine.vmm.program, &arguments, console_end)?;
        Ok(Self {
            process,
            console,
            driver,
            jail,
        })
    }

    /// The channel to the agent, which is waiting for [`doberman_protocol::GO`].
    pub async fn connect(&mut self, origin: Origin<'_>) -> io::Result<UnixStream> {
        let connect = async {
            match &mut self.driver {
                Driver::Qemu(qemu) => qemu.connect(origin).await,
                Driver::Firecracker(firecracker) => firecracker.connect(origin).await,
            }
        };
        tokio::select! {
            connected = connect => connected,
            status = self.process.wait() => Err(io::Error::other(format!("the VMM ended ({})", status?))),
        }
    }

    pub fn pid(&self) -> Option<nix::unistd::Pid> {
        self.process
            .id()
            .map(|pid| nix::unistd::Pid::from_raw(pid.cast_signed()))
    }

    /// Kills the VMM and waits until it is gone. Returns the last lines of its console.
    pub async fn destroy(mut self) -> io::Result<String> {
        if self.process.id().is_some() {
            self.process.kill().await?;
        }
        Ok(self.console.last_lines())
    }

    /// Destroys a VM that did not come up, and says why it did not.
    pub async fn fail(self, cause: &(dyn std::error::Error + Sync)) -> Error {
        let cause = causes(cause);
        self.destroy()
            .await
            .map_or_else(Error::Files, |console| Error::Boot { cause, console })
    }
}
