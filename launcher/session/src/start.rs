//! From a plan to a running guest whose settings have been checked.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use doberman_gate::Gate;
use doberman_host::{Directory, Dirs, Notices, Programs, Untrusted, causes, dirs};
use doberman_images::disk::{self, Meta};
use doberman_images::{Entry, Store};
use doberman_log::{Event, Key, Log};
use doberman_protocol::{Effective, File, Limits, SCRATCH_DIRECTORIES, Setup, WORKLOAD_ID};
use doberman_secrets::Secret;
use doberman_vm::{self as vm, Disks, Kind, Machine, Origin, Size, Vm, Vmm};
use doberman_workspace::capture as workspace;
use secrecy::ExposeSecret;
use tokio::net::UnixListener;

use super::journal::{self, RunDirectory};
use super::{Error, Facts, Live, Plan, Resources, Session, Start, control, effective, environment};
use crate::guest::{Guest, SealedFile, Services};
use crate::registries::Registries;
use crate::signals::Signals;

/// A restore that takes longer than this has gone wrong, and a boot will be quicker.
const RESTORE_SHARE: u64 = 3;

impl Session {
    /// On an error nothing is left behind, and the workload has not run.
    pub async fn start(plan: Plan, notices: Notices) -> miette::Result<Self> {
        let began = SystemTime::now();
        let (dirs, limit) = (Dirs::from_env()?, vm::boot_timeout()?);
        // A typing error must not wait for a first run's image build.
        std::fs::read_dir(&plan.directory).map_err(|source| Error::Workspace {
            path: plan.directory.clone(),
            source,
        })?;
        let untrusted = Untrusted::around(&plan.directory)?;
        let store = Store::open(&dirs.store(), notices.clone())?
            .with_programs(Programs::outside(&untrusted));
        let vmm = Vmm::choose(plan.backend, plan.profile.isolation, &store)?;
        let image = match &plan.image {
            Some(typed) => store.image(typed)?,
            None => store.profile_image(&plan.profile.image)?,
        };
        let size = Size::for_limits(&plan.profile.limits);
        let machine = Machine {
            vmm,
            kernel: store.kernel()?,
            image,
            size,
        };
        if machine.vmm.kind == Kind::Qemu {
            notices.note(
                "using QEMU in software emulation: slower, and not a boundary that its makers vouch for",
            );
        }

        dirs::create_private(&dirs.runs())?;
        for (id, errors) in journal::recover_all(&dirs) {
            for error in &errors {
                notices.warn(format_args!("left from session {id}: {error}"));
            }
        }
        let id = new_id(began).map_err(Error::Files)?;
        let run = RunDirectory::create(&dirs, &id, &plan.profile.name, &plan.directory)
            .map_err(Error::Files)?;
        let mut resources = Resources {
            run,
            log: None,
            gate: None,
            credentials: crate::credentials::Credentials::default(),
            vm: None,
        };
        let folder = dirs.sessions().join(&id);
        let starter = Starter {
            plan,
            dirs,
            untrusted,
            store,
            machine,
            id,
            began,
            limit,
        };
        match starter.run(&mut resources).await {
            Ok((live, signals, facts, listener)) => {
                let deadline = tokio::time::Instant::now() + live.profile.limits.timeout.duration();
                let control = control::Server::start(listener, live.clone());
                Ok(Self {
                    live,
                    signals,
                    resources,
                    control,
                    facts,
                    deadline,
                })
            }
            Err(report) => {
                let errors = resources.release().await.errors;
                for error in &errors {
                    notices.warn(format_args!("cleanup failed: {error}"));
                }
                if errors.is_empty() {
                    let _ = std::fs::remove_dir_all(folder);
                }
                Err(report)
            }
        }
    }
}

struct Starter {
    plan: Plan,
    dirs: Dirs,
    untrusted: Untrusted,
    store: Store,
    machine: Machine,
    id: String,
    began: SystemTime,
    limit: Duration,
}

/// What each attempt at a guest is given.
struct Cargo<'a> {
    workspace: &'a workspace::Capture,
    services: Arc<Services>,
    files: Vec<File>,
}

impl Starter {
    async fn run(
        self,
        resources: &mut Resources,
    ) -> miette::Result<(Arc<Live>, Signals, Facts, UnixListener)> {
        let Plan {
            profile,
            directory,
            commit,
            ..
        } = &self.plan;
        let run_directory = &resources.run.path;
        let request = workspace::Request {
            directory,
            profile,
            commit: commit.as_deref(),
            dirs: &self.dirs,
            store: &self.store,
            run_directory,
        };
        let workspace = workspace::Capture::take(&request)?;
        workspace
            .warnings
            .iter()
            .for_each(|warning| self.store.notices().warn(warning));

        let mut registries = Registries::learn(&profile.registries, &self.untrusted, &self.store)?;

        // Until here a signal simply kills the launcher, and the watchdog cleans up.
        let mut signals = Signals::catch().map_err(Error::Files)?;
        let listener = control::Server::listen(run_directory).map_err(Error::Files)?;
        let (log_path, output) = self.make_folder()?;
        let log = resources
            .log
            .insert(Log::create(
                &log_path,
                &Key::load_or_create(&self.dirs.key())?,
            )?)
            .clone();
        let granted: Vec<_> = profile
            .env
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()))
            .chain(self.plan.env.clone())
            .collect();
        let gate = self
            .start_gate(&workspace, &mut registries, &granted, &log, resources)
            .await?;
        let argv: Vec<_> = self
            .plan
            .argv
            .iter()
            .map(|argument| gate.secrets().scrub(&argument.to_string_lossy()))
            .collect();

        let sealed = workspace.sealed.iter().map(|file| SealedFile {
            path: file.display.clone(),
            bytes: file.bytes.expose_secret().to_vec().into(),
        });
        let services = Services {
            gate: gate.clone(),
            log,
            sealed: sealed.collect(),
            on_read: profile.secrets.on_read,
        };
        let clients = registries.guest_settings(&gate.placeholders());
        let mut files = environment::trust_files(&gate.ca_pem(), &self.machine.image.env);
        files.extend(clients.files);
        let cargo = Cargo {
            workspace: &workspace,
            services: Arc::new(services),
            files,
        };
        let (guest, effective, snapshot) = tokio::select! {
            started = self.start_guest(&cargo, resources) => started?,
            signal = signals.next() => return Err(Error::Interrupted(signal).into()),
        };
        let mismatches = effective::mismatches(&effective, profile, self.plan.identity);
        let Some(vm) = resources.vm.as_ref().filter(|_| mismatches.is_empty()) else {
            return Err(Error::Mismatch(mismatches).into());
        };

        let env = environment::variables(
            &self.machine.image.env,
            self.plan.identity,
            clients
                .env
                .into_iter()
                .chain(granted)
                .chain(gate.placeholders()),
        );
        let start = if snapshot.is_some() {
            Start::Snapshot
        } else {
            Start::Cold
        };
        let (machine, began, jail) = (self.machine, self.began, vm.jail.clone());
        let live = Live {
            id: self.id,
            profile: self.plan.profile,
            workspace,
            guest,
            gate,
            output,
            untrusted: self.untrusted,
            env,
            cut_short: std::sync::OnceLock::new(),
        };
        Ok((
            Arc::new(live),
            signals,
            Facts {
                machine,
                start,
                effective,
                jail,
                argv,
                began,
                log: log_path,
                _snapshot: snapshot,
            },
            listener,
        ))
    }

    /// Makes the session's folder, and returns where its log and its results go. The folder links to
    /// those that the user wants elsewhere.
    fn make_folder(&self) -> miette::Result<(PathBuf, Directory)> {
        let folder = self.dirs.sessions().join(&self.id);
        dirs::create_private(&folder)?;
        let place = |name: &str, wanted: Option<&Path>| {
            let Some(wanted) = wanted else {
                return Ok(folder.join(name));
            };
            let wanted = std::path::absolute(wanted)?;
            std::os::unix::fs::symlink(&wanted, folder.join(name)).map(|()| wanted)
        };
        let log = place(dirs::LOG, self.plan.log.as_deref()).map_err(Error::Files)?;
        let output = place(dirs::OUTPUT, self.plan.output.as_deref()).map_err(Error::Files)?;
        let output = self.untrusted.create_directory(&output)?;
        // Should this fail, making the log says so.
        let _ = log.parent().map(std::fs::create_dir_all);
        Ok((log, output))
    }

    async fn start_gate(
        &self,
        workspace: &workspace::Capture,
        registries: &mut Registries,
        granted: &[(String, String)],
        log: &Log,
        resources: &mut Resources,
    ) -> miette::Result<Gate> {
        let in_env: Vec<_> = granted
            .iter()
            .map(|(name, value)| (name, Secret::detect(name, value.as_bytes())))
            .collect();
        let in_files = workspace
            .sealed
            .iter()
            .flat_map(|file| &file.secrets)
            .chain(&workspace.secrets);
        let secrets = in_files
            .chain(in_env.iter().flat_map(|(_, secrets)| secrets))
            .cloned()
            .collect();
        let mut credentials = Vec::new();
        for wanted in &self.plan.profile.credentials {
            let journal = resources.run.credentials();
            credentials.push(
                resources
                    .credentials
                    .mint(wanted, &journal, &self.untrusted, log)
                    .await?,
            );
        }
        credentials.append(&mut registries.logins);
        let rules = [&self.plan.profile.allow[..], &registries.rules].concat();
        let gate = Gate::start(
            doberman_gate::Config {
                rules,
                credentials,
                secrets,
            },
            log.clone(),
        )
        .await?;
        resources.gate = Some(gate.clone());
        log.record(Event::Start {
            session: self.id.clone(),
            profile: self.plan.profile.name.clone(),
            workspace: workspace.directory.to_string_lossy().into_owned(),
            backend: self.machine.vmm.kind.name().to_owned(),
            argv: self
                .plan
                .argv
                .iter()
                .map(|argument| argument.to_string_lossy().into_owned())
                .collect(),
        });
        for (name, _) in in_env.iter().filter(|(_, secrets)| !secrets.is_empty()) {
            gate.secret_in_env(name)?;
        }
        Ok(gate)
    }

    /// Restores the snapshot if that works, and boots otherwise.
    async fn start_guest(
        &self,
        cargo: &Cargo<'_>,
        resources: &mut Resources,
    ) -> miette::Result<(Guest, Effective, Option<Entry>)> {
        let mut suspect = None;
        if self.plan.start == Start::Snapshot {
            match vm::snapshot(
                &self.machine,
                &self.store,
                &resources.run.path.join("template"),
                self.limit,
            )
            .await
            {
                Ok(snapshot) => {
                    match self
                        .attempt(Origin::Snapshot(snapshot.directory()), cargo, resources)
                        .await
                    {
                        Ok((guest, effective)) => return Ok((guest, effective, Some(snapshot))),
                        Err(report) => suspect = Some((snapshot, report)),
                    }
                }
                Err(error @ (vm::Error::Boot { .. } | vm::Error::Jail(_))) => {
                    return Err(error.into());
                }
                Err(error) => self
                    .store
                    .notices()
                    .warn(format_args!("no snapshot was saved: {}", causes(&error))),
            }
        }
        let (guest, effective) = self.attempt(Origin::Boot, cargo, resources).await?;
        // Only now is it clear that the fault was the snapshot's.
        if let Some((snapshot, report)) = suspect {
            self.store.notices().warn(format_args!(
                "the snapshot did not work and will be made again: {report}"
            ));
            snapshot.discard()?;
        }
        Ok((guest, effective, None))
    }

    async fn attempt(
        &self,
        origin: Origin<'_>,
        cargo: &Cargo<'_>,
        resources: &mut Resources,
    ) -> miette::Result<(Guest, Effective)> {
        let (name, limit) = if matches!(origin, Origin::Boot) {
            ("booted", self.limit)
        } else {
            (
                "restored",
                Duration::from_secs(self.limit.as_secs().div_ceil(RESTORE_SHARE)),
            )
        };
        let directory = resources.run.path.join(name);
        let scratch = directory.with_extension("scratch");
        let meta = Meta::new(0o755, WORKLOAD_ID, WORKLOAD_ID);
        disk::scratch(
            &scratch,
            self.plan.profile.limits.disk.bytes(),
            &SCRATCH_DIRECTORIES.map(|name| (name, meta)),
        )?;
        let layers = &cargo.workspace.disks;
        let (base, delta) = layers
            .first()
            .zip(layers.last())
            .ok_or(Error::Files(io::ErrorKind::NotFound.into()))?;

        let vm = resources.vm.insert(Vm::spawn(
            &self.machine,
            &Disks {
                base,
                delta,
                scratch: &scratch,
            },
            origin,
            &directory,
        )?);
        let connect = async {
            let channel = vm.connect(origin).await?;
            Guest::connect(channel, self.setup(cargo)?, cargo.services.clone())
                .await
                .map_err(io::Error::other)
        };
        match (vm::within(limit, connect).await, &mut resources.vm) {
            (Ok(connected), _) => Ok(connected),
            (Err(cause), vm) => Err(match vm.take() {
                Some(vm) => vm.fail(&cause).await.into(),
                None => Error::Files(cause).into(),
            }),
        }
    }

    fn setup(&self, cargo: &Cargo<'_>) -> io::Result<Setup> {
        let profile = &self.plan.profile;
        let mut entropy = [0; 32];
        getrandom::fill(&mut entropy).map_err(io::Error::other)?;
        Ok(Setup {
            time: SystemTime::now(),
            entropy,
            identity: self.plan.identity,
            limits: Limits {
                memory: profile.limits.memory.bytes(),
                pids: profile.limits.pids.into(),
                tmp: profile.limits.tmp.bytes(),
            },
            layers: cargo.workspace.disks.len(),
            writable: profile.workspace.writable,
            mounts: profile
                .mounts
                .iter()
                .map(|mount| mount.target.to_string())
                .collect(),
            sealed: cargo
                .workspace
                .sealed
                .iter()
                .map(|file| file.path.clone().into())
                .collect(),
            files: cargo.files.clone(),
            commands: profile.commands.clone(),
        })
    }
}

/// Ids sort by time; the random end is short enough to type.
fn new_id(time: SystemTime) -> io::Result<String> {
    let digits: String = humantime::format_rfc3339_millis(time)
        .to_string()
        .chars()
        .filter(char::is_ascii_digit)
        .collect();
    let (date, time) = digits.split_at(8);
    Ok(format!(
        "{date}-{time}-{:06x}",
        getrandom::u32().map_err(io::Error::other)? >> 8
    ))
}
