//! What happens in a session, as it happens.

use std::sync::mpsc;

use doberman_client::Client;
use doberman_log::Access;
use tokio::sync::oneshot;

use super::blocking;
use super::error::{ErrorKind, SessionError};
use super::report::Report;
use super::request::{Answer, Request};

/// Text in an event is the guest's, without secrets. Escape it before you show it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The session's present state. One that lasts only an instant may be skipped.
    State(State),
    /// A process read a file of the workspace. `is_secret` if it got real secrets from it.
    #[non_exhaustive]
    Read { path: String, is_secret: bool },
    /// A process started a program, or was refused it by the profile's `commands`.
    #[non_exhaustive]
    Exec { argv: Vec<String>, is_refused: bool },
    /// This many reads and execs happened but were not reported.
    #[non_exhaustive]
    Lost { count: u64 },
    /// The session gained a secret from this file, variable or host.
    #[non_exhaustive]
    Taint { source: String },
    /// The gate judged a request.
    Request(Request),
    /// A held request was answered.
    #[non_exhaustive]
    Answered { id: String, answer: Answer },
    /// The results are out, and all else is gone. Always last.
    Ended(Report),
}

/// Where a session is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    Starting,
    Running,
    /// By Ctrl-Z on its terminal.
    Suspended,
    /// Its commands are ending and its results are coming out.
    Ending,
}

/// A session's events from its start to its end; `next` waits for one. Those that are not yet taken
/// are kept in memory, so drop it when you want no more.
#[derive(Debug)]
pub struct Events {
    received: mpsc::Receiver<Result<Event, SessionError>>,
    _unsubscribe_on_drop: oneshot::Sender<()>,
}

impl Events {
    /// Returns once the session has taken the subscription.
    pub(super) fn of(client: Client) -> Result<Self, SessionError> {
        let (events, received) = mpsc::channel();
        let (confirm, confirmed) = mpsc::channel();
        let (unsubscribe, unsubscribed) = oneshot::channel();
        let listen = move || match blocking::runtime() {
            Ok(runtime) => runtime.block_on(async {
                tokio::select! {
                    () = forward(&client, &confirm, &events) => {}
                    _ = unsubscribed => {}
                }
            }),
            Err(error) => drop(confirm.send(Err(SessionError::host(&error)))),
        };
        std::thread::Builder::new()
            .spawn(listen)
            .map_err(|error| SessionError::host(&error))?;
        confirmed
            .recv()
            .map_err(|error| SessionError::host(&error))??;
        Ok(Self {
            received,
            _unsubscribe_on_drop: unsubscribe,
        })
    }
}

/// It ends after [`Event::Ended`], or after an error if the session's process was killed.
impl Iterator for Events {
    type Item = Result<Event, SessionError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.received.recv().ok()
    }
}

async fn forward(
    client: &Client,
    confirm: &mpsc::Sender<Result<(), SessionError>>,
    events: &mpsc::Sender<Result<Event, SessionError>>,
) {
    let failed = |error| SessionError::of_call(&error, ErrorKind::Host);
    let mut stream = match client.events().await {
        Ok(stream) => stream,
        Err(error) => return drop(confirm.send(Err(failed(error)))),
    };
    let _ = confirm.send(Ok(()));
    while let Some(received) = stream.next().await {
        if let Some(event) = received.map(Event::of).map_err(failed).transpose() {
            let _ = events.send(event);
        }
    }
}

impl Event {
    /// None for what only the log's readers need.
    fn of(event: doberman_client::Event) -> Option<Self> {
        match event {
            doberman_client::Event::State(state) => State::of(state).map(Self::State),
            doberman_client::Event::Logged(entry) => Self::of_logged(entry.event),
            doberman_client::Event::Ended(outcome) => Some(Self::Ended(Report::of(*outcome))),
        }
    }

    fn of_logged(event: doberman_log::Event) -> Option<Self> {
        use doberman_log::Event as Logged;
        Some(match event {
            Logged::Read {
                secret: Some(Access::Denied),
                ..
            } => return None,
            Logged::Read { path, secret, .. } => Self::Read {
                path,
                is_secret: secret == Some(Access::Granted),
            },
            Logged::Exec { argv, refused, .. } => Self::Exec {
                argv,
                is_refused: refused,
            },
            Logged::Lost { count } => Self::Lost { count },
            Logged::Taint(taint) => Self::Taint {
                source: taint.source,
            },
            Logged::Egress(egress) => Self::Request(Request::of(egress)),
            Logged::Answer { id, answer, .. } => Self::Answered {
                id,
                answer: Answer::of(answer),
            },
            _ => return None,
        })
    }
}

impl State {
    fn of(state: doberman_client::State) -> Option<Self> {
        match state {
            doberman_client::State::Preparing | doberman_client::State::Booting => {
                Some(Self::Starting)
            }
            doberman_client::State::Running => Some(Self::Running),
            doberman_client::State::Suspended => Some(Self::Suspended),
            doberman_client::State::Exporting => Some(Self::Ending),
            // `Event::Ended` says that.
            doberman_client::State::Released => None,
        }
    }
}
