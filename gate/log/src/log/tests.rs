use std::fs;

use doberman_secrets::Secret;
use tempfile::TempDir;

use super::*;
use crate::writer::Room;
use crate::*;

fn take_over(path: &Path, key: &Key) -> Result<Option<Log>, LogError> {
    let file = File::options().append(true).open(path).unwrap();
    Log::take_over(file, path, key)
}

struct Fixture {
    _directory: TempDir,
    path: PathBuf,
    key: Key,
}

impl Fixture {
    fn new() -> (Self, Log) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let key = Key::load_or_create(&directory.path().join("key")).unwrap();
        let log = Log::create(&path, &key).unwrap();
        (
            Self {
                _directory: directory,
                path,
                key,
            },
            log,
        )
    }

    fn integrity(&self) -> Integrity {
        verify(&self.path, &self.key).unwrap().integrity
    }

    fn events(&self) -> Vec<Event> {
        let mut reader = Reader::open(&self.path).unwrap();
        std::iter::from_fn(|| reader.next_entry().unwrap())
            .map(|entry| entry.event)
            .collect()
    }
}

fn exec(argv: Vec<String>) -> Event {
    Event::Exec {
        argv,
        pid: 2,
        parent: 1,
        refused: false,
    }
}

fn verdict() -> Event {
    Event::Failure {
        request: 1,
        host: "a.test".to_owned(),
        error: String::new(),
    }
}

#[test]
fn any_edit_removal_reordering_or_cut_is_detected() {
    let (fixture, log) = Fixture::new();
    log.record(Event::read("a\n\"b", 2));
    log.record(exec(vec!["ls".to_owned()]));
    assert_eq!(fixture.integrity(), Integrity::Live);
    let chain = log.close().unwrap();
    let found = verify(&fixture.path, &fixture.key).unwrap();
    assert_eq!(
        (found.integrity, found.events, found.chain),
        (Integrity::Intact, 4, chain)
    );

    let whole = fs::read(&fixture.path).unwrap();
    let judge = |bytes: &[u8]| {
        fs::write(&fixture.path, bytes).unwrap();
        verify(&fixture.path, &fixture.key)
            .ok()
            .map(|found| found.integrity)
    };
    for place in 0..whole.len() {
        let mut edited = whole.clone();
        edited[place] ^= 1;
        assert_ne!(judge(&edited), Some(Integrity::Intact), "byte {place}");
        assert_eq!(judge(&whole[..place]), Some(Integrity::Unfinished));
    }
    let lines: Vec<_> = whole.split_inclusive(|byte| *byte == b'\n').collect();
    for (order, line) in [
        (&[1, 2, 3][..], 1),
        (&[0, 2, 3], 2),
        (&[0, 2, 1, 3], 2),
        (&[0, 1, 2, 3, 3], 5),
    ] {
        assert_eq!(
            judge(
                &order
                    .iter()
                    .map(|&line| lines[line])
                    .collect::<Vec<_>>()
                    .concat()
            ),
            Some(Integrity::Altered { line })
        );
    }
    assert_eq!(
        judge(&[&whole[..], b"x"].concat()),
        Some(Integrity::Altered { line: 5 })
    );
    judge(&whole);
    assert_eq!(
        verify(&fixture.path, &Fixture::new().0.key)
            .unwrap()
            .integrity,
        Integrity::OtherKey
    );
}

#[test]
fn only_a_dead_sessions_sound_log_can_be_reopened() {
    let (fixture, log) = Fixture::new();
    let Fixture { path, key, .. } = &fixture;
    assert!(matches!(take_over(path, key), Err(LogError::InUse { .. })));
    assert!(matches!(
        Log::create(path, key),
        Err(LogError::InUse { .. })
    ));
    drop(log);
    let sound = fs::read_to_string(path).unwrap();
    fs::write(path, sound.replace("\"seq\":0", "\"seq\":1")).unwrap();
    assert!(matches!(
        take_over(path, key),
        Err(LogError::Unsound { .. })
    ));

    fs::write(path, sound + "{\"seq\":1,\"ti").unwrap();
    let log = take_over(path, key).unwrap().unwrap();
    log.record(Event::Cleanup { errors: Vec::new() });
    log.close().unwrap();
    assert_eq!(
        fixture.events()[1..],
        [
            Event::Recovered,
            Event::Cleanup { errors: Vec::new() },
            Event::Close
        ]
    );
    assert_eq!(fixture.integrity(), Integrity::Recovered);
    assert!(take_over(path, key).unwrap().is_none());
}

#[test]
fn a_flood_is_counted_and_pushes_out_no_verdict() {
    let (fixture, log) = Fixture::new();
    lock(&log.0.writer).room = Room {
        reads: 1,
        execs: 1,
        losses: 1,
        verdicts: 250,
    };
    for _ in 0..1000 {
        log.record(Event::read("file", 2));
        log.record(exec(vec!["/bin/true".to_owned()]));
        log.record(Event::Lost { count: 2 });
    }
    log.commit(verdict()).unwrap();
    log.commit(verdict()).unwrap();
    assert!(log.commit(verdict()).is_err() && !log.takes_verdicts());
    log.close().unwrap();
    assert_eq!(
        fixture.events()[4..],
        [
            verdict(),
            verdict(),
            Event::Full,
            Event::Lost { count: 999 * 4 },
            Event::Close
        ]
    );
    assert_eq!(log.programs()["true"], 1000);
}

#[test]
fn guest_text_is_scrubbed_and_bounded() {
    let (fixture, log) = Fixture::new();
    let known = random::hex(16);
    let unknown = ["gh", "p_", "Zq", &random::hex(17)].concat();
    log.secrets().add([Secret::new("KEY", known.as_bytes())]);
    log.record(Event::read(format!("dir/{known}"), 2));
    log.record(exec(vec![
        format!("--key={known}"),
        format!("Authorization: token {unknown}"),
    ]));
    log.record(exec(vec![format!("{}{known}", "é".repeat(2043))]));
    log.record(exec(vec!["\u{1}".repeat(100_000); 100]));
    log.close().unwrap();
    let text = fs::read_to_string(&fixture.path).unwrap();
    assert!(!text.contains(&known[..10]) && !text.contains(&unknown[4..]));
    assert!(text.len() < 128 << 10);
    assert_eq!(fixture.integrity(), Integrity::Intact);
}

#[test]
fn a_log_that_cannot_be_written_says_so() {
    let (fixture, log) = Fixture::new();
    let full = OpenOptions::new().write(true).open("/dev/full").unwrap();
    *lock(&log.0.writer) = Writer::new(full, fixture.key.clone(), 1, String::new());
    assert!(log.commit(verdict()).is_err() && !log.takes_verdicts());
    assert!(matches!(log.close(), Err(LogError::Write { .. })));
}
