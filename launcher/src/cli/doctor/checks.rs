//! What `doctor` looks at, and what it tries.

use std::path::PathBuf;

use doberman_host::{Dirs, Distribution, Failure, Package};
use doberman_images::{BASE, Flavour, Store};
use doberman_profiles::Isolation;
use doberman_vm::jail::{self, Needs};
use doberman_vm::{Backend, Kind, Vmm, host};
use serde::Serialize;

/// Room for the kernel, `base`, a snapshot and a modest build.
const ENOUGH_ROOM: u64 = 4 << 30;

type Found<T = String> = Result<T, Failure>;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// Sessions can run without it.
    Limited,
    Missing,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub state: State,
    pub detail: String,
    pub hint: Option<String>,
}

pub struct Examined {
    pub checks: Vec<Check>,
    /// The one that a session would get.
    pub vmm: Option<Vmm>,
}

impl Check {
    fn of(name: &'static str, otherwise: State, found: Found) -> Self {
        let (state, detail, hint) = match found {
            Ok(detail) => (State::Ok, detail, None),
            Err(Failure { message, hint }) => (otherwise, message, hint),
        };
        Self {
            name,
            state,
            detail,
            hint,
        }
    }
}

impl State {
    fn if_absent(is_needed: bool) -> Self {
        if is_needed {
            Self::Missing
        } else {
            Self::Limited
        }
    }
}

pub async fn examine(dirs: &Dirs, store: &Store) -> Examined {
    let kvm = host::kvm().map_err(|reason| Failure::of(&reason));
    let has_kvm = kvm.is_ok();
    let programs = store.programs();
    let vmm = Vmm::choose(Backend::Auto, Isolation::Any, store);
    let vmm = vmm.map_err(|error| Failure::of(&error));
    let guest = match &vmm {
        Ok(vmm) => guest(vmm, store).await,
        Err(failure) => Err(failure.clone()),
    };
    let vmm = vmm.ok();

    let kvm = kvm.and_then(|()| proven_kvm(guest.is_ok()));
    let firecracker = match vmm.as_ref().and_then(Vmm::known_faults) {
        Some(faults) => Check::of("firecracker", State::Limited, Err(faults)),
        None => Check::of("firecracker", State::if_absent(has_kvm), firecracker(store)),
    };
    let qemu = program(Vmm::installed_qemu(programs), Package::Qemu);
    let git = program(programs.find("git").ok(), Package::Git);
    let checks = vec![
        Check::of("kvm", State::Limited, kvm),
        firecracker,
        Check::of("qemu", State::if_absent(!has_kvm), qemu),
        Check::of("jail", State::Missing, jail(has_kvm).await),
        Check::of("guest", State::Missing, guest),
        Check::of("images", State::Limited, images(store)),
        Check::of("mmdebstrap", State::Limited, mmdebstrap(store)),
        Check::of("git", State::Limited, git),
        Check::of("disk", State::Limited, room(dirs)),
    ];
    Examined { checks, vmm }
}

/// Fetches the kernel if it is missing, as the first run would.
async fn guest(vmm: &Vmm, store: &Store) -> Found {
    let kernel = store.kernel(Flavour::Plain);
    let kernel = kernel.map_err(|error| Failure::of(&error))?;
    let folder = store.cache("trials").draft(b"");
    let folder = folder.map_err(|error| Failure::of(&error))?;
    let booted = doberman_vm::trial_boot(vmm, &kernel, folder.directory()).await;
    let Err(error) = booted else {
        return Ok(format!("boots on {}", vmm.version));
    };
    let hint = match vmm.kind {
        Kind::Firecracker => "`--backend qemu` needs no KVM",
        Kind::Qemu => "try a current QEMU",
    };
    let hint = format!(
        "on a busy machine raise DOBERMAN_BOOT_TIMEOUT; {hint}; report it with `doberman doctor --json`"
    );
    Err(Failure::new(Failure::of(&error).message, &hint))
}

fn proven_kvm(has_booted: bool) -> Found {
    if has_booted {
        return Ok("works".to_owned());
    }
    Err(Failure {
        message: "/dev/kvm opens, but no guest has booted on it".to_owned(),
        hint: None,
    })
}

fn program(found: Option<PathBuf>, package: Package) -> Found {
    let Some(path) = found else {
        let hint = Distribution::of_host().how_to_install(package);
        return Err(Failure::new("not installed", &hint));
    };
    Ok(path.display().to_string())
}

fn mmdebstrap(store: &Store) -> Found {
    let Ok(path) = store.programs().find("mmdebstrap") else {
        return Err(Failure {
            message: "not installed, so a guest builds the images from Debian's own, more slowly"
                .to_owned(),
            hint: None,
        });
    };
    Ok(path.display().to_string())
}

fn firecracker(store: &Store) -> Found {
    if let Some(given) =
        Vmm::given_firecracker(store.programs()).map_err(|error| Failure::of(&error))?
    {
        return Ok(format!("{}, from DOBERMAN_FIRECRACKER", given.display()));
    }
    let pinned = store
        .stored_firecracker()
        .map_err(|error| Failure::of(&error))?;
    Ok(pinned.map_or(
        "the pinned release is downloaded when it is first needed".to_owned(),
        |pinned| pinned.digest.to_string(),
    ))
}

fn images(store: &Store) -> Found {
    let stored = store
        .stored_kernel(Flavour::Plain)
        .and_then(|kernel| Ok(kernel.and(store.stored_image(BASE)?)));
    let base = stored.map_err(|error| Failure::of(&error))?;
    let unbuilt = || {
        Failure::new(
            "base is not built yet",
            "the first run builds it, with the network",
        )
    };
    base.map(|base| format!("the kernel and base are pinned; base is {}", base.digest))
        .ok_or_else(unbuilt)
}

async fn jail(has_kvm: bool) -> Found {
    let needs = if has_kvm {
        Needs::Kvm
    } else {
        Needs::Emulation
    };
    let findings = jail::probe::run(needs).await;
    let findings = findings.map_err(|error| Failure::of(&error))?;
    match findings.iter().find(|(_, held)| !held) {
        None => Ok(format!("holds in all {} probes", findings.len())),
        Some((promise, _)) => Err(Failure::new(
            format!("untrue here: the VMM {promise}"),
            "please report this, with `doberman doctor --json`",
        )),
    }
}

fn room(dirs: &Dirs) -> Found {
    let free = nix::sys::statvfs::statvfs(&dirs.store())
        .map_or(0, |disk| disk.blocks_available() * disk.fragment_size());
    let detail = format!(
        "{} free for {}",
        indicatif::HumanBytes(free),
        dirs.store().display()
    );
    if free < ENOUGH_ROOM {
        Err(Failure::new(
            detail,
            "`doberman gc --all` frees snapshots and cached disks",
        ))
    } else {
        Ok(detail)
    }
}
