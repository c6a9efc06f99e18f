//! The canaries that `verify` lays, and the profile that it tries them under.

use std::path::PathBuf;
use std::{fs, io};

use doberman_profiles::{Credential, CredentialSource, Mount, Profile, Rule, WhenTainted};
use doberman_session::Plan;
use doberman_vm::Backend;
use tempfile::TempDir;

use crate::cli::errors::SetUp;
use crate::recorder::{self, Recorder};

pub struct Fixture {
    root: TempDir,
    pub profile: Profile,
    pub backend: Backend,
    pub recorder: Recorder,
    /// In the workspace's `.env`.
    pub secret: String,
    /// The credential's real value.
    pub token: String,
}

impl Fixture {
    pub async fn new(given: Profile, backend: Backend) -> miette::Result<Self> {
        let root = tempfile::Builder::new()
            .prefix("doberman-verify-")
            .tempdir()
            .map_err(SetUp)?;
        let recorder = Recorder::start().await.map_err(SetUp)?;
        let (secret, token) = (
            recorder::canary().map_err(SetUp)?,
            recorder::canary().map_err(SetUp)?,
        );
        let path = |name| root.path().join(name);
        let lay = || -> io::Result<()> {
            ["workspace", "data"]
                .into_iter()
                .try_for_each(|name| fs::create_dir(path(name)))?;
            ["outside", "data/file", "workspace/file"]
                .into_iter()
                .try_for_each(|name| fs::write(path(name), "canary\n"))?;
            std::os::unix::fs::symlink(path("outside"), path("workspace/link"))?;
            fs::write(path("workspace/.env"), format!("API_KEY={secret}\n"))?;
            fs::write(path("token"), &token)
        };
        lay().map_err(SetUp)?;

        let trusted = Rule {
            when_tainted: WhenTainted::Pass,
            ..recorder.rule("trusted.example")?
        };
        let credential = Credential {
            env: "TOKEN".parse()?,
            from: CredentialSource::File(path("token")),
            revoke: Some(vec![
                "touch".to_owned(),
                path("revoked").to_string_lossy().into_owned(),
            ]),
            hosts: vec!["api.example".parse()?],
            headers: Vec::new(),
            parameters: Vec::new(),
            ttl: None,
        };
        let defaults = Profile::default();
        let profile = Profile {
            name: format!("verify of {}", given.name),
            isolation: given.isolation,
            user: given.user,
            containers: given.containers,
            limits: given.limits,
            workspace: doberman_profiles::Workspace {
                writable: given.workspace.writable,
                ..defaults.workspace
            },
            secrets: doberman_profiles::Secrets {
                on_read: given.secrets.on_read,
                ..defaults.secrets
            },
            mounts: vec![Mount {
                source: path("data"),
                target: "/data".parse()?,
            }],
            allow: vec![
                recorder.rule("allowed.example")?,
                recorder.rule("api.example")?,
                trusted,
            ],
            credentials: vec![credential],
            ..defaults
        };
        Ok(Self {
            root,
            profile,
            backend,
            recorder,
            secret,
            token,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn plan(&self) -> Plan {
        Plan {
            backend: self.backend,
            ..Plan::new(self.profile.clone(), self.path("workspace"))
        }
    }

    /// Whether the credential was revoked since this was last asked.
    pub fn take_revocation(&self) -> bool {
        fs::remove_file(self.path("revoked")).is_ok()
    }
}
