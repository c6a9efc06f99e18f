//! Which commands are part of the story: those that somebody chose to run, and not the helpers of those.
//!
//! | Started by | Told |
//! |---|---|
//! | doberman | Always |
//! | The session's own shell | Always |
//! | Any other program of the session's own, such as an agent | Each shell, and each other program once |
//! | Such a shell, if its own line is too long to read | Always, in place of that line |
//! | Anything else | If a secret read or a request comes of it |

use std::collections::{HashMap, HashSet};

use super::MAX_REMEMBERED;
use crate::event::{Entry, Event};
use crate::wording::program_name;

/// The guest's first process, which starts each of the session's own commands.
const AGENT_PID: u32 = 1;
/// Of the commands between two other events, this many are told.
pub const IN_A_RUN: usize = 12;
/// In bytes. The arguments past it are left out.
const READABLE_LINE: usize = 200;
const SHELLS: [&str; 6] = ["ash", "bash", "dash", "fish", "sh", "zsh"];

#[derive(Default)]
pub struct Commands {
    processes: HashMap<u32, Process>,
    told_helpers: HashSet<String>,
    /// Execs are reported in batches, so one may be logged after what its process did.
    awaited_pid: Option<u32>,
    in_run: usize,
    pub untold: u64,
}

struct Process {
    children: Children,
    /// Its latest exec, until that is told.
    untold: Option<Entry>,
}

/// What the programs that a process starts are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Children {
    Commands,
    ShellsAndHelpers,
    Details,
}

impl Commands {
    /// Takes an exec, and gives it back if it is told now.
    pub fn tell(&mut self, mut entry: Entry) -> Option<Entry> {
        let Event::Exec {
            argv, pid, parent, ..
        } = &mut entry.event
        else {
            return None;
        };
        self.make_room();
        let (is_chosen, children) = self.judge(argv, *parent);
        let is_awaited = self.awaited_pid.take_if(|own| own == pid).is_some();
        let is_told = is_awaited || (is_chosen && self.in_run < IN_A_RUN);
        if is_told && !is_awaited {
            shorten(argv);
        }
        let pid = *pid;
        let (told, untold) = if is_told {
            self.in_run += 1;
            (Some(entry), None)
        } else {
            self.untold += 1;
            (None, Some(entry))
        };
        self.processes.insert(pid, Process { children, untold });
        told
    }

    /// The exec of a process that has done something notable, unless it was told.
    pub fn behind(&mut self, pid: u32) -> Option<Entry> {
        let Some(process) = self.processes.get_mut(&pid) else {
            self.awaited_pid = Some(pid);
            return None;
        };
        let exec = process.untold.take()?;
        self.untold -= 1;
        Some(exec)
    }

    pub fn end_run(&mut self) {
        self.in_run = 0;
    }

    /// Whether somebody chose to run this, and what its own children will be.
    fn judge(&mut self, argv: &[String], parent: u32) -> (bool, Children) {
        let program = argv.first().map_or("", |path| program_name(path));
        let is_shell = SHELLS.contains(&program);
        let is_readable = argv.iter().map(String::len).sum::<usize>() <= READABLE_LINE;
        match self.processes.get(&parent).map(|parent| parent.children) {
            _ if parent == AGENT_PID && is_shell => (true, Children::Commands),
            _ if parent == AGENT_PID => (true, Children::ShellsAndHelpers),
            Some(Children::Commands) => (true, Children::Details),
            Some(Children::ShellsAndHelpers) if !is_shell => {
                let is_first = self.told_helpers.insert(program.to_owned());
                (is_first, Children::Details)
            }
            Some(Children::ShellsAndHelpers) if is_readable => (true, Children::Details),
            Some(Children::ShellsAndHelpers) => (false, Children::Commands),
            Some(Children::Details) | None => (false, Children::Details),
        }
    }

    /// Keeps those whose children are told, unless a guest has made a flood of those too.
    fn make_room(&mut self) {
        if self.told_helpers.len() >= MAX_REMEMBERED {
            self.told_helpers.clear();
        }
        if self.processes.len() < MAX_REMEMBERED {
            return;
        }
        self.processes
            .retain(|_, it| it.children != Children::Details);
        if self.processes.len() > MAX_REMEMBERED / 2 {
            self.processes
                .retain(|_, it| it.children != Children::Commands);
        }
        if self.processes.len() > MAX_REMEMBERED / 2 {
            self.processes.clear();
        }
    }
}

/// Ends a command after the argument with which it passes what one would read.
fn shorten(argv: &mut Vec<String>) {
    let mut length = 0;
    let passes = |argument: &String| {
        length += argument.len();
        length > READABLE_LINE
    };
    if let Some(last) = argv
        .iter()
        .position(passes)
        .filter(|last| last + 1 < argv.len())
    {
        argv.truncate(last + 1);
        argv.push("…".to_owned());
    }
}
