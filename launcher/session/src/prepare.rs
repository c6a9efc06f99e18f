//! All that a session needs before anything secret or running exists: a machine, and a copy of the workspace.
//!
//! Each step here blocks, on a first run for minutes.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use doberman_client::SetupLayer;
use doberman_host::{Dirs, Notices, Programs, Untrusted, dirs};
use doberman_images::{Flavour, Image, Lease, Store};
use doberman_log::Key;
use doberman_profiles::Rule;
use doberman_vm::{Machine, Size, Vmm};
use doberman_workspace::capture::{self, Capture};

use crate::error::StartError;
use crate::folder::Folder;
use crate::plan::{Command, Plan, Workspace};
use crate::registries::Registries;
use crate::standing;

/// A plan that has been checked against this host. Nothing of the session's own exists yet.
pub struct Prepared {
    pub id: String,
    pub began: SystemTime,
    pub plan: Plan,
    pub dirs: Dirs,
    pub untrusted: Untrusted,
    pub store: Store,
    pub machine: Machine,
    /// Present if the machine's image is this one with an addition.
    image_beneath: Option<Image>,
    pub boot_timeout: Duration,
    /// That of the plan's command; empty for the workspace.
    pub working_directory: OsString,
}

/// What enters the session.
pub struct Inputs {
    pub workspace: Capture,
    pub registries: Registries,
    pub layer: Option<Layer>,
    /// Where the scratch disk goes, if it is to become a layer.
    pub kept_scratch: Option<PathBuf>,
}

/// A set-up layer, which stays in the store for as long as this value does.
pub struct Layer {
    pub disk: PathBuf,
    pub account: SetupLayer,
    pub has_virtualenv: bool,
    pub _lease: Lease,
}

impl Prepared {
    pub fn new(mut plan: Plan, notices: &Notices, began: SystemTime) -> Result<Self, StartError> {
        let dirs = Dirs::from_env()?;
        let boot_timeout = doberman_vm::boot_timeout()?;
        // A typing error must not wait for a first run's image build.
        let untrusted = check_paths(&plan, &dirs)?;

        let store = Store::open(&dirs.store(), notices.clone())?
            .with_programs(Programs::outside(&untrusted));
        let machine = choose_machine(&plan, &store)?;
        let added = plan.addition.iter().find(|it| it.install.is_some());
        let image_beneath = added.map(|it| store.image(&it.project.image)).transpose()?;
        let mut working_directory = OsString::new();
        if plan.command == Command::OfEntrypoint {
            working_directory.push(&machine.image.entrypoint.directory);
            plan.argv = with_entrypoint(&machine.image, plan.argv)?;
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
            image_beneath,
            boot_timeout,
            working_directory,
        })
    }

    /// The image without any addition.
    pub fn project_image(&self) -> &Image {
        self.image_beneath.as_ref().unwrap_or(&self.machine.image)
    }

    pub fn capture(&self, run_directory: &Path) -> Result<Capture, StartError> {
        if self.plan.workspace == Workspace::Empty {
            let Plan {
                profile, directory, ..
            } = &self.plan;
            return Ok(Capture::empty(profile, directory, run_directory)?);
        }
        tracing::debug!("capturing the workspace");
        let key = Key::load_or_create(&self.dirs.key())?;
        let workspace = Capture::take(&capture::Request {
            directory: &self.plan.directory,
            profile: &self.plan.profile,
            commit: self.plan.commit.as_deref(),
            dirs: &self.dirs,
            store: &self.store,
            key: key.stand_ins(),
            run_directory,
        })?;
        self.warn_of_standing(&workspace.warnings);
        Ok(workspace)
    }

    /// For warnings that each run on this workspace would repeat.
    pub fn warn_of_standing(&self, warnings: &[String]) {
        let place = self.plan.directory.canonicalize().unwrap_or_default();
        for warning in standing::word(&self.dirs, &place, warnings) {
            self.store.notices().warn(warning);
        }
    }
}

fn with_entrypoint(image: &Image, arguments: Vec<OsString>) -> Result<Vec<OsString>, StartError> {
    let entrypoint = &image.entrypoint;
    let mut argv: Vec<_> = entrypoint.program.iter().map(OsString::from).collect();
    if arguments.is_empty() {
        argv.extend(entrypoint.default_arguments.iter().map(OsString::from));
    }
    argv.extend(arguments);
    if argv.is_empty() {
        return Err(StartError::NoEntrypoint(image.name.clone()));
    }
    Ok(argv)
}

/// Checks that the workspace redirects none of the paths which the session will use.
pub fn check_paths(plan: &Plan, dirs: &Dirs) -> Result<Untrusted, StartError> {
    let workspace = &plan.directory;
    let untrusted = check_workspace(workspace, dirs)?;
    Folder::check(plan, &untrusted)?;
    for rule in plan.profile.allow.iter().chain(&plan.profile.setup.allow) {
        check_certificates(rule, &untrusted)?;
    }
    for rule in plan.profile.remote_rules() {
        check_certificates(&rule, &untrusted)?;
    }
    Ok(untrusted)
}

/// Checks that the workspace is there, and redirects none of doberman's own files.
pub fn check_workspace(workspace: &Path, dirs: &Dirs) -> Result<Untrusted, StartError> {
    std::fs::read_dir(workspace).map_err(|source| StartError::Workspace {
        path: workspace.to_owned(),
        source,
    })?;
    let untrusted =
        Untrusted::around(workspace).map_err(StartError::place(workspace, "the workspace"))?;
    for own in dirs.own_files() {
        untrusted
            .resolve(&own)
            .map_err(StartError::place(&own, "doberman's own files"))?;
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

/// For the work that comes before a session, such as building its image.
pub fn open_store(plan: &Plan, notices: &Notices) -> Result<Store, StartError> {
    let dirs = Dirs::from_env()?;
    let untrusted = check_paths(plan, &dirs)?;
    let store = Store::open(&dirs.store(), notices.clone())?;
    Ok(store.with_programs(Programs::outside(&untrusted)))
}

pub fn choose_image(plan: &Plan, store: &Store) -> Result<Image, doberman_images::Error> {
    match &plan.image {
        Some(typed) => store.image(typed),
        None => store.profile_image(&plan.profile.image),
    }
}

fn choose_machine(plan: &Plan, store: &Store) -> Result<Machine, StartError> {
    tracing::debug!("choosing a VMM");
    let vmm = Vmm::choose(plan.backend, plan.profile.isolation, store)?;
    tracing::debug!("finding the image");
    let image = choose_image(plan, store)?;
    tracing::debug!("finding the kernel");
    let kernel = store.kernel(if plan.mode().has_containers() {
        Flavour::Containers
    } else {
        Flavour::Plain
    })?;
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
