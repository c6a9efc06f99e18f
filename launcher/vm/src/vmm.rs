//! Which VMM a session gets.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use doberman_images::{Digest, Firecracker, Store};
use doberman_profiles::Isolation;
use serde::{Deserialize, Serialize};

use super::{Error, host, qemu};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// Firecracker where KVM works, otherwise QEMU
    #[default]
    Auto,
    /// Hardware virtualization
    Firecracker,
    /// Software emulation
    Qemu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Firecracker,
    Qemu,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Firecracker => "firecracker",
            Self::Qemu => "qemu",
        }
    }

    pub fn isolation(self) -> &'static str {
        match self {
            Self::Firecracker => "hardware",
            Self::Qemu => "emulated",
        }
    }
}

pub struct Vmm {
    pub kind: Kind,
    pub program: PathBuf,
    pub digest: Digest,
    /// The first line of its `--version`.
    pub version: String,
    /// Keeps a pinned release in the store.
    _lease: Option<Firecracker>,
}

impl Vmm {
    pub fn choose(backend: Backend, isolation: Isolation, store: &Store) -> Result<Self, Error> {
        let no_kvm = match (backend, host::kvm()) {
            (Backend::Qemu, _) => None,
            (_, Ok(())) => return Self::firecracker(store),
            (Backend::Firecracker, Err(reason)) => return Err(Error::NoKvm(reason)),
            (Backend::Auto, Err(reason)) => Some(reason),
        };
        if isolation == Isolation::Hardware {
            return Err(Error::Emulated);
        }
        let program =
            Self::installed_qemu().ok_or_else(|| no_kvm.map_or(Error::NoQemu, Error::NoVmm))?;
        Self::identify(Kind::Qemu, program, None, store)
    }

    pub fn installed_qemu() -> Option<PathBuf> {
        host::find_program(qemu::PROGRAM)
    }

    /// The binary that the user has named in place of the pinned release.
    pub fn given_firecracker() -> Result<Option<PathBuf>, Error> {
        let given = std::env::var_os("DOBERMAN_FIRECRACKER")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        given
            .map(|path| {
                path.canonicalize()
                    .map_err(|source| Error::NoFirecracker { path, source })
            })
            .transpose()
    }

    fn firecracker(store: &Store) -> Result<Self, Error> {
        if let Some(program) = Self::given_firecracker()? {
            return Self::identify(Kind::Firecracker, program, None, store);
        }
        let pinned = store.firecracker()?;
        Self::identify(Kind::Firecracker, pinned.path.clone(), Some(pinned), store)
    }

    /// Hashing and asking the program would slow every start, so the store remembers both until it changes.
    fn identify(
        kind: Kind,
        program: PathBuf,
        lease: Option<Firecracker>,
        store: &Store,
    ) -> Result<Self, Error> {
        const FILE: &str = "identity";
        let status = program.metadata()?;
        let key = format!(
            "{:?}",
            (
                &program,
                status.ino(),
                status.len(),
                status.ctime(),
                status.ctime_nsec()
            )
        );
        let cache = store.cache("vmms");
        let known = cache
            .get(key.as_bytes())?
            .and_then(|entry| serde_json::from_slice(&fs::read(entry.file(FILE)).ok()?).ok());
        let (digest, version) = if let Some(known) = known {
            known
        } else {
            let said = Command::new(&program)
                .arg("--version")
                .output()
                .map(|output| output.stdout)
                .unwrap_or_default();
            let version = String::from_utf8_lossy(&said)
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned();
            let (identity, draft) = (
                (Digest::of(&fs::read(&program)?), version),
                cache.draft(key.as_bytes())?,
            );
            draft.write(
                FILE,
                &serde_json::to_vec(&identity).map_err(std::io::Error::from)?,
            )?;
            draft.publish()?;
            identity
        };
        Ok(Self {
            kind,
            program,
            digest,
            version,
            _lease: lease,
        })
    }
}
