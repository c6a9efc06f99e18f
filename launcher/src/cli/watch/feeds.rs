//! Where the screen's news comes from: the keyboard, the session's events, and questions that are asked again and
//! again. Each has a task of its own, so that none holds another up.

use std::path::PathBuf;
use std::time::Duration;

use doberman_client::{Client, Error, Event, Outcome};
use doberman_host::{Dirs, Failure};
use doberman_log::Answer;
use doberman_workspace::export::saved::Work;
use ratatui::crossterm::event::{self, KeyEvent};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::model::Update;
use crate::cli::extend;

pub const EXTENSION: Duration = Duration::from_mins(30);
const STATUS_INTERVAL: Duration = Duration::from_millis(200);
/// These cost the guest or the disk something.
const SLOW_INTERVAL: Duration = Duration::from_secs(1);
const QUEUED: usize = 256;

pub enum News {
    Key(KeyEvent),
    Update(Update),
    Ended(Box<Outcome>),
    Lost,
    HungUp,
}

/// Dropping it ends its tasks.
pub struct Feeds {
    client: Client,
    sender: Sender<News>,
    receiver: Receiver<News>,
    tasks: JoinSet<()>,
}

impl Feeds {
    pub fn start(client: &Client, dirs: &Dirs) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUED);
        let mut tasks = JoinSet::new();
        tasks.spawn(follow_events(client.clone(), sender.clone()));
        tasks.spawn(ask_for_status(client.clone(), sender.clone()));
        tasks.spawn(ask_for_processes(client.clone(), sender.clone()));
        tasks.spawn(look_at_changes(
            dirs.sessions().join(client.id()),
            sender.clone(),
        ));
        let keys = sender.clone();
        std::thread::spawn(move || read_keys(&keys));
        Self {
            client: client.clone(),
            sender,
            receiver,
            tasks,
        }
    }

    pub async fn next(&mut self) -> News {
        self.receiver.recv().await.unwrap_or(News::Lost)
    }

    pub fn answer(&mut self, id: String, answer: Answer) {
        let client = self.client.clone();
        self.tell_of(async move {
            let covered = client.answer(id, answer).await?.request.covered();
            Ok(match answer {
                Answer::Grant => format!("granted {covered}"),
                Answer::Refuse => format!("refused {covered}"),
            })
        });
    }

    pub fn extend(&mut self) {
        let client = self.client.clone();
        self.tell_of(async move { Ok(extend::describe(&client.extend(EXTENSION).await?)) });
    }

    fn tell_of(&mut self, call: impl Future<Output = Result<String, Error>> + Send + 'static) {
        let sender = self.sender.clone();
        self.tasks.spawn(async move {
            let message = call
                .await
                .unwrap_or_else(|error| Failure::of(&error).message);
            send(&sender, Update::Message(message)).await;
        });
    }
}

async fn send(sender: &Sender<News>, update: Update) {
    // Only a screen that is being left takes no more.
    let _ = sender.send(News::Update(update)).await;
}

fn read_keys(sender: &Sender<News>) {
    while let Ok(event) = event::read() {
        let key = event.as_key_press_event();
        if key.is_some_and(|key| sender.blocking_send(News::Key(key)).is_err()) {
            return;
        }
    }
    let _ = sender.blocking_send(News::HungUp);
}

async fn follow_events(client: Client, sender: Sender<News>) {
    let end = forward_events(&client, &sender).await;
    let _ = sender.send(end.map_or(News::Lost, News::Ended)).await;
}

async fn forward_events(client: &Client, sender: &Sender<News>) -> Option<Box<Outcome>> {
    let mut events = loop {
        match client.events().await {
            Ok(events) => break events,
            // It has no socket until its image and its set-up are ready.
            Err(Error::Unreachable { .. }) if client.program().is_ok() => {
                sleep(STATUS_INTERVAL).await
            }
            Err(_) => return None,
        }
    };
    loop {
        match events.next().await?.ok()? {
            Event::State(state) => send(sender, Update::State(state)).await,
            Event::Logged(entry) => send(sender, Update::Logged(entry)).await,
            Event::Ended(outcome) => return Some(outcome),
        }
    }
}

async fn ask_for_status(client: Client, sender: Sender<News>) {
    loop {
        if let Ok(status) = client.status().await {
            send(&sender, Update::Status(status)).await;
        }
        sleep(STATUS_INTERVAL).await;
    }
}

async fn ask_for_processes(client: Client, sender: Sender<News>) {
    loop {
        if let Ok(pids) = client.processes().await {
            send(&sender, Update::Processes(pids)).await;
        }
        sleep(SLOW_INTERVAL).await;
    }
}

async fn look_at_changes(folder: PathBuf, sender: Sender<News>) {
    loop {
        let folder = folder.clone();
        let read = move || Some(Work::open(&folder).ok()??.changes());
        if let Ok(Some(changes)) = tokio::task::spawn_blocking(read).await {
            send(&sender, Update::Changes(changes)).await;
        }
        sleep(SLOW_INTERVAL).await;
    }
}
