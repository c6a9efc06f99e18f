//! `doberman log`, on logs that the gate's own writer made.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Stdio;

use doberman_log::{Event, Key, Log};
use nix::sys::stat::Mode;
use serde_json::json;

use crate::harness::{Ran, Running, User, random};

const HOSTILE: &str = "</bdi></a><img src=x onerror=\"document.title='broken'\"><script>document.title='broken'</script><!--\x1b[2J\n\u{202e}&amp;.env";

struct Story {
    user: User,
    path: PathBuf,
    log: Log,
    secret: String,
}

/// A session, still open, in which a secret file with a hostile name was read and then sent.
fn story() -> Story {
    let user = User::new();
    let path = user.path("state/doberman/sessions/20260101-000000-abcd/log.jsonl");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let key = Key::load_or_create(&user.path("state/doberman/key")).unwrap();
    let log = Log::create(&path, &key).unwrap();
    let secret = random(32);
    let fingerprint = key.fingerprint(secret.as_bytes());
    let exec = |pid: u32, parent: u32, argv: &[&str]| json!({ "event": "exec", "argv": argv, "pid": pid, "parent": parent, "refused": false });
    let egress = |pid: u32, mut fields: serde_json::Value| {
        let common = json!({ "event": "egress", "host": "api.test", "port": 443, "method": "POST", "path": "/<b>", "pid": pid, "program": "curl" });
        fields
            .as_object_mut()
            .unwrap()
            .extend(common.as_object().unwrap().clone());
        fields
    };
    let events = [
        json!({ "event": "start", "session": "abcd", "profile": "review", "workspace": HOSTILE, "backend": "qemu", "argv": ["bash", "task.sh"] }),
        exec(2, 1, &["bash", "task.sh"]),
        egress(2, json!({ "verdict": "PASS", "reason": "allowed" })),
        exec(3, 2, &["cat", HOSTILE]),
        json!({ "event": "read", "path": HOSTILE, "pid": 3, "program": "cat", "secret": "granted" }),
        json!({ "event": "taint", "via": "read", "source": HOSTILE, "cause": 5, "fingerprints": [fingerprint] }),
        exec(4, 2, &["curl", "-d", "hello", "https://api.test/"]),
        egress(
            4,
            json!({ "verdict": "AUTH", "reason": "tainted_session", "cause": 5, "source": HOSTILE, "id": "c0ffee00" }),
        ),
        egress(
            5,
            json!({ "verdict": "BLOCK", "reason": "secret_egress", "cause": 5, "source": HOSTILE, "fingerprint": fingerprint }),
        ),
        exec(5, 2, &["curl", "-d", "@copy", "https://api.test/"]),
    ];
    for event in events {
        log.record(serde_json::from_value(event).unwrap());
    }
    (0..20).for_each(|number| log.record(Event::read(format!("src/file{number}.rs"), 2)));
    Story {
        user,
        path,
        log,
        secret,
    }
}

fn closed_story() -> Story {
    let story = story();
    story.log.close().unwrap();
    story
}

#[test]
fn the_story_leaves_out_reads_and_keeps_names_as_text() {
    let Story { user, path, .. } = closed_story();
    let timeline = user.doberman(&["log"]).success().stdout;
    assert!(
        timeline.contains("BLOCK    POST api.test/<b> by curl (pid 5): secret_egress"),
        "{timeline}"
    );
    assert!(timeline.contains("and 20 ordinary reads") && !timeline.contains("file0"));
    assert!(!timeline.contains(['\x1b', '\u{202e}']) && timeline.lines().count() == 11);
    assert!(
        user.doberman(&["log", "abcd", "--all"])
            .success()
            .stdout
            .contains("file19")
    );

    let parse = |text: &str| {
        text.lines()
            .map(|line| line.parse().unwrap())
            .collect::<Vec<serde_json::Value>>()
    };
    let lines = user
        .doberman(&["log", "--json", path.to_str().unwrap()])
        .success()
        .stdout;
    assert_eq!(parse(&lines), parse(&fs::read_to_string(path).unwrap()));
}

#[test]
fn filters_choose_by_verdict_host_and_program() {
    let Story { user, .. } = closed_story();
    let chosen = |flags: &[&str]| -> Vec<u64> {
        let lines = user.doberman(&[&["log", "--json"], flags].concat());
        let seq = |line: &str| line.parse::<serde_json::Value>().unwrap()["seq"].as_u64();
        lines.success().stdout.lines().filter_map(seq).collect()
    };
    assert_eq!(chosen(&["--verdict", "BLOCK,auth"]), [8, 9]);
    assert_eq!(chosen(&["--host", "API.test"]), [3, 8, 9]);
    assert_eq!(chosen(&["--host", "*.test", "--verdict", "pass"]), [3]);
    assert_eq!(chosen(&["--host", "other.test"]), [0; 0]);
    assert_eq!(chosen(&["--program", "cat"]), [4, 5]);
    assert_eq!(
        chosen(&["--program", "/bin/curl", "--verdict", "block"]),
        [9]
    );
    let rows = user
        .doberman(&["log", "--program", "bash"])
        .success()
        .stdout;
    assert!(
        rows.contains("file19") && !rows.contains("SECRET"),
        "{rows}"
    );
    user.doberman(&["log", "--host", "https://api.test/"])
        .refuses("not a host name");
}

#[test]
fn what_is_not_a_log_is_refused() {
    let user = User::new();
    user.doberman(&["log"]).refuses("no session yet");
    user.doberman(&["log", "missing.jsonl"])
        .refuses("cannot read the log");
    user.write("notes", "hello\n")
        .doberman(&["log", "repo/notes"])
        .refuses("line 1");
    user.write("blob", vec![0; 2 << 20])
        .doberman(&["log", "repo/blob"])
        .refuses("line 1");
}

/// The ways to read the latest session's log.
const READERS: [&[&str]; 6] = [
    &["log"],
    &["log", "--follow"],
    &["log", "--html"],
    &["log", "verify"],
    &["log", "explain"],
    &["profile", "suggest"],
];

fn listed_sessions(user: &User) -> usize {
    let listed = user.doberman(&["ps", "--all", "--json"]).success().json();
    listed.as_array().unwrap().len()
}

#[test]
fn a_pipe_or_a_device_in_a_logs_place_is_refused_at_once() {
    let Story { user, path, .. } = closed_story();
    // As `--log repo/log` leaves it.
    let in_workspace = user.workspace().join("log");
    fs::rename(&path, &in_workspace).unwrap();
    symlink(&in_workspace, &path).unwrap();
    for reader in READERS {
        user.doberman(reader).success();
    }
    assert_eq!(listed_sessions(&user), 1);

    let assert_refused = || {
        for reader in READERS {
            user.doberman(reader).refuses("not a regular file");
        }
        assert_eq!(listed_sessions(&user), 0);
    };
    fs::remove_file(&in_workspace).unwrap();
    nix::unistd::mkfifo(&in_workspace, Mode::S_IRWXU).unwrap();
    assert_refused();
    fs::remove_file(&in_workspace).unwrap();
    symlink("/dev/zero", &in_workspace).unwrap();
    assert_refused();
}

#[test]
fn an_endless_line_is_given_up_within_a_small_memory() {
    const LINE_BYTES: u64 = 64 << 30;
    let Story { user, path, .. } = closed_story();
    // A hole takes no room on the disk.
    fs::File::create(path).unwrap().set_len(LINE_BYTES).unwrap();
    let capped = |arguments: &[&str]| {
        let mut shell = user.script("bash");
        shell.args(["-c", r#"ulimit -d 262144 && exec doberman "$@""#, "-"]);
        Ran::of(shell.args(arguments))
    };
    assert_eq!(
        capped(&["ps", "--all", "--json"]).success().json(),
        json!([])
    );
    capped(&["log"]).refuses("line 1");
    capped(&["log", "--html"]).refuses("line 1");
    capped(&["log", "explain"]).refuses("line 1");
    capped(&["log", "verify"]).exits(1);
}

#[test]
fn a_session_without_a_command_reads_the_same_in_the_timeline_and_on_the_page() {
    let Story { user, path, .. } = closed_story();
    let whole = fs::read_to_string(&path).unwrap();
    fs::write(path, whole.replacen(r#"["bash","task.sh"]"#, "[]", 1)).unwrap();
    let timeline = user.doberman(&["log"]).success().stdout;
    assert!(timeline.contains("start    no command in "), "{timeline}");
    let page = user.doberman(&["log", "--html"]).success().stdout;
    assert!(page.contains(">no command<"), "{page}");
}

/// Anyone can write a file that looks like a log, so even the fields that are ours count as foreign.
#[test]
fn no_text_of_a_forged_log_becomes_markup_or_drives_a_terminal() {
    let text = HOSTILE;
    let events = [
        json!({ "event": "open", "version": 1, "key": text, "nonce": text }),
        json!({ "event": "start", "session": text, "profile": text, "workspace": text, "backend": text, "argv": [text] }),
        json!({ "event": "exec", "argv": [text], "pid": 2, "parent": 1, "refused": false }),
        json!({ "event": "read", "path": text, "pid": 2, "program": text, "secret": "granted" }),
        json!({ "event": "taint", "via": "read", "source": text, "cause": 3, "fingerprints": [text] }),
        json!({
            "event": "egress", "host": text, "port": 1, "method": text, "path": text, "verdict": "AUTH",
            "reason": "tainted_session", "detail": text, "cause": 3, "source": text, "fingerprint": text,
            "id": text, "pid": 2, "program": text,
        }),
        json!({ "event": "failure", "request": 5, "host": text, "error": text }),
        json!({ "event": "answer", "id": text, "host": text, "port": 1, "method": text, "answer": "grant" }),
        json!({ "event": "credential", "env": text, "action": "revoked" }),
        json!({ "event": "exit", "status": 0, "reason": text }),
        json!({ "event": "cleanup", "errors": [text] }),
    ];
    let mut log = Vec::new();
    for (seq, mut event) in events.into_iter().enumerate() {
        event["seq"] = seq.into();
        event["time"] = "<img>\n\x1b".into();
        writeln!(log, "{event}").unwrap();
    }
    let user = User::new();
    user.write("forged.jsonl", log);
    let shown = |arguments: &[&str]| {
        let mut command = user.command(arguments);
        let shown = Ran::of(command.arg("repo/forged.jsonl")).success().stdout;
        assert!(!shown.contains(['\x1b', '\u{202e}']), "{shown:?}");
        shown
    };
    assert_eq!(shown(&["log", "--all"]).lines().count(), 11);
    assert_eq!(shown(&["log"]).lines().count(), 9);
    assert!(shown(&["log", "explain"]).contains("doberman approve"));
    let page = shown(&["log", "--html"]);
    assert!(page.contains("&lt;img src=x onerror=&quot;") && page.contains("&amp;amp;"));
    for markup in ["<img", "<script", "<!--", "onerror=\""] {
        assert!(!page.contains(markup), "{markup} in {page}");
    }
}

#[test]
fn follow_prints_events_as_they_come_and_ends_with_the_session() {
    let Story { user, log, .. } = story();
    let mut follower = Running::of(&mut user.command(["log", "--follow", "--all"]));
    while !follower.line().contains("file19") {}
    log.record(Event::read("late.rs", 2));
    assert!(follower.line().contains("late.rs"));
    log.close().unwrap();
    assert!(
        follower
            .finish()
            .success()
            .stdout
            .contains("end of the log")
    );
}

#[test]
fn verify_tells_whole_from_live_edited_and_cut() {
    let Story {
        user, path, log, ..
    } = story();
    let verify = |code| {
        user.doberman(&["log", "verify", "--json"])
            .exits(code)
            .json()
    };
    assert_eq!(verify(1)["status"], "live");
    let chain = log.close().unwrap();
    assert_eq!(
        verify(0),
        json!({ "status": "intact", "events": 32, "chain": chain })
    );

    let whole = fs::read_to_string(&path).unwrap();
    fs::write(&path, whole.replace("BLOCK", "PASS")).unwrap();
    assert!(
        user.doberman(&["log", "verify"])
            .exits(1)
            .stdout
            .starts_with("altered: line 10")
    );
    fs::write(
        &path,
        whole.split_inclusive('\n').take(9).collect::<String>(),
    )
    .unwrap();
    assert_eq!(verify(1)["status"], "unfinished");
    user.doberman(&["log"]).success().says("has no end");
}

#[test]
fn explain_names_the_read_and_both_commands() {
    let Story { user, path, .. } = closed_story();
    let story = |arguments: &[&str]| {
        let told = user
            .doberman(&[&["log", "explain", "--json"], arguments].concat())
            .success()
            .json();
        told["story"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["seq"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(story(&[]), [4, 5, 6, 9, 10]);
    assert_eq!(story(&["c0ffee00"]), [4, 5, 6, 7, 8]);
    assert_eq!(story(&[path.to_str().unwrap(), "3"]), [2, 3]);
    assert!(
        user.doberman(&["log", "explain", "8"])
            .success()
            .stdout
            .contains("doberman approve c0ffee00")
    );
    user.doberman(&["log", "explain", "2"])
        .refuses("no verdict");
}

#[test]
fn fingerprint_finds_a_value_from_stdin_and_never_repeats_it() {
    let Story { user, secret, .. } = closed_story();
    let events = |value: &str| {
        let mut command = user.command(["log", "fingerprint", "--json"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        write!(child.stdin.take().unwrap(), "{value}\r\n").unwrap();
        Ran::from(child.wait_with_output().unwrap())
            .success()
            .json()["events"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!((events(&secret), events("another value")), (2, 0));
    assert!(
        !user
            .doberman(&["log", "fingerprint", &secret])
            .refuses("no such session")
            .stderr
            .contains(&secret)
    );
    user.doberman(&["log", "fingerprint"]).refuses("empty");
}

#[test]
fn a_browser_shows_hostile_names_as_text_and_links_refusals_to_their_read() {
    let Story { user, .. } = closed_story();
    let page = user.doberman(&["log", "--html"]).success().stdout;
    assert!(page.contains("default-src 'none'"));
    // Without its policy, so that the escaping alone is under test, and the probe may run.
    let page = page.replace("Content-Security-Policy", "off");
    let probe = "<script>document.documentElement.textContent = JSON.stringify({
        title: document.title,
        intruders: document.querySelectorAll('img, script, .timeline b').length - 1,
        causes: [...document.querySelectorAll('.cause')].map(link => document.querySelector(link.hash).textContent.includes('<img src=x')),
        dangling: [...document.links].filter(link => !document.querySelector(link.hash)).length,
        indents: [...document.querySelectorAll('.tree div')].map(row => row.style.marginLeft),
    })</script>";
    fs::write(user.path("page.html"), page + probe).unwrap();

    let shown = Ran::of(user.browser().arg("--dump-dom").arg(user.path("page.html")))
        .success()
        .stdout;
    let found: serde_json::Value = shown[shown.find('{').unwrap()..=shown.rfind('}').unwrap()]
        .parse()
        .unwrap();
    let indents = ["0ch", "3ch", "3ch", "3ch"];
    assert_eq!(
        found,
        json!({ "title": "doberman session", "intruders": 0, "causes": [true, true], "dangling": 0, "indents": indents })
    );
}
