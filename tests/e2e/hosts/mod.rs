//! Hosts that are unlike this one. Each test has its own mounts, in which it puts the files of such a host.

mod debian;
mod kvm;
mod quickstart;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use doberman_host::Processor;

use crate::harness::{BINARY, Ran, User, write};

/// Runs a script as on the distribution with this `os-release`.
fn on_distribution(user: &User, os_release: &str, script: &str) -> Ran {
    write(&user.path("os-release"), os_release);
    user.with_own_mounts(&format!(
        "mount --bind os-release /etc/os-release && {script}"
    ))
}

/// What starts doberman as someone other than root, who has a store of their own in `data`.
fn ordinary_doberman(user: &User) -> &'static str {
    fs::copy(BINARY, user.path("doberman")).unwrap();
    if !nix::unistd::geteuid().is_root() {
        return "env XDG_DATA_HOME=$PWD/data setpriv --inh-caps -all --ambient-caps -all ./doberman";
    }
    fs::set_permissions(user.path("."), fs::Permissions::from_mode(0o755)).unwrap();
    Ran::of(user.program("chown").args(["-R", "nobody", "."])).success();
    "env XDG_DATA_HOME=$PWD/data HOME=$PWD setpriv --reuid nobody --regid nogroup --clear-groups ./doberman"
}

#[test]
fn hints_name_the_hosts_own_package_manager() {
    let user = User::new();
    user.git(&["init", "-q"]);
    let qemu = Processor::THIS.qemu();
    let script = format!(
        "mkdir -p only; ln -sf $(command -v {qemu}) only
        PATH=/none {BINARY} doctor; PATH=/none {BINARY} run --backend qemu repo -- true; PATH=$PWD/only {BINARY} scan repo"
    );
    for (os_release, command) in [
        ("ID=ubuntu\nID_LIKE=debian\n", "sudo apt-get install"),
        ("ID=fedora\n", "sudo dnf install"),
        ("ID=arch\n", "sudo pacman -S"),
        ("ID=nixos\n", "nix-shell -p"),
    ] {
        let ran = on_distribution(&user, os_release, &script);
        for said in [&ran.stdout, &ran.stderr] {
            assert!(said.contains(&format!("`{command} qemu")), "{said}");
            assert!(said.contains(&format!("`{command} git`")), "{said}");
            assert_eq!(said.contains("apt-get"), command.contains("apt-get"));
        }
    }
}
