use std::os::unix::fs::MetadataExt;

use super::super::base;
use super::super::inspect::Inspector;
use super::super::sources::Lister;
use super::*;

/// Enough to be worth caching.
const BULK: &str = "seq 300000 > bulk";

fn base_inode(capture: &Capture) -> u64 {
    assert_eq!(capture.disks.len(), 2);
    fs::metadata(&capture.disks[0]).unwrap().ino()
}

#[test]
fn a_small_change_reuses_the_base_and_a_large_one_replaces_it() {
    let host = Host::new(&format!(
        "{BULK}; mkdir -p gone/deep kept; touch gone/deep/file kept/file; echo one > kept/edited"
    ));
    let first = host.capture("");
    host.shell("rm -r gone; echo two > kept/edited; touch new");
    let second = host.capture("");
    assert_eq!(base_inode(&second), base_inode(&first));
    assert_eq!(host.inside(&second, LIST), "kept/edited new\n");
    let whiteout = run(Command::new("/sbin/debugfs")
        .args(["-R", "stat /tree/source/gone"])
        .arg(&second.disks[1]));
    assert!(whiteout.contains("character special"), "{whiteout}");

    host.shell("seq 400000 > bulk");
    let third = host.capture("");
    assert_eq!(host.inside(&third, LIST), "\n");
    assert_eq!(third.read("kept/edited".as_ref()).unwrap(), b"two\n");
    assert_eq!(
        first.read("kept/edited".as_ref()).unwrap(),
        b"one\n",
        "a live session keeps its own base"
    );
}

#[test]
fn a_change_that_keeps_size_and_mtime_is_never_missed() {
    let host = Host::new(BULK);
    let file = host.path("repo/file");
    let write = |content: &[u8]| {
        fs::write(&file, content).unwrap();
        fs::File::open(&file)
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
    };
    for round in 0..5_u8 {
        let _ = fs::remove_dir_all(host.path("store"));
        for content in [[round, 0], [round, 1]] {
            write(&content);
            assert_eq!(host.capture("").read("file".as_ref()).unwrap(), content);
        }
    }
}

#[test]
fn the_cache_never_holds_a_secret() {
    let (small, large, renamed) = (secret(), secret(), secret());
    let host = Host::new(&format!(
        "git init -q; git config core.compression 0; echo API_TOKEN={small} > .env; git add .env; git commit -qm one
         (echo API_TOKEN={large}; seq 1000000) > large.dump; {BULK}; echo {renamed} > notes"
    ));
    let profile = "secrets.paths = ['*.dump']";
    let assert_absent = |value: &str| {
        assert_eq!(
            host.shell(&format!("grep -rl {value} ../store || true")),
            ""
        )
    };
    for script in ["true", "git gc -q; rm -rf ../store"] {
        host.shell(script);
        let capture = host.capture(profile);
        assert_eq!(
            sealed_paths(&capture),
            ["/workspace/source/.env", "/workspace/source/large.dump"]
        );
        assert_eq!(base_inode(&host.capture(profile)), base_inode(&capture));
        assert_absent(&small);
        assert_absent(&large);
    }
    host.shell("mv notes notes.dump");
    assert!(!disks_hold(&host.capture(profile).disks, &renamed));
    assert_absent(&renamed);
}

#[test]
fn a_file_that_changes_after_it_was_listed_is_not_stored() {
    let value = secret();
    let host = Host::new("printf '%50s' '' > .env");
    let profile = Profile::default();
    let boundary = host.boundary("repo").unwrap();
    let mut lister = Lister::new(&profile, &Dirs::from_env().unwrap(), &boundary);
    lister.add_files(None).unwrap();
    let mut records = lister.finish().records;
    host.shell(&format!("printf '%50s' 'API_TOKEN={value}' > .env"));
    let disk = host.path("disk");
    base::build(&mut records, &Inspector::new(&profile).unwrap(), &disk).unwrap();
    let record = records.iter().find(|record| record.path.ends_with(".env"));
    assert!(!record.unwrap().outcome.enters());
    assert!(!disks_hold(&[disk], &value));
}

#[test]
fn a_damaged_base_is_built_again() {
    let host = Host::new(BULK);
    let disk = host.capture("").disks.remove(0);
    host.shell(&format!(
        "chmod u+w {0}; printf %9999s | dd of={0} conv=notrunc status=none",
        disk.display()
    ));
    assert_eq!(
        host.capture("").read("bulk".as_ref()).unwrap(),
        fs::read(host.path("repo/bulk")).unwrap()
    );
}

#[test]
fn no_piece_of_a_large_file_is_written_before_its_verdict() {
    let host = Host::new(&format!(
        "seq 1000000 > clean; (cat clean; echo https://user:{}@example.com/) > late",
        secret()
    ));
    let profile = Profile::default();
    let boundary = host.boundary("repo").unwrap();
    let mut lister = Lister::new(&profile, &Dirs::from_env().unwrap(), &boundary);
    lister.add_files(None).unwrap();
    let records = lister.finish().records;
    let written = |name: &str| {
        let record = records.iter().find(|record| record.path.ends_with(name));
        let mut written = Vec::new();
        let inspector = Inspector::new(&profile).unwrap();
        inspector
            .copy_if_clean(&[record.unwrap()], &mut Vec::new(), &mut |_, piece| {
                written.extend_from_slice(piece.bytes());
                Ok(())
            })
            .unwrap();
        written
    };
    assert!(written("late").is_empty());
    assert!(written("clean") == fs::read(host.path("repo/clean")).unwrap());
}
