//! The model and the screen together, on a terminal in memory.

use std::time::{Duration, Instant};

use doberman_client::{Status, TimeLeft};
use doberman_log::{Answer, Held};
use doberman_workspace::export::saved::ChangedFile;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use serde_json::json;

use super::model::{Action, Model, TIME_TO_SEE, Update};
use super::screen;

const HOSTILE: &str = "\x1b[2J\x07\r\n\u{9b}1A\u{202e}\u{2502}\u{1f600}\u{301}";

fn held(id: &str, host: &str, text: &str) -> Held {
    let fields = json!({
        "id": id, "host": host, "port": 443, "method": "GET", "path": text, "program": text, "source": text,
        "verdict": "AUTH", "reason": "unknown_host", "attempts": 1, "since": "", "waiting": 1
    });
    serde_json::from_value(fields).unwrap()
}

fn hold(model: &mut Model, held: Vec<Held>) {
    model.update(Update::Status(Status {
        modes: doberman_client::Modes::default(),
        time: TimeLeft {
            until_timeout: Duration::from_mins(1),
            spare: Duration::ZERO,
        },
        secrets_read: vec![HOSTILE.to_owned()],
        held,
        pass: 0,
        auth: 0,
        block: 0,
    }));
}

fn draw(model: &mut Model, (width, height): (u16, u16), now: Instant) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal
        .draw(|frame| screen::draw(frame, model, now))
        .unwrap();
    let cells = terminal.backend().buffer().content().iter();
    cells.map(ratatui::buffer::Cell::symbol).collect()
}

fn grant(model: &mut Model, now: Instant) -> Option<Action> {
    model.press(KeyCode::Char('g').into(), now)
}

fn granted(id: &str) -> Action {
    Action::Answer(id.to_owned(), Answer::Grant)
}

#[test]
fn no_text_of_a_guests_draws_anything_but_letters() {
    let screen_with = |text: &str| {
        let mut model = Model::new("session");
        hold(&mut model, vec![held("one", "docs.test", text)]);
        let exec = json!({ "seq": 1, "time": text, "event": "exec", "argv": [text], "pid": 7, "parent": 1, "refused": false });
        model.update(Update::Logged(serde_json::from_value(exec).unwrap()));
        model.update(Update::Processes(vec![7]));
        model.update(Update::Message(text.to_owned()));
        model.update(Update::Changes(vec![ChangedFile {
            path: text.into(),
            action: "add",
            is_flagged: false,
        }]));
        draw(&mut model, (100, 30), Instant::now())
    };
    let drawn = |screen: &str| -> Vec<(usize, char)> {
        let cells = screen.chars().enumerate();
        cells
            .filter(|(_, cell)| !matches!(cell, ' '..='~'))
            .collect()
    };
    let hostile = screen_with(&HOSTILE.repeat(20));
    assert_eq!(drawn(&hostile), drawn(&screen_with("plain")));
    assert!(hostile.contains("\\u{1b}[2J"), "{hostile}");
}

#[test]
fn a_key_answers_only_a_request_that_has_been_on_the_screen_for_a_moment() {
    let (mut model, start) = (Model::new("session"), Instant::now());
    let later = start + TIME_TO_SEE;
    hold(&mut model, vec![held("one", "docs.test", "/")]);
    assert_eq!(grant(&mut model, later), None);
    draw(&mut model, (80, 24), start);
    assert_eq!(grant(&mut model, start), None);
    assert_eq!(grant(&mut model, later), Some(granted("one")));

    // The guest has another one take its place.
    hold(&mut model, vec![held("two", "other.test", "/")]);
    assert_eq!(grant(&mut model, later), Some(granted("one")));
    draw(&mut model, (80, 24), later);
    assert_eq!(grant(&mut model, later), None);
    assert_eq!(grant(&mut model, later + TIME_TO_SEE), Some(granted("two")));
}

#[test]
fn a_long_name_is_shown_to_its_end_or_cannot_be_granted() {
    let host = format!("docs.example.com.{}last.test", "a.".repeat(100));
    for (size, is_whole) in [
        ((80, 24), true),
        ((40, 12), false),
        ((3, 90), false),
        ((0, 0), false),
    ] {
        let (mut model, start) = (Model::new("session"), Instant::now());
        hold(&mut model, vec![held("one", &host, "/")]);
        let screen = draw(&mut model, size, start);
        assert_eq!(grant(&mut model, start + TIME_TO_SEE).is_some(), is_whole);
        assert!(!is_whole || screen.contains("last.test:443"), "{screen}");
    }
}
