//! `doberman extend`.

use doberman_client::Extended;
use doberman_host::{Dirs, Failure};
use doberman_profiles::TimeLimit;
use doberman_session::block_on;
use serde_json::json;

use super::closing::duration;
use super::{Exit, work};
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The session's id, or its start or end [default: the one that runs on this directory]
    session: Option<String>,
    /// How much time to add
    #[arg(long, value_name = "30m", default_value = "30m")]
    by: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let more = args.by.parse::<TimeLimit>()?.duration();
    let client = work::running(args.session.as_deref(), &Dirs::from_env()?)?;
    if client.is_stopped() {
        let hint = "its timeout stands still until `fg` lets it go on";
        return Err(Failure::new("the session is suspended", hint).into());
    }
    let extended = block_on(async { Ok(client.extend(more).await?) })?;
    if args.json {
        printer::json(&json!({
            "session": client.id(),
            "added_seconds": extended.added.as_secs(),
            "seconds_left": extended.time.until_timeout.as_secs(),
            "spare_seconds": extended.time.spare.as_secs(),
        }));
    } else {
        printer::data(describe(&extended));
    }
    Ok(Exit::SUCCESS)
}

pub fn describe(Extended { added, time }: &Extended) -> String {
    let (added, left) = (duration(*added), duration(time.until_timeout));
    let bound = if time.spare.is_zero() {
        ", and its profile allows no more"
    } else {
        ""
    };
    format!("added {added}: the session has {left} left{bound}")
}
