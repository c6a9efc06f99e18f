//! The filter without the rest of the jail: the same user, no namespace, and no or the oldest Landlock.
//!
//! A filter binds one thread, so each test gives it a thread of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::prctl::set_no_new_privs;
use nix::unistd::Pid;

use super::CanaryThread;
use super::attempts::{self, Attempts, CONTENT};
use crate::jail::Needs;
use crate::jail::kicks::{self, SignalScope};
use crate::jail::syscalls::{Allowlist, KICK_SIGNAL, kick_filter};
use crate::sys::forbidden;

/// Does `work` on a thread that first does `prepare`, and then has a VMM's filters.
fn filtered<T: Send>(
    needs: Needs,
    prepare: impl FnOnce() + Send,
    work: impl FnOnce() -> T + Send,
) -> T {
    let (filter, relay) = kicks::pair(kick_filter().unwrap(), SignalScope::Absent).unwrap();
    let (announce, announced) = mpsc::channel();
    std::thread::scope(|scope| {
        let worker = scope.spawn(move || {
            set_no_new_privs().unwrap();
            prepare();
            if needs == Needs::Kvm {
                filter.install().unwrap();
            }
            Allowlist::new(needs).unwrap().install().unwrap();
            announce.send(()).unwrap();
            work()
        });
        announced.recv().unwrap();
        relay.start(Pid::this()).unwrap();
        worker.join().unwrap()
    })
}

/// Every attempt on a new file and a new process.
fn attempts_on_canaries(needs: Option<Needs>) -> Attempts {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (socket, _peer) = UnixStream::pair().unwrap();
    let mut canary = Command::new("sh")
        .args(["-c", &format!("trap '' {KICK_SIGNAL}; echo; read line")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(canary.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    let process = Pid::from_raw(canary.id().cast_signed());
    let work = || {
        let reserved = fallocate(file.as_file(), FallocateFlags::empty(), 0, 1);
        [
            attempts::truncate(file.path()).unwrap(),
            attempts::signal(process, process),
            attempts::arrange_signals(socket.as_fd(), process, process).unwrap(),
            attempts::hinder(process, process).unwrap(),
            vec![("fallocate", reserved)],
        ]
        .concat()
    };
    let attempts = match needs {
        Some(needs) => filtered(needs, || (), work),
        None => work(),
    };
    canary.wait().unwrap();
    attempts
}

#[test]
fn without_the_filter_every_attempt_succeeds() {
    let mut attempts = attempts_on_canaries(None);
    attempts.retain(|(_, outcome)| outcome.is_err());
    assert_eq!(attempts, []);
}

#[test]
fn the_filter_alone_keeps_a_vmm_from_other_processes_and_from_truncating() {
    for needs in [Needs::Kvm, Needs::Emulation] {
        let mut attempts = attempts_on_canaries(Some(needs));
        attempts.retain(|(_, outcome)| outcome.is_ok());
        assert_eq!(attempts, [], "{needs:?}");
    }
}

#[test]
fn beside_the_oldest_landlock_only_a_writable_file_can_be_emptied() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["readable", "private", "writable"].map(|name| folder.path().join(name));
    for file in &files {
        fs::write(file, CONTENT).unwrap();
    }
    let [readable, _, writable] = &files;
    let enter_landlock = || {
        let rule = |path, access| landlock::path_beneath_rules([path], access);
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(ABI::V1));
        let ruleset = ruleset.unwrap().create().unwrap();
        let ruleset = ruleset.add_rules(rule(readable, AccessFs::ReadFile));
        let ruleset = ruleset
            .unwrap()
            .add_rules(rule(writable, AccessFs::WriteFile));
        let status = ruleset.unwrap().restrict_self().unwrap();
        assert_eq!(status.ruleset, RulesetStatus::FullyEnforced);
    };
    let empty = |path: &Path| {
        attempts::truncate(path).unwrap();
        let _ = File::open(path).and_then(|file| file.set_len(0));
        for also_reads in [true, false] {
            let mut options = File::options();
            let _ = options
                .read(also_reads)
                .write(true)
                .truncate(true)
                .open(path);
        }
    };
    filtered(Needs::Kvm, enter_landlock, || {
        for file in &files {
            empty(file);
        }
    });
    let left = files.map(|file| fs::read_to_string(file).unwrap());
    assert_eq!(left, [CONTENT, CONTENT, ""]);
}

#[test]
fn firecracker_may_still_kick_its_own_threads() {
    let own = CanaryThread::start().unwrap();
    let kicked = filtered(Needs::Kvm, || (), || forbidden::tkill(own.id, KICK_SIGNAL));
    assert_eq!(kicked, Ok(()));
    let status = fs::read_to_string(format!("/proc/self/task/{}/status", own.id)).unwrap();
    let pending = format!("SigPnd:\t{:016x}", 1_u64 << (KICK_SIGNAL - 1));
    assert!(status.contains(&pending), "{status}");
}

#[test]
fn a_taken_listener_is_refused_unless_landlock_confines_signals() {
    let second_listeners = std::thread::spawn(|| {
        set_no_new_privs().unwrap();
        let pair = |scope| kicks::pair(kick_filter().unwrap(), scope).unwrap();
        let first = pair(SignalScope::Absent);
        first.0.install().unwrap();
        [SignalScope::Absent, SignalScope::Enforced].map(|scope| pair(scope).0.install())
    });
    assert_eq!(
        second_listeners.join().unwrap(),
        [Err(Errno::EBUSY), Ok(())]
    );
}
