//! Reports every exec with its arguments, and applies the profile's `commands`.
//!
//! The process waits for this thread, never for the host. Another of its threads could change the
//! arguments after they were read, so this is evidence and a guard rail, not a boundary.

use std::ffi::OsString;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use doberman_protocol::Report;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::reports::Reports;
use crate::tree::Tree;
use crate::{procfs, saving, sys};

/// What a refused exec fails with. Unlike `EACCES`, it ends a search through `PATH`.
pub const REFUSED: i32 = libc::EPERM;
/// A longer command line is cut; even fully escaped, it then fits in one report.
const MAX_ARGV_BYTES: usize = 32 << 10;
const PAGE: usize = 4096;

/// What an exec is judged by.
pub struct Rules {
    /// The root of every process, if none can have another.
    pub fixed_root: Option<PathBuf>,
    /// Program names, or absolute paths.
    pub commands: Option<Vec<String>>,
}

pub fn start(listener: OwnedFd, rules: Arc<OnceLock<Rules>>, reports: Reports) {
    std::thread::spawn(move || {
        // Until this thread has taken a notification, a signal would fail the exec with EINTR.
        sys::run_before_others();
        loop {
            let Ok(call) = sys::next_exec(&listener) else {
                if has_no_users(&listener) {
                    return;
                }
                continue;
            };
            let status = procfs::status(call.pid);
            if saving::is_own_process(call.pid, &status) {
                let _ = sys::answer_exec(&listener, call.id, None);
                continue;
            }
            let report = rules.get().and_then(|rules| inspect(&call, &status, rules));
            let allowed = rules.get().is_some_and(|rules| match &report {
                Some(Report::Exec { refused, .. }) => !refused,
                // There is no such program, and the kernel would say the same.
                _ => rules.commands.is_none(),
            });
            let error = if report.is_some() {
                REFUSED
            } else {
                libc::ENOENT
            };
            if let Some(report) = report {
                reports.offer(report);
            }
            let _ = sys::answer_exec(&listener, call.id, (!allowed).then_some(error));
        }
    });
}

/// Whether the spawner's thread has ended, as it does when another takes its place.
fn has_no_users(listener: &OwnedFd) -> bool {
    let mut polled = [PollFd::new(listener.as_fd(), PollFlags::empty())];
    poll(&mut polled, PollTimeout::ZERO).is_ok_and(|hung_up| hung_up > 0)
}

/// None for a program that does not exist, as most in a search through `PATH` do not.
fn inspect(call: &libc::seccomp_notif, status: &str, rules: &Rules) -> Option<Report> {
    let memory = Memory(Pid::from_raw(call.pid.cast_signed()));
    #[expect(
        clippy::cast_possible_truncation,
        reason = "a descriptor is the low half of its register"
    )]
    let (directory, path, argv) = match call.data.args {
        [path, argv, ..] if i64::from(call.data.nr) == libc::SYS_execve => {
            (libc::AT_FDCWD, path, argv)
        }
        [directory, path, argv, ..] => (directory as i32, path, argv),
    };
    let path = PathBuf::from(OsString::from_vec(memory.string(path, PAGE)));
    let own_root = || PathBuf::from(format!("/proc/{}/root", call.pid));
    let root = rules.fixed_root.clone().unwrap_or_else(own_root);
    let program = locate(call.pid, directory, &path, &root)?;
    let id = |name| procfs::field(status, name).and_then(|id| id.parse().ok());
    let refused = rules
        .commands
        .as_ref()
        .is_some_and(|commands| !is_listed(commands, &path, &program, &root));
    Some(Report::Exec {
        argv: memory.argv(argv),
        pid: id("Tgid").unwrap_or(call.pid),
        parent: id("PPid").map_or(0, nearest_program),
        refused,
    })
}

/// The process itself, or if it only forked, as a subshell does, its first ancestor that the log knows.
fn nearest_program(pid: u32) -> u32 {
    const PF_FORKNOEXEC: u32 = 0x40;
    const MAX_FORKS: usize = 16;
    let parent_of_fork = |pid: &u32| {
        let stat = std::fs::read((*pid != 1).then(|| format!("/proc/{pid}/stat"))?).ok()?;
        // After the name, which may hold anything: state, parent, group, session, terminal, its group, flags.
        let mut fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?)
            .ok()?
            .split_whitespace();
        let (parent, flags): (u32, u32) =
            (fields.nth(1)?.parse().ok()?, fields.nth(4)?.parse().ok()?);
        (flags & PF_FORKNOEXEC != 0).then_some(parent)
    };
    std::iter::successors(Some(pid), parent_of_fork)
        .take(MAX_FORKS)
        .last()
        .unwrap_or(pid)
}

/// The file that the caller means, as the agent can reach it.
fn locate(thread: u32, directory: i32, path: &Path, root: &Path) -> Option<PathBuf> {
    let own = ["/proc/self", "/proc/thread-self"]
        .iter()
        .find_map(|own| path.strip_prefix(own).ok());
    let located = if let Some(rest) = own {
        Path::new(&format!("/proc/{thread}")).join(rest)
    } else if let Ok(descriptor) = path.strip_prefix("/dev/fd") {
        Path::new(&format!("/proc/{thread}/fd")).join(descriptor)
    } else if path.starts_with("/proc") {
        path.to_owned()
    } else if path.is_absolute() {
        Tree::at(root).resolve(path).ok()?
    } else {
        let base = if directory == libc::AT_FDCWD {
            "cwd".to_owned()
        } else {
            format!("fd/{directory}")
        };
        let base = PathBuf::from(format!("/proc/{thread}/{base}"));
        if path.as_os_str().is_empty() {
            base
        } else {
            let base = std::fs::read_link(base).ok()?;
            let top = std::fs::read_link(format!("/proc/{thread}/root")).ok()?;
            Tree::at(root)
                .resolve(base.strip_prefix(top).ok()?.join(path))
                .ok()?
        }
    };
    located.exists().then_some(located)
}

/// A name stands for the image's program of that name, and for its helpers in a directory of its own
/// (`git-core` for `git`). A file that the workload could have written never counts by name.
fn is_listed(commands: &[String], asked: &Path, program: &Path, root: &Path) -> bool {
    // One that was named through `/proc` is still a link.
    let program = if program.starts_with(root) {
        Ok(program.to_owned())
    } else {
        program.canonicalize()
    };
    let Ok(program) = program else {
        return false;
    };
    let from_image = program
        .metadata()
        .is_ok_and(|status| status.uid() != doberman_protocol::WORKLOAD_ID);
    commands.iter().any(|command| {
        if command.starts_with('/') {
            return Tree::at(root)
                .resolve(command)
                .is_ok_and(|listed| listed == program);
        }
        let is_helper = program
            .parent()
            .is_some_and(|directory| directory.ends_with(format!("{command}-core")));
        from_image && (asked.ends_with(command) || program.ends_with(command) || is_helper)
    })
}

struct Memory(Pid);

impl Memory {
    /// The bytes from `address` to the end of its page; none if it is not mapped.
    fn rest_of_page(&self, address: u64, most: usize) -> Vec<u8> {
        let base = usize::try_from(address).unwrap_or(0);
        let mut bytes = vec![0; (PAGE - base % PAGE).min(most)];
        let remote = [RemoteIoVec {
            base,
            len: bytes.len(),
        }];
        let read =
            process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], &remote).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    fn string(&self, address: u64, most: usize) -> Vec<u8> {
        let mut string = Vec::new();
        while string.len() < most {
            let part = self.rest_of_page(
                address.wrapping_add(string.len() as u64),
                string.len().max(256),
            );
            let text = part.split(|byte| *byte == 0).next().unwrap_or_default();
            string.extend_from_slice(text);
            if part.is_empty() || text.len() < part.len() {
                break;
            }
        }
        string.truncate(most);
        string
    }

    fn argv(&self, mut address: u64) -> Vec<String> {
        let (mut argv, mut room) = (Vec::new(), MAX_ARGV_BYTES);
        loop {
            let pointers = self.rest_of_page(address, 256);
            let (pointers, _) = pointers.as_chunks::<8>();
            for pointer in pointers.iter().map(|bytes| u64::from_ne_bytes(*bytes)) {
                if pointer == 0 {
                    return argv;
                }
                let argument = self.string(pointer, room);
                room = room.saturating_sub(argument.len() + 1);
                // Half an argument could be half a secret, which the host would not recognise.
                argv.push(if room == 0 {
                    "...".into()
                } else {
                    String::from_utf8_lossy(&argument).into_owned()
                });
                if room == 0 {
                    return argv;
                }
            }
            if pointers.is_empty() {
                return argv;
            }
            address = address.wrapping_add(8 * pointers.len() as u64);
        }
    }
}
