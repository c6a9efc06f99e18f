//! The files that a jailed VMM may use, as a Landlock ruleset.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope, path_beneath_rules,
};

use super::{Access, Error, Needs};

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
    let prefix = program
        .parent()
        .and_then(Path::parent)
        .filter(|_| needs == Needs::Emulation);
    let installed: Vec<PathBuf> = prefix
        .iter()
        .flat_map(|prefix| INSTALLED.map(|part| prefix.join(part)))
        .collect();

    let mut ruleset = Ruleset::default()
        // Device ioctls stay unhandled: the only device that has any is `/dev/kvm`.
        .handle_access(AccessFs::from_all(ABI_USED) & !AccessFs::IoctlDev)?
        .handle_access(AccessNet::from_all(ABI_USED))?
        .scope(Scope::from_all(ABI_USED))?
        .create()?
        .add_rules(path_beneath_rules(LIBRARIES, read | AccessFs::Execute))?
        .add_rules(path_beneath_rules(
            [program],
            AccessFs::ReadFile | AccessFs::Execute,
        ))?
        .add_rules(path_beneath_rules(installed, read))?
        .add_rules(path_beneath_rules(FACTS, read))?
        .add_rules(path_beneath_rules(["/dev/null"], write))?;
    if needs == Needs::Kvm {
        ruleset = ruleset
            .add_rules(path_beneath_rules(["/dev/kvm"], write))?
            .add_rules(path_beneath_rules([directory], AccessFs::MakeSock))?;
    }
    for (file, access) in granted {
        let access = if *access == Access::Write {
            write
        } else {
            AccessFs::ReadFile.into()
        };
        ruleset = ruleset.add_rule(PathBeneath::new(file, access))?;
    }
    Option::<OwnedFd>::from(ruleset).ok_or(Error::NoLandlock)
}
