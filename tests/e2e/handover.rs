//! How a session's work meets the user's repository, checked against real git and git-lfs.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Ran, Running, User, entries, eventually, random};
use crate::outputs::{STATE, files_in, host};
use crate::saving::repository;

const TEST: [&str; 2] = ["--profile", "test"];

fn in_directory(user: &User, directory: &str, arguments: &[&str]) -> Ran {
    Ran::of(user.command(arguments).current_dir(user.path(directory)))
}

/// Every file, every ref but the new ones, and the index.
fn repository_state(user: &User) -> String {
    let script = format!("cd repo; {STATE}; git show-ref --head | grep -v /agent; git ls-files -s");
    host(user, &script)
}

#[test]
fn a_merge_takes_both_sides_whether_or_not_the_users_are_committed() {
    let user = repository(
        "for name in committed dirty moved tool same; do seq 40 | sed s/$/$name/ > $name; done",
    );
    host(&user, "cd repo; sed -i 20s/.*/before/ dirty");
    let script = "sed -i 2s/.*/guest/ committed dirty; mv moved renamed; chmod +x tool; echo both > same; touch new";
    user.run(&TEST, script).success();
    host(
        &user,
        "cd repo; sed -i 39s/.*/host/ committed dirty moved tool; echo both > same; git commit -qm two committed",
    );

    user.doberman(&["apply", "--yes"])
        .refuses("the base has moved")
        .says("--merge");
    user.doberman(&["apply", "--merge", "--yes"]).success();
    let script = "cd repo; ls; test -x tool; grep -hvE '^[0-9]' committed dirty renamed tool same";
    assert_eq!(
        host(&user, script),
        "committed\ndirty\nnew\nrenamed\nsame\ntool\nguest\nhost\nguest\nbefore\nhost\nhost\nhost\nboth\n"
    );
    user.doberman(&["apply", "--merge"])
        .refuses("applied already");
}

#[test]
fn a_conflict_changes_nothing_unless_markers_are_asked_for() {
    let user = repository("seq 9 | tee lines deleted clean; printf '\\0' > binary");
    let script = "sed -i 2s/.*/guest/ lines clean; rm deleted; echo guest | tee -a binary added";
    user.run(&TEST, script).success();
    host(
        &user,
        "cd repo; sed -i 2s/.*/host/ lines deleted; echo host | tee -a binary added",
    );
    let before = repository_state(&user);
    user.doberman(&["apply", "--merge"])
        .refuses("both sides have changed")
        .says("conflict in lines")
        .says("conflict in deleted, which stays as it is")
        .says("--markers");
    assert_eq!(repository_state(&user), before);

    let answer = user.doberman(&["apply", "--merge", "--markers", "--json"]);
    assert_eq!(
        answer.exits(1).json()["conflicts"],
        json!(["added", "lines", "binary", "deleted"])
    );
    assert_eq!(
        host(
            &user,
            "cd repo; head -n6 lines; sed -n 2p clean; sed -n 2p deleted"
        ),
        "1\n<<<<<<< yours\nhost\n=======\nguest\n>>>>>>> session\nguest\nhost\n"
    );
    let left = user.doberman(&["diff", "--json"]).success().json();
    assert_eq!(left["files"].as_array().unwrap().len(), 2, "{left}");
}

#[test]
fn a_branch_has_the_guests_commits_and_one_more_and_the_users_commit_stays() {
    let user =
        repository("echo '*.log' > .gitignore; seq 3 | tee file gone undone mine; ln -s file link");
    host(&user, "cd repo; echo dirty >> mine; echo mine > untracked");
    let script = format!(
        "set -e; git config user.name bot; echo two | tee file undone > forced.log; git add -Af; git commit -qm first
         git switch -qc side; git commit -q --allow-empty -m aside; git switch -q main
         seq 3 > undone; mv gone moved; ln -sf moved link; echo 'echo hi' > tool; chmod +x tool; {STATE}"
    );
    let guests_tree = user.run(&TEST, &script).success().stdout;
    host(&user, "cd repo; git commit -q --allow-empty -m ahead");
    let before = repository_state(&user);

    user.doberman(&["apply", "--branch", "agent"])
        .refuses("files that the host may run")
        .says("tool: it is executable");
    assert_eq!(user.git(&["branch", "--format=%(refname:short)"]), "main\n");
    let made = user.doberman(&["apply", "--branch", "agent", "--yes"]);
    let made = made.success().says("the branches agent, agent-side");
    assert!(made.stdout.contains("    first\n") && made.stdout.contains("+two\n"));

    assert_eq!(repository_state(&user), before);
    assert_eq!(user.git(&["log", "--format=%s"]), "ahead\none\n");
    assert_eq!(
        user.git(&["log", "--format=%an %s", "agent-side"]),
        "bot aside\nbot first\ntest one\n"
    );
    assert_eq!(
        user.git(&["rev-parse", "agent~1"]),
        user.git(&["rev-parse", "agent-side~1"])
    );
    let checkout =
        format!("git clone -qb agent repo clone; git -C repo fsck --strict; cd clone; {STATE}");
    assert_eq!(host(&user, &checkout), guests_tree);
    for (name, error) in [("agent", "exists already"), ("a..b", "cannot be the name")] {
        user.doberman(&["apply", "--branch", name]).refuses(error);
    }
}

#[test]
fn a_commit_that_the_work_tree_undoes_is_reviewed_like_a_patch() {
    let user = repository("echo one > file");
    let script = "mkdir -p .github/workflows; echo evil > .github/workflows/ci.yml; git add .
        git commit -qm $'\\e[2Jharmless'; rm -r .github";
    let flag = "a commit changes .github/workflows/ci.yml: CI runs it";
    user.run(&TEST, script).success().says(flag);
    user.doberman(&["apply"]).success().says(flag);
    let refused = user.doberman(&["apply", "--branch", "agent"]);
    assert!(refused.stdout.contains("+evil") && !refused.stdout.contains('\x1b'));
    refused
        .refuses("the commits change files")
        .says("ci.yml: CI runs it");
    user.doberman(&["apply", "--branch", "agent", "--yes"])
        .success();
    assert_eq!(user.git(&["ls-tree", "--name-only", "agent"]), "file\n");
}

#[test]
fn the_flag_on_a_renamed_file_gives_both_names() {
    let user = repository("echo rules > AGENTS.md");
    user.run(&TEST, "mv AGENTS.md notes").success();
    user.doberman(&["apply", "--check"])
        .success()
        .says("AGENTS.md -> notes: editors and coding agents act on it");
}

#[test]
fn no_commit_brings_a_marker_or_a_git_directory_or_starts_a_program() {
    let user = repository("echo one > file");
    let marker = format!("echo 'KEY={} KEY]' > file", doberman_secrets::MARKER_PREFIX);
    user.run(
        &TEST,
        &format!("{marker}; git commit -qam one; echo one > file"),
    )
    .success();
    user.doberman(&["apply", "--branch", "agent", "--yes"])
        .refuses("redaction marker");

    let script = r"tree=$(printf '040000 tree %s\t.git\n' $(git write-tree) | git mktree)
        git update-ref refs/heads/main $(git commit-tree -p HEAD -m trap $tree)";
    user.run(&TEST, script).success();
    user.doberman(&["apply", "--branch", "agent", "--yes"])
        .refuses("cannot read the session's commits");

    let script = "echo '* filter=trap diff=trap' > .gitattributes; git add .; git commit -qm one; echo two > file";
    user.run(&TEST, script).success();
    let trap = format!("touch {}", user.path("ran").display());
    let settings =
        format!("[filter \"trap\"]\nclean = {trap}\n[diff \"trap\"]\ntextconv = {trap}\n");
    fs::write(user.path("gitconfig"), &settings).unwrap();
    host(
        &user,
        &format!(
            "cd repo/.git; cat ../../gitconfig >> config; printf '#!/bin/sh\\n{trap}' > hooks/reference-transaction; chmod +x hooks/*"
        ),
    );
    let mut apply = user.command(["apply", "--branch", "agent", "--yes"]);
    Ran::of(apply.env("GIT_CONFIG_GLOBAL", user.path("gitconfig")))
        .success()
        .says("file: its git filter does not run");
    assert!(!user.path("ran").exists());
}

#[test]
fn the_commits_of_a_folder_become_commits_of_its_repository() {
    let user = repository("mkdir -p deep/folder; echo one | tee outside deep/folder/file");
    let script = "echo two > file; git commit -qam inside; echo new > new";
    user.doberman(&[
        "run",
        "-p",
        "test",
        "repo/deep/folder",
        "--",
        "bash",
        "-c",
        script,
    ])
    .success();
    in_directory(&user, "repo", &["apply", "--branch", "agent"]).success();
    assert_eq!(
        user.git(&["log", "--name-only", "--format=", "main..agent"]),
        "deep/folder/new\ndeep/folder/file\n"
    );
    assert_eq!(
        user.git(&["log", "--format=%s", "agent~1"]),
        "inside\none\n"
    );
}

#[test]
fn git_lfs_files_keep_their_content() {
    let user = repository(
        "git lfs install --local; git lfs track '*.bin'
         for name in restored touched edited later pointer; do head -c 9999 /dev/urandom > $name.bin; done",
    );
    let before = host(&user, "cd repo; cksum restored.bin touched.bin pointer.bin");
    let script = "set -e; echo x >> restored.bin; git checkout -q restored.bin; touch touched.bin
        git status --porcelain; echo first > edited.bin; git commit -qam first; echo second > edited.bin
        git commit -qam second; echo later > later.bin; git show HEAD:pointer.bin > pointer.bin; cksum restored.bin";
    let ran = user.run(&TEST, script).success();
    assert_eq!(ran.stdout.trim(), before.lines().next().unwrap());

    user.doberman(&["apply", "--branch", "agent"]).success();
    assert_eq!(
        user.git(&["log", "--name-only", "--format=", "main..agent"]),
        "later.bin\nedited.bin\nedited.bin\n"
    );
    let script = "cd repo; git lfs fsck --pointers main..agent >&2
        for file in agent~2:edited.bin agent:edited.bin agent:later.bin; do git show $file | git lfs smudge; done";
    assert_eq!(host(&user, script), "first\nsecond\nlater\n");

    user.doberman(&["apply"]).success();
    let script = "cd repo; cksum restored.bin touched.bin pointer.bin; cat edited.bin later.bin";
    assert_eq!(host(&user, script), format!("{before}second\nlater\n"));
}

#[test]
fn the_guest_can_set_its_git_identity() {
    let user =
        repository("git config user.name mine; git config user.email mine@example.com; touch file");
    let script = "set -e; git config user.name; git config user.name bot; git config user.email bot@example.com
        git commit -q --allow-empty -m two; git log -1 --format='%an %ae'";
    assert_eq!(
        user.run(&TEST, script).success().stdout,
        "mine\nbot bot@example.com\n"
    );
}

#[test]
fn a_bare_apply_takes_this_repositorys_latest_session_and_says_so() {
    let user = repository("mkdir sub; touch sub/file");
    host(&user, "git clone -q repo other; git clone -q repo unused");
    user.run(&TEST, "touch old").success();
    user.run(&TEST, "touch mine").success();
    let mine = user.id();
    user.doberman(&["run", "-p", "test", "other", "--", "touch", "others"])
        .success();
    user.run(&[], "true").success();
    let build = [
        "image",
        "build",
        "unfinished",
        "-p",
        "test",
        "--context",
        "repo",
        "--run",
        "false",
    ];
    user.doberman(&build).exits(125);

    let workspace = user.workspace().canonicalize().unwrap();
    in_directory(&user, "repo/sub", &["apply"])
        .success()
        .says(&format!("session {mine} of {}", workspace.display()));
    assert_eq!(
        host(&user, "ls repo other"),
        "other:\nsub\n\nrepo:\nmine\nsub\n"
    );
    for command in ["apply", "diff"] {
        in_directory(&user, "unused", &[command]).refuses("no session has worked on");
    }
}

#[test]
fn the_next_command_undoes_or_finishes_an_apply_that_was_killed() {
    let user = repository("for n in $(seq 1000); do echo old > $n; done");
    user.run(
        &TEST,
        "for n in $(seq 1000); do echo new > $n; done; mkdir made; echo new > made/file",
    )
    .success();
    let contents = || {
        host(
            &user,
            "cd repo; ls -A | wc -l; grep -rh . --exclude-dir=.git | sort | uniq -c",
        )
    };
    let old = contents();

    let is_moving = || {
        let journal = entries(&user.path("state/doberman/applying")).pop();
        journal
            .is_some_and(|path| fs::read_to_string(path).is_ok_and(|text| text.contains("Moving")))
    };
    // The kill may come too late. The test goes on until it has hit the moves.
    eventually("a kill among the moves", || {
        let mut apply = Running::of(&mut user.command(["apply", "--stat", "--json"]));
        while !is_moving() && apply.child.try_wait().unwrap().is_none() {}
        std::thread::sleep(std::time::Duration::from_millis(5));
        _ = apply.child.kill();
        apply.finish();
        let is_undone = user
            .doberman(&["ps"])
            .success()
            .stderr
            .contains("now undone");
        if !is_undone {
            assert_eq!(contents(), "1002\n   1001 new\n");
            host(&user, "cd repo; git checkout -q .; git clean -qfd");
        }
        is_undone
    });
    assert_eq!(contents(), old);
    user.doberman(&["apply", "--stat"]).success();
    assert_eq!(contents(), "1002\n   1001 new\n");
}

#[test]
fn ps_says_what_was_applied_and_gc_keeps_what_was_not() {
    let user = repository("touch file");
    user.write(".env", format!("API_TOKEN={}\n", random(32)));
    let commit = "echo $RANDOM > file; git commit -qam two";
    for (script, flags) in [
        ("true", None),
        ("touch unapplied", None),
        ("touch applied", Some(&[][..])),
        (commit, Some(&["--branch", "agent"])),
        (commit, Some(&[])),
        ("cp .env set-aside", None),
    ] {
        user.run(&["--profile", "test", "--output", "out"], script)
            .success();
        if let Some(flags) = flags {
            user.doberman(&[&["apply"], flags].concat()).success();
        }
    }
    let mut running = user.spawn(&TEST, "echo ready; read");
    assert_eq!(running.line(), "ready");
    let changes = || {
        let rows = user.doberman(&["ps", "--all", "--json"]).success().json();
        let rows = rows.as_array().unwrap().iter();
        let changes: Vec<_> = rows
            .map(|row| row["changes"].as_str().unwrap().to_owned())
            .collect();
        changes.join(", ")
    };
    let all = "none, unapplied, applied, applied, partly applied, unapplied, none";
    assert_eq!(changes(), all);
    let table = user.doberman(&["ps", "--all"]).stdout;
    assert!(table.contains("/repo  on branch agent\n"), "{table}");

    user.doberman(&["gc"]).success();
    user.doberman(&["gc", "--sessions", "1h", "--unapplied"])
        .success();
    assert_eq!(changes(), all);
    let kept = user.doberman(&["gc", "--sessions", "0s"]).success().stdout;
    assert_eq!(kept.matches("its work is not applied").count(), 3);
    assert_eq!(changes(), "unapplied, partly applied, unapplied, none");
    user.doberman(&["gc", "--sessions", "0s", "--unapplied"])
        .success();
    assert_eq!(changes(), "none");
    assert_eq!(files_in(&user, "out"), "changes.patch receipt.json\n");
    running.signal(Signal::SIGTERM);
    running.finish().exits(143);
}
