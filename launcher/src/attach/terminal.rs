//! The user's terminal: its size, and raw mode for as long as the guest's terminal does the work.

use std::io::{self, IsTerminal};

use doberman_protocol::{Terminal, WindowSize, Wiring};
use nix::sys::stat::{SFlag, fstat, makedev};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

use crate::{printer, sys};

/// What undoes the modes of a full-screen program. None of it erases anything or moves the cursor.
const RESETS: [&str; 8] = [
    "\x18\x1b\\",                           // ends a sequence that was cut off
    "\x1b[?2026l",                          // shows output that was held back
    "\x1b[<99u\x1b[>4m",                    // plain keys
    "\x1b[?1047l",                          // the main screen
    "\x1b7\x1b[r\x1b8",                     // the whole of it scrolls
    "\x1b[?1000;1002;1003;1004;1006;2004l", // no reports of the mouse, the focus or a paste
    "\x1b[?7;25h",                          // lines wrap, and the cursor shows
    "\x1b(B\x0f\x1b[m",                     // plain letters
];

/// For a terminal that does not know its size; programs divide by these.
const DEFAULT_SIZE: WindowSize = WindowSize {
    rows: 24,
    columns: 80,
};

/// Streams like this process's own. A job gets a whole terminal only if the user is at both its ends.
pub fn wiring() -> Wiring {
    if io::stdin().is_terminal() && io::stdout().is_terminal() && !is_in_background() {
        Wiring::Terminal(Terminal {
            size: size(),
            takes_stderr: io::stderr().is_terminal(),
        })
    } else {
        unattended()
    }
}

/// The same for a job that is not to take over the terminal.
pub fn unattended() -> Wiring {
    let is_null = fstat(io::stdin()).is_ok_and(|status| {
        status.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFCHR.bits()
            && status.st_rdev == makedev(1, 3)
    });
    match (is_null, io::stdin().is_terminal()) {
        (true, _) => Wiring::NoInput,
        (_, true) => Wiring::TypedInput,
        _ => Wiring::Pipes,
    }
}

/// Takes the terminal back from a command that had it.
pub fn reset_terminal() {
    if wiring().is_terminal() {
        printer::bytes(format!("{}\r\n", RESETS.concat()).as_bytes());
    }
}

pub fn size() -> WindowSize {
    sys::window_size(io::stdout())
        .filter(|size| size.rows > 0 && size.columns > 0)
        .unwrap_or(DEFAULT_SIZE)
}

pub fn is_in_background() -> bool {
    nix::unistd::tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != nix::unistd::getpgrp())
}

/// Dropping it restores the terminal.
pub struct Raw {
    original: Termios,
    raw: Termios,
}

/// Dropping it goes back to raw mode.
pub struct Left<'a>(&'a Raw);

impl Raw {
    pub fn enter() -> io::Result<Self> {
        let original = tcgetattr(io::stdin())?;
        let mut raw = original.clone();
        cfmakeraw(&mut raw);
        set(&raw);
        Ok(Self { original, raw })
    }

    pub fn leave(&self) -> Left<'_> {
        set(&self.original);
        Left(self)
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        set(&self.original);
    }
}

impl Drop for Left<'_> {
    fn drop(&mut self) {
        set(&self.0.raw);
    }
}

/// This fails only for a terminal that has hung up.
fn set(mode: &Termios) {
    let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, mode);
}
