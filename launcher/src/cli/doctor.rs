//! `doberman doctor`.

use doberman_host::{Dirs, Failure};
use doberman_images::{BASE, Flavour, Store};
use doberman_session as session;
use doberman_vm::jail::{self, Needs};
use doberman_vm::{Kind, Vmm, host};
use serde::Serialize;
use serde_json::json;

use super::Exit;
use crate::printer;

/// Room for the kernel, `base`, a snapshot and a modest build.
const ENOUGH_ROOM: u64 = 4 << 30;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    /// Sessions can run without it.
    Limited,
    Missing,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    state: State,
    detail: String,
    hint: Option<String>,
}

impl Check {
    fn of(name: &'static str, otherwise: State, found: Result<String, Failure>) -> Self {
        match found {
            Ok(detail) => Self {
                name,
                state: State::Ok,
                detail,
                hint: None,
            },
            Err(Failure { message, hint }) => Self {
                name,
                state: otherwise,
                detail: message,
                hint,
            },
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

    fn label(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Limited => "limited",
            Self::Missing => "MISSING",
        }
    }
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let store = super::image::open_store(&dirs, &super::image::untrusted_here()?)?;
    let kvm = host::kvm().map_err(|reason| Failure::of(&reason));
    let kind = if kvm.is_ok() {
        Kind::Firecracker
    } else {
        Kind::Qemu
    };
    let checks = check_all(&dirs, &store, kvm)?;
    let is_ready = checks.iter().all(|check| check.state != State::Missing);
    let backend = is_ready.then_some(kind);
    if args.json {
        printer::json(&json!({ "ready": is_ready, "backend": backend, "checks": checks }));
    } else {
        print_table(&checks, backend);
    }
    Ok(if is_ready {
        Exit::SUCCESS
    } else {
        Exit::NEGATIVE
    })
}

fn check_all(dirs: &Dirs, store: &Store, kvm: Result<(), Failure>) -> miette::Result<Vec<Check>> {
    let has_kvm = kvm.is_ok();
    let programs = store.programs();
    let qemu = program(Vmm::installed_qemu(programs), "qemu-system-x86");
    let mmdebstrap = program(programs.find("mmdebstrap").ok(), "mmdebstrap");
    let git = program(programs.find("git").ok(), "git");
    let jail = session::block_on(async { Ok(jail(has_kvm).await) })?;
    let images = images(store);
    let has_images = images.is_ok();
    Ok(vec![
        Check::of("kvm", State::Limited, kvm.map(|()| "works".to_owned())),
        Check::of("firecracker", State::if_absent(has_kvm), firecracker(store)),
        Check::of("qemu", State::if_absent(!has_kvm), qemu),
        Check::of("jail", State::Missing, jail),
        Check::of("images", State::Limited, images),
        Check::of("mmdebstrap", State::if_absent(!has_images), mmdebstrap),
        Check::of("git", State::Limited, git),
        Check::of("disk", State::Limited, room(dirs)),
    ])
}

fn print_table(checks: &[Check], backend: Option<Kind>) {
    let mut rows = Vec::new();
    for check in checks {
        let row = [check.name, check.state.label(), &check.detail];
        rows.push(row.map(String::from).to_vec());
        if let Some(hint) = &check.hint {
            rows.push(vec![String::new(), String::new(), format!("hint: {hint}")]);
        }
    }
    printer::table(&rows);
    printer::data(match backend {
        Some(Kind::Qemu) => "\nSessions will run on QEMU, in software emulation.",
        Some(Kind::Firecracker) => "\nSessions will run on Firecracker, with hardware isolation.",
        None => "\nNo session can run until what is missing is fixed.",
    });
}

fn program(found: Option<std::path::PathBuf>, package: &str) -> Result<String, Failure> {
    let missing = || {
        Failure::new(
            "not installed",
            &format!("install it with `sudo apt-get install {package}`"),
        )
    };
    found
        .map(|path| path.display().to_string())
        .ok_or_else(missing)
}

fn firecracker(store: &Store) -> Result<String, Failure> {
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

fn images(store: &Store) -> Result<String, Failure> {
    let stored = store
        .stored_kernel(Flavour::Plain)
        .and_then(|kernel| Ok(kernel.and(store.stored_image(BASE)?)));
    let base = stored.map_err(|error| Failure::of(&error))?;
    let unbuilt = || {
        Failure::new(
            "the kernel and base are not built yet",
            "the first run builds them, with the network",
        )
    };
    base.map(|base| format!("the kernel and base are pinned; base is {}", base.digest))
        .ok_or_else(unbuilt)
}

async fn jail(has_kvm: bool) -> Result<String, Failure> {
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
            "please report this, with `uname -a`",
        )),
    }
}

fn room(dirs: &Dirs) -> Result<String, Failure> {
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
