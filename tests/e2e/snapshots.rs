//! Starting from a snapshot costs no safety, and the store stays sound.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::harness::{Ran, Running, User, entries, random};

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn files_named(directory: &Path, name: &str) -> Vec<PathBuf> {
    let inside = |path: PathBuf| {
        if path.is_dir() {
            files_named(&path, name)
        } else {
            Vec::from_iter(path.ends_with(name).then_some(path))
        }
    };
    entries(directory).into_iter().flat_map(inside).collect()
}

fn damage(file: &Path) {
    fs::set_permissions(file, fs::Permissions::from_mode(0o644)).unwrap();
    fs::File::options()
        .write(true)
        .open(file)
        .unwrap()
        .write_all_at(&[0xa5; 4096], 4096)
        .unwrap();
}

#[test]
fn core_each_restore_has_its_own_randomness_and_the_right_time() {
    let user = User::new();
    let restore = || {
        let before = now();
        let stdout = user
            .run(&[], "printf '%(%s)T '; echo $SRANDOM$SRANDOM$SRANDOM")
            .success()
            .stdout;
        let (time, random) = stdout.split_once(' ').unwrap();
        assert!((before..=now()).contains(&time.parse().unwrap()), "{time}");
        assert_eq!(user.receipt()["start"], "snapshot");
        random.to_owned()
    };
    // Enough of them to meet the race in which Firecracker loses the first call to a restored guest.
    let numbers: std::collections::HashSet<_> = std::iter::repeat_with(restore).take(6).collect();
    assert_eq!(numbers.len(), 6);
}

#[test]
fn the_clock_catches_up_after_the_host_has_slept() {
    let user = User::new();
    let offset = user.path("offset");
    fs::write(&offset, "+0\n").unwrap();
    // As over a sleep, the launcher's wall clock jumps and no other clock does.
    let mut command = user.run_command(
        &["--timeout", "1m"],
        "late=$((EPOCHSECONDS + 7000)); echo; until [ $EPOCHSECONDS -gt $late ]; do sleep 0.2; done",
    );
    command
        .env(
            "LD_PRELOAD",
            "/usr/lib/x86_64-linux-gnu/faketime/libfaketimeMT.so.1",
        )
        .env("FAKETIME_TIMESTAMP_FILE", &offset);
    command.envs(
        [
            "FAKETIME_NO_CACHE",
            "FAKETIME_DONT_FAKE_MONOTONIC",
            "NO_FAKE_STAT",
        ]
        .map(|name| (name, "1")),
    );
    let mut running = Running::of(command.env("FAKETIME_FORCE_MONOTONIC_FIX", "0"));
    running.line();
    fs::write(&offset, "+2h\n").unwrap();
    running.finish().success();
}

/// One test, since each step needs a store of its own and a boot.
#[test]
fn a_store_survives_races_damage_and_change() {
    let (user, secret) = (User::new(), random(32));
    user.write(".env", format!("API_KEY={secret}\n"))
        .profile("small", "[limits]\ncpus = 1\nmemory = \"128MiB\"");
    let data = user.path("data");
    user.copy_store(&data);
    let command = |script: &str| {
        let mut command = user.run_command(&["--profile", "small"], script);
        command.env("XDG_DATA_HOME", &data);
        command
    };
    let boots = |ran: Ran| ran.success().stderr.contains("booting once");

    // Two first runs at once make one snapshot, and neither it nor a cached disk learns a secret.
    let first = [(); 2].map(|()| Running::of(&mut command("cat .env | tee ~/kept")));
    assert_eq!(
        first
            .map(|mut running| usize::from(boots(running.finish())))
            .iter()
            .sum::<usize>(),
        1
    );
    let [memory] = &files_named(&data, "memory")[..] else {
        panic!("not one snapshot")
    };
    Ran::of(user.program("grep").args(["-rqF", &secret]).arg(&data)).exits(1);

    // A live session's snapshot outlasts the harshest trim, and holds nothing of the earlier sessions.
    let mut live = Running::of(&mut command("ls ~/kept; echo $?; read"));
    assert_eq!(live.line(), "2");
    Ran::of(user.command(["gc", "--all"]).env("XDG_DATA_HOME", &data)).success();
    live.send("");
    assert!(!boots(live.finish()) && memory.exists());

    damage(memory);
    assert!(boots(Ran::of(&mut command("true"))));

    // Another build of the VMM gets another snapshot.
    let qemu = Ran::of(
        user.program("sh")
            .args(["-c", "command -v qemu-system-x86_64"]),
    )
    .success()
    .stdout;
    let qemu = Path::new(qemu.trim()).canonicalize().unwrap();
    crate::harness::write(
        &user.path("vmm/bin/qemu-system-x86_64"),
        [fs::read(&qemu).unwrap(), vec![0]].concat(),
    );
    fs::set_permissions(
        user.path("vmm/bin/qemu-system-x86_64"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    fs::set_permissions(user.path("."), fs::Permissions::from_mode(0o755)).unwrap();
    for part in ["lib", "share"] {
        std::os::unix::fs::symlink(
            qemu.parent().unwrap().with_file_name(part),
            user.path("vmm").join(part),
        )
        .unwrap();
    }
    assert!(boots(Ran::of(
        command("true").env("PATH", user.path("vmm/bin"))
    )));

    Ran::of(user.command(["gc", "--all"]).env("XDG_DATA_HOME", &data)).success();
    assert_eq!(files_named(&data, "memory").len(), 0);

    for disk in &files_named(&data, "root.ext4") {
        damage(disk);
    }
    Ran::of(&mut command("true")).refuses("base");
    assert_eq!(user.leftovers().len(), 0);
}
