//! Every disk is judged by e2fsprogs, which shares no code with the writer.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use super::*;

const PLAIN: Meta = Meta::new(0o644, 0, 0);

fn e2fsprogs(program: &str, arguments: &[&str], disk: &Path) -> String {
    let output = Command::new(Path::new("/sbin").join(program))
        .args(arguments)
        .arg(disk)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success() && !text.contains("? no"),
        "{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    text
}

fn check(disk: &Path) {
    e2fsprogs("e2fsck", &["-fn"], disk);
}

fn bytes(bytes: &[u8]) -> Kind {
    Kind::File(Content::Bytes(bytes.to_vec()))
}

#[test]
fn a_lasting_disk_of_any_size_has_a_sound_journal() {
    let folder = tempfile::tempdir().unwrap();
    let disk = folder.path().join("disk");
    for free_bytes in [1 << 20, 16 << 30] {
        lasting(&disk, free_bytes, &[("home", PLAIN)]).unwrap();
        check(&disk);
        let description = e2fsprogs("dumpe2fs", &["-h"], &disk);
        assert!(description.contains("has_journal"), "{description}");
        assert!(description.contains("32M"), "{description}");
    }
}

#[test]
fn every_kind_of_node_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (host, disk) = (folder.path().join("host"), folder.path().join("disk"));
    let long: Vec<u8> = (0..700_001_u32)
        .map(|n| (n % 251).to_le_bytes()[0])
        .collect();
    fs::write(&host, &long).unwrap();
    let odd = Path::new(OsStr::from_bytes(b"a/caf\xe9\n"));
    let owned = Meta {
        mtime: Timestamp {
            seconds: 1 << 32,
            nanoseconds: 5,
        },
        ..Meta::new(0o4755, 100_001, 70_000)
    };

    let mut tree = Tree::new();
    let mut insert = |path: &str, kind| tree.insert(Path::new(path), kind, PLAIN).unwrap();
    insert(
        "host",
        Kind::File(Content::Range {
            file: Arc::new(File::open(&host).unwrap()),
            offset: 0,
            size: 700_001,
        }),
    );
    insert(
        "range",
        Kind::File(Content::Range {
            file: Arc::new(File::open(&host).unwrap()),
            offset: 3,
            size: 2,
        }),
    );
    insert("hole", Kind::File(Content::Hole(5000)));
    insert("empty", bytes(b""));
    insert("gone/file", bytes(b"gone"));
    insert("short", Kind::Symlink("s".repeat(59).into()));
    insert("long", Kind::Symlink("l".repeat(60).into()));
    insert("whiteout", Kind::WHITEOUT);
    insert(
        "device",
        Kind::BlockDevice {
            major: 259,
            minor: 70_000,
        },
    );
    insert("pipe", Kind::Fifo);
    let later = insert("later", Kind::File(Content::Later(4)));
    let file = tree.insert(odd, bytes(b"odd"), owned).unwrap();
    tree.link(Tree::ROOT, OsStr::new("again"), file).unwrap();
    tree.set_xattr(file, b"user.colour", b"brown").unwrap();
    tree.set_xattr(file, b"security.empty", b"").unwrap();
    tree.remove(Tree::ROOT, OsStr::new("gone"));
    let written = tree.write(&disk).unwrap();
    written.fill(later, 1, b"ok").unwrap();
    assert!(written.fill(later, 3, b"no").is_err());

    check(&disk);
    let reader = Reader::open(&disk).unwrap();
    let read = |path: &str| reader.read(Path::new(path)).unwrap();
    assert_eq!(read("host").unwrap(), long);
    assert_eq!(read("range").unwrap(), [3, 4]);
    assert_eq!(read("hole").unwrap(), [0; 5000]);
    assert_eq!(read("later").unwrap(), b"\0ok\0");
    assert_eq!(reader.read(odd).unwrap().unwrap(), b"odd");
    assert_eq!(
        (read("gone/file"), read("short"), read("host/below")),
        (None, None, None)
    );
    assert_eq!(
        reader.read_link(Path::new("long")).unwrap().unwrap(),
        [b'l'; 60]
    );
    let stat = e2fsprogs("debugfs", &["-R", "stat again"], &disk);
    for fact in [
        "04755",
        "100001",
        "70000",
        "Links: 2",
        "mtime: 0x00000000:00000015",
        "\"brown\"",
    ] {
        assert!(stat.contains(fact), "{fact} in {stat}");
    }
    assert!(e2fsprogs("debugfs", &["-R", "stat device"], &disk).contains("259:70000"));
}

#[test]
fn large_directories_and_files_are_sound() {
    let folder = tempfile::tempdir().unwrap();
    let disk = folder.path().join("disk");
    let mut tree = Tree::new();
    // One level of index, and two; together more inodes than a group has.
    for (directory, count, width) in [("one", 25_000, 5), ("two", 9_000, 250)] {
        for number in 0..count {
            tree.insert(
                Path::new(&format!("{directory}/é{number:0width$}")),
                Kind::Fifo,
                PLAIN,
            )
            .unwrap();
        }
    }
    tree.insert(Path::new("two/last/file"), bytes(b"last"), PLAIN)
        .unwrap();
    tree.insert(
        Path::new("large"),
        Kind::File(Content::Later(700 << 20)),
        PLAIN,
    )
    .unwrap();
    tree.write(&disk).unwrap();

    check(&disk);
    assert_eq!(
        Reader::open(&disk)
            .unwrap()
            .read(Path::new("two/last/file"))
            .unwrap()
            .unwrap(),
        b"last"
    );
}

#[test]
fn a_scratch_disk_has_the_room_asked_for_and_takes_none() {
    let folder = tempfile::tempdir().unwrap();
    let disk = folder.path().join("disk");
    for mebibytes in [0, 1, 119, 120, 121, 4096] {
        scratch(
            &disk,
            mebibytes << 20,
            &[("upper/home", Meta::new(0o700, 10001, 10001))],
        )
        .unwrap();
        check(&disk);
        let header = e2fsprogs("dumpe2fs", &["-h"], &disk);
        let free = header
            .lines()
            .find_map(|line| line.strip_prefix("Free blocks:"))
            .unwrap();
        assert!(
            (mebibytes * 256..mebibytes * 256 + 8).contains(&free.trim().parse().unwrap()),
            "{header}"
        );
        assert!(fs::metadata(&disk).unwrap().blocks() * 512 < 128 << 10);
    }
    assert!(matches!(
        scratch(&disk, u64::MAX, &[]),
        Err(Error::TooLarge { .. })
    ));
}

#[test]
fn what_ext4_cannot_hold_is_refused() {
    let mut tree = Tree::new();
    let file = tree.insert(Path::new("file"), bytes(b""), PLAIN).unwrap();
    for path in ["../up", "file/below", "nul\0", &"n".repeat(256), ""] {
        assert!(
            tree.insert(Path::new(path), Kind::Fifo, PLAIN).is_err(),
            "{path}"
        );
    }
    assert!(
        tree.link(Tree::ROOT, OsStr::new("loop"), Tree::ROOT)
            .is_err()
    );
    assert!(tree.set_xattr(file, b"user.large", &[0; 4096]).is_err());
}
