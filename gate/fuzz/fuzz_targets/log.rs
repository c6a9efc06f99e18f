//! No change to a closed log verifies, or makes its reader panic.

#![no_main]

use doberman_log::{Event, Integrity, Key, Log, verify};

libfuzzer_sys::fuzz_target!(|input: (&str, u16, u8, &[u8])| {
    let (name, start, removed, inserted) = input;
    let directory = tempfile::tempdir().unwrap();
    let (path, key) = (
        directory.path().join("log"),
        Key::load_or_create(&directory.path().join("key")).unwrap(),
    );
    let log = Log::create(&path, &key).unwrap();
    log.record(Event::read(name, 1));
    log.close().unwrap();

    let whole = std::fs::read(&path).unwrap();
    let (mut changed, start) = (whole.clone(), usize::from(start) % whole.len());
    changed.splice(
        start..whole.len().min(start + usize::from(removed)),
        inserted.iter().copied(),
    );
    std::fs::write(&path, &changed).unwrap();
    assert_eq!(
        verify(&path, &key).is_ok_and(|found| found.integrity == Integrity::Intact),
        changed == whole
    );
});
