//! What a workload and a VMM cannot do, and what the log is told.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use crate::harness::{BINARY, Ran, User, backend, random, write};

/// The smallest machine that runs the probes quickly.
const SMALL: &str =
    "[limits]\ncpus = 1\nmemory = \"128MiB\"\npids = 32\ndisk = \"64MiB\"\ntmp = \"8MiB\"\n";

#[test]
fn core_verify_finds_every_boundary_holding() {
    let user = User::new();
    user.profile("small", SMALL);
    let report = user
        .doberman(&[
            "verify",
            "--profile",
            "small",
            "--backend",
            &backend(),
            "--json",
        ])
        .success()
        .json();
    crate::release::assert_verify_keeps_its_fields(&report);
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().all(|check| check["holds"] == true));
    for area in [
        "user",
        "files",
        "limits",
        "network",
        "secrets",
        "credentials",
        "jail",
        "lifecycle",
    ] {
        assert!(checks.iter().any(|check| check["area"] == area), "{area}");
    }
}

#[test]
fn core_reads_and_execs_reach_the_log() {
    let user = User::new();
    user.write("read me", "text").write("unread", "text");
    let ran = user
        .run(&[], "cat 'read me' >/dev/null & wait; echo $$ $!; (/bin/echo $'two\\nlines' $'\\e[2J' | :; :)")
        .success();
    let pids: Vec<u64> = ran
        .stdout
        .split_whitespace()
        .map(|pid| pid.parse().unwrap())
        .collect();

    let [_, cat, echo] = &user.events("exec")[..] else {
        panic!("{:?}", user.events("exec"))
    };
    assert_eq!(cat["argv"], serde_json::json!(["cat", "read me"]));
    assert_eq!([&cat["parent"], &cat["pid"]], [pids[0], pids[1]]);
    assert_eq!(
        echo["argv"],
        serde_json::json!(["/bin/echo", "two\nlines", "\u{1b}[2J"])
    );
    assert_eq!(echo["parent"], pids[0], "a subshell is passed over");
    let [read] = &user.events("read")[..] else {
        panic!("{:?}", user.events("read"))
    };
    assert_eq!(
        (&read["path"], &read["pid"]),
        (&"/workspace/source/read me".into(), &pids[1].into())
    );
}

#[test]
fn core_the_guest_is_minimal_and_its_own_servers_work() {
    let user = User::new();
    let script = r#"
        echo /dev/*; echo "host variable: ${FROM_HOST-none}"; env | grep -ci proxy
        grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status | xargs
        python3 - <<'PYTHON'
import ctypes, os, socket, subprocess
libc = ctypes.CDLL(None, use_errno=True)
for number, argument in zip(eval(os.environ["CALLS"]), [0x10000000, 0, 0, 0, 0]):
    print(libc.syscall(number, argument, 0, 0), ctypes.get_errno(), end=" ")
print()
for family, address, port in [(socket.AF_INET, "0.0.0.0", 443), (socket.AF_INET6, "::1", 8080)]:
    server = socket.create_server((address, port), family=family)
    socket.create_connection(("localhost", port)).sendall(b"local")
    print(server.accept()[0].recv(5).decode())
PYTHON"#;
    let calls = [
        libc::SYS_unshare,
        libc::SYS_mount,
        libc::SYS_bpf,
        libc::SYS_io_uring_setup,
        libc::SYS_keyctl,
    ];
    let flags = ["--env", &format!("CALLS={calls:?}")];
    let ran = Ran::of(user.run_command(&flags, script).env("FROM_HOST", "leaked")).success();
    let devices = [
        "fd", "full", "null", "ptmx", "pts", "random", "shm", "stderr", "stdin", "stdout", "tty",
        "urandom", "zero",
    ];
    let devices = devices.map(|name| format!("/dev/{name}")).join(" ");
    // unshare, mount, bpf and keyctl are forbidden; io_uring is absent.
    let rest = "host variable: none\n0\nNoNewPrivs: 1 Seccomp: 2\n-1 1 -1 1 -1 1 -1 38 -1 1 \nlocal\nlocal\n";
    assert_eq!(ran.stdout, format!("{devices}\n{rest}"));
    assert_eq!(user.events("egress").len(), 0);
}

#[test]
fn a_seal_survives_renames_and_links_and_only_an_open_taints() {
    let (user, secret) = (User::new(), random(32));
    user.write(".env", format!("API_KEY={secret}\n"))
        .profile("writable", "[workspace]\nwritable = true");
    let mut running = user.spawn(
        &["--profile", "writable"],
        "stat -c %s .env; mv .env moved; ln moved linked; chmod 600 moved; echo; read; cat linked",
    );
    assert_eq!([running.line(), running.line()], ["41", ""]);
    assert_eq!(user.events("taint").len(), 0);
    running.send("");
    assert_eq!(running.line(), format!("API_KEY={secret}"));
    // The bytes have only just arrived, and the taint is in the log already.
    assert_eq!(user.events("taint")[0]["source"], "/workspace/source/.env");
    running.finish().success();
}

#[test]
fn a_sealed_file_is_whole_by_any_name_once_the_guests_kernel_has_forgotten_its_first() {
    let user = User::new();
    let secrets = [(); 3].map(|()| random(32));
    let lines = secrets
        .each_ref()
        .map(|secret| format!("API_KEY={secret}\n"));
    user.write("linked.env", &lines[0])
        .write("config/below.env", &lines[1])
        .write("unopened.env", &lines[2])
        .profile("writable", "[workspace]\nwritable = true");
    let script = "ln linked.env link; rm linked.env; mv config moved; mv unopened.env renamed.env
        sync; echo 3 >/proc/sys/vm/drop_caches; cat link moved/below.env";
    let ran = user.run(&["--profile", "writable", "--root"], script);
    assert_eq!(ran.success().stdout, lines[..2].concat());
    assert_eq!(user.events("taint").len(), 2);
    // The third is still known to be a hole, and so its zeros are nobody's change.
    let patch = fs::read(user.session().join("output/changes.patch")).unwrap();
    assert!(!String::from_utf8_lossy(&patch).contains("GIT binary patch"));
}

#[test]
fn the_commands_guard_rail_refuses_other_programs() {
    let user = User::new();
    user.profile("listed", "commands = [\"bash\", \"cp\", \"git\"]");
    let script = "git --version >/dev/null && echo listed; curl --version; echo $?; cp /usr/bin/curl ~/git; ~/git --version; echo $?";
    assert_eq!(
        user.run(&["--profile", "listed"], script).success().stdout,
        "listed\n126\n126\n"
    );
    assert_eq!(
        user.events("exec")
            .iter()
            .filter(|exec| exec["refused"] == true)
            .count(),
        2
    );
    user.doberman(&["run", "--profile", "listed", "repo", "--", "ls"])
        .exits(126)
        .says("not among the profile's `commands`");
}

#[test]
fn an_ordinary_user_gets_the_same_jail_and_a_working_vm() {
    const STRANGER: u32 = 54321;
    let user = User::new();
    user.run(&[], "true").success();
    let is_root = nix::unistd::Uid::effective().is_root();
    let program = if is_root {
        user.path("doberman")
    } else {
        BINARY.into()
    };
    if is_root {
        fs::copy(BINARY, &program).unwrap();
        user.copy_store(&user.path("data"));
        Ran::of(
            user.program("chown")
                .args(["-R", &format!("{STRANGER}:{STRANGER}"), "."]),
        )
        .success();
        chown(user.path("."), Some(STRANGER), None).unwrap();
        fs::set_permissions(user.path("."), fs::Permissions::from_mode(0o700)).unwrap();
    }
    let doberman = |arguments: &[&str]| {
        let mut command = user.program(&program);
        if is_root {
            command
                .uid(STRANGER)
                .gid(STRANGER)
                .env("XDG_DATA_HOME", user.path("data"))
                .env("HOME", user.path("."));
        }
        Ran::of(command.args(arguments)).success()
    };
    assert!(doberman(&["doctor"]).stdout.contains("holds in all"));
    assert_eq!(
        doberman(&["run", "--backend", "qemu", "repo", "--", "id", "-u"]).stdout,
        "10001\n"
    );
}

/// Writes a shell script, and returns the path of the mark that it leaves if it is ever started.
pub fn plant(user: &User, name: &str, script: &str) -> PathBuf {
    let program = user.path(name);
    let mark = user.path(format!("ran-{}", name.replace('/', "-")));
    write(&program, format!("#!/bin/sh\n: >{mark:?}\n{script}\n"));
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    mark
}

/// `PATH`, with these of the user's folders in front.
pub fn path_with(user: &User, folders: &[&str]) -> OsString {
    let usual = std::env::var_os("PATH").unwrap();
    let first = folders.iter().map(|folder| user.path(folder));
    std::env::join_paths(first.chain(std::env::split_paths(&usual))).unwrap()
}

#[test]
fn a_qemu_in_the_workspace_is_never_started() {
    let user = User::new();
    let mark = plant(&user, "repo/bin/qemu-system-x86_64", "");
    let run = |path: OsString| {
        let mut command = user.command(["run", "--backend", "qemu", "repo", "--", "true"]);
        Ran::of(command.env("PATH", path))
    };
    run(path_with(&user, &["repo/bin"])).success();

    fs::create_dir(user.path("linked")).unwrap();
    std::os::unix::fs::symlink(
        "../repo/bin/qemu-system-x86_64",
        user.path("linked/qemu-system-x86_64"),
    )
    .unwrap();
    run(user.path("linked").into()).refuses("is not installed");
    assert!(!mark.exists());
}

#[test]
fn doctor_counts_no_program_of_the_repository_that_it_is_run_in() {
    let user = User::new();
    user.git(&["init", "-q"]);
    for name in ["qemu-system-x86_64", "mmdebstrap", "git", "firecracker"] {
        plant(&user, &format!("repo/bin/{name}"), "");
    }
    plant(&user, "mine/firecracker", "");
    let doctor = |firecracker: &str| {
        let mut command = user.command(["doctor"]);
        command.current_dir(user.workspace());
        command.env("PATH", path_with(&user, &["repo/bin"]));
        Ran::of(command.env("DOBERMAN_FIRECRACKER", firecracker)).stdout
    };
    let report = doctor("../mine/firecracker");
    assert!(report.contains("mine/firecracker, from"), "{report}");
    assert!(!report.contains("repo/bin"), "{report}");
    let report = doctor("bin/firecracker");
    assert!(report.contains("lies in the workspace"), "{report}");
}

#[test]
fn core_a_firecracker_in_the_workspace_is_never_started() {
    let user = User::new();
    let mark = plant(&user, "repo/firecracker", "");
    let mut command = user.command(["run", "--backend", "firecracker", "repo", "--", "true"]);
    let ran = Ran::of(command.env("DOBERMAN_FIRECRACKER", "repo/firecracker"));
    ran.refuses(match doberman_vm::host::kvm() {
        Ok(()) => "lies in the workspace",
        Err(_) => "Firecracker cannot run here",
    });
    assert!(!mark.exists());
}
