//! The socket through which other processes of the session's user reach it.
//!
//! It lies in a directory that only that user can enter, and [`authenticate`] refuses any other all the
//! same: no request is read without a [`Permit`]. No guest can reach it.

mod events;
mod exec;
mod requests;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use doberman_client::protocol::socket_path;
use doberman_client::{Outcome, State};
use doberman_host::Directory;
use nix::unistd::Uid;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use self::requests::Handler;
use crate::session::Session;

/// How long a client may take to fetch its last answer when the session has ended.
const FAREWELL: Duration = Duration::from_secs(1);

/// What the owner tells the clients.
#[derive(Clone)]
pub enum Progress {
    In(State),
    Ended(Box<Outcome>),
}

/// Clients that connect while the guest boots wait here.
pub struct Listener(UnixListener);

pub struct Server(JoinHandle<()>);

/// A connection from the session's own user. Only [`authenticate`] makes one.
struct Permit(UnixStream);

#[derive(Debug, thiserror::Error)]
enum Stranger {
    #[error("the kernel does not say who the client is")]
    Unknown(#[source] io::Error),
    #[error("the client is user {0}, not the session's")]
    OtherUser(Uid),
}

impl Progress {
    fn is_ending(&self) -> bool {
        matches!(self, Self::In(State::Exporting) | Self::Ended(_))
    }
}

impl Listener {
    pub fn bind(run_directory: &Path) -> io::Result<Self> {
        let directory = Directory::open_trusted(run_directory)?;
        UnixListener::bind(socket_path(&directory)).map(Self)
    }
}

impl Server {
    /// Serves until `progress` says that the session has ended.
    pub fn start(
        listener: Listener,
        session: Arc<Session>,
        progress: watch::Receiver<Progress>,
    ) -> Self {
        let handler = Handler { session, progress };
        Self(tokio::spawn(serve(listener, handler)))
    }

    /// Gives the clients a moment to hear how the session ended.
    pub async fn close(self) {
        let _ = self.0.await;
    }
}

async fn serve(Listener(listener): Listener, handler: Handler) {
    let mut clients = JoinSet::new();
    let mut progress = handler.progress.clone();
    loop {
        tokio::select! {
            Ok((socket, _)) = listener.accept() => match authenticate(socket, Uid::effective()) {
                Ok(permit) => drop(clients.spawn(handler.clone().serve(permit))),
                Err(stranger) => tracing::warn!("refused a control connection: {stranger}"),
            },
            Some(_) = clients.join_next() => {}
            _ = outcome(&mut progress) => break,
        }
    }
    let _ = tokio::time::timeout(FAREWELL, clients.join_all()).await;
}

/// The kernel vouches for the user at the other end of a Unix socket. Not even root passes for another.
fn authenticate(socket: UnixStream, user: Uid) -> Result<Permit, Stranger> {
    let credentials = socket.peer_cred().map_err(Stranger::Unknown)?;
    let client = Uid::from_raw(credentials.uid());
    if client != user {
        return Err(Stranger::OtherUser(client));
    }
    Ok(Permit(socket))
}

/// Waits for the session's end. None if its owner went away without one.
async fn outcome(progress: &mut watch::Receiver<Progress>) -> Option<Outcome> {
    let ended = progress
        .wait_for(|progress| matches!(progress, Progress::Ended(_)))
        .await
        .ok()?;
    match &*ended {
        Progress::Ended(outcome) => Some(Outcome::clone(outcome)),
        Progress::In(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_sessions_own_user_gets_a_permit() {
        let connection = || UnixStream::pair().unwrap().0;
        let user = Uid::effective();
        assert!(authenticate(connection(), user).is_ok());
        let other = Uid::from_raw(user.as_raw() + 1);
        assert!(
            matches!(authenticate(connection(), other), Err(Stranger::OtherUser(client)) if client == user)
        );
    }
}
