//! One microVM in its jail, from the start of the VMM to an agent that waits for its session.
//!
//! Both VMMs get the same kernel, agent and disks. Success is taken only from the agent's own
//! greeting, within a deadline: Firecracker exits with 0 even when its guest has died.

mod console;
mod firecracker;
pub mod host;
pub mod jail;
mod qemu;
mod snapshot;
mod sys;
mod vmm;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use doberman_host::causes;
use doberman_images::{Image, Kernel};
use doberman_profiles::{Limits, TimeLimit};
use doberman_protocol::READY;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use self::console::Console;
use self::firecracker::Firecracker;
use self::qemu::Qemu;
pub use self::snapshot::snapshot;
pub use self::vmm::{Backend, Kind, Vmm};
use crate::jail::{Access, Jail, Needs, ResourceLimits};

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));
pub const AGENT_SHA256: &str = env!("DOBERMAN_AGENT_SHA256");

// The names of a VMM's files, in its directory and in a snapshot.
const KERNEL: &str = "kernel";
const INITRD: &str = "initrd";
const MEMORY: &str = "memory";
const STATE: &str = "state";
/// In the order in which the guest names them, from `vda`.
const DISKS: [(&str, Access); 4] = [
    ("image", Access::Read),
    ("base", Access::Read),
    ("delta", Access::Read),
    ("scratch", Access::Write),
];

/// A guest whose kernel fails resets at once, which ends its VMM.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet reboot=t panic=-1 oops=panic cryptomgr.notests \
    transparent_hugepage=madvise rcupdate.rcu_expedited=1 audit=0 nowatchdog";
const BOOT_TIMEOUT_VARIABLE: &str = "DOBERMAN_BOOT_TIMEOUT";
const BOOT_TIMEOUT: Duration = Duration::from_mins(1);
/// The VMM's own code, threads and buffers, beyond the guest's memory.
const VMM_ADDRESS_SPACE: u64 = 2 << 30;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error(
        "{} is not installed, and Firecracker cannot run here",
        vmm::QEMU_PROGRAM
    )]
    #[diagnostic(help(
        "install it with `sudo apt-get install qemu-system-x86`; see `doberman doctor`"
    ))]
    NoVmm(#[source] host::NoKvm),
    #[error("{} is not installed", vmm::QEMU_PROGRAM)]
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
    #[error("{BOOT_TIMEOUT_VARIABLE} is not a length of time")]
    #[diagnostic(help("write it as in 90s or 5m"))]
    BootTimeout,
    #[error("cannot prepare the VM's files")]
    #[diagnostic(help("check that the disk has room; `doberman gc` frees some"))]
    Files(#[from] io::Error),
    #[error("the guest did not start: {cause}\nits console ended with:\n{console}")]
    #[diagnostic(help(
        "see `doberman doctor`; on a slow or busy machine, raise {BOOT_TIMEOUT_VARIABLE} (1m by default)"
    ))]
    Boot { cause: String, console: String },
    #[error(transparent)]
    #[diagnostic(transparent)]
    Jail(#[from] jail::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Store(#[from] doberman_images::Error),
}

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub cpus: u32,
    pub mebibytes: u64,
}

impl Size {
    /// The workload gets all that the profile says; the kernel and the agent get theirs on top.
    pub fn for_limits(limits: &Limits) -> Self {
        let workload = limits.memory.mebibytes();
        Self {
            cpus: limits.cpus,
            mebibytes: (workload + workload / 32 + 160).next_multiple_of(2),
        }
    }
}

/// All that a snapshot depends on.
pub struct Machine {
    pub vmm: Vmm,
    pub kernel: Kernel,
    pub image: Image,
    pub size: Size,
}

/// A session's disks.
pub struct Disks<'a> {
    pub base: &'a Path,
    /// With one layer, the base again: the machine always has the same devices.
    pub delta: &'a Path,
    pub scratch: &'a Path,
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Boot,
    /// Boot, in order to save a snapshot in this directory.
    BootToSave(&'a Path),
    Snapshot(&'a Path),
}

impl Origin<'_> {
    fn kernel_arguments(self) -> String {
        let purpose = if matches!(self, Self::BootToSave(_)) {
            " DOBERMAN_SNAPSHOT=1"
        } else {
            ""
        };
        format!("{KERNEL_ARGUMENTS}{purpose}")
    }
}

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

/// How long a guest may take to start.
pub fn boot_timeout() -> Result<Duration, Error> {
    let Some(given) = std::env::var_os(BOOT_TIMEOUT_VARIABLE) else {
        return Ok(BOOT_TIMEOUT);
    };
    given
        .to_str()
        .and_then(|given| given.parse().ok())
        .map(TimeLimit::duration)
        .ok_or(Error::BootTimeout)
}

/// Gives up on a step of a guest's start after `limit`.
pub async fn within<T>(
    limit: Duration,
    step: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let silent = || {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("it did not answer within {}", TimeLimit::new(limit)),
        )
    };
    tokio::time::timeout(limit, step)
        .await
        .map_err(|_| silent())?
}

async fn await_greeting(channel: &mut UnixStream) -> io::Result<()> {
    let mut greeting = [0; READY.len()];
    channel
        .read_exact(&mut greeting)
        .await
        .map_err(|_| io::Error::other("the VMM closed the channel"))?;
    if greeting == READY {
        Ok(())
    } else {
        Err(io::Error::other("its greeting is not the agent's"))
    }
}
