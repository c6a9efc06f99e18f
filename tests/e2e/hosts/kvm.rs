//! What doberman says of KVM and of its VMMs is what it has seen.

use std::fs;

use doberman_host::Processor;
use serde_json::Value;

use super::ordinary_doberman;
use crate::harness::{Ran, User, backend, random, write};

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut checks = report["checks"].as_array().unwrap().iter();
    checks.find(|check| check["name"] == name).unwrap()
}

/// A processor that can virtualize, and a `/dev/kvm` that an ordinary user cannot open.
const CLOSED_KVM: &str = "echo 'flags : svm' >cpuinfo && mount --bind cpuinfo /proc/cpuinfo &&
    mount -t tmpfs none /sys/module && mkdir dev && mount -t tmpfs -o mode=755 none dev &&
    for name in null random urandom; do touch dev/$name && mount --bind /dev/$name dev/$name; done &&
    install -m 060 /dev/null dev/kvm && mount --rbind dev /dev";

#[test]
fn a_user_outside_the_kvm_group_is_told_why_the_run_is_emulated_and_what_to_do() {
    let user = User::new();
    user.copy_store(&user.path("data"));
    user.profile("hardware", "isolation = 'hardware'");
    write(&user.path("group"), "vms:x:4243:\n");
    let doberman = ordinary_doberman(&user);
    // Only root can give the device a group that this user is outside.
    let (give, reason, fix) = if nix::unistd::geteuid().is_root() {
        let give = "mount --bind group /etc/group && chgrp vms /dev/kvm";
        (give, "not in the group vms", "sudo usermod -aG vms $USER")
    } else {
        ("true", "/dev/kvm does not open", "sudo setfacl")
    };
    let run = |arguments: &str| {
        let script = format!("rm -rf dev; {CLOSED_KVM} && {give} && {doberman} {arguments}");
        user.with_own_mounts(&script)
    };

    let first = run("run --cold repo -- true").success();
    first.says("software emulation").says(reason).says(fix);
    run("run --profile hardware repo -- true")
        .refuses(reason)
        .says(fix);
    let report = run("doctor --json").success().json();
    assert_eq!(report["backend"], "qemu");
    let hint = check(&report, "kvm")["hint"].as_str().unwrap();
    assert!(hint.contains(fix), "{hint}");
}

#[test]
fn doctor_calls_no_vmm_working_on_which_no_guest_boots() {
    let user = User::new();
    fs::create_dir(user.path("bin")).unwrap();
    // A real program that is no VMM, in the place of either.
    let program = user.path("bin").join(Processor::THIS.qemu());
    fs::copy("/usr/bin/sleep", &program).unwrap();
    let mut doctor = user.command(["doctor", "--json"]);
    doctor.env("PATH", user.path("bin"));
    doctor.env("DOBERMAN_FIRECRACKER", program);
    let report = Ran::of(&mut doctor).exits(1).json();
    assert_eq!(report["ready"], false);
    assert_eq!(report["backend"], Value::Null);
    assert_ne!(check(&report, "kvm")["state"], "ok");
    let guest = check(&report, "guest");
    assert_eq!(guest["state"], "missing");
    assert!(guest["detail"].to_string().contains("option"), "{guest}");
}

#[test]
fn doctors_report_has_what_a_bug_report_needs_and_no_login() {
    let (user, password) = (User::new(), random(24));
    let mut doctor = user.command(["doctor", "--json"]);
    doctor.env("HTTPS_PROXY", format!("http://me:{password}@127.0.0.1:9"));
    let ran = Ran::of(&mut doctor).success();
    assert!(!ran.stdout.contains(&password));
    let report = ran.json();
    assert_eq!(check(&report, "guest")["state"], "ok");
    let release = Ran::of(user.program("uname").arg("-r")).stdout;
    assert_eq!(report["host"]["kernel"], release.trim());
    assert_eq!(report["host"]["processor"], Processor::THIS.name());
    let variables = report["host"]["variables"].as_array().unwrap();
    assert!(variables.contains(&"HTTPS_PROXY".into()));
    assert_eq!(report["doberman"]["version"], env!("CARGO_PKG_VERSION"));

    user.doberman(&["run", "repo", "--", "true"]).success();
    let receipt = user.receipt();
    assert_eq!(report["vmm"]["version"], receipt["vmm"]["version"]);
    let digest = |part: &str| {
        format!(
            "sha256:{}",
            receipt[part]["digest"]["sha256"].as_str().unwrap()
        )
    };
    assert_eq!(report["pins"]["kernel"], digest("kernel"));
    assert_eq!(report["pins"]["base"], digest("image"));
    assert_eq!(report["doberman"]["agent"], digest("agent"));
}

#[test]
fn core_a_vmm_with_known_snapshot_faults_has_them_named_and_no_other_does() {
    let user = User::new();
    let ran = user.run(&[], "true").success();
    let version = user.receipt()["vmm"]["version"].to_string();
    let is_old = backend() == "firecracker" && version.contains("v1.12.");
    assert_eq!(ran.stderr.contains("known snapshot faults"), is_old);
    assert_eq!(ran.stderr.contains("Linux 6.18"), is_old);
    assert_eq!(ran.stderr.contains("GiB is corrupt"), is_old);
}
