//! However a session ends, its work is there, and what could not be kept is named.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use crate::harness::{Ran, Running, User, entries, eventually, random};
use crate::outputs::{STATE, files_in, host};

const TEST: [&str; 2] = ["--profile", "test"];
/// A commit, an edit after it, a new file and an artifact. The workload then outlives any signal.
const WORK: &str = "trap '' HUP INT TERM; echo two > file; git commit -qam 'from the guest'
    echo three > file; mkdir new; echo new > new/file; echo log > ../output/log; echo ready; sleep 600";

/// A user whose repository has one commit, after `script` has run in it.
pub fn repository(script: &str) -> User {
    let user = User::new();
    let setup = format!("cd repo; git init -qb main; {script}; git add .; git commit -qm one");
    host(&user, &setup);
    user
}

/// Waits, without asking the session for anything, until its folder has all of [`WORK`].
fn working(flags: &[&str]) -> (User, Running) {
    let user = repository("echo one > file");
    let mut running = user.spawn(&[&TEST, flags].concat(), WORK);
    assert_eq!(running.line(), "ready");
    let folder = user.session();
    eventually("the saving", || {
        let has_log = |place| fs::read(folder.join(place)).is_ok_and(|log| log == b"log\n");
        let is_whole = fs::read_to_string(folder.join("left-out.json"))
            .map_or(true, |notes| !notes.contains("not saved"));
        (has_log("output/log") || has_log("results/log"))
            && is_whole
            && folder.join("commits.json").exists()
    });
    // A round places its files just before it commits its changes, so a second artifact proves both.
    let id = user.id();
    user.doberman(&["exec", &id, "--", "touch", "../output/later"])
        .success();
    eventually("the next round", || {
        ["output/later", "results/later"]
            .iter()
            .any(|name| folder.join(name).exists())
    });
    (user, running)
}

#[track_caller]
fn assert_work_is_kept(user: &User) -> Ran {
    user.doberman(&["apply", "--branch", "kept"]).success();
    let log = user.git(&["log", "--format=%s", "kept"]);
    assert!(log.ends_with("from the guest\none\n"), "{log}");
    let applied = user.doberman(&["apply"]).success().says(&user.id());
    assert_eq!(host(user, "cat repo/file repo/new/file"), "three\nnew\n");
    let log = fs::read_to_string(user.session().join("output/log"));
    assert_eq!(log.unwrap(), "log\n");
    applied
}

#[test]
fn signals_in_any_number_lose_nothing() {
    for signal in [Signal::SIGHUP, Signal::SIGTERM, Signal::SIGINT] {
        let user = repository("echo one > file");
        let mut running = user.spawn(&TEST, WORK);
        assert_eq!(running.line(), "ready");
        user.doberman(&["diff"]).success();
        eventually("the end", || {
            running.signal(signal);
            running.child.try_wait().unwrap().is_some()
        });
        running.finish().says("changes to 2 files, and commits");
        assert_work_is_kept(&user);
    }
}

#[test]
fn one_signal_during_a_long_export_only_asks_for_patience() {
    let user = User::new();
    // Files are counted between rounds of saving. This one appears at once, and takes several rounds.
    let script = "echo edit > file; truncate -s 600M ../output/large";
    let mut running = user.spawn(&TEST, script);
    eventually("the workload's end", || {
        let log = entries(&user.path("state/doberman/sessions")).pop();
        let log = log.and_then(|folder| fs::read_to_string(folder.join("log.jsonl")).ok());
        log.is_some_and(|log| log.contains(r#""event":"exit""#))
    });
    // A guest that is slow to answer makes the export a long one, on any machine.
    let vmm = user.vmm().unwrap();
    running.signal(Signal::SIGTERM);
    for _ in 0..4 {
        _ = kill(vmm, Signal::SIGSTOP);
        std::thread::sleep(Duration::from_millis(700));
        _ = kill(vmm, Signal::SIGCONT);
        std::thread::sleep(Duration::from_millis(300));
    }
    let ran = running.finish().success().says("one more signal");
    ran.says("doberman: saving the session's work; files to go");
    let large = user.session().join("output/large").metadata();
    assert_eq!(large.unwrap().len(), 600 << 20);
    user.doberman(&["apply"]).success();
    assert_eq!(host(&user, "cat repo/file"), "edit\n");
}

#[test]
fn core_a_killed_launcher_loses_nothing_and_its_results_reach_the_output() {
    let (user, mut running) = working(&["--output", "out"]);
    running.signal(Signal::SIGKILL);
    running.finish();
    eventually("cleanup", || user.leftovers().is_empty());
    assert_eq!(
        files_in(&user, "out"),
        "changes.patch commits.bundle later log\n"
    );
    let listed = user.doberman(&["ps", "--all", "--json"]).json();
    assert_eq!(listed[0]["state"], "cut off");
    assert_work_is_kept(&user).says("which was cut off");
}

#[test]
fn an_output_in_the_workspace_gets_new_artifacts_after_a_kill_and_apply_names_the_rest() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let user = repository("mkdir out; echo mine > out/tracked");
        let script =
            "cd ../output; mkdir deep; echo guest | tee tracked .envrc deep/new > /dev/null
            echo ready; sleep 600";
        let flags = ["--profile", "test", "--output", "repo/out"];
        let mut running = user.spawn(&flags, script);
        assert_eq!(running.line(), "ready");
        user.doberman(&["diff"]).success();
        running.signal(signal);
        running.finish();
        eventually("cleanup", || user.leftovers().is_empty());

        let contents = host(&user, "cd repo/out; cat tracked deep/new");
        assert_eq!(contents, "mine\nguest\n");
        assert!(!user.path("repo/out/.envrc").exists());
        user.doberman(&["apply"])
            .success()
            .says("/workspace/output/tracked: set aside: it would replace a file")
            .says("/workspace/output/.envrc: set aside");
    }
}

#[test]
fn a_killed_or_frozen_vmm_loses_nothing_and_the_user_is_told() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let (user, mut running) = working(&[]);
        kill(user.vmm().unwrap(), signal).unwrap();
        if signal == Signal::SIGSTOP {
            running.signal(Signal::SIGTERM);
        }
        running
            .finish()
            .exits(125)
            .says("kept, as saved until its last seconds: changes to 2 files, and commits");
        assert_eq!(user.receipt()["saved"]["is_cut_off"], true);
        assert_work_is_kept(&user);
    }
}

#[test]
fn after_a_host_crash_the_work_is_there_before_and_after_the_cleanup() {
    let (user, mut running) = working(&[]);
    user.crash(&mut running);
    let patch = user.doberman(&["diff"]).success().stdout;
    user.doberman(&["gc"]).success();
    let written = fs::read_to_string(user.session().join("output/changes.patch"));
    assert_eq!(written.unwrap(), patch);
    assert_work_is_kept(&user);
}

#[test]
fn a_full_state_disk_ends_the_session_by_name_and_keeps_earlier_edits() {
    let user = repository("echo one > file");
    fs::create_dir(user.path("state")).unwrap();
    let ran = user.with_own_mounts(
        r#"mount -t tmpfs -o size=48m small state || exit
        doberman run --profile test repo -- bash -c 'echo two > file
            until [ -e go ]; do sleep 0.1; done; echo three > file
            head -c 99M /dev/urandom > ~/junk; sync; touch last' &
        until doberman diff 2>/dev/null | grep -q two; do sleep 0.2; done
        doberman exec "$(ls state/doberman/run)" -- touch go
        wait $!; echo $?; doberman apply --stat >/dev/null; grep -c -e two -e three repo/file"#,
    );
    let state = user.path("state/doberman").display().to_string();
    let errors = ran.stderr.lines().filter(|line| line.starts_with("error:"));
    assert_eq!(
        errors.filter(|line| line.contains(&state)).count(),
        1,
        "{ran:?}"
    );
    assert_eq!(
        ran.success().says("make room on that disk").stdout,
        "125\n1\n"
    );
}

#[test]
fn a_full_output_disk_leaves_the_results_in_the_sessions_folder() {
    let user = repository("echo one > file");
    fs::create_dir(user.path("out")).unwrap();
    let ran = user.with_own_mounts(
        "mount -t tmpfs -o size=64k small out && cat /dev/zero > out/filler
        doberman run --profile test --output out repo -- bash -c 'echo two > file; echo log > ../output/log'",
    );
    let results = user.session().join("results");
    ran.refuses("cannot copy the results")
        .says(results.to_str().unwrap());
    assert_eq!(
        files_in(&user, results.to_str().unwrap()),
        "changes.patch log receipt.json\n"
    );
    user.doberman(&["apply"]).success();
    assert_eq!(host(&user, "cat repo/file"), "two\n");
}

#[test]
fn a_second_run_with_the_same_output_takes_nothing_from_the_first() {
    let user = repository("echo one > file");
    let flags = ["--profile", "test", "--output", "out"];
    user.run(&flags, "echo first > file; git commit -qam first")
        .success();
    let first = user.id();
    user.run(&flags, "echo second > other").success();

    user.doberman(&["apply", &first, "--branch", "first"])
        .success();
    assert_eq!(user.git(&["log", "--format=%s", "first"]), "first\none\n");
    user.doberman(&["apply", &first]).success();
    assert_eq!(host(&user, "ls repo; cat repo/file"), "file\nfirst\n");
}

#[test]
fn junk_above_the_limit_goes_by_folder_and_is_named_everywhere() {
    let user = repository("mkdir src; echo one > src/zz");
    user.profile("small", "extends = 'test'\n[output]\nmax_size = '1MiB'");
    let script = "mkdir -p aa/junk aa/src; for n in $(seq 12); do seq 20000 > aa/junk/$n; done
        echo new | tee aa/src/new src/new ../output/log; seq 50000 > src/zz";
    let line = "/workspace/source/aa/junk: refused: it does not fit in `output.max_size`";
    user.run(&["--profile", "small"], script)
        .success()
        .says(line);

    assert_eq!(user.receipt()["warnings"], serde_json::json!([line]));
    assert!(user.session().join("output/log").exists());
    user.doberman(&["apply"]).success().says(line);
    assert_eq!(
        user.git(&["status", "--porcelain", "-uall"]),
        " M src/zz\n?? aa/src/new\n?? src/new\n"
    );
}

#[test]
#[ignore = "takes minutes; scripts/stress runs it"]
fn stress_a_quarter_of_a_million_new_files_cost_no_edit() {
    let user = repository("mkdir web; echo one > web/zz");
    user.profile("roomy", "extends = 'test'\n[limits]\ndisk = '16GiB'");
    let flood = "import os
for package in range(2500):
    os.makedirs(f'web/node_modules/{package}')
    for name in range(100):
        open(f'web/node_modules/{package}/{name}.js', 'w').close()";
    let script =
        format!("python3 -c \"{flood}\"; echo two > web/zz; mkdir web/src; touch web/src/new");
    user.run(&["--profile", "roomy"], &script)
        .success()
        .says("/workspace/source/web/node_modules: refused: there are too many");
    user.doberman(&["apply"]).success();
    assert_eq!(
        user.git(&["status", "--porcelain", "-uall"]),
        " M web/zz\n?? web/src/new\n"
    );
}

#[test]
fn core_a_move_comes_back_whole_or_not_at_all() {
    let user = repository(
        "printf 'build\\n*.bak\\n.env\\n' > .gitignore; mkdir folder emptied
         for name in ignored renamed twice large leak moved dropped removed folder/a emptied/b
         do echo $name > $name; done",
    );
    user.write(".env", format!("API_TOKEN={}\n", random(32)));
    let script = "set -e; mkdir build; mv ignored folder emptied/b build; rmdir emptied
        mv renamed renamed.bak; mv twice once; mv once build; mv moved fine; rm removed
        mv large larger; truncate -s 129M larger; mv leak leaked; cat .env >> leaked
        mv dropped build; echo ready; read; rm build/dropped";
    let mut running = user.spawn(&TEST, script);
    assert_eq!(running.line(), "ready");
    user.doberman(&["diff"])
        .success()
        .says("dropped: not deleted");
    running.send("");
    let mut ran = running.finish().success();
    for (name, place) in [
        ("ignored", "build/ignored"),
        ("folder/a", "build/folder/a"),
        ("emptied/b", "build/b"),
        ("renamed", "renamed.bak"),
        ("twice", "build/once"),
        ("large", "larger"),
        ("leak", "leaked"),
    ] {
        ran = ran.says(&format!(
            "source/{name}: not deleted: it was moved to {place},"
        ));
    }
    user.doberman(&["apply"]).success();
    assert_eq!(
        user.git(&["status", "--porcelain"]),
        " D dropped\n D moved\n D removed\n?? fine\n"
    );
}

#[test]
fn a_file_that_moves_on_while_it_is_traced_is_not_taken_for_deleted() {
    let user = repository("echo build > .gitignore; for n in $(seq 300); do echo $n > $n; done");
    let script = r#"mkdir build; perl -e 'rename $_, "build/$_.0" for 1..300;
        for $hop (0..11) {
            for (1..300) { rename "build/$_.$hop", "build/$_." . ($hop + 1); select $a, $a, $a, 0.001 }
        }'"#;
    user.run(&TEST, script).success();
    let patch = fs::read_to_string(user.session().join("output/changes.patch"));
    assert_eq!(patch.unwrap(), "");
}

#[test]
fn commits_are_kept_from_a_guest_without_memory_and_from_any_branch() {
    let user = repository("echo one > file");
    user.profile(
        "tight",
        "extends = 'test'\n[limits]\nmemory = '128MiB'\ntmp = '256MiB'",
    );
    let script =
        "git switch -qc feature; echo two > file; git commit -qam 'on a branch'; git switch -q main
        exec cat /dev/zero > /tmp/filler";
    let ran = user.run(&["--profile", "tight"], script).exits(137);
    assert!(!ran.stderr.contains(".git"), "{ran:?}");
    user.doberman(&["apply", "--branch", "kept"]).success();
    assert_eq!(
        user.git(&["log", "--format=%s", "kept"]),
        "on a branch\none\n"
    );
}

#[test]
fn saving_opens_no_sealed_file_runs_nothing_of_the_workspaces_and_keeps_no_secret() {
    let secrets = [random(32), random(32), random(32)];
    let user = repository(&format!(
        "mkdir moved edited; echo API_TOKEN={} > moved/.env; {{ echo API_TOKEN={}; seq -f PORT%g=1 9; }} > edited/.env",
        secrets[0], secrets[1]
    ));
    user.write(".env", format!("API_TOKEN={}\n", secrets[2]));
    let script = "set -e; git commit -q --allow-empty -m empty; mv moved renamed
        printf '[include]\\npath = ../.env\\n[log]\\nshowSignature\\n[core]\\npager = touch ran\\n' >> .git/config
        ln -s /workspace/source/.env .git/refs/heads/trap; echo ready; read; echo PORT=2 >> edited/.env; echo done; read";
    let mut running = user.spawn(&TEST, script);
    assert_eq!(running.line(), "ready");
    let answer = user.doberman(&["diff", "--json"]).success().json();
    assert_eq!(answer["files"][0]["action"], "rename");
    assert!(answer["commits"].is_string(), "{answer}");
    assert_eq!(user.events("taint"), [Value::Null; 0]);
    running.send("");
    assert_eq!(running.line(), "done");
    user.doberman(&["diff"]).success();
    running.signal(Signal::SIGKILL);
    eventually("cleanup", || user.leftovers().is_empty());

    let log = fs::read_to_string(user.session().join("log.jsonl")).unwrap();
    assert!(!log.contains("bundle") && !log.contains("/saving"), "{log}");
    let search = format!("grep -rl -e {} state || true", secrets.join(" -e "));
    assert_eq!(host(&user, &search), "");
    user.doberman(&["apply"]).success();
    assert_eq!(host(&user, "tail -n1 repo/edited/.env"), "PORT=2\n");
}

#[test]
fn the_place_of_the_git_that_saves_is_closed_and_other_losses_are_named() {
    let user =
        repository("mkdir inner; (cd inner; git init -q; git commit -q --allow-empty -m one)");
    user.profile("named", "extends = 'test'\n[output]\nartifacts = ['*.txt']");
    let script = "! ls /run/doberman/saving && git -C inner commit -q --allow-empty -m two
        touch ../output/unnamed.log";
    user.run(&["--profile", "named"], script)
        .success()
        .says("Permission denied")
        .says("inner/.git/objects: refused: only the outermost repository's commits")
        .says("ignored, and so not kept: /workspace/output/unnamed.log");
    let ignored = &user.receipt()["ignored"];
    assert_eq!(
        *ignored,
        serde_json::json!(["/workspace/output/unnamed.log"])
    );
}

#[test]
fn a_large_file_that_keeps_growing_and_one_that_is_mapped_come_back_whole() {
    let user = repository("echo before > mapped");
    let script = r#"python3 -c "
import mmap, os, sys
mapped = mmap.mmap(os.open('mapped', os.O_RDWR), 0)
log = open('../output/log', 'wb', 0)
for line in sys.stdin:
    mapped[:6] = line[:6].encode()
    log.write(line.encode() * 999_999)
    print('written', flush=True)"
        cksum < ../output/log"#;
    let mut running = user.spawn(&TEST, script);
    for word in ["first.", "second", "latest"] {
        running.send(word);
        assert_eq!(running.line(), "written");
        user.doberman(&["diff"]).success();
    }
    let checksum = running.finish().success().stdout;
    let log = user.session().join("output/log");
    assert_eq!(host(&user, &format!("cksum < {}", log.display())), checksum);
    user.doberman(&["apply"]).success();
    assert_eq!(host(&user, "cat repo/mapped"), "latest\n");
}

#[test]
fn a_secret_that_is_saved_before_a_kill_is_set_aside() {
    let user = User::new();
    let secret = random(32);
    user.write(".env", format!("API_TOKEN={secret}\n"));
    let script = "echo fine | tee leak ../output/leak work; read
        cat .env | tee leak > ../output/leak; touch $(cut -d= -f2 .env); echo leaked; read";
    let mut running = user.spawn(&["--profile", "test", "--output", "out"], script);
    assert_eq!(running.line(), "fine");
    user.doberman(&["diff"]).success();
    running.send("");
    assert_eq!(running.line(), "leaked");
    user.doberman(&["diff"]).success();
    running.signal(Signal::SIGKILL);
    eventually("cleanup", || user.leftovers().is_empty());

    let applied = user.doberman(&["apply"]).success();
    assert!(!applied.stderr.contains(&secret));
    applied
        .says("source/leak: set aside")
        .says("output/leak: set aside");
    assert_eq!(files_in(&user, "repo"), ".env work\n");
    let holders = format!("grep -rl {secret} state out | sed 's|.*/set-aside/||' | sort");
    assert_eq!(host(&user, &holders), "changes.patch\nleak\n");
}

/// Each step is saved before the next begins, so the last result is made of many partial ones.
#[test]
fn any_edits_saved_step_by_step_add_up_to_the_guests_tree() {
    let user = repository(
        "mkdir -p a/a a/b b/a; for name in a/a/a a/a/c a/b/c a/c b/a/b b/c c; do seq 9 | sed s,^,$name, > $name; done
         cp -a . ../stepwise",
    );
    let edit = r"name() { local path=${names[RANDOM % 3]}; while ((RANDOM % 2)); do path+=/${names[RANDOM % 3]}; done; REPLY=$path; }
        names=(a b c); RANDOM=7
        while read; do
            for _ in 1 2 3 4 5; do
                name; from=$REPLY; name; to=$REPLY
                case $((RANDOM % 9)) in
                    0) rm -rf $from ;; 1 | 2) mv -T $from $to ;; 3) chmod +x $from ;; 4) cp -PT $from $to ;;
                    5) mkdir -p $from ;; 6) ln -sT missing/$to $from ;;
                    *) mkdir -p $(dirname $from); echo $RANDOM >> $from ;;
                esac
            done 2>/dev/null
            echo edited
        done";
    let mut running = user.spawn(&TEST, edit);
    for _ in 0..25 {
        running.send("");
        assert_eq!(running.line(), "edited");
        user.doberman(&["apply", "--yes"]).success();
    }
    let state = user.doberman(&["exec", &user.id(), "--", "bash", "-c", STATE]);
    running.signal(Signal::SIGKILL);
    eventually("cleanup", || user.leftovers().is_empty());

    let state = state.success().stdout;
    assert_eq!(host(&user, &format!("cd repo; {STATE}")), state);
    let patch = user.session().join("output/changes.patch");
    let at_once = format!("cd stepwise; git apply {}; {STATE}", patch.display());
    assert_eq!(host(&user, &at_once), state);
}

/// 200 sessions, 4 at a time, write numbered files until each is ended at a random moment in a random way.
#[test]
#[ignore = "takes minutes; scripts/stress runs it"]
fn stress_no_file_older_than_five_seconds_is_missing() {
    let lose_one = || {
        let ages = std::iter::repeat_with(age_of_oldest_lost_file).take(50);
        ages.max().unwrap()
    };
    let oldest = std::thread::scope(|scope| {
        let users: Vec<_> = (0..4).map(|_| scope.spawn(lose_one)).collect();
        users.into_iter().map(|user| user.join().unwrap()).max()
    });
    println!("the oldest file that any of 200 endings lost was {oldest:.1?} old");
}

/// Zero if none was lost. A file's age counts from when the host heard that it was written.
fn age_of_oldest_lost_file() -> Duration {
    const NUMBERING: &str = r"trap '' HUP INT TERM; mkdir files; n=0
        while :; do
            n=$((n + 1)); echo $n > files/$n; echo $n > ../output/$n
            ((n % 20)) || git commit -q --allow-empty -m $n
            echo $n; sleep 0.1
        done";
    let random = |below: u64| getrandom::u64().unwrap() % below;
    let user = repository("echo one > file");
    let mut running = user.spawn(&TEST, NUMBERING);
    let mut written = Vec::new();
    let lifetime = Duration::from_millis(random(12_000));
    while written
        .first()
        .is_none_or(|first: &Instant| first.elapsed() < lifetime)
    {
        running.line();
        written.push(Instant::now());
    }

    let way = random(8);
    let ended = Instant::now();
    match way {
        0 => running.signal(Signal::SIGKILL),
        1 => kill(user.vmm().unwrap(), Signal::SIGKILL).unwrap(),
        2 => {
            kill(user.vmm().unwrap(), Signal::SIGSTOP).unwrap();
            running.signal(Signal::SIGTERM);
        }
        3 => user.crash(&mut running),
        4 => drop(user.doberman(&["stop", &user.id()])),
        _ => {
            for _ in 0..=random(5) {
                running.signal(
                    [Signal::SIGHUP, Signal::SIGTERM, Signal::SIGINT]
                        [usize::try_from(way - 5).unwrap()],
                );
                std::thread::sleep(Duration::from_millis(random(400)));
            }
        }
    }
    running.finish();
    user.doberman(&["gc"]).success();
    eventually("cleanup", || user.leftovers().is_empty());

    user.doberman(&["apply", "--branch", "kept"]).success();
    user.doberman(&["apply"]).success();
    let commits = host(&user, "git -C repo log --branches --format=%s");
    let is_kept = |number: &usize| {
        let places = [
            user.workspace().join("files"),
            user.session().join("output"),
        ];
        let holds = |place: &std::path::PathBuf| {
            fs::read_to_string(place.join(number.to_string()))
                .is_ok_and(|text| text == format!("{number}\n"))
        };
        let is_committed = commits.lines().any(|subject| subject == number.to_string());
        places.iter().all(holds) && (!number.is_multiple_of(20) || is_committed)
    };
    let lost = (1..=written.len()).find(|number| !is_kept(number));
    let age = lost.map_or(Duration::ZERO, |number| ended - written[number - 1]);
    assert!(
        age < Duration::from_secs(5),
        "way {way} lost {lost:?}, which was {age:?} old"
    );
    age
}
