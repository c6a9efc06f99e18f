//! Which VMM a session gets.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use doberman_host::{Failure, Processor, ProgramError, Programs};
use doberman_images::{Digest, Firecracker, Store};
use doberman_profiles::Isolation;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::{faults, host};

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
    /// Why it is QEMU, unless the user asked for that.
    pub no_kvm: Option<host::NoKvm>,
    /// Keeps a pinned release in the store.
    _lease: Option<Firecracker>,
}

/// What the store remembers of a VMM's binary: its digest and its version.
type Identity = (Digest, String);

impl Vmm {
    pub fn choose(backend: Backend, isolation: Isolation, store: &Store) -> Result<Self, Error> {
        let no_kvm = match (backend, host::kvm()) {
            (Backend::Qemu, _) => None,
            (_, Ok(())) => return Self::firecracker(store),
            (Backend::Firecracker, Err(reason)) => return Err(Error::NoKvm(reason)),
            (Backend::Auto, Err(reason)) => Some(reason),
        };
        if isolation == Isolation::Hardware {
            tracing::debug!("refused emulation to a profile that asks for hardware");
            return Err(Error::Emulated(no_kvm));
        }
        let Some(program) = Self::installed_qemu(store.programs()) else {
            return Err(no_kvm.map_or(Error::NoQemu, Error::NoVmm));
        };
        let qemu = Self::new(Kind::Qemu, program, None, store)?;
        Ok(Self { no_kvm, ..qemu })
    }

    pub fn known_faults(&self) -> Option<Failure> {
        let faults = match self.kind {
            Kind::Firecracker => faults::of_firecracker(&self.version)?,
            Kind::Qemu => return None,
        };
        let hint = "use 1.16.1 or later, or unset DOBERMAN_FIRECRACKER; `--cold` takes no snapshot";
        Some(Failure::new(faults, hint))
    }

    /// Whether its snapshot of a machine with this much memory can be trusted.
    pub fn can_save(&self, mebibytes: u64) -> bool {
        self.kind == Kind::Qemu || faults::can_save(&self.version, mebibytes)
    }

    /// Its real path, beside which its libraries and firmware are.
    pub fn installed_qemu(programs: &Programs) -> Option<PathBuf> {
        programs
            .find(Processor::THIS.qemu())
            .ok()?
            .canonicalize()
            .ok()
    }

    /// The real path of the binary that the user has named in place of the pinned release.
    pub fn given_firecracker(programs: &Programs) -> Result<Option<PathBuf>, Error> {
        let given = std::env::var_os("DOBERMAN_FIRECRACKER").unwrap_or_default();
        if given.is_empty() {
            return Ok(None);
        }
        let path = PathBuf::from(given);
        match trusted_program(&path, programs) {
            Ok(program) => Ok(Some(program)),
            Err(source) => {
                tracing::debug!(?path, "refused DOBERMAN_FIRECRACKER");
                Err(Error::NoFirecracker { path, source })
            }
        }
    }

    fn firecracker(store: &Store) -> Result<Self, Error> {
        if let Some(program) = Self::given_firecracker(store.programs())? {
            return Self::new(Kind::Firecracker, program, None, store);
        }
        let pinned = store.firecracker()?;
        Self::new(Kind::Firecracker, pinned.path.clone(), Some(pinned), store)
    }

    fn new(
        kind: Kind,
        program: PathBuf,
        lease: Option<Firecracker>,
        store: &Store,
    ) -> Result<Self, Error> {
        let (digest, version) = identify(&program, store)?;
        tracing::debug!(?program, ?version, "chose the VMM");
        Ok(Self {
            kind,
            program,
            digest,
            version,
            no_kvm: None,
            _lease: lease,
        })
    }
}

/// `path` is a file's name even without a slash; it is never looked for on `PATH`.
fn trusted_program(path: &Path, programs: &Programs) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(path)?;
    match programs.find(&absolute.to_string_lossy()) {
        Ok(found) => found.canonicalize(),
        Err(ProgramError::Missing(_)) => Err(io::Error::other("no executable file is there")),
        Err(refusal) => Err(io::Error::other(refusal)),
    }
}

/// Hashing and asking the program would slow every start, so the store remembers both until it changes.
fn identify(program: &Path, store: &Store) -> Result<Identity, Error> {
    const FILE: &str = "identity";
    let status = program.metadata()?;
    let key = format!(
        "({program:?}, {}, {}, {}, {})",
        status.ino(),
        status.len(),
        status.ctime(),
        status.ctime_nsec()
    );
    let cache = store.cache("vmms");
    if let Some(entry) = cache.get(key.as_bytes())?
        && let Ok(bytes) = fs::read(entry.file(FILE))
        && let Ok(known) = serde_json::from_slice(&bytes)
    {
        return Ok(known);
    }

    let digest = Digest::of(&fs::read(program)?);
    let identity = (digest, version(program, store.programs()));
    let bytes = serde_json::to_vec(&identity).map_err(io::Error::from)?;
    let draft = cache.draft(key.as_bytes())?;
    draft.write(FILE, &bytes)?;
    draft.publish()?;
    Ok(identity)
}

/// Empty if the program does not say. As in the jail, no variable can make it load other code.
fn version(program: &Path, programs: &Programs) -> String {
    tracing::debug!(?program, "asking the VMM for its version");
    let mut command = Command::new(program);
    command.arg("--version").current_dir("/");
    command.env_clear().env("PATH", programs.search_path());
    let Ok(output) = command.output() else {
        return String::new();
    };
    let said = String::from_utf8_lossy(&output.stdout);
    said.lines().next().unwrap_or_default().to_owned()
}
