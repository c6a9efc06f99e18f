//! `doberman log verify`.

use doberman_host::Dirs;
use doberman_log::{Key, verify};

use super::Exit;
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A session's id or a log file [default: the latest session]
    #[arg(value_name = "SESSION|FILE")]
    log: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, dirs: &Dirs) -> miette::Result<Exit> {
    let path = super::locate(args.log.as_deref(), dirs)?;
    let key = Key::load(&dirs.key())?;
    let verification = verify(&path, &key)?;
    if args.json {
        printer::json(&verification);
    } else {
        printer::data(&verification);
    }
    if verification.is_whole() {
        Ok(Exit::SUCCESS)
    } else {
        Ok(Exit::NEGATIVE)
    }
}
