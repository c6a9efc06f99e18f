//! What was released keeps working. `tests/release/README.md` says how the fixtures were made.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use doberman_log::{Entry, Reason};
use serde_json::Value;

use crate::harness::{Ran, User, backend, entries, in_repository, write};
use crate::outputs::host;

/// Where the released sessions ran.
const RELEASED_ROOT: &str = "/tmp/doberman-release";
/// The released session that made changes.
const SESSION: &str = "20261225-172457959-8ef8e2";
/// The `agent` profile has a provider's rule only if its key is set.
const PROVIDER_KEYS: [&str; 4] = [
    "ANTHROPIC_API_KEY",
    "CODEX_API_KEY",
    "GEMINI_API_KEY",
    "OPENAI_API_KEY",
];

fn fixture(name: &str) -> PathBuf {
    in_repository("tests/release").join(name)
}

fn read_fixture(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

/// A user who has the release's sessions, key, profile and pins, and has just upgraded.
struct Upgraded {
    user: User,
    /// What stands for [`RELEASED_ROOT`].
    root: String,
}

impl Upgraded {
    fn new() -> Self {
        let user = User::new();
        let copy = |name: &str, to: &str| {
            fs::create_dir_all(user.path(to)).unwrap();
            Ran::of(user.program("cp").arg("-R").arg(fixture(name)).arg(to)).success();
        };
        copy("sessions", "state/doberman");
        copy("workspace/.", "repo");
        copy("profiles/every-key.toml", "config/doberman/profiles");

        let key = user.path("state/doberman/key");
        write(&key, format!("doberman-key-v1:{}\n", "00".repeat(32)));
        fs::set_permissions(key, fs::Permissions::from_mode(0o600)).unwrap();

        fs::create_dir(user.path("data")).unwrap();
        let mut tar = user.program("tar");
        tar.args(["--no-same-owner", "-C", "data", "-xf"]);
        Ran::of(tar.arg(fixture("store.tar.gz"))).success();

        // The record names the workspace and the output by their absolute paths.
        let root = user.path("").canonicalize().unwrap().display().to_string();
        let record = user.path(format!("state/doberman/sessions/{SESSION}/changes.json"));
        let released = fs::read_to_string(&record).unwrap();
        fs::write(record, released.replace(RELEASED_ROOT, &root)).unwrap();
        Self { user, root }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.user.command(arguments);
        command.env("XDG_DATA_HOME", self.user.path("data"));
        command
    }

    fn succeeds(&self, arguments: &[&str]) -> String {
        Ran::of(&mut self.command(arguments)).success().stdout
    }
}

/// Where `now` lacks or has changed a part of `released`. Only objects may have grown.
fn differences(released: &Value, now: &Value, place: &str) -> Vec<String> {
    match (released, now) {
        (Value::Object(released), Value::Object(now)) => released
            .iter()
            .flat_map(|(key, value)| match now.get(key) {
                Some(now) => differences(value, now, &format!("{place}.{key}")),
                None => vec![format!("{place}.{key} is gone")],
            })
            .collect(),
        (Value::Array(released), Value::Array(now)) if released.len() == now.len() => released
            .iter()
            .zip(now)
            .flat_map(|(released, now)| differences(released, now, &format!("{place}[]")))
            .collect(),
        _ if released == now => Vec::new(),
        _ => vec![format!("{place} was {released}, and is {now}")],
    }
}

#[track_caller]
fn assert_keeps(released: &Value, now: &Value, name: &str) {
    let differences = differences(released, now, name);
    assert!(differences.is_empty(), "{differences:#?}");
}

/// The lines of a released tour that a new one lacks.
fn lost_fields<'tour>(released: &'tour str, now: &str) -> Vec<&'tour str> {
    let now: BTreeSet<&str> = now.lines().collect();
    let is_kept = |field: &str| match field.strip_suffix("null") {
        Some(of_any_type) => now.iter().any(|line| line.starts_with(of_any_type)),
        None => now.contains(field),
    };
    released.lines().filter(|field| !is_kept(field)).collect()
}

#[track_caller]
fn assert_tour_keeps_fields(user: &User, part: &str) {
    let now = Ran::of(user.script(fixture("tour")).arg(part)).success();
    let released = read_fixture(&format!("fields/{part}.tsv"));
    let lost = lost_fields(&released, &now.stdout);
    assert!(lost.is_empty(), "gone, or of another type: {lost:#?}");
}

/// For the test that runs `doberman verify --json`, which is too slow to run twice.
#[track_caller]
pub fn assert_verify_keeps_its_fields(report: &Value) {
    let user = User::new();
    write(&user.path("answer.json"), report.to_string());
    assert_tour_keeps_fields(&user, "verify");
}

#[test]
fn the_comparisons_allow_only_additions() {
    let compare = |now: &str| {
        let released = serde_json::json!({ "list": [{ "key": 1 }] });
        differences(&released, &now.parse().unwrap(), "").len()
    };
    assert_eq!(compare(r#"{"list": [{"key": 1, "new": 2}], "new": 3}"#), 0);
    for broken in ["[]", "[{}]", r#"[{"key": "1"}]"#, r#"[{"key": 1}, 2]"#] {
        assert_eq!(compare(&format!(r#"{{"list": {broken}}}"#)), 1, "{broken}");
    }

    let released = "ps\t.id\tstring\nps\t.pid\tnull";
    let grown = "ps\t.id\tstring\nps\t.new\tarray\nps\t.pid\tnumber";
    assert!(lost_fields(released, grown).is_empty());
    assert_eq!(
        lost_fields(released, "ps\t.id\tnull\nps\t.pids\tnull").len(),
        2
    );
}

#[test]
fn every_command_flag_and_alias_is_still_accepted() {
    let user = User::new();
    // The words before `--help` are parsed first, and nothing is run.
    let parse = |words: &str| Ran::of(user.command(words.split(' ')).arg("--help"));
    let flags = read_fixture("flags.txt");
    let refused: Vec<&str> = flags
        .lines()
        .filter(|words| parse(words).code != Some(0))
        .collect();
    assert!(refused.is_empty(), "{refused:#?}");

    for wrong in [
        "never",
        "run --never",
        "run --cold=word",
        "run --profile",
        "run --backend=never",
        "stop word word",
    ] {
        parse(wrong).exits(125);
    }
}

#[test]
fn every_reason_code_is_still_known() {
    for code in read_fixture("reasons.txt").lines() {
        let reason: Reason = serde_json::from_value(code.into()).unwrap();
        assert_eq!(reason.code(), code);
    }
}

#[test]
fn the_action_keeps_its_inputs_and_outputs() {
    let user = User::new();
    let to_json =
        "import json, sys, yaml; json.dump(yaml.safe_load(open(sys.argv[1])), sys.stdout)";
    let mut python = user.program("/usr/bin/python3");
    python
        .args(["-c", to_json])
        .arg(in_repository("action.yml"));
    let now = Ran::of(&mut python).success().json();
    let released: Value = read_fixture("action.json").parse().unwrap();
    assert_keeps(&released, &now, "action");
    for (name, input) in now["inputs"].as_object().unwrap() {
        let was_required = &released["inputs"][name]["required"];
        assert!(input["required"] != true || was_required == true, "{name}");
    }
}

#[test]
fn old_profiles_sessions_and_pins_give_the_same_answers() {
    let upgraded = Upgraded::new();
    let stdin = upgraded.user.path("stdin");
    write(&stdin, "example\n");
    let answers = entries(&fixture("answers"));
    assert!(!answers.is_empty());
    for file in answers {
        let released: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
        let arguments = released["arguments"].as_array().unwrap();
        let arguments: Vec<&str> = arguments.iter().filter_map(Value::as_str).collect();
        let mut command = upgraded.command(&arguments);
        command.envs(PROVIDER_KEYS.map(|name| (name, "x")));
        command.stdin(fs::File::open(&stdin).unwrap());
        let now = Ran::of(&mut command).success().stdout;
        let now = now.replace(&upgraded.root, RELEASED_ROOT).parse().unwrap();
        assert_keeps(&released["answer"], &now, &arguments.join(" "));
    }
}

#[test]
fn old_logs_are_read_whole() {
    let upgraded = Upgraded::new();
    let sessions = entries(&fixture("sessions"));
    assert!(!sessions.is_empty());
    for session in sessions {
        let log = fs::read_to_string(session.join("log.jsonl")).unwrap();
        for line in log.lines() {
            let mut written: Value = line.parse().unwrap();
            written.as_object_mut().unwrap().remove("chain");
            let read: Entry = serde_json::from_str(line).unwrap();
            assert_keeps(&written, &serde_json::to_value(read).unwrap(), line);
        }
        let id = session.file_name().unwrap().to_str().unwrap();
        assert_eq!(upgraded.succeeds(&["log", "--json", id]), log);
        let timeline = upgraded.succeeds(&["log", "--all", id]);
        assert_eq!(timeline.lines().count(), log.lines().count());
        let page = upgraded.succeeds(&["log", "--html", id]);
        assert!(page.contains(r#"class="sound""#), "{page}");
    }
}

#[test]
fn an_old_patch_is_applied() {
    let upgraded = Upgraded::new();
    upgraded.succeeds(&["apply", "--yes", SESSION]);
    let file = |name: &str| upgraded.user.workspace().join(name);
    assert_eq!(
        entries(&upgraded.user.workspace()),
        ["after", "binary", "link", "notes", "tool"].map(file)
    );
    let read = |name| fs::read_to_string(file(name)).unwrap();
    assert_eq!(read("after"), read_fixture("workspace/before"));
    assert_eq!(read("binary"), "\0\x01\x02");
    assert_eq!(read("notes"), "one\n2\nthree\n");
    assert_eq!(fs::read_link(file("link")).unwrap(), PathBuf::from("notes"));
    Ran::of(&mut upgraded.user.program(file("tool"))).success();
}

#[test]
fn an_old_session_is_shown_merged_and_kept_until_it_is_applied() {
    let upgraded = Upgraded::new();
    let user = &upgraded.user;
    let patch = read_fixture(&format!("sessions/{SESSION}/output/changes.patch"));
    assert_eq!(upgraded.succeeds(&["diff", SESSION]), patch);
    upgraded.succeeds(&["gc", "--sessions", "0s"]);
    assert!(upgraded.succeeds(&["ps", "--all"]).ends_with("unapplied\n"));

    // Its folder has no originals, so git must have them.
    host(
        user,
        "cd repo; git init -q; git add .; git commit -qm one; echo four >> notes",
    );
    upgraded.succeeds(&["apply", "--merge", "--yes", SESSION]);
    assert_eq!(host(user, "cat repo/notes"), "one\n2\nthree\nfour\n");
    assert!(
        upgraded
            .succeeds(&["ps", "--all"])
            .ends_with("partly applied\n")
    );
}

#[test]
fn an_old_pin_runs() {
    let upgraded = Upgraded::new();
    // The kernel is too large for a fixture.
    upgraded
        .user
        .doberman(&["image", "pull", "kernel"])
        .success();
    upgraded.user.copy_store(&upgraded.user.path("data"));
    let mut run = upgraded.command(&["run", "--cold", "--backend", &backend()]);
    run.args(["--image", "greeter", "repo", "--", "/bin/greet"]);
    assert_eq!(Ran::of(&mut run).success().stdout, "hello\n");
}

#[test]
fn the_commands_of_a_session_its_log_and_its_receipt_keep_their_fields() {
    assert_tour_keeps_fields(&User::new(), "session");
}

#[test]
fn profile_and_gc_keep_their_fields() {
    assert_tour_keeps_fields(&User::new(), "host");
}

#[test]
fn the_image_commands_keep_their_fields() {
    assert_tour_keeps_fields(&User::new(), "images");
    assert_tour_keeps_fields(&User::new(), "build");
}

#[test]
fn the_demo_keeps_its_fields() {
    assert_tour_keeps_fields(&User::new(), "demo");
}
