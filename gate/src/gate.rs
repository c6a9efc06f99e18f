//! The gate as the launcher sees it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_log::{Access, Answer, Egress, Held, Log, LogError, Process, Summary};
use doberman_profiles::{Publication, Published, Remote, Rule, TimeLimit, UrlPattern};
use doberman_secrets::{Index, Secret, Tracker};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::broadcast;
use tokio::task::spawn_blocking;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::authority::{Authority, CertificateError};
use crate::credentials::{Credential, CredentialValue};
use crate::judge::{Judge, KeptTaint, TaintKeeper};
use crate::memory::{self, Budget};
use crate::policy::{AnswerError, UnknownHosts};
use crate::proxy::{self, Clearances, GuestPort, PublishedPorts, Remotes, Services, Slots};
use crate::socket::settled;
use crate::tool_result::{self, Withheld};
use crate::upstream::{CaFileError, Upstreams};

/// The scan of this many has freed much, on other threads, and their index is about to need much.
const MANY_SECRETS: usize = 10_000;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum StartError {
    #[error("cannot use the certificates in {}", path.display())]
    #[diagnostic(help("a rule's `ca_file` must name a file of PEM certificates"))]
    CaFile { path: PathBuf, source: io::Error },
    #[error("cannot make the session's certificate authority")]
    #[diagnostic(help("check that the host's clock is set"))]
    Authority(#[from] CertificateError),
}

/// All that a gate starts from.
#[derive(Default)]
pub struct Config {
    /// The first that matches a request decides.
    pub rules: Vec<Rule>,
    /// They come before every rule. A remote's `credential` is the name of one of `credentials`.
    pub remotes: Vec<Remote>,
    pub credentials: Vec<CredentialValue>,
    /// The values and stand-ins to match, which a rule's `secrets` may name. A secret's
    /// [`source`](Secret::source) must be the path that [`Gate::secret_read`] will get.
    pub secrets: Vec<Secret>,
    /// Further values to match, which no rule can name.
    pub past_secrets: Vec<Secret>,
    /// Whether a human may grant a host that nothing here names, but for what `never_ask` matches.
    pub asks_for_unknown_hosts: bool,
    pub never_ask: Vec<UrlPattern>,
    /// How long a held request waits for an answer, unless its rule has a time of its own.
    pub wait: Option<TimeLimit>,
    /// The kept home's values, which are matched too. [`Gate::secret_in_home`] must follow for each.
    pub kept: Vec<KeptTaint>,
    pub keeper: Option<TaintKeeper>,
    pub published: Published,
}

/// One session's gate. Clones share it.
#[derive(Clone)]
pub struct Gate {
    services: Arc<Services>,
    /// Ends the gate's tasks when the last handle goes.
    _closer: Arc<DropGuard>,
}

impl Gate {
    pub async fn start(config: Config, log: Log) -> Result<Self, StartError> {
        let services = spawn_blocking(move || assemble(config, log));
        let services = Arc::new(services.await.expect("starting does not panic")?);
        Ok(Self {
            _closer: Arc::new(services.closing.clone().drop_guard()),
            services,
        })
    }

    /// The certificate that the guest must trust.
    pub fn ca_pem(&self) -> String {
        self.services.authority.pem()
    }

    /// The guest's credential variables, each with its placeholder.
    pub fn placeholders(&self) -> Vec<(String, String)> {
        let variable = |credential: &Arc<Credential>| {
            (
                credential.secret.name().to_owned(),
                credential.placeholder.clone(),
            )
        };
        self.services.credentials.iter().map(variable).collect()
    }

    /// Serves one connection of the guest to its end. `host` is the name or address that the guest
    /// asked for, unchecked.
    ///
    /// A clean end shuts `stream` down. If it is dropped without that, it was cut: reset it.
    pub async fn serve<S>(&self, host: &str, port: u16, process: Process, stream: S)
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let serving = proxy::serve(
            Arc::clone(&self.services),
            host,
            port,
            process,
            Box::new(stream),
        );
        self.services
            .closing
            .run_until_cancelled(settled(Box::pin(serving)))
            .await;
    }

    /// Logs that a port is published. `connect` opens a stream to the guest's server there.
    pub fn publish<S, F>(
        &self,
        publication: Publication,
        connect: impl Fn() -> F + Send + Sync + 'static,
    ) -> GuestPort
    where
        F: Future<Output = Option<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        GuestPort::open(Arc::clone(&self.services), publication, connect)
    }

    /// Adds to [`Config::secrets`]. Give the guest a way to them only after this has returned.
    pub fn learn(&self, secrets: &[Secret]) {
        let Services {
            judge,
            clearances,
            rules,
            ..
        } = &*self.services;
        judge.learn(secrets, &[]);
        clearances.learn(rules, secrets);
    }

    /// Taints the session, judges open streams again and logs the read. Hand out the file's bytes
    /// only after this has returned `Ok`.
    pub fn secret_read(&self, path: &Path, process: &Process) -> Result<(), LogError> {
        self.services
            .judge
            .read(&path.to_string_lossy(), process, Access::Granted)
    }

    /// Logs that a secret file was refused to a process.
    pub fn secret_denied(&self, path: &Path, process: &Process) -> Result<(), LogError> {
        self.services
            .judge
            .read(&path.to_string_lossy(), process, Access::Denied)
    }

    /// Logs that a process got a secret file with fake values.
    pub fn secret_masked(&self, path: &Path, process: &Process) -> Result<(), LogError> {
        self.services
            .judge
            .read(&path.to_string_lossy(), process, Access::Masked)
    }

    /// Taints the session because the workload's variable `name` holds one of the known secrets.
    pub fn secret_in_env(&self, name: &str) -> Result<(), LogError> {
        self.services.judge.taint_by_variable(name)
    }

    /// Taints the session because its home is that of a session which had this taint.
    pub fn secret_in_home(&self, kept: &KeptTaint) -> Result<(), LogError> {
        self.services.judge.taint_by_home(kept)
    }

    /// Makes a tool's `text` fit for a model, and logs that it leaves. `shorten` gets it without its secrets, and
    /// chooses what to send.
    pub async fn release_tool_result(
        &self,
        tool: &'static str,
        text: String,
        shorten: impl FnOnce(&str) -> String + Send + 'static,
    ) -> Result<String, Withheld> {
        let services = Arc::clone(&self.services);
        let released =
            spawn_blocking(move || tool_result::release(&services, tool, &text, shorten));
        released.await.expect("redacting does not panic")
    }

    /// What waits for a human, oldest first.
    pub fn held(&self) -> Vec<Held> {
        self.services.judge.held()
    }

    /// Grants or refuses what a held request covers. No grant overrides a match.
    pub fn answer(&self, id: &str, answer: Answer) -> Result<Held, AnswerError> {
        self.services.judge.answer(id, answer)
    }

    /// Every `AUTH` and `BLOCK` from now on, as logged.
    pub fn refusals(&self) -> broadcast::Receiver<Egress> {
        self.services.judge.refusals()
    }

    pub fn summary(&self) -> Summary {
        self.services.judge.summary()
    }

    /// Every value that the session knows, real credentials included.
    pub fn secrets(&self) -> Arc<Index> {
        Arc::clone(self.services.log.secrets())
    }

    /// Cuts every stream, and refuses all that come later.
    pub fn close(&self) {
        self.services.judge.close();
        self.services.closing.cancel();
    }
}

fn assemble(config: Config, log: Log) -> Result<Services, StartError> {
    let Config {
        mut rules,
        remotes,
        credentials,
        secrets,
        past_secrets,
        asks_for_unknown_hosts,
        never_ask,
        wait,
        kept,
        keeper,
        published,
    } = config;
    let closing = CancellationToken::new();
    let budget = Budget::new();
    let remotes = Remotes::new(remotes, &mut rules);
    for rule in &mut rules {
        rule.wait = rule.wait.or(wait);
    }
    let mut routes = remotes.with_storage(&rules);
    let unknown_hosts = if asks_for_unknown_hosts {
        let with_credential = credentials.iter().flat_map(|value| value.hosts.clone());
        UnknownHosts::offered(&mut routes, with_credential, never_ask, wait)
    } else {
        UnknownHosts::default()
    };
    let upstreams = Upstreams::new(&routes, Arc::clone(&budget), closing.clone())
        .map_err(|CaFileError { path, source }| StartError::CaFile { path, source })?;
    let authority = Authority::new()?;
    let credentials: Vec<_> = credentials
        .into_iter()
        .map(Credential::new)
        .map(Arc::new)
        .collect();
    let unnamed = credentials
        .iter()
        .map(|credential| credential.secret.clone());
    let kept = kept.iter().flat_map(KeptTaint::values);
    let unnamed: Vec<_> = unnamed.chain(past_secrets).chain(kept).collect();
    let judge = Arc::new(Judge::new(log.clone(), keeper));
    if secrets.len() >= MANY_SECRETS {
        memory::trim();
    }
    judge.learn(&secrets, &unnamed);
    let tracker = Tracker::new(Arc::clone(log.secrets()));
    let clearances = Clearances::new(&tracker);
    clearances.learn(&rules, &secrets);
    Ok(Services {
        rules,
        remotes,
        unknown_hosts,
        published: PublishedPorts::new(published, wait),
        log,
        judge,
        clearances,
        authority,
        credentials,
        upstreams,
        budget,
        slots: Slots::default(),
        closing,
    })
}
