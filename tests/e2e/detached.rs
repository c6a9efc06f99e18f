//! Sessions for orchestrators: `start`, `exec`, `cp`, `stop` and the library.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::harness::{BINARY, Ran, Running, User, eventually, random};

/// Stops the session, should its test fail.
struct Started<'a>(&'a User, String);

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.0.doberman(&["stop", &self.1]);
    }
}

fn start<'a>(user: &'a User, flags: &[&str]) -> Started<'a> {
    Started(
        user,
        user.doberman(&[&["start", "repo"], flags].concat())
            .success()
            .stdout
            .trim()
            .to_owned(),
    )
}

#[test]
fn execs_share_one_guest_and_one_taint() {
    let (user, secret) = (User::new(), random(32));
    user.write(".env", format!("API_KEY={secret}\n"));
    let Started(_, id) = &start(&user, &["--allow", "allowed.test"]);
    let exec = |script: &str| user.command(["exec", id, "--", "bash", "-c", script]);
    assert_eq!(user.doberman(&["ps", "--json"]).json()[0]["session"], *id);
    assert_eq!(
        fs::metadata(user.path("state/doberman/run"))
            .unwrap()
            .mode()
            & 0o777,
        0o700
    );

    let mut waiting = Running::of(&mut exec(
        "echo waiting; read word; echo $word; curl -s https://allowed.test; exit 9",
    ));
    assert_eq!(waiting.line(), "waiting");
    Ran::of(&mut exec(
        "cp .env /workspace/output/copy; echo note >/workspace/output/note; (sleep 600 &)",
    ))
    .success();
    waiting.send("hello");
    assert_eq!(waiting.line(), "hello");
    assert!(waiting.finish().exits(9).stdout.contains("tainted_session"));
    Ran::of(&mut exec("pgrep sleep")).success();
    user.doberman(&["exec", id, "--", "no-such-tool"])
        .exits(127);

    let held = user.doberman(&["approve", "--json"]).success().json();
    assert_eq!(
        [&held[0]["program"], &held[0]["source"]],
        ["curl", "/workspace/source/.env"]
    );
    user.doberman(&["approve", "--refuse", held[0]["id"].as_str().unwrap()])
        .success();
    user.doberman(&["approve", "unknown"])
        .refuses("nothing is held");

    user.doberman(&["cp", id, "/workspace/output/note", "taken"])
        .success();
    user.doberman(&["cp", id, "/workspace/output/copy", "taken"])
        .exits(1);
    assert_eq!(
        fs::read_to_string(user.path("taken/note")).unwrap(),
        "note\n"
    );
    assert!(!user.path("taken/copy").exists());

    let report = user
        .doberman(&["stop", "--json", "--fail-on-block", id])
        .exits(123)
        .json();
    assert_eq!(
        report["secrets_read"],
        serde_json::json!(["/workspace/source/.env"])
    );
    assert!(
        Path::new(report["output"].as_str().unwrap())
            .join("receipt.json")
            .exists()
    );
    assert_eq!(user.leftovers().len(), 0);
    user.doberman(&["exec", id, "--", "true"])
        .refuses("no running session");
    assert_eq!(
        user.doberman(&["ps", "--all", "--json"]).json()[0]["pid"],
        serde_json::Value::Null
    );
}

#[test]
fn the_timeout_ends_a_detached_session() {
    let user = User::new();
    let Started(_, id) = &start(&user, &["--timeout", "10s"]);
    user.doberman(&["exec", id, "--", "sleep", "600"])
        .exits(124);
    eventually("cleanup", || user.leftovers().is_empty());
    assert_eq!(user.events("exit")[0]["reason"], "timeout");
}

#[test]
fn a_start_that_fails_says_why() {
    User::new()
        .doberman(&["start", "nowhere"])
        .refuses("nowhere");
}

#[test]
fn the_librarys_example_runs() {
    let user = User::new();
    user.write("only file", "");
    // `cargo test` builds the examples, unless it is given `--test`.
    let example = Path::new(BINARY)
        .with_file_name("examples")
        .join("orchestrate");
    let ran = Ran::of(user.program(example).args([BINARY, "repo", "results"])).success();
    assert_eq!(
        ran.stdout,
        "the workload's uid is 10001\ncopied results/files.txt\nsecrets read: 0\n"
    );
    assert_eq!(
        fs::read_to_string(user.path("results/files.txt")).unwrap(),
        "only file\n"
    );
}
