//! The agent's life: boot the machine, then set up one session and obey the host until the end.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use doberman_protocol::{Command, MAX_COMMAND, Open, Opener, Report, Setup, Task, Ticket};
use nix::sys::resource::{Resource, setrlimit};
use nix::time::{ClockId, clock_settime};
use tokio::io::{AsyncRead, AsyncWriteExt};

use crate::changes::Changes;
use crate::channel::Transport;
use crate::error::{Context, Result};
use crate::moves::Moves;
use crate::reads::Reads;
use crate::relay::{self, Relay};
use crate::reports::{self, Outbox, Reports};
use crate::sandbox::{self, Sandbox};
use crate::seals::Seals;
use crate::spawner::{self, Spawner};
use crate::{
    cgroup, containers, effective, export, freeze, job, kept_home, layer, mounts, network,
    root_disk, saving, sys, warm,
};

/// For the agent and the workload alike.
const OPEN_FILES: u64 = 1 << 16;
/// Less than this is the channel's delay, and stepping the clock would do more harm than good.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

/// A booted guest that holds nothing of any session.
pub struct Machine {
    outbox: Outbox,
    relay: Relay,
    spawner: spawner::Idle,
    services: Services,
}

struct Services {
    reports: Reports,
    reads: Arc<Reads>,
    seals: Arc<Seals>,
    changes: Arc<Changes>,
    moves: Arc<Moves>,
}

struct Session {
    host: Opener,
    sandbox: Arc<Sandbox>,
    spawner: Arc<Spawner>,
    services: Services,
}

impl Machine {
    pub async fn boot() -> Result<Self> {
        setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES, OPEN_FILES)
            .context("raise the limit on open files")?;
        mounts::start_kernel()?;
        mounts::start_root()?;
        sandbox::write_fixed_settings()?;
        saving::prepare()?;
        if warm::is_wanted() {
            warm::read_ahead();
        }
        network::start()?;
        let (reports, outbox) = reports::queue();
        let spawner = spawner::Idle::start(reports.clone()).await?;
        let services = Services {
            reads: Reads::start(reports.clone())?,
            seals: Arc::new(Seals::new()?),
            changes: Changes::start(reports.clone())?,
            moves: Moves::start()?,
            reports,
        };
        // The threads have started, so the workload does not inherit this.
        sys::raise_priority();
        Ok(Self {
            outbox,
            relay: Relay::listen().await?,
            spawner,
            services,
        })
    }
}

pub async fn serve(machine: Machine, transport: Box<dyn Transport>) -> Result<()> {
    let Machine {
        outbox,
        relay,
        spawner,
        services,
    } = machine;
    let (host, channel) = Opener::over(transport).await.context("open the channel")?;
    let channel = tokio::spawn(channel);
    let (mut commands, reports) = tokio::io::split(
        host.open(&Open::Control)
            .await
            .context("open the control stream")?,
    );
    tokio::spawn(outbox.deliver(reports));

    let Command::Setup(setup) = next(&mut commands).await? else {
        return Err(nix::Error::EPROTO).context("take an order before set-up");
    };
    let reports = services.reports.clone();
    let session = match Session::set_up(&setup, host, relay, spawner, services).await {
        Ok(session) => Arc::new(session),
        Err(error) => {
            reports.send(Report::Failed(error.describe())).await;
            let _ = channel.await;
            return Err(error);
        }
    };
    loop {
        match next(&mut commands).await? {
            Command::Task(ticket, task) => {
                drop(tokio::spawn(session.clone().perform(ticket, task)))
            }
            Command::Clock(time) => {
                if time
                    .duration_since(SystemTime::now())
                    .is_ok_and(|behind| behind > CLOCK_TOLERANCE)
                {
                    set_clock(time)?;
                }
            }
            Command::Stop => drop(tokio::spawn(session.clone().stop())),
            Command::Setup(_) => return Err(nix::Error::EPROTO).context("set up twice"),
        }
    }
}

impl Session {
    async fn set_up(
        setup: &Setup,
        host: Opener,
        relay: Relay,
        spawner: spawner::Idle,
        services: Services,
    ) -> Result<Self> {
        set_clock(setup.time)?;
        sys::reseed(setup.entropy).context("reseed the random generator")?;
        cgroup::limit(setup.limits)?;
        let mut sandbox = Sandbox::assemble(setup)?;
        if setup.mode.has_containers() {
            containers::prepare(relay.names())?;
        }
        if setup.mode.is_privileged() {
            // Later mounts do not reach the workload's namespace.
            saving::show_workspace(&sandbox.root)?;
        }
        let spawner = spawner.configure(&mut sandbox, setup.commands.clone());
        let spawner = Arc::new(spawner.await?);
        let sandbox = Arc::new(sandbox);
        if setup.mode.has_containers() {
            containers::engines::listen(&sandbox.root, &spawner)?;
        }
        if setup.writable {
            services.moves.watch()?;
        }
        services.seals.seal(&setup.sealed)?;
        services.reads.watch(sandbox.clone())?;
        relay.serve(&host, &setup.host_services)?;
        let seals = services.seals.clone();
        tokio::spawn(seals.serve(host.clone(), services.reads.clone()));

        let effective = effective::read_back(&sandbox, &spawner)?;
        services.reports.send(Report::Ready(effective)).await;
        Ok(Self {
            host,
            sandbox,
            spawner,
            services,
        })
    }

    /// A task that fails drops its stream, which is how the host learns of it.
    async fn perform(
        self: Arc<Self>,
        ticket: Ticket,
        task: Task,
    ) -> std::result::Result<(), doberman_protocol::Error> {
        let mut stream = self.host.open(&Open::Answer(ticket)).await?;
        match task {
            Task::Job(job) => job::run(job, stream, &self.host, &self.sandbox, &self.spawner).await,
            Task::Export => {
                let sources = export::Sources {
                    seals: &self.services.seals,
                    changes: &self.services.changes,
                    moves: &self.services.moves,
                };
                export::serve(stream, sources).await
            }
            Task::Layer => layer::serve(stream, root_disk::CHANGES.as_ref()).await,
            Task::Freeze => freeze::serve(stream).await,
            Task::SyncHome => kept_home::serve(stream).await,
            Task::Connect(port) => relay::publish(stream, port).await,
            Task::ShutDown => {
                cgroup::shut_down().await;
                doberman_protocol::send(&mut stream, &()).await?;
                Ok(stream.shutdown().await?)
            }
            Task::Processes => {
                doberman_protocol::send(&mut stream, &cgroup::processes()).await?;
                Ok(stream.shutdown().await?)
            }
        }
    }

    async fn stop(self: Arc<Self>) -> Result<()> {
        cgroup::kill().await?;
        self.services.reads.flush();
        self.services
            .reports
            .send(Report::Stopped {
                out_of_memory_kills: cgroup::out_of_memory_kills()?,
            })
            .await;
        Ok(())
    }
}

async fn next(commands: &mut (impl AsyncRead + Unpin)) -> Result<Command> {
    doberman_protocol::receive_within(commands, MAX_COMMAND)
        .await
        .context("hear the host")
}

fn set_clock(time: SystemTime) -> Result<()> {
    let since_epoch = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    clock_settime(ClockId::CLOCK_REALTIME, since_epoch.into()).context("set the clock")
}
