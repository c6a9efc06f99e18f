//! `doberman approve`.

use std::time::Duration;

use doberman_client::{Client, running};
use doberman_host::{Dirs, Failure, one_line};
use doberman_log::{Answer, Egress, Held};
use doberman_session::block_on;
use serde::Serialize;

use super::Exit;
use crate::printer;

/// A session that is starting or suspended does not answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The held request; without it, all that are held are listed
    id: Option<String>,
    /// Refuse it, rather than let it pass
    #[arg(long, requires = "id")]
    refuse: bool,
    /// Look only in this session; its id, or the start or end of that
    #[arg(long, value_name = "SESSION")]
    session: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Waiting {
    session: String,
    #[serde(flatten)]
    held: Held,
}

pub fn run(args: Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    block_on(async {
        let waiting = match &args.session {
            Some(session) => waiting_in(&Client::find(&dirs, session)?).await?,
            None => all_waiting(&dirs).await,
        };
        let Some(id) = args.id else {
            if args.json {
                printer::json(&waiting)
            } else {
                list(&waiting)
            }
            return Ok(Exit::SUCCESS);
        };
        let session = session_holding(&id, waiting)?;
        let answer = if args.refuse {
            Answer::Refuse
        } else {
            Answer::Grant
        };
        let held = Client::of(&dirs, session.clone())
            .answer(id, answer)
            .await?;
        if args.json {
            printer::json(&Waiting { session, held })
        } else {
            confirm(&held, answer)
        }
        Ok(Exit::SUCCESS)
    })
}

async fn all_waiting(dirs: &Dirs) -> Vec<Waiting> {
    let mut all = Vec::new();
    for session in running::list(dirs) {
        let client = Client::of(dirs, session.id);
        if let Ok(Ok(waiting)) = tokio::time::timeout(PATIENCE, waiting_in(&client)).await {
            all.extend(waiting);
        }
    }
    all
}

async fn waiting_in(client: &Client) -> Result<Vec<Waiting>, doberman_client::Error> {
    let in_session = |held| Waiting {
        session: client.id().to_owned(),
        held,
    };
    Ok(client.held().await?.into_iter().map(in_session).collect())
}

fn session_holding(id: &str, waiting: Vec<Waiting>) -> Result<String, Failure> {
    let found = waiting
        .into_iter()
        .find(|waiting| waiting.held.request.id.as_deref() == Some(id));
    let unknown = || {
        Failure::new(
            format!("nothing is held as {}", one_line(id)),
            "`doberman approve` lists what is held",
        )
    };
    Ok(found.ok_or_else(unknown)?.session)
}

fn confirm(Held { request, .. }: &Held, answer: Answer) {
    let covered = one_line(request.covered());
    printer::data(match answer {
        Answer::Grant => {
            format!("{covered} may pass until another secret is read; known values stay blocked")
        }
        Answer::Refuse => format!("{covered} is refused"),
    });
    list_updates(request);
}

fn list_updates(request: &Egress) {
    for update in &request.updates {
        printer::data(format_args!("  {}", one_line(update)));
    }
}

fn list(waiting: &[Waiting]) {
    if waiting.is_empty() {
        return printer::note("nothing is held");
    }
    let mut rows = vec![
        ["ID", "SESSION", "REQUEST", "FROM", "AFTER READING", "TRIES"]
            .map(str::to_owned)
            .to_vec(),
    ];
    for Waiting { session, held } in waiting {
        let request = &held.request;
        rows.push(vec![
            request.id.clone().unwrap_or_default(),
            session.clone(),
            request.to_string(),
            request.sender(),
            request.source.clone().unwrap_or_default(),
            held.attempts.to_string(),
        ]);
    }
    printer::table(&rows);
    for Waiting { held, .. } in waiting {
        if let (Some(id), Some(covers)) = (&held.request.id, &held.request.covers) {
            printer::data(format_args!(
                "\n{}",
                one_line(format_args!("{id} covers {covers}"))
            ));
            list_updates(&held.request);
        }
    }
}
