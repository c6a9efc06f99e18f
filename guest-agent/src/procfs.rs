//! Reads what the kernel says of a process, and changes its settings.

use crate::error::{Context, Result};

/// Each name is a path below `/proc/sys`.
pub fn set_all(settings: &[(&str, &str)]) -> Result<()> {
    for (name, value) in settings {
        std::fs::write(format!("/proc/sys/{name}"), value).context(format_args!("set {name}"))?;
    }
    Ok(())
}

/// Empty if the process has gone.
pub fn status(pid: u32) -> String {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    String::from_utf8_lossy(&status).into_owned()
}

/// A value in a file of `name: value` lines.
pub fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
        .map(str::trim)
}
