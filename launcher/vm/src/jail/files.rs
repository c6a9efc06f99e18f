//! The files that a jailed VMM may use, as a Landlock ruleset.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};

use super::{Access, Error, Needs};
use crate::host::KVM;

/// Older kernels enforce the part that they know; the system call filter covers the rest.
const ABI_USED: ABI = ABI::V6;
/// Where the dynamic loader and shared libraries are.
const LIBRARIES: [&str; 6] = [
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/nix/store",
];
/// Below the prefix that the program is installed in: its own libraries and firmware.
const INSTALLED: [&str; 4] = ["lib", "share/qemu", "share/qemu-firmware", "share/seabios"];
/// What the loader and the VMMs ask about the machine.
const FACTS: [&str; 3] = [
    "/etc/ld.so.cache",
    "/sys/devices/system/cpu",
    "/dev/urandom",
];

pub fn ruleset(
    program: &Path,
    directory: &Path,
    granted: &[(File, Access)],
    needs: Needs,
) -> Result<OwnedFd, Error> {
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let write = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate;
    let run = AccessFs::ReadFile | AccessFs::Execute;

    let mut ruleset = forbid_everything()?;
    ruleset = ruleset.add_rules(path_beneath_rules([program], run))?;
    ruleset = ruleset.add_rules(path_beneath_rules(LIBRARIES, read | run))?;
    ruleset = ruleset.add_rules(path_beneath_rules(FACTS, read))?;
    ruleset = ruleset.add_rules(path_beneath_rules(["/dev/null"], write))?;
    match needs {
        Needs::Emulation => {
            ruleset = ruleset.add_rules(path_beneath_rules(installed_with(program), read))?;
        }
        Needs::Kvm => {
            ruleset = ruleset.add_rules(path_beneath_rules([KVM], write))?;
            ruleset = ruleset.add_rules(path_beneath_rules([directory], AccessFs::MakeSock))?;
        }
    }
    for (file, access) in granted {
        let rights = match access {
            Access::Read => AccessFs::ReadFile.into(),
            Access::Write => write,
        };
        ruleset = ruleset.add_rule(PathBeneath::new(file, rights))?;
    }
    // On a kernel without Landlock, all of the above succeeds and makes no ruleset.
    Option::<OwnedFd>::from(ruleset).ok_or(Error::NoLandlock)
}

fn forbid_everything() -> Result<RulesetCreated, RulesetError> {
    // The system call filter decides which requests reach a device.
    let files = AccessFs::from_all(ABI_USED) & !AccessFs::IoctlDev;
    Ruleset::default()
        .handle_access(files)?
        .handle_access(AccessNet::from_all(ABI_USED))?
        .scope(Scope::from_all(ABI_USED))?
        .create()
}

/// The libraries and firmware of a program in `PREFIX/bin`.
fn installed_with(program: &Path) -> Vec<PathBuf> {
    let Some(prefix) = program.parent().and_then(Path::parent) else {
        return Vec::new();
    };
    INSTALLED.map(|part| prefix.join(part)).into()
}
