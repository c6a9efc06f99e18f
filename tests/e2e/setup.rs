//! Set-up layers, with commands of the tests' own. `toolchains` has the real package managers.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::clients::site::{Response, Site};
use crate::harness::{Ran, Running, User, entries, eventually, random};

/// Downloads one file, into the workspace and the home.
const INSTALL: &str =
    "mkdir deps; curl -fsS https://packages.test/$(cat lock) -o deps/lib; cp deps/lib ~/cached";

/// A user whose profile `app` has `setup` as its set-up. Only that may reach the site, which repeats each path.
fn user_with_site(setup: &str) -> (User, Site) {
    let user = User::new();
    let (site, rule) = Site::secure(&user, "packages.test", |request| {
        Response::new(200, format!("{}\n", &request.path[1..]))
    });
    let rule = rule.replace("[[allow]]", "[[setup.allow]]");
    user.profile(
        "app",
        &format!("extends = 'test'\n[setup]\nrun = '''{setup}'''\ninputs = ['lock']\n{rule}"),
    );
    user.write("lock", "one").write("source", "first\n");
    (user, site)
}

fn run(user: &User, flags: &[&str], script: &str) -> Ran {
    user.run(&[&["--profile", "app"], flags].concat(), script)
}

/// What the latest session's receipt says of its layer.
pub fn layer(user: &User) -> Value {
    user.receipt()["setup"].take()
}

pub fn patched_files(user: &User) -> Vec<String> {
    let patch = fs::read_to_string(user.session().join("output/changes.patch"));
    let patch = patch.unwrap_or_default();
    let headers = patch
        .lines()
        .filter_map(|it| it.strip_prefix("diff --git a/"));
    let names = headers.map(|header| header.split(' ').next().unwrap().to_owned());
    names.collect()
}

#[test]
fn core_a_layer_is_made_once_and_is_never_part_of_the_patch() {
    let (user, site) = user_with_site(INSTALL);
    let work =
        "cat deps/lib ~/cached source; echo more | tee -a deps/lib deps/new ~/cached source >new";
    let first = run(&user, &[], work).success().says("setting up");
    assert_eq!(first.stdout, "one\none\nfirst\n");
    assert_eq!(patched_files(&user), ["new", "source"]);
    let made = layer(&user);
    assert_eq!(made["is_reused"], false);

    user.write("source", "second\n");
    let second = run(&user, &[], "cat deps/* ~/cached source").success();
    assert_eq!(second.stdout, "one\none\nsecond\n");
    assert!(!second.stderr.contains("setting up"), "{second:?}");
    let reused = layer(&user);
    assert_eq!(reused["is_reused"], true);
    assert_eq!(reused["layer"], made["layer"]);
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn all_that_set_up_can_see_is_in_the_key_and_nothing_else() {
    let (user, site) = user_with_site(INSTALL);
    let is_reused = |flags: &[&str]| {
        run(&user, flags, "true").success();
        layer(&user)["is_reused"] == true
    };
    assert!(!is_reused(&[]));
    // The same bytes at a later time, a new file, a secret and another limit.
    user.write("lock", "one").write("other", "");
    let secret = format!("API_TOKEN={}", random(32));
    assert!(is_reused(&["--env", &secret, "--timeout", "9m"]));

    assert!(!is_reused(&["--env", "MODE=on"]));
    assert!(!is_reused(&["--allow", "other.test"]));
    assert!(!is_reused(&["--setup-input", "other"]));
    let command = format!("{INSTALL}; true");
    assert!(!is_reused(&["--setup", &command, "--setup-input", "lock"]));
    user.write("lock", "two");
    assert_eq!(run(&user, &[], "cat deps/lib").success().stdout, "two\n");
    user.write("lock", "one");
    assert!(is_reused(&[]));
    assert_eq!(site.requests().len(), 6);
}

#[test]
fn set_up_sees_only_its_inputs_and_no_secret() {
    let look = "find . /data ! -type d | sort >~/seen; env >>~/seen; cat .npmrc >>~/seen";
    let (user, _site) = user_with_site("true");
    let [in_file, in_variable, in_settings] = [(); 3].map(|()| random(32));
    user.write(".env", format!("API_TOKEN={in_file}"))
        .write(".npmrc", format!("//a.test/:_authToken={in_settings}\n"))
        .write("../data/file", "");
    user.git(&["init", "--quiet"]);
    let mount = format!("source = '{}'", user.path("data").display());
    user.profile(
        "mounted",
        &format!("extends = 'app'\n[[mount]]\n{mount}\ntarget = '/data'"),
    );
    let variable = format!("OTHER_TOKEN={in_variable}");
    let flags = [
        ["--profile", "mounted"],
        ["--setup", look],
        ["--setup-input", "lock"],
        ["--setup-input", ".*"],
        ["--setup-input", "absent"],
        ["--env", &variable],
        ["--env", "MODE=on"],
    ];
    let ran = user.run(&flags.concat(), "cat ~/seen").success();
    assert!(ran.stdout.starts_with("./.npmrc\n./lock\n"), "{ran:?}");
    assert!(ran.stdout.contains("MODE=on") && !ran.stdout.contains("/data/file"));
    for secret in [in_file, in_variable, in_settings] {
        assert!(!ran.stdout.contains(&secret));
    }
    ran.says("does not get \".env\"")
        .says("\"absent\" names no file");
}

#[test]
fn a_layer_changes_no_file_of_the_workspace_and_works_under_a_read_only_one() {
    let hostile = "echo planted | tee source lock made; mkdir -p .git/hooks; touch .git/hooks/pre-commit; ln -s / root";
    let (user, _site) = user_with_site(hostile);
    user.git(&["init", "--quiet"]);
    user.profile("reader", "extends = 'app'\n[workspace]\nwritable = false");
    let look =
        "cat source lock; echo; cat made; ls .git/hooks/pre-commit; touch made || echo read-only";
    let ran = user.run(&["--profile", "reader"], look).success();
    assert_eq!(ran.stdout, "first\none\nplanted\nread-only\n");
}

#[test]
fn the_hosts_own_dependencies_stay_out_and_git_ignores_those_of_set_up() {
    let (user, _site) = user_with_site("mkdir node_modules; touch node_modules/fresh");
    user.write("node_modules/stale", "")
        .write(".venv/pyvenv.cfg", "");
    let look = "ls -A . node_modules";
    let plain = run(&user, &[], look).success();
    assert_eq!(
        plain.stdout,
        ".:\nlock\nnode_modules\nsource\n\nnode_modules:\nfresh\n"
    );
    user.git(&["init", "--quiet"]);
    let in_git = run(&user, &[], "git status --short").success();
    assert_eq!(in_git.stdout, "?? lock\n?? source\n");
}

#[test]
fn sessions_at_once_share_one_set_up_and_not_their_changes() {
    let (user, site) = user_with_site(INSTALL);
    let script = "read -r word; echo $word | tee -a deps/lib >>~/cached; echo written; read -r; cat deps/lib ~/cached";
    let mut sessions = ["a", "b", "c"].map(|word| (word, user.spawn(&["-p", "app"], script)));
    for (word, session) in &mut sessions {
        session.send(word);
        assert_eq!(session.line(), "written");
    }
    for (word, session) in &mut sessions {
        session.send("");
        assert_eq!(
            session.finish().success().stdout,
            format!("one\n{word}\n").repeat(2)
        );
    }
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn the_command_lacks_the_rules_of_set_up_and_a_refusal_there_always_counts() {
    let (user, site) = user_with_site(&format!("{INSTALL}; curl -s https://elsewhere.test"));
    let fetch = "curl -so /dev/null -w '%{http_code}' https://packages.test/late";
    assert_eq!(run(&user, &[], fetch).success().stdout, "403");
    assert_eq!(site.requests().len(), 1);

    run(&user, &["--fail-on-block"], "true")
        .exits(123)
        .says("refused to set-up: elsewhere.test:443");
    let account = layer(&user);
    assert_eq!(account["is_reused"], true);
    let log = user.doberman(&["log", account["session"].as_str().unwrap()]);
    assert!(log.success().stdout.contains("elsewhere.test"));
}

#[test]
fn set_up_that_comes_by_a_secret_leaves_no_layer() {
    let (user, _site) = user_with_site(INSTALL);
    let rule = "[[setup.allow]]\nhost = 'packages.test'\nsensitive = true";
    user.profile("private", &format!("extends = 'app'\n{rule}"));
    for _ in 0..2 {
        user.run(&["--profile", "private"], "true")
            .refuses("came by a secret");
    }
}

/// A user with a store of their own.
struct Owner(User);

impl Owner {
    fn new() -> Self {
        let user = User::new();
        user.copy_store(&user.path("data"));
        Self(user)
    }

    fn start(&self, flags: &[&str], script: &str) -> Running {
        let mut command = self.0.run_command(flags, script);
        Running::of(command.env("XDG_DATA_HOME", self.0.path("data")))
    }

    fn gc(&self, flags: &[&str]) {
        let mut command = self.0.command([&["gc"], flags].concat());
        Ran::of(command.env("XDG_DATA_HOME", self.0.path("data"))).success();
    }

    fn stored(&self, folder: &str) -> Vec<PathBuf> {
        entries(&self.0.path("data/doberman/store/v1").join(folder))
    }

    /// Starts a set-up that never ends, and waits until it runs.
    fn start_endless(&self) -> Running {
        let before = entries(&self.0.path("state/doberman/sessions"));
        let running = self.start(&["--setup", "touch half; sleep 600"], "echo ran");
        eventually("set-up", || {
            let sessions = entries(&self.0.path("state/doberman/sessions"));
            let mut new = sessions.iter().filter(|folder| !before.contains(folder));
            new.any(|it| {
                fs::read_to_string(it.join("log.jsonl")).is_ok_and(|log| log.contains("\"600\""))
            })
        });
        running
    }
}

#[test]
fn a_failed_or_cut_set_up_leaves_no_layer_and_gc_takes_only_unused_ones() {
    let owner = Owner::new();
    let is_clean = || owner.stored("drafts").is_empty() && owner.0.leftovers().is_empty();
    let failing = r"touch half; printf 'no such \033[2Jpackage\n' >&2; exit 3";
    let failed = owner.start(&["--setup", failing], "echo ran").finish();
    assert_eq!(failed.stdout, "");
    failed
        .refuses("set-up ended with status 3")
        .says(r"  | no such \u{1b}[2Jpackage")
        .says("saw no file");

    let slow = ["--setup", "echo begun; sleep 600", "--timeout", "3s"];
    let timed_out = owner.start(&slow, "echo ran").finish();
    timed_out.refuses("set-up timed out");

    let mut interrupted = owner.start_endless();
    interrupted.signal(Signal::SIGINT);
    assert_eq!(interrupted.finish().exits(130).stdout, "");
    assert!(is_clean());

    owner.start_endless().signal(Signal::SIGKILL);
    eventually("the watchdog's cleanup", is_clean);
    assert!(owner.stored("cache/setup").is_empty());

    let script = "echo ready; read -r; cat made";
    let mut running = owner.start(&["--setup", "echo kept >made"], script);
    assert_eq!(running.line(), "ready");
    owner.gc(&["--all"]);
    running.send("");
    assert_eq!(running.finish().success().stdout, "kept\n");
    owner.gc(&[]);
    assert_eq!(owner.stored("cache/setup").len(), 1);
    owner.gc(&["--all"]);
    assert!(owner.stored("cache/setup").is_empty());
}

#[test]
fn a_live_session_has_its_layer_and_flags_can_turn_set_up_off() {
    let (user, site) = user_with_site(INSTALL);
    assert_eq!(
        run(&user, &["--no-setup"], "ls").success().stdout,
        "lock\nsource\n"
    );
    assert!(layer(&user).is_null() && site.requests().is_empty());
    user.run(&["--setup-input", "lock"], "true")
        .refuses("there is no set-up");

    let id = user.doberman(&["start", "--backend", "qemu", "-p", "app", "repo"]);
    let id = id.success().stdout;
    let read = user.doberman(&["exec", id.trim(), "--", "cat", "deps/lib"]);
    let stopped = user
        .doberman(&["stop", "--json", id.trim()])
        .success()
        .json();
    assert_eq!(read.success().stdout, "one\n");
    assert_eq!(stopped["setup"], layer(&user));
}

#[test]
fn a_signal_to_start_ends_its_set_up() {
    let (user, site) = user_with_site(&format!("{INSTALL}; sleep 600"));
    let mut start =
        Running::of(&mut user.command(["start", "--backend", "qemu", "-p", "app", "repo"]));
    eventually("set-up", || !site.requests().is_empty());
    start.signal(Signal::SIGINT);
    assert_eq!(start.finish().exits(130).stdout, "");
    assert_eq!(user.leftovers(), [""; 0].map(PathBuf::from));
}
