//! `doberman verify`: tries a profile's boundaries in real VMs, with synthetic canaries and a local server.
//!
//! The profile's user, containers, limits, workspace mode, secret handling and isolation are tried as they are. Its
//! image, mounts, rules and credentials are replaced by the probe's own, so nothing real is read, minted or dialled.

mod boundaries;
mod endings;
mod fixture;
mod takeover;

use doberman_host::Dirs;
use doberman_profiles::{Loader, User};
use doberman_session::block_on;
use serde::Serialize;

use self::fixture::Fixture;
use super::Exit;
use super::backend::BackendFlag;
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A built-in profile, one of yours by name, or a file
    #[arg(long, short, value_name = "NAME|FILE", default_value = "review")]
    profile: String,
    /// Try it with the workload as root
    #[arg(long)]
    root: bool,
    /// The VMM
    #[arg(long, value_enum, default_value_t)]
    backend: BackendFlag,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    area: &'static str,
    promise: String,
    holds: bool,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, area: &'static str, promise: impl Into<String>, holds: bool) {
        self.0.push(Check {
            area,
            promise: promise.into(),
            holds,
        });
    }
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let mut profile = Loader::new(Dirs::from_env()?.profiles()).load(&args.profile)?;
    if args.root {
        profile.user = User::Root;
    }
    let Checks(checks) = block_on(async {
        let fixture = Fixture::new(profile, args.backend.into()).await?;
        let mut checks = Checks::default();
        boundaries::probe(&fixture, &mut checks).await?;
        endings::probe(&fixture, &mut checks).await?;
        if fixture.profile.is_privileged() {
            takeover::probe(&fixture, &mut checks).await?;
        }
        Ok(checks)
    })?;
    let broken = checks.iter().filter(|check| !check.holds).count();
    if args.json {
        printer::json(&serde_json::json!({ "holds": broken == 0, "checks": checks }));
    } else {
        let mut rows = vec![["RESULT", "AREA", "PROMISE"].map(str::to_owned).to_vec()];
        let result = |check: &Check| if check.holds { "ok" } else { "FAILED" }.to_owned();
        rows.extend(
            checks
                .iter()
                .map(|check| vec![result(check), check.area.to_owned(), check.promise.clone()]),
        );
        printer::table(&rows);
        printer::data(format_args!(
            "\n{} hold, {broken} do not",
            checks.len() - broken
        ));
    }
    Ok(if broken == 0 {
        Exit::SUCCESS
    } else {
        Exit::NEGATIVE
    })
}
