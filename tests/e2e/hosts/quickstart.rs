//! `scripts/quickstart`, up to its build, with stand-ins for the programs that install things.

use std::fs;

use super::on_distribution;
use crate::confinement::plant;
use crate::harness::{Ran, User, in_repository};

const WANTED: &str = env!("CARGO_PKG_RUST_VERSION");

/// A host with little but a shell. Each stand-in notes its call in `calls`, and cargo's build ends the script.
fn host(installer: &str, cargo_version: &str) -> User {
    let user = User::new();
    let note = format!("echo \"${{0##*/}} $*\" >>{:?}", user.path("calls"));
    let cargo = |version| {
        format!(
            "[ $1 = --version ] && echo cargo {version} && exit; echo built with {version}; exit 9"
        )
    };
    plant(&user, "bin/cargo", &cargo(cargo_version));
    plant(&user, "toolchain/cargo", &cargo(&format!("{WANTED}.0")));
    let rustup = format!("{note}; echo {:?}", user.path("toolchain/cargo"));
    plant(&user, "bin/rustup", &rustup);
    plant(&user, "bin/sudo", "exec \"$@\"");
    plant(&user, &format!("bin/{installer}"), &note);
    user
}

fn quickstart(user: &User, os_release: &str) -> Ran {
    let script = format!(
        "ln -s $(type -P bash cut dirname env sed sort uname) bin && PATH=$PWD/bin CARGO_HOME=$PWD/none {:?}",
        in_repository("scripts/quickstart")
    );
    on_distribution(user, os_release, &script)
}

fn calls(user: &User) -> String {
    fs::read_to_string(user.path("calls")).unwrap_or_default()
}

#[test]
fn it_installs_with_the_distributions_own_package_manager() {
    for (os_release, installer, needed) in [
        ("ID=ubuntu", "apt-get", "build-essential"),
        ("ID=fedora", "dnf", "glibc-static"),
        ("ID=manjaro\nID_LIKE=arch", "pacman", "gcc"),
    ] {
        let user = host(installer, "1.200.0");
        let ran = quickstart(&user, os_release).exits(9);
        assert_eq!(ran.stdout, "built with 1.200.0\n");
        let calls = calls(&user);
        assert!(calls.lines().all(|call| call.starts_with(installer)));
        assert!(calls.contains(needed) && calls.contains(" qemu-system-"));
    }
    let user = host("emerge", "1.200.0");
    quickstart(&user, "ID=gentoo").exits(1).says("hint:");
    assert_eq!(calls(&user), "");
}

#[test]
fn it_never_builds_with_a_cargo_that_is_too_old() {
    let user = host("apt-get", "1.75.0");
    let ran = quickstart(&user, "ID=ubuntu").exits(9).says("cargo 1.75.0");
    assert!(ran.stdout.ends_with(&format!("built with {WANTED}.0\n")));
    assert!(calls(&user).contains(&format!("rustup toolchain install {WANTED}")));
}
