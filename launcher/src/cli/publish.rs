//! `doberman publish`.

use doberman_client::Client;
use doberman_host::{Dirs, Failure};
use doberman_profiles::Publication;
use doberman_session::block_on;

use super::Exit;
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The session's id, or its start or end
    session: String,
    /// The guest's port, after the host's if that is another; 0 takes any free one
    #[arg(value_name = "[HOST_PORT:]PORT")]
    port: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let wanted = args.port.parse::<Publication>()?;
    let client = Client::find(&Dirs::from_env()?, &args.session)?;
    if client.is_stopped() {
        return Err(Failure::new("the session is suspended", "`fg` lets it go on").into());
    }
    let published = block_on(async { Ok(client.publish(wanted).await?) })?;
    if args.json {
        printer::json(&published);
    } else {
        printer::data(published.url);
    }
    Ok(Exit::SUCCESS)
}
