//! A running VMM, from its start in the jail to its end.

use std::fs::File;
use std::io;
use std::path::Path;

use doberman_host::causes;
use nix::unistd::Pid;
use tokio::net::UnixStream;

use crate::agent::AGENT;
use crate::console::Console;
use crate::error::Error;
use crate::firecracker::Firecracker;
use crate::jail::{self, Access, Jail, Needs, ResourceLimits};
use crate::machine::{DISKS, Disks, INITRD, KERNEL, MEMORY, Machine, Origin, Parts, STATE};
use crate::qemu::Qemu;
use crate::vmm::Kind;

/// The VMM's own code, threads and buffers, beyond the guest's memory.
const VMM_ADDRESS_SPACE: u64 = 2 << 30;
/// Each processor has a thread, with a stack and buffers.
const ADDRESS_SPACE_PER_CPU: u64 = 16 << 20;

enum Driver {
    Qemu(Qemu),
    Firecracker(Firecracker),
}

/// Dropping it kills the VMM.
pub struct Vm {
    process: tokio::process::Child,
    console: Console,
    driver: Driver,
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
        Self::of_parts(machine.parts(), disks, origin, directory)
    }

    pub(crate) fn of_parts(
        machine: Parts<'_>,
        disks: &Disks<'_>,
        origin: Origin<'_>,
        directory: &Path,
    ) -> Result<Self, Error> {
        tracing::debug!(vmm = machine.vmm.kind.name(), ?origin, size = ?machine.size, "preparing a VM");
        let needs = match machine.vmm.kind {
            Kind::Qemu => Needs::Emulation,
            Kind::Firecracker => Needs::Kvm,
        };
        let limits = resource_limits(machine, disks, origin)?;
        let mut jail = Jail::new(directory.to_owned(), needs, limits)?;
        jail.grant(KERNEL, &machine.kernel.path, Access::Read)?;
        grant_disks(&mut jail, machine, disks)?;
        match origin {
            Origin::Boot => {
                grant_new_initrd(&mut jail, machine, &directory.with_extension(INITRD))?
            }
            Origin::BootToSave(snapshot) => grant_blank_snapshot(&mut jail, machine, snapshot)?,
            Origin::Snapshot(snapshot) => grant_snapshot(&mut jail, machine, snapshot)?,
        }

        let (console, console_end) = Console::new()?;
        let (driver, arguments) = match machine.vmm.kind {
            Kind::Qemu => {
                let (qemu, arguments) = Qemu::prepare(&mut jail, machine, origin, &console_end)?;
                (Driver::Qemu(qemu), arguments)
            }
            Kind::Firecracker => {
                let (firecracker, arguments) = Firecracker::prepare(directory, machine.size)?;
                (Driver::Firecracker(firecracker), arguments)
            }
        };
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

    /// Stops a VM that was booted to be saved, and completes the files in `snapshot`.
    pub(crate) async fn save(&mut self, snapshot: &Path) -> io::Result<()> {
        tracing::debug!("saving the VM");
        match &mut self.driver {
            Driver::Qemu(qemu) => qemu.save(snapshot).await,
            Driver::Firecracker(firecracker) => firecracker.save().await,
        }
    }

    /// None once the VMM is known to have ended.
    pub fn pid(&self) -> Option<Pid> {
        let id = self.process.id()?;
        Some(Pid::from_raw(id.cast_signed()))
    }

    /// Kills the VMM and waits until it is gone. Returns the last lines of its console.
    pub async fn destroy(mut self) -> io::Result<String> {
        if let Some(pid) = self.pid() {
            tracing::debug!(%pid, "killing the VMM");
            self.process.kill().await?;
        }
        tracing::debug!("the VMM is gone");
        Ok(self.console.last_lines())
    }

    /// Destroys a VM that did not come up, and says why it did not.
    pub async fn fail(self, cause: &(dyn std::error::Error + Sync)) -> Error {
        let cause = causes(cause);
        match self.destroy().await {
            Ok(console) => Error::Boot { cause, console },
            Err(error) => Error::Files(error),
        }
    }
}

fn resource_limits(
    machine: Parts<'_>,
    disks: &Disks<'_>,
    origin: Origin<'_>,
) -> io::Result<ResourceLimits> {
    let memory = machine.size.memory_bytes();
    let threads = u64::from(machine.size.cpus) * ADDRESS_SPACE_PER_CPU;
    // The largest file that it writes.
    let file_size = match origin {
        Origin::BootToSave(_) => memory,
        Origin::Boot | Origin::Snapshot(_) => {
            let scratch = disks.scratch.metadata()?.len();
            scratch.max(disks.home.metadata()?.len())
        }
    };
    Ok(ResourceLimits {
        address_space: memory + VMM_ADDRESS_SPACE + threads,
        file_size,
    })
}

fn grant_disks(jail: &mut Jail, machine: Parts<'_>, disks: &Disks<'_>) -> Result<(), Error> {
    let paths = [
        machine.image,
        disks.base,
        disks.delta,
        disks.scratch,
        disks.setup,
        disks.home,
    ];
    for ((name, access), path) in DISKS.into_iter().zip(paths) {
        jail.grant(name, path, access)?;
    }
    Ok(())
}

fn grant_new_initrd(jail: &mut Jail, machine: Parts<'_>, path: &Path) -> Result<(), Error> {
    machine.kernel.write_initramfs(AGENT, path)?;
    Ok(jail.grant(INITRD, path, Access::Read)?)
}

/// The VMM can make no file, so those that it is to fill are made for it.
fn grant_blank_snapshot(jail: &mut Jail, machine: Parts<'_>, snapshot: &Path) -> Result<(), Error> {
    grant_new_initrd(jail, machine, &snapshot.join(INITRD))?;
    File::create(snapshot.join(MEMORY))?.set_len(machine.size.memory_bytes())?;
    File::create(snapshot.join(STATE))?;
    for name in [MEMORY, STATE] {
        jail.grant(name, &snapshot.join(name), Access::Write)?;
    }
    Ok(())
}

/// Other sessions start from the same files, so none may be written.
fn grant_snapshot(jail: &mut Jail, machine: Parts<'_>, snapshot: &Path) -> Result<(), Error> {
    for name in [INITRD, MEMORY, STATE] {
        jail.grant(name, &snapshot.join(name), Access::Read)?;
    }
    if machine.vmm.kind == Kind::Qemu {
        jail.grant_template(&snapshot.join(MEMORY))?;
    }
    Ok(())
}
