//! The end of what a VMM and its guest's console have printed, kept to explain a failure.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;

const KEPT_BYTES: usize = 16 << 10;
const READ_BYTES: usize = 4 << 10;
const SHOWN_LINES: usize = 25;

pub struct Console(JoinHandle<VecDeque<u8>>);

impl Console {
    /// The console, and the descriptor that writes to it.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (mut reader, writer) = std::os::unix::net::UnixStream::pair()?;
        let keep = move || {
            let mut kept = VecDeque::new();
            let mut buffer = [0; READ_BYTES];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                kept.extend(buffer.iter().take(length));
                kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
            }
            kept
        };
        let reading = std::thread::Builder::new().spawn(keep)?;
        Ok((Self(reading), writer.into()))
    }

    /// The last lines, indented. The VMM must have ended.
    pub fn last_lines(self) -> String {
        let bytes = Vec::from(self.0.join().unwrap_or_default());
        let text = String::from_utf8_lossy(&bytes);
        // A kernel's stack trace is long enough to push out the line that says what went wrong.
        let mut in_trace = false;
        let is_shown = |line: &&str| {
            in_trace |= line.ends_with("Call Trace:");
            let is_shown = !in_trace && !line.is_empty();
            in_trace &= !line.ends_with("</TASK>");
            is_shown
        };
        let lines: Vec<_> = text.lines().map(str::trim_end).filter(is_shown).collect();
        if lines.is_empty() {
            return "  | (nothing)".to_owned();
        }
        let shown = lines.iter().skip(lines.len().saturating_sub(SHOWN_LINES));
        shown
            .map(|line| format!("  | {line}"))
            .collect::<Vec<_>>()
            .join("\n")
    }
}
