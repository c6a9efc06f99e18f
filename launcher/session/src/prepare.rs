//! All that a session needs before anything secret or running exists: a machine, and a copy of the workspace.
//!
//! Each step here blocks, on a first run for minutes. A signal simply kills the launcher, and the
//! watchdog cleans up.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use doberman_host::{Dirs, Notices, Programs, Untrusted, dirs};
use doberman_images::Store;
use doberman_profiles::Rule;
use doberman_vm::{Kind, Machine, Size, Vmm};
use doberman_workspace::capture::{self, Capture};

use crate::error::StartError;
use crate::folder::Folder;
use crate::plan::Plan;
use crate::registries::Registries;

/// A plan that has been checked against this host. Nothing of the session's own exists yet.
pub struct Prepared {
    pub id: String,
    pub began: SystemTime,
    pub plan: Plan,
    pub dirs: Dirs,
    pub untrusted: Untrusted,
    pub store: Store,
    pub machine: Machine,
    pub boot_timeout: Duration,
}

/// What enters the session.
pub struct Inputs {
    pub workspace: Capture,
    pub registries: Registries,
}

impl Prepared {
    pub fn new(plan: Plan, notices: &Notices) -> Result<Self, StartError> {
        let began = SystemTime::now();
        let dirs = Dirs::from_env()?;
        let boot_timeout = doberman_vm::boot_timeout()?;
        // A typing error must not wait for a first run's image build.
        let untrusted = check_paths(&plan, &dirs)?;

        let store = Store::open(&dirs.store(), notices.clone())?
            .with_programs(Programs::outside(&untrusted));
        let machine = choose_machine(&plan, &store)?;
        if machine.vmm.kind == Kind::Qemu {
            notices.note("using QEMU in software emulation: slower, and not a boundary that its makers vouch for");
        }
        dirs::create_private(&dirs.runs())?;
        let id = new_id(began)?;
        Ok(Self {
            id,
            began,
            plan,
            dirs,
            untrusted,
            store,
            machine,
            boot_timeout,
        })
    }

    pub fn gather_inputs(&self, run_directory: &Path) -> Result<Inputs, StartError> {
        tracing::debug!("capturing the workspace");
        let workspace = Capture::take(&capture::Request {
            directory: &self.plan.directory,
            profile: &self.plan.profile,
            commit: self.plan.commit.as_deref(),
            dirs: &self.dirs,
            store: &self.store,
            run_directory,
        })?;
        for warning in &workspace.warnings {
            self.store.notices().warn(warning);
        }
        tracing::debug!("learning the host's registries");
        let registries =
            Registries::learn(&self.plan.profile.registries, &self.untrusted, &self.store)?;
        Ok(Inputs {
            workspace,
            registries,
        })
    }
}

/// Checks that the workspace redirects none of the paths which the session will use.
fn check_paths(plan: &Plan, dirs: &Dirs) -> Result<Untrusted, StartError> {
    let workspace = &plan.directory;
    std::fs::read_dir(workspace).map_err(|source| StartError::Workspace {
        path: workspace.clone(),
        source,
    })?;
    let untrusted =
        Untrusted::around(workspace).map_err(StartError::place(workspace, "the workspace"))?;
    for own in [dirs.store(), dirs.runs(), dirs.sessions(), dirs.key()] {
        untrusted
            .resolve(&own)
            .map_err(StartError::place(&own, "doberman's own files"))?;
    }
    Folder::check(plan, &untrusted)?;
    for rule in &plan.profile.allow {
        check_certificates(rule, &untrusted)?;
    }
    Ok(untrusted)
}

/// The gate opens a rule's `ca_file` by its path. In the workspace that must be a plain file.
fn check_certificates(rule: &Rule, untrusted: &Untrusted) -> Result<(), StartError> {
    let Some(path) = &rule.ca_file else {
        return Ok(());
    };
    if untrusted.resolve_outside(path).is_err() {
        untrusted
            .open_file(path)
            .map_err(StartError::place(path, "a rule's `ca_file`"))?;
    }
    Ok(())
}

fn choose_machine(plan: &Plan, store: &Store) -> Result<Machine, StartError> {
    tracing::debug!("choosing a VMM");
    let vmm = Vmm::choose(plan.backend, plan.profile.isolation, store)?;
    tracing::debug!("finding the image");
    let image = match &plan.image {
        Some(typed) => store.image(typed)?,
        None => store.profile_image(&plan.profile.image)?,
    };
    tracing::debug!("finding the kernel");
    let kernel = store.kernel()?;
    Ok(Machine {
        vmm,
        kernel,
        image,
        size: Size::for_limits(&plan.profile.limits),
    })
}

/// As in `20260131-235959123-c0ffee`. Ids sort by time, and the random end is short enough to type.
fn new_id(time: SystemTime) -> io::Result<String> {
    const DATE_DIGITS: usize = 8;
    let stamp = humantime::format_rfc3339_millis(time).to_string();
    let digits: String = stamp.chars().filter(char::is_ascii_digit).collect();
    let (date, time) = digits.split_at(DATE_DIGITS);
    let mut random = [0; 3];
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    Ok(format!(
        "{date}-{time}-{}",
        data_encoding::HEXLOWER.encode(&random)
    ))
}
