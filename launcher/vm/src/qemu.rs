//! QEMU's `microvm` machine in software emulation, driven over QMP.
//!
//! It opens no socket of its own: the channel, the monitor and a snapshot's device state all travel
//! over inherited socket pairs.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::Path;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::agent::await_greeting;
use crate::host;
use crate::jail::Jail;
use crate::machine::{DISKS, INITRD, KERNEL, MEMORY, Machine, Origin, STATE};

/// The cache of translated code, in MiB.
const TRANSLATION_CACHE: u32 = 256;
const MAX_REPLY: u64 = 1 << 16;

pub struct Qemu {
    monitor: BufReader<UnixStream>,
    channel: Option<UnixStream>,
    /// Our end of the pair from which QEMU reads a snapshot's state, and the number of its end.
    incoming: Option<(UnixStream, i32)>,
}

impl Qemu {
    /// The driver, and the arguments to start QEMU with.
    pub fn prepare(
        jail: &mut Jail,
        machine: &Machine,
        origin: Origin<'_>,
        console: &OwnedFd,
    ) -> io::Result<(Self, Vec<String>)> {
        let size = machine.size;
        let console_number = jail.inherit(console.try_clone()?);
        let mut connect = || pair().map(|(ours, theirs)| (ours, jail.inherit(theirs)));
        let ((monitor, monitor_number), (channel, channel_number)) = (connect()?, connect()?);
        let incoming = matches!(origin, Origin::Snapshot(_))
            .then(connect)
            .transpose()?;

        let memory = match origin {
            Origin::Boot => "memory-backend-ram".to_owned(),
            Origin::BootToSave(_) => format!("memory-backend-file,mem-path={MEMORY},share=on"),
            Origin::Snapshot(_) => format!("memory-backend-file,mem-path={MEMORY},share=off"),
        };
        let mut options = vec![
            (
                "-M",
                "microvm,pit=on,pic=on,rtc=on,memory-backend=ram,dump-guest-core=off".to_owned(),
            ),
            (
                "-accel",
                format!(
                    "tcg,tb-size={TRANSLATION_CACHE},thread={}",
                    threads(&machine.vmm.version)
                ),
            ),
            // The guest hangs under QEMU 10 with the default firmware, which is also slower.
            ("-bios", "qboot.rom".to_owned()),
            // Five-level paging and the "fast" bytewise string instructions are slow to emulate.
            ("-cpu", "max,-la57,-erms,-fsrm".to_owned()),
            ("-smp", size.cpus.to_string()),
            ("-m", format!("{}M", size.mebibytes)),
            (
                "-object",
                format!("{memory},id=ram,size={}M", size.mebibytes),
            ),
            ("-global", "virtio-mmio.force-legacy=false".to_owned()),
            ("-display", "none".to_owned()),
            ("-kernel", KERNEL.to_owned()),
            ("-initrd", INITRD.to_owned()),
            ("-chardev", format!("socket,id=monitor,fd={monitor_number}")),
            ("-mon", "monitor,mode=control".to_owned()),
            ("-chardev", format!("socket,id=channel,fd={channel_number}")),
            ("-chardev", format!("socket,id=console,fd={console_number}")),
            ("-serial", "chardev:console".to_owned()),
        ];
        for (name, access) in DISKS {
            let read_only = if access == crate::jail::Access::Read {
                "on"
            } else {
                "off"
            };
            let file = format!("driver=file,filename={name},locking=off,cache.no-flush=on");
            options.push((
                "-blockdev",
                format!("{file},node-name={name},read-only={read_only}"),
            ));
            options.push((
                "-device",
                format!("virtio-blk-device,drive={name},num-queues=1,werror=report"),
            ));
        }
        options.push(("-device", "virtio-serial-device,max_ports=2".to_owned()));
        options.push(("-device", "virtserialport,chardev=channel".to_owned()));
        options.push(if incoming.is_some() {
            ("-incoming", "defer".to_owned())
        } else {
            let clock = format!(
                "tsc_early_khz={} tsc=reliable no_timer_check",
                host::counter_kilohertz()
            );
            // The guest's defences against speculation cannot act on the emulator's own code.
            (
                "-append",
                format!(
                    "{} {clock} mitigations=off DOBERMAN_CHANNEL=serial",
                    origin.kernel_arguments()
                ),
            )
        });

        let switches = ["-nodefaults", "-no-user-config", "-no-reboot"].map(str::to_owned);
        let arguments = options
            .into_iter()
            .flat_map(|(name, value)| [name.to_owned(), value])
            .chain(switches);
        Ok((
            Self {
                monitor: BufReader::new(monitor),
                channel: Some(channel),
                incoming,
            },
            arguments.collect(),
        ))
    }

    /// The channel to an agent that is waiting for its session.
    pub async fn connect(&mut self, origin: Origin<'_>) -> io::Result<UnixStream> {
        let mut channel = self.channel.take().ok_or(io::ErrorKind::NotConnected)?;
        if let (Origin::Snapshot(snapshot), Some((mut incoming, number))) =
            (origin, self.incoming.take())
        {
            self.start_migration().await?;
            self.execute("migrate-incoming", json!({ "uri": format!("fd:{number}") }))
                .await?;
            incoming
                .write_all(&std::fs::read(snapshot.join(STATE))?)
                .await?;
            self.finish_migration().await?;
            // The agent's greeting went to the launcher that took the snapshot.
            self.execute("cont", json!({})).await?;
        } else {
            await_greeting(&mut channel).await?;
        }
        Ok(channel)
    }

    /// Saves the devices' state; the memory is in its file already.
    pub async fn save(&mut self, snapshot: &Path) -> io::Result<()> {
        self.start_migration().await?;
        self.execute("stop", json!({})).await?;
        let (mut outgoing, theirs) = pair()?;
        let request = json!({ "execute": "getfd", "arguments": { "fdname": "state" } }).to_string();
        let rights = [ControlMessage::ScmRights(&[theirs.as_raw_fd()])];
        sendmsg::<()>(
            self.monitor.get_ref().as_raw_fd(),
            &[IoSlice::new(request.as_bytes())],
            &rights,
            MsgFlags::empty(),
            None,
        )?;
        drop(theirs);
        self.await_reply(|reply| reply.get("return").is_some())
            .await?;
        self.execute("migrate", json!({ "uri": "fd:state" }))
            .await?;
        let mut state = Vec::new();
        tokio::try_join!(outgoing.read_to_end(&mut state), self.finish_migration())?;
        std::fs::write(snapshot.join(STATE), state)
    }

    async fn start_migration(&mut self) -> io::Result<()> {
        self.execute("qmp_capabilities", json!({})).await?;
        let wanted =
            ["x-ignore-shared", "events"].map(|name| json!({ "capability": name, "state": true }));
        self.execute(
            "migrate-set-capabilities",
            json!({ "capabilities": wanted }),
        )
        .await
    }

    async fn finish_migration(&mut self) -> io::Result<()> {
        self.await_reply(|reply| {
            reply["event"] == "MIGRATION" && reply["data"]["status"] == "completed"
        })
        .await
    }

    async fn execute(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        self.monitor
            .write_all(
                json!({ "execute": command, "arguments": arguments })
                    .to_string()
                    .as_bytes(),
            )
            .await?;
        self.await_reply(|reply| reply.get("return").is_some())
            .await
    }

    async fn await_reply(&mut self, wanted: impl Fn(&Value) -> bool) -> io::Result<()> {
        loop {
            let mut line = String::new();
            if (&mut self.monitor)
                .take(MAX_REPLY)
                .read_line(&mut line)
                .await?
                == 0
            {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let reply: Value = serde_json::from_str(&line)?;
            if wanted(&reply) {
                return Ok(());
            }
            if reply.get("error").is_some() || reply["data"]["status"] == "failed" {
                return Err(io::Error::other(format!("QEMU answered {reply}")));
            }
        }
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

fn pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = BlockingStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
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
