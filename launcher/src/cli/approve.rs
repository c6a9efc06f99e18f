//! `doberman approve`.

use doberman_client::Client;
use doberman_host::{Dirs, Failure, one_line};
use doberman_log::{Answer, Held};
use doberman_session::{self as session, journal};
use serde::Serialize;

use super::Exit;
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The held request; without it, all that are held are listed
    id: Option<String>,
    /// Refuse it, rather than let it pass
    #[arg(long, requires = "id")]
    refuse: bool,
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
    session::block_on(async {
        let mut waiting = Vec::new();
        for record in journal::live(&dirs) {
            // One that is starting, suspended or just ending has nothing to answer.
            let client = Client::of(&dirs, record.id);
            if let Ok(Ok(held)) =
                tokio::time::timeout(std::time::Duration::from_secs(5), client.held()).await
            {
                waiting.extend(held.into_iter().map(|held| Waiting {
                    session: client.id.clone(),
                    held,
                }));
            }
        }
        let Some(id) = args.id else {
            if args.json {
                printer::json(&waiting)
            } else {
                list(&waiting)
            }
            return Ok(Exit::SUCCESS);
        };
        let unknown = || {
            Failure::new(
                format!("nothing is held as {}", one_line(&id)),
                "`doberman approve` lists what is held",
            )
        };
        let session = waiting
            .into_iter()
            .find(|waiting| waiting.held.request.id.as_ref() == Some(&id))
            .ok_or_else(unknown)?
            .session;
        let answer = if args.refuse {
            Answer::Refuse
        } else {
            Answer::Grant
        };
        let held = Client::of(&dirs, session.clone())
            .answer(id, answer)
            .await?;
        let lane = one_line(format_args!(
            "{} to {}:{}",
            held.request.method, held.request.host, held.request.port
        ));
        match answer {
            _ if args.json => printer::json(&Waiting { session, held }),
            Answer::Grant => printer::data(format_args!(
                "{lane} may pass until another secret is read; known values stay blocked"
            )),
            Answer::Refuse => printer::data(format_args!("{lane} is refused")),
        }
        Ok(Exit::SUCCESS)
    })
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
    rows.extend(waiting.iter().map(
        |Waiting {
             session,
             held: Held {
                 request, attempts, ..
             },
         }| {
            let (id, source) = (
                request.id.clone().unwrap_or_default(),
                request.source.clone().unwrap_or_default(),
            );
            vec![
                id,
                session.clone(),
                request.to_string(),
                request.process.to_string(),
                source,
                attempts.to_string(),
            ]
        },
    ));
    printer::table(&rows);
}
