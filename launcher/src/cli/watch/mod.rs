//! `doberman watch`: a running session on the whole screen, and the place where a person answers it.
//!
//! It is a process of its own on a terminal of its own, so no byte of a guest's reaches that terminal but as text
//! that `screen` has escaped. It never waits for the session, which may be starting, suspended or stuck.

mod feeds;
mod model;
mod screen;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use doberman_client::{Client, Outcome};
use doberman_host::{Dirs, Failure};
use doberman_session::{Signals, block_on, signal_status};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::execute;
use tokio::time::MissedTickBehavior;

use self::feeds::{Feeds, News};
use self::model::{Action, Model};
use super::errors::SetUp;
use super::{Exit, closing, work};

const FRAME: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The session's id, or its start or end [default: the one that runs on this directory]
    session: Option<String>,
}

/// Why the screen was left.
enum End {
    Left(Exit),
    Ended(Box<Outcome>),
    Lost,
}

/// Dropping it gives the terminal back.
struct WholeScreen(DefaultTerminal);

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let client = work::running(args.session.as_deref(), &dirs)?;
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        let hint = "without one, use `doberman log --follow` and `doberman approve`";
        return Err(Failure::new("`doberman watch` needs a terminal", hint).into());
    }
    match block_on(async { Ok(watch(&client, &dirs).await.map_err(SetUp)?) })? {
        End::Left(exit) => Ok(exit),
        End::Ended(outcome) => {
            closing::print(&outcome);
            Ok(Exit::SUCCESS)
        }
        End::Lost => {
            let message = format!("session {} is gone", client.id());
            let hint = "`doberman log` tells how far it came, and `doberman apply` finds its work";
            Err(Failure::new(message, hint).into())
        }
    }
}

async fn watch(client: &Client, dirs: &Dirs) -> io::Result<End> {
    let mut signals = Signals::catch()?;
    let mut screen = WholeScreen::enter()?;
    let mut feeds = Feeds::start(client, dirs);
    let mut model = Model::new(client.id());
    let mut frames = tokio::time::interval(FRAME);
    frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let news = tokio::select! {
            biased;
            signal = signals.next() => return Ok(End::Left(Exit(signal_status(signal)))),
            _ = frames.tick() => {
                model.is_suspended = client.is_stopped();
                screen.0.draw(|frame| screen::draw(frame, &mut model, Instant::now()))?;
                continue;
            }
            news = feeds.next() => news,
        };
        match news {
            News::Key(key) => match model.press(key, Instant::now()) {
                Some(Action::Leave) => return Ok(End::Left(Exit::SUCCESS)),
                Some(Action::Answer(id, answer)) => feeds.answer(id, answer),
                Some(Action::Extend) => feeds.extend(),
                None => {}
            },
            News::Update(update) => model.update(update),
            News::Ended(outcome) => return Ok(End::Ended(outcome)),
            News::Lost => return Ok(End::Lost),
            News::HungUp => return Ok(End::Left(Exit::FAILURE)),
        }
    }
}

impl WholeScreen {
    fn enter() -> io::Result<Self> {
        let screen = Self(ratatui::try_init()?);
        // Pasted text is then no row of keys, one of which might grant something.
        execute!(io::stdout(), EnableBracketedPaste)?;
        Ok(screen)
    }
}

impl Drop for WholeScreen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), DisableBracketedPaste);
        let _ = ratatui::try_restore();
    }
}
