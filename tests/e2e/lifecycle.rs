//! However a session ends, its VM, its files and its credentials are gone.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Running, User, entries, eventually};

const WAITING: &str = "echo started; sleep 600";

/// A user whose profile `minting` keeps one file in `live/` for each credential that is not yet revoked.
/// Revoking fails while `live.down` exists, and waits while `live.slow` does.
fn minting_user() -> User {
    let user = User::new();
    let live = user.path("live");
    fs::create_dir(&live).unwrap();
    let mint = format!(
        "token=$(head -c 16 /dev/urandom | od -An -tx1 | tr -d ' '); echo $token; touch {}/$token",
        live.display()
    );
    let revoke = format!(
        "test ! -e {0}.down && while test -e {0}.slow; do sleep 0.1; done && rm -f {0}/$(cat)",
        live.display()
    );
    let credential = format!(
        "env = \"TOKEN\"\nhosts = [\"api.test\"]\nfrom.command = [\"sh\", \"-c\", {mint:?}]\nrevoke = [\"sh\", \"-c\", {revoke:?}]"
    );
    user.profile("minting", &format!("[[credential]]\n{credential}"));
    user
}

fn started(user: &User) -> Running {
    let mut running = user.spawn(&["--profile", "minting"], WAITING);
    assert_eq!(running.line(), "started");
    assert_eq!(entries(&user.path("live")).len(), 1);
    running
}

/// Starts a session, and ends it as a crash of the host would.
fn crash(user: &User) {
    user.crash(&mut started(user));
}

fn remains(user: &User) -> Vec<PathBuf> {
    [user.leftovers(), entries(&user.path("live"))].concat()
}

#[track_caller]
fn assert_clean(user: &User) {
    assert_eq!(remains(user), Vec::<PathBuf>::new());
    assert_eq!(user.events("cleanup")[0]["errors"], serde_json::json!([]));
    user.doberman(&["log", "verify"]).success();
}

#[test]
fn core_a_timeout_ends_a_workload_that_ignores_signals() {
    let user = minting_user();
    let script = "trap '' TERM; sleep 600 & sleep 600";
    user.run(&["--profile", "minting", "--timeout", "2s"], script)
        .exits(124)
        .says("timed out");
    assert_clean(&user);
}

#[test]
fn a_signal_reaches_the_workload_and_ends_the_session() {
    for (signal, status) in [
        (Signal::SIGINT, 130),
        (Signal::SIGTERM, 143),
        (Signal::SIGHUP, 129),
    ] {
        let user = minting_user();
        let mut running = user.spawn(
            &["--profile", "minting"],
            &format!("trap 'exit 0' {signal}; {WAITING} & wait"),
        );
        assert_eq!(running.line(), "started");
        running.signal(signal);
        running.finish().exits(status).says("was interrupted");
        assert_clean(&user);
    }
}

#[test]
fn a_terminal_that_hangs_up_many_times_loses_no_edit() {
    let user = User::new();
    let script = format!("trap '' HUP; echo edit >file; {WAITING}");
    let mut running = user.spawn(&["--profile", "test"], &script);
    assert_eq!(running.line(), "started");
    eventually("the end", || {
        running.signal(Signal::SIGHUP);
        running.child.try_wait().unwrap().is_some()
    });
    running.finish().exits(129);
    let patch = fs::read_to_string(user.session().join("output/changes.patch")).unwrap();
    assert!(patch.contains("+edit"), "{patch}");
}

#[test]
fn core_the_watchdog_cleans_up_after_a_killed_launcher() {
    let user = minting_user();
    let mut running = started(&user);
    running.signal(Signal::SIGKILL);
    assert_eq!(running.finish().code, None);
    eventually("cleanup", || remains(&user).is_empty());
    assert_clean(&user);
}

#[test]
fn a_dead_vmm_is_a_failure_that_is_cleaned_up() {
    let user = minting_user();
    let mut running = started(&user);
    kill(user.vmm().unwrap(), Signal::SIGKILL).unwrap();
    running.finish().refuses("the channel to the guest closed");
    assert_clean(&user);
}

#[test]
fn a_guest_panic_is_a_failure_that_shows_the_console() {
    let user = User::new();
    // Only an image build's commands are privileged enough to crash their kernel.
    user.doberman(&[
        "image",
        "build",
        "crashes",
        "--profile",
        "test",
        "--run",
        "echo c >/proc/sysrq-trigger",
    ])
    .refuses("Kernel panic");
    assert_clean(&user);
}

#[test]
fn a_frozen_guest_cannot_hold_the_launcher() {
    let user = minting_user();
    let mut running = started(&user);
    kill(user.vmm().unwrap(), Signal::SIGSTOP).unwrap();
    running.signal(Signal::SIGTERM);
    running.finish().refuses("the guest stopped answering");
    assert_clean(&user);
}

#[test]
fn a_guest_that_never_answers_misses_its_deadline() {
    let user = minting_user();
    let mut command = user.run_command(&["--profile", "minting", "--cold"], "true");
    let mut running = Running::of(command.env("DOBERMAN_BOOT_TIMEOUT", "2s"));
    eventually("the VMM's start", || {
        user.vmm()
            .is_some_and(|vmm| kill(vmm, Signal::SIGSTOP).is_ok())
    });
    running
        .finish()
        .refuses("did not answer within 2s")
        .says("its console ended with");
    assert_eq!(
        [
            remains(&user),
            entries(&user.path("state/doberman/sessions"))
        ]
        .concat(),
        Vec::<PathBuf>::new()
    );
}

#[test]
fn after_a_host_crash_gc_and_the_next_run_finish_the_job() {
    for next in [&["gc"][..], &["run", "repo", "--", "true"]] {
        let user = minting_user();
        crash(&user);
        assert_eq!(remains(&user).len(), 2);
        assert_eq!(
            user.doberman(&["ps", "--json"]).json(),
            serde_json::json!([])
        );
        user.doberman(next).success();
        eventually("the revocation", || remains(&user).is_empty());
        assert_clean(&user);
    }
}

#[test]
fn a_slow_revocation_finishes_after_a_kill_and_delays_no_run() {
    for end in [crash, |user: &User| started(user).signal(Signal::SIGKILL)] {
        let user = minting_user();
        fs::write(user.path("live.slow"), "").unwrap();
        end(&user);
        let killed = user.session();
        let stderr = user.run(&[], "true").success().stderr;
        assert!(!stderr.contains("did not finish"), "{stderr}");
        // Longer than the five seconds in which the rest of a session is gone.
        std::thread::sleep(std::time::Duration::from_secs(6));
        let run_directory = user
            .path("state/doberman/run")
            .join(killed.file_name().unwrap());
        assert_eq!(entries(&run_directory), [run_directory.join("credentials")]);
        assert_eq!(entries(&user.path("live")).len(), 1);

        fs::remove_file(user.path("live.slow")).unwrap();
        eventually("the revocation", || remains(&user).is_empty());
        user.doberman(&["log", "verify", killed.join("log.jsonl").to_str().unwrap()])
            .success();
    }
}

#[test]
fn gc_waits_for_a_slow_revocation() {
    let user = minting_user();
    fs::write(user.path("live.slow"), "").unwrap();
    crash(&user);
    let mut gc = Running::of(&mut user.command(["gc"]));
    std::thread::sleep(std::time::Duration::from_secs(6));
    fs::remove_file(user.path("live.slow")).unwrap();
    gc.finish().success();
    assert_clean(&user);
}

#[test]
fn a_run_that_is_stopped_has_not_succeeded() {
    let user = minting_user();
    let mut running = user.spawn(
        &["--profile", "minting"],
        &format!("trap 'exit 0' TERM; {WAITING} & wait"),
    );
    assert_eq!(running.line(), "started");
    let id = user.id();
    let mut other = Running::of(&mut user.command(["exec", &id, "--", "bash", "-c", WAITING]));
    assert_eq!(other.line(), "started");

    let stopped = user.doberman(&["stop", "--json", &id]).success().json();
    running.finish().exits(143).says("was stopped");
    other.finish().exits(137);
    assert_eq!(
        (&stopped["status"], &stopped["reason"]),
        (&143.into(), &"stopped".into())
    );
    assert_eq!(user.events("exit")[0]["status"], 143);
    assert_clean(&user);
}

#[test]
fn a_failed_cleanup_is_logged_shown_and_tried_again() {
    let user = minting_user();
    fs::write(user.path("live.down"), "").unwrap();
    user.run(&["--profile", "minting"], "true")
        .refuses("cleanup failed")
        .says("TOKEN");
    assert_eq!(
        user.events("cleanup")[0]["errors"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    eventually("the watchdog's own try", || user.processes().is_empty());
    user.doberman(&["gc"]).refuses("cleanup failed");

    fs::remove_file(user.path("live.down")).unwrap();
    user.doberman(&["gc"]).success();
    assert_eq!(remains(&user), Vec::<PathBuf>::new());
}

#[test]
fn a_full_host_disk_fails_the_run_and_the_next_one_works() {
    let user = minting_user();
    fs::create_dir(user.path("state")).unwrap();
    let ran = user.with_own_mounts(
        "mount -t tmpfs -o size=16m small state && doberman run repo -- true || exit
        cat /dev/zero >state/filler
        doberman run --profile minting repo -- true; echo $?
        rm state/filler; ls state/doberman/run
        doberman run repo -- echo works",
    );
    assert_eq!(ran.success().says("hint:").stdout, "125\nworks\n");
    assert_eq!(remains(&user), Vec::<PathBuf>::new());
}

/// 200 sessions, 8 at a time, each ended at a random moment in a random way.
#[test]
#[ignore = "takes minutes; scripts/stress runs it"]
fn stress() {
    let random = |below: u64| getrandom::u64().unwrap() % below;
    let end_one = |user: &User| {
        let way = random(8);
        // Half of the endings fall into the start, where the most is being made.
        let latest = if random(2) == 0 { 400 } else { 6000 };
        let delay = std::time::Duration::from_millis(random(latest));
        let timeout = if way == 0 {
            format!("{}ms", delay.as_millis() / 2 + 1)
        } else {
            "1m".to_owned()
        };
        let script = match way {
            1 => "true",
            2 => "exit 3",
            _ => "echo result >/workspace/output/result; sleep 600",
        };
        let mut running = user.spawn(&["--profile", "minting", "--timeout", &timeout], script);
        if way > 2 {
            std::thread::sleep(delay);
        }
        match (way, user.vmm()) {
            (0..=2, _) => {}
            (3, _) => running.signal(Signal::SIGINT),
            (4, _) => running.signal(Signal::SIGTERM),
            (5, _) => running.signal(Signal::SIGHUP),
            (6, Some(vmm)) => {
                let _ = kill(vmm, Signal::SIGKILL);
                // One that dies while it is restored is replaced by a cold boot.
                std::thread::sleep(delay / 4);
                let _ = kill(
                    Pid::from_raw(running.child.id().cast_signed()),
                    Signal::SIGTERM,
                );
            }
            _ => running.signal(Signal::SIGKILL),
        }
        let ran = running.finish();
        eventually(
            &format!("cleanup after way {way} at {delay:?}: {ran:?}"),
            || remains(user).is_empty(),
        );
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let user = minting_user();
                (0..25).for_each(|_| end_one(&user));
            });
        }
    });
}
