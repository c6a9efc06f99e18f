//! What the screen knows of a session, and what a key does. It reads no clock and no socket.
//!
//! A guest decides when its requests are held. So a key answers only the request that has been on the screen, whole
//! and unchanged, for long enough to have been seen.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use doberman_client::{State, Status};
use doberman_log::{Answer, Entry, Event, Held, Story, command_line, program_name};
use doberman_protocol::MAX_LISTED_PROCESSES;
use doberman_workspace::export::saved::ChangedFile;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// About the time in which a person could stop a finger that is on its way.
pub const TIME_TO_SEE: Duration = Duration::from_millis(500);
/// More than the tallest screen shows.
const KEPT_ROWS: usize = 200;
/// Past this many, the commands of processes that have ended are forgotten.
const KEPT_COMMANDS: usize = 2 * MAX_LISTED_PROCESSES;
const COMMAND_CHARACTERS: usize = 300;

pub enum Update {
    State(State),
    Logged(Box<Entry>),
    Status(Status),
    Processes(Vec<u32>),
    Changes(Vec<ChangedFile>),
    /// What came of the user's last key.
    Message(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Leave,
    Answer(String, Answer),
    Extend,
}

/// All of its text may be the guest's or the workspace's.
#[derive(Default)]
pub struct Model {
    pub session: String,
    pub workspace: String,
    pub state: Option<State>,
    pub is_suspended: bool,
    pub status: Option<Status>,
    pub rows: VecDeque<Entry>,
    pub changes: Vec<ChangedFile>,
    pub message: String,
    story: Story,
    /// Each process's latest command, by its id.
    commands: HashMap<u32, String>,
    pids: Vec<u32>,
    selected: Option<String>,
    /// The held request that the screen shows whole, and since when.
    shown: Option<(String, Instant)>,
}

impl Model {
    pub fn new(session: &str) -> Self {
        Self {
            session: session.to_owned(),
            ..Self::default()
        }
    }

    pub fn update(&mut self, update: Update) {
        match update {
            Update::State(state) => self.state = Some(state),
            Update::Logged(entry) => self.log(*entry),
            Update::Status(status) => self.status = Some(status),
            Update::Processes(pids) => self.pids = pids,
            Update::Changes(changes) => self.changes = changes,
            Update::Message(message) => self.message = message,
        }
    }

    fn log(&mut self, entry: Entry) {
        match &entry.event {
            Event::Start { workspace, .. } => self.workspace.clone_from(workspace),
            Event::Exec { argv, pid, .. } => {
                if self.commands.len() >= KEPT_COMMANDS {
                    let live = self.pids.iter().take(MAX_LISTED_PROCESSES);
                    let live = live.filter_map(|pid| self.commands.remove_entry(pid));
                    self.commands = live.collect();
                }
                let command = without_directory(argv)
                    .chars()
                    .take(COMMAND_CHARACTERS)
                    .collect();
                self.commands.insert(*pid, command);
            }
            _ => {}
        }
        self.rows.extend(self.story.tell(entry));
        let excess = self.rows.len().saturating_sub(KEPT_ROWS);
        self.rows.drain(..excess);
    }

    /// The commands that run now, newest first. A process that only forked has none of its own.
    pub fn running(&self) -> Vec<&str> {
        let mut pids = self.pids.clone();
        pids.sort_unstable();
        let commands = pids.iter().rev().filter_map(|pid| self.commands.get(pid));
        commands.map(String::as_str).collect()
    }

    /// Oldest first.
    pub fn held(&self) -> &[Held] {
        self.status.as_ref().map_or(&[], |status| &status.held)
    }

    /// The place in [`Self::held`] of the one that the user moved to, or else of the oldest that still waits.
    pub fn selection(&self) -> usize {
        let mut held = self.held().iter();
        let chosen = held.clone().position(|it| it.request.id == self.selected);
        let waiting = || held.position(|it| it.waiting > 0);
        chosen.or_else(waiting).unwrap_or_default()
    }

    /// The screen says what it has drawn whole, at each frame.
    pub fn note_shown(&mut self, id: Option<String>, now: Instant) {
        if self.shown.as_ref().map(|(shown, _)| shown) != id.as_ref() {
            self.shown = id.map(|id| (id, now));
        }
    }

    pub fn press(&mut self, key: KeyEvent, now: Instant) -> Option<Action> {
        if key
            .modifiers
            .intersects(KeyModifiers::CONTROL | KeyModifiers::ALT)
        {
            return (key.code == KeyCode::Char('c')).then_some(Action::Leave);
        }
        match key.code {
            KeyCode::Char('q') => return Some(Action::Leave),
            KeyCode::Char('e') => return Some(Action::Extend),
            KeyCode::Char('g') => return self.answer(Answer::Grant, now),
            KeyCode::Char('r') => return self.answer(Answer::Refuse, now),
            KeyCode::Up | KeyCode::Char('k') => self.select(self.selection().saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.select(self.selection() + 1),
            _ => {}
        }
        None
    }

    fn select(&mut self, place: usize) {
        if let Some(held) = self.held().get(place) {
            self.selected = held.request.id.clone();
        }
    }

    fn answer(&mut self, answer: Answer, now: Instant) -> Option<Action> {
        let obstacle = match &self.shown {
            Some((id, since)) if now >= *since + TIME_TO_SEE => {
                return Some(Action::Answer(id.clone(), answer));
            }
            Some(_) => "that request has only just appeared; look at it, and press again",
            None if self.held().is_empty() => "nothing is held",
            None => "the window is too small to show all that this covers; see `doberman approve`",
        };
        obstacle.clone_into(&mut self.message);
        None
    }
}

/// A panel is narrow, and a program's name says more than the way to it.
fn without_directory(argv: &[String]) -> String {
    let mut argv = argv.to_vec();
    if let Some(path) = argv.first_mut() {
        *path = program_name(path).to_owned();
    }
    command_line(&argv)
}
