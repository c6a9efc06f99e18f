use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use super::*;

fn store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(
        &folder.path().join("store"),
        doberman_host::Notices::to(drop),
    )
    .unwrap();
    (folder, store)
}

fn put(cache: &Cache, key: &str, bytes: &[u8]) -> Lease {
    let draft = cache.draft(key.as_bytes()).unwrap();
    draft.write("file", bytes).unwrap();
    draft.publish().unwrap()
}

fn overwrite(path: &Path, offset: u64, bytes: &[u8]) {
    fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
    File::options()
        .write(true)
        .open(path)
        .unwrap()
        .write_all_at(bytes, offset)
        .unwrap();
}

/// A child that another test has forked shares our locks until it execs.
fn trim_until(store: &Store, trim: Trim, gone: &Path) {
    let deadline = std::time::Instant::now() + Duration::from_secs(30);
    while gone.exists() {
        assert!(
            std::time::Instant::now() < deadline,
            "{} stays",
            gone.display()
        );
        store.trim(trim).unwrap();
    }
}

#[test]
fn an_entry_appears_only_when_published_and_can_be_replaced() {
    let (_folder, store) = store();
    let cache = store.cache("things");
    let draft = cache.draft(b"key").unwrap();
    draft.write("file", b"half").unwrap();
    assert!(cache.get(b"key").unwrap().is_none());
    assert!(cache.try_draft(b"key").unwrap().is_none());
    drop(draft);
    assert!(list(&store.root.join("drafts")).unwrap().is_empty());

    let _first = put(&cache, "key", b"first");
    put(&cache, "key", b"second");
    let entry = cache.get(b"key").unwrap().unwrap();
    assert_eq!(entry.read("file").unwrap(), b"second");
    entry.discard().unwrap();
    assert!(cache.get(b"key").unwrap().is_none());
}

#[test]
fn damage_in_a_hole_is_seen_and_a_rewrite_of_the_same_bytes_is_not_damage() {
    let (_folder, store) = store();
    let cache = store.cache("things");
    let draft = cache.draft(b"key").unwrap();
    File::create(draft.file("memory"))
        .unwrap()
        .write_all_at(b"page", 1 << 40)
        .unwrap();
    let memory = draft.publish().unwrap().file("memory");

    overwrite(&memory, 1 << 30, &[0; 9000]);
    assert!(cache.get(b"key").unwrap().is_some());
    overwrite(&memory, 1 << 20, b"x");
    assert!(cache.get(b"key").unwrap().is_none());
    assert!(!memory.exists());
}

#[test]
fn a_corrupt_blob_is_an_error_once_and_can_be_stored_again() {
    let (_folder, store) = store();
    let digest = Digest::of(b"bytes");
    overwrite(&store.put_blob(b"bytes").unwrap().file(BLOB), 0, b"B");
    assert!(matches!(
        store.pinned(BLOBS, digest, "blob"),
        Err(Error::Corrupt { .. })
    ));
    assert!(store.pinned(BLOBS, digest, "blob").unwrap().is_none());
    overwrite(&store.put_blob(b"bytes").unwrap().file(BLOB), 0, b"B");
    assert_eq!(
        store.put_blob(b"bytes").unwrap().read(BLOB).unwrap(),
        b"bytes"
    );
}

#[test]
fn of_many_first_runs_one_builds_while_trims_run() {
    let (_folder, store) = store();
    let builds = AtomicU32::new(0);
    let run = || {
        let cache = store.cache("things");
        let draft = cache.draft(b"key").unwrap();
        store.trim(Trim::DEFAULT).unwrap();
        let entry = cache.get(b"key").unwrap().unwrap_or_else(|| {
            builds.fetch_add(1, Ordering::SeqCst);
            draft.write("file", b"built").unwrap();
            draft.publish().unwrap()
        });
        assert_eq!(entry.read("file").unwrap(), b"built");
        assert_eq!(
            store.put_blob(b"same").unwrap().read(BLOB).unwrap(),
            b"same"
        );
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(run))));
    assert_eq!(builds.into_inner(), 1);
}

#[test]
fn a_trim_spares_what_is_leased_pinned_or_being_written() {
    let (_folder, store) = store();
    let cache = store.cache("things");
    let leased = put(&cache, "leased", b"1");
    let draft = cache.draft(b"draft").unwrap();
    let pinned = store.put_blob(b"pinned").unwrap().file(BLOB);
    let digest = Digest::of(b"pinned");
    store
        .set_pin(&Pin::new(
            "name",
            Origin::Import,
            digest,
            vec![(BLOBS.into(), digest)],
        ))
        .unwrap();
    let abandoned = store.root.join("drafts/abandoned");
    fs::create_dir(&abandoned).unwrap();
    let unwanted = [
        put(&cache, "idle", b"2").file("file"),
        store.put_blob(b"loose").unwrap().file(BLOB),
        abandoned,
    ];

    for path in unwanted {
        trim_until(&store, Trim::ALL, &path);
    }
    assert!(leased.file("file").exists() && draft.directory().exists() && pinned.exists());
}

#[test]
fn a_trim_takes_the_old_and_then_the_least_recently_used() {
    let (_folder, store) = store();
    let cache = store.cache("things");
    let [ancient, older, newer] =
        [("ancient", 1000), ("older", 2), ("newer", 1)].map(|(key, hours)| {
            let directory = put(&cache, key, &vec![1; 1 << 20]).directory().to_owned();
            File::open(&directory)
                .unwrap()
                .set_modified(SystemTime::now() - Duration::from_hours(hours))
                .unwrap();
            // Waits out any lease that a forked child still shares.
            File::open(&directory).unwrap().lock().unwrap();
            directory
        });
    trim_until(&store, Trim::DEFAULT, &ancient);
    assert!(older.exists());
    trim_until(
        &store,
        Trim {
            max_bytes: 3 << 19,
            ..Trim::DEFAULT
        },
        &older,
    );
    assert!(newer.exists());
}
