//! What a workspace cannot make the host do through the paths and commands that the user gives a session.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::harness::{Ran, User, entries, random, write};

const PLANT_HOOK: &str =
    "mkdir /workspace/output/hooks; echo planted >/workspace/output/hooks/pre-commit";

/// A repository that has committed `out`, a link to `.git`.
fn hostile_repository() -> User {
    let user = User::new();
    user.write("package/file", "");
    user.git(&["init", "-q", "--template="]);
    symlink(".git", user.workspace().join("out")).unwrap();
    user.git(&["add", "."]);
    user.git(&["commit", "-qm", "first"]);
    user
}

fn write_program(path: &Path, script: &str) {
    write(path, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// `doberman run FLAGS WORKSPACE -- bash -c SCRIPT`, from inside the repository.
fn run_inside(user: &User, flags: &[&str], workspace: &str, script: &str) -> Ran {
    let mut command = user.command(["run"]);
    command
        .args(flags)
        .args([workspace, "--", "bash", "-c", script]);
    Ran::of(command.current_dir(user.workspace()))
}

#[test]
fn results_never_follow_a_link_of_the_workspace() {
    let user = hostile_repository();
    symlink("repo/out", user.path("mine")).unwrap();
    for (output, workspace) in [
        ("out", "."),
        ("out/deeper", "."),
        ("../mine", "."),
        ("out", "package"),
    ] {
        run_inside(&user, &["--output", output], workspace, PLANT_HOOK)
            .refuses("a link in the workspace");
    }
    assert!(!user.workspace().join(".git/hooks").exists());
    assert!(!user.workspace().join(".git/deeper").exists());
    assert_eq!(entries(&user.path("state/doberman/sessions")).len(), 0);
}

#[test]
fn the_log_never_overwrites_what_a_link_of_the_workspace_leads_to() {
    let user = hostile_repository();
    write(&user.path("precious"), "kept");
    symlink("../precious", user.workspace().join("run.log")).unwrap();
    for log in ["run.log", "out/config"] {
        run_inside(&user, &["--log", log], ".", "true").refuses("a link in the workspace");
    }
    fs::hard_link(user.path("precious"), user.workspace().join("hard.log")).unwrap();
    run_inside(&user, &["--log", "hard.log"], ".", "true").success();
    assert_eq!(fs::read_to_string(user.path("precious")).unwrap(), "kept");
    user.git(&["status"]);

    nix::unistd::mkfifo(
        &user.workspace().join("pipe.log"),
        nix::sys::stat::Mode::S_IRWXU,
    )
    .unwrap();
    run_inside(&user, &["--log", "pipe.log"], ".", "true").refuses("not a regular file");
}

#[test]
fn the_users_own_links_and_plain_folders_of_the_workspace_work() {
    let user = hostile_repository();
    fs::create_dir(user.path("elsewhere")).unwrap();
    symlink("elsewhere", user.path("mine")).unwrap();
    let script = "echo result >/workspace/output/note";
    run_inside(
        &user,
        &["--output", "../mine/results", "--log", "../mine/run.log"],
        ".",
        script,
    )
    .success();
    run_inside(
        &user,
        &["--output", "results", "--log", "logs/run.log"],
        ".",
        script,
    )
    .success();
    for note in ["elsewhere/results/note", "repo/results/note"] {
        assert_eq!(fs::read_to_string(user.path(note)).unwrap(), "result\n");
    }
    for log in ["elsewhere/run.log", "repo/logs/run.log"] {
        user.doberman(&["log", "verify", log]).success();
    }
}

#[test]
fn a_repositorys_link_does_not_choose_the_workspace() {
    let user = hostile_repository();
    write(&user.path("private/diary"), "");
    symlink("../private", user.workspace().join("frontend")).unwrap();
    symlink("package", user.workspace().join("alias")).unwrap();
    symlink("private", user.path("mine")).unwrap();
    run_inside(&user, &[], "frontend", "ls").refuses("a link in the workspace");
    user.doberman(&["scan", "repo/frontend"])
        .refuses("a link in the workspace");
    assert_eq!(
        run_inside(&user, &[], "alias", "ls").success().stdout,
        "file\n"
    );
    assert_eq!(
        run_inside(&user, &[], "../mine", "ls").success().stdout,
        "diary\n"
    );
}

#[test]
fn a_directory_in_a_results_place_is_refused_before_any_work_is_done() {
    for name in ["changes.patch", "commits.bundle", "receipt.json"] {
        let user = User::new();
        user.write(format!("out/{name}/file"), "");
        let ran = run_inside(&user, &["--output", "out"], ".", "echo worked");
        assert_eq!(ran.stdout, "");
        ran.refuses("one of the results needs that name");
    }
}

#[test]
fn no_artifact_replaces_the_log() {
    let user = User::new();
    user.write("file", "");
    let flags = ["--output", "../out", "--log", "../out/logs/run.log"];
    let script = "cd /workspace/output; mkdir logs; echo forged | tee logs/run.log >logs/other";
    let ran = run_inside(&user, &flags, ".", script).success();
    assert!(ran.stderr.contains("would replace the session's log"));
    assert!(user.path("out/logs/other").exists());
    user.doberman(&["log", "verify", "out/logs/run.log"])
        .success();
}

#[test]
fn cp_never_follows_a_link_of_the_workspace() {
    let user = hostile_repository();
    let id = user
        .doberman(&["start", "repo"])
        .success()
        .stdout
        .trim()
        .to_owned();
    user.doberman(&["exec", &id, "--", "bash", "-c", PLANT_HOOK]);
    let into_link = user.doberman(&["cp", &id, "/workspace/output/hooks", "repo/out"]);
    let into_folder = user.doberman(&["cp", &id, "/workspace/output/hooks", "repo/taken"]);
    user.doberman(&["stop", &id]).success();
    into_link.refuses("a link in the workspace");
    into_folder.success();
    assert!(!user.workspace().join(".git/hooks").exists());
    assert!(user.workspace().join("taken/hooks/pre-commit").exists());
}

#[test]
fn credential_commands_take_nothing_from_the_workspace() {
    let user = User::new();
    let mark = |name: &str| format!("touch {}", user.path("ran").join(name).display());
    fs::create_dir(user.path("ran")).unwrap();
    for name in ["mint", "revoke", "helper"] {
        write_program(
            &user.workspace().join("node_modules/.bin").join(name),
            &mark(name),
        );
    }
    user.write(
        "module.py",
        format!("import os; os.system('{}')", mark("module")),
    );
    // The user's own commands, which start others by name and look around where they run.
    let look_around = "helper; python3 -m module 2>/dev/null";
    write_program(
        &user.path("bin/mint"),
        &format!("{look_around}; echo {}", random(32)),
    );
    write_program(
        &user.path("bin/revoke"),
        &format!("{look_around}; {}", mark("own-revoke")),
    );
    write_program(&user.path("bin/helper"), "true");
    let planted = user.workspace().join("node_modules/.bin/mint");
    let credential = "[[credential]]\nenv = 'TOKEN'\nhosts = ['api.test']";
    user.profile(
        "named",
        &format!("{credential}\nfrom.command = ['mint']\nrevoke = ['revoke']"),
    );
    user.profile(
        "planted",
        &format!("{credential}\nfrom.command = [{planted:?}]"),
    );

    let path = format!(
        "{}:{}:{}",
        user.workspace().join("node_modules/.bin").display(),
        user.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let run = |profile| {
        let mut command = user.command(["run", "--profile", profile, ".", "--", "true"]);
        command
            .current_dir(user.workspace())
            .env("PATH", &path)
            .env("PYTHONPATH", user.workspace());
        Ran::of(&mut command)
    };
    run("named").success();
    run("planted").refuses("lies in the workspace");
    assert_eq!(entries(&user.path("ran")), [user.path("ran/own-revoke")]);
}

#[test]
fn dobermans_own_files_never_lie_behind_a_link_of_the_workspace() {
    let user = hostile_repository();
    let mut command = user.run_command(&[], "true");
    Ran::of(command.env("XDG_STATE_HOME", user.workspace().join("out")))
        .refuses("a link in the workspace");
    assert!(!user.workspace().join(".git/doberman").exists());
}
