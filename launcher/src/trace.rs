//! `DOBERMAN_LOG`: what doberman is doing, step by step, on stderr.
//!
//! Only doberman's own crates are heard. The libraries beneath them trace headers and frames, which
//! can hold secrets.

use std::io;

use doberman_host::Failure;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use crate::printer;

const VARIABLE: &str = "DOBERMAN_LOG";
/// How the name of each of our crates starts.
const OWN_CRATES: &str = "doberman";

/// Gets one whole event with each write.
struct Printed;

pub fn start() -> Result<(), Failure> {
    let Some(wanted) = std::env::var_os(VARIABLE).filter(|value| !value.is_empty()) else {
        return Ok(());
    };
    let level: LevelFilter = wanted.to_string_lossy().trim().parse().map_err(|_| {
        Failure::new(
            format!("{VARIABLE} is not a level"),
            "set it to off, error, warn, info, debug or trace",
        )
    })?;
    let lines = fmt::layer()
        .with_timer(fmt::time::uptime())
        .with_writer(|| Printed);
    let filter = Targets::new().with_target(OWN_CRATES, level);
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
    Ok(())
}

impl io::Write for Printed {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        printer::trace(String::from_utf8_lossy(event).trim());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
