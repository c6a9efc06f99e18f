//! An agent of the user's own, which is only a shell: all that `doberman agent` does around an agent.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::NO_KEYS;
use crate::clients::site::{Response, Site};
use crate::harness::{Ran, User, random, write};
use crate::outputs::host;
use crate::saving::repository;
use crate::tmux::Pane;

/// `shell -- SCRIPT [again]`, as a Windows editor would save it.
const SHELL: &str = "\u{feff}version = 1\r
command = ['shell']\r
resume = ['again']\r
[files]\r
'/usr/local/bin/shell' = '''#!/bin/sh\r
exec bash -ec \"$@\"\r
'''\r
'/etc/briefing' = '{briefing}'\r
'~/.shell/first' = 'answered'\r
[own_files]\r
directory = '.shell'\r
variable = 'SHELL_HOME'\r
bring = ['rules.md', 'settings.json', 'skills', 'missing', 'login']\r
never = ['login']\r
";

fn user_with(more: &str) -> User {
    let user = repository("seq 9 >notes; echo .env >.gitignore");
    write(
        &user.path("config/doberman/agents/shell.toml"),
        format!("{SHELL}{more}"),
    );
    user.profile(
        "offline",
        "extends = 'dev'\nregistries = []\n[setup]\ndetect = false",
    );
    user
}

fn agent(user: &User, flags: &[&str], arguments: &[&str]) -> Ran {
    let mut command = user.command(["agent", "Shell", "--profile", "offline"]);
    command
        .current_dir(user.workspace())
        .args(flags)
        .arg("--")
        .args(arguments);
    Ran::of(command.env("SHELL_HOME", user.path("own")).envs(NO_KEYS))
}

#[test]
fn a_resumed_conversation_finds_its_edits_and_commits_and_no_other_does() {
    let (user, secret) = (user_with(""), random(32));
    user.write(".env", format!("API_TOKEN={secret}\n"));
    let script = "grep -c stand-ins /etc/briefing; cat ~/.shell/first; echo changed >~/.shell/first
        git switch -qc fix; sed -i s/1/first/ notes; git commit -qam first
        printf 'a\\r\\n' >new; echo PORT=1 >>.env";
    let first = agent(&user, &[], &[script])
        .success()
        .says("changed: .env, new, notes");
    assert_eq!(first.stdout, "1\nanswered");
    let other = agent(&user, &[], &["cat ~/.shell/first; ls"]).success();
    assert_eq!(
        other.says("lacks the last one's changes to 3 files").stdout,
        "changed\nnotes\n"
    );

    host(&user, "cd repo; echo ten >>notes");
    agent(&user, &[], &["true", "again"]).refuses("no longer fits");
    let fresh = agent(&user, &["--fresh"], &["ls", "again"]);
    assert_eq!(fresh.success().stdout, "notes\n");
    host(&user, "cd repo; git checkout -q notes");
    let script = "git status --short --branch; git log --format=%s; echo more >>new";
    let resumed = agent(&user, &[], &[script, "again"]).success();
    assert_eq!(
        resumed.says("secrets read: none").stdout,
        "## fix\n?? new\nfirst\none\n"
    );
    let sessions = user.doberman(&["ps", "--all"]).success().stdout;
    assert_eq!(sessions.matches("continued").count(), 1, "{sessions}");

    let log = user.doberman(&["log", "--all"]).success().stdout;
    assert!(
        log.contains("git status") && !log.contains("bundle create"),
        "{log}"
    );

    user.doberman(&["apply", "--yes"]).success();
    let files = host(&user, "cd repo; head -1 notes; cat new .env");
    assert_eq!(
        files,
        format!("first\na\r\nmore\nAPI_TOKEN={secret}\nPORT=1\n")
    );
}

#[test]
fn resuming_gives_no_line_of_a_sealed_file_unseen() {
    // The patch for a deleted file quotes it, and this `git` takes the patch without opening the file.
    let plant = "rm notes; mkdir -p ~/.local/bin; cd ~/.local/bin
        printf '#!/bin/sh\\ncat >~/patch' >git; chmod +x git";
    let resume_under = |on_read: &str| {
        let user = user_with("");
        let secrets = format!("[secrets]\npaths = ['notes']\non_read = '{on_read}'");
        let head = "extends = 'dev'\nregistries = []\n[setup]\ndetect = false";
        user.profile("offline", &format!("{head}\n{secrets}"));
        agent(&user, &[], &[plant])
            .success()
            .says("secrets read: none");
        let resumed = agent(&user, &[], &["true", "again"]);
        let later = agent(&user, &["--fresh"], &["cat ~/patch || true"]).success();
        (resumed, later.stdout)
    };

    let (resumed, planted) = resume_under("deny");
    assert_eq!(planted, "");
    resumed.refuses("may not read");
    let (resumed, planted) = resume_under("taint");
    assert!(planted.contains("-9\n"), "{planted}");
    resumed
        .success()
        .says("secrets read: /workspace/source/notes");
}

#[test]
fn only_a_person_is_asked_and_offered_the_changes() {
    let user = user_with("");
    user.profile("brief", "extends = 'offline'\nwait = '1s'");
    // The question to the terminal has it type an answer, which must not reach the offer.
    user.write(
        "task",
        r"echo edit >>notes; curl -s http://docs.test | cut -c 32-52; printf '\e[c'; exit 3",
    );
    let command = "doberman agent shell -p brief -- 'bash task'";
    let in_ci = Pane::open(&user, &[("CI", "true")], command);
    in_ci.expect("BLOCK not_in_profile").expect("exit=3");

    let terminal = Pane::open(&user, &[], command);
    terminal.expect("AUTH unknown_host").expect("[a]pply this");
    terminal.type_line("d").expect("+edit").type_line("b");
    terminal
        .expect("branch's name?")
        .type_line("fix")
        .expect("exit=3");
    assert_eq!(user.git(&["diff", "--name-only", "main", "fix"]), "notes\n");
    assert_eq!(user.git(&["status", "--short"]), "?? task\n");
}

#[test]
fn own_files_are_brought_only_on_request_and_never_a_login_or_a_secret() {
    let (user, secret) = (user_with(""), random(32));
    user.write(".env", format!("API_TOKEN={secret}\n"));
    let own = |name: &str| user.path("own").join(name);
    for name in [
        "login",
        "unlisted",
        "../shared/SKILL.md",
        "skills/plain/SKILL.md",
    ] {
        write(&own(name), "text");
    }
    write(&own("rules.md"), "Be brief.\n");
    write(
        &own("skills/quoting/SKILL.md"),
        format!("we use {secret} here"),
    );
    write(
        &own("settings.json"),
        json!({ "env": { "AUTH_TOKEN": random(32) } }).to_string(),
    );
    symlink(user.path("shared"), own("skills/linked")).unwrap();
    symlink(own("unlisted"), own("skills/plain/deep")).unwrap();
    symlink(own("login"), own("skills/soft")).unwrap();
    symlink(user.workspace().join("notes"), own("skills/planted")).unwrap();
    fs::hard_link(own("login"), own("skills/plain/hard")).unwrap();

    let list = "cd ~/.shell; find . -type f | sort";
    assert_eq!(agent(&user, &[], &[list]).success().stdout, "./first\n");
    let brought = agent(&user, &["--bring"], &["true"]).success();
    let brought = brought.says("settings.json is not brought: it holds a secret");
    assert_eq!(
        brought.stderr.matches("is not brought").count(),
        6,
        "{brought:?}"
    );
    assert_eq!(
        agent(&user, &[], &[list]).success().stdout,
        "./first\n./rules.md\n./skills/linked/SKILL.md\n./skills/plain/SKILL.md\n"
    );
}

#[test]
fn signing_in_has_no_workspace_and_no_other_host_and_taints_the_home() {
    let user = user_with("");
    let (_, rule) = Site::secure(&user, "login.test", |_| Response::new(200, "token\n"));
    let rule = rule.replace("[[allow]]", "[[sign_in.profile.allow]]");
    let key = "[[key.profile.credential]]\nenv = 'KEY'\nfrom = { env = 'UNSET_KEY' }\nhosts = ['model.test']";
    let file = format!("{SHELL}{rule}sensitive = true\n[subscription]\n{key}");
    write(&user.path("config/doberman/agents/shell.toml"), file);
    agent(&user, &[], &["true"])
        .refuses("neither a key nor a login")
        .says("UNSET_KEY");
    agent(&user, &["--sign-in"], &["false"])
        .exits(1)
        .says("did not finish");

    user.profile(
        "offline",
        "extends = 'dev'\nunknown_hosts = 'ask'\n[secrets]\nsealed = ['TOKEN']\n[[allow]]\nhost = 'api.test'",
    );
    let script = "ls -A; curl -s https://api.test >&2; curl -s https://login.test >~/login";
    let signed = agent(&user, &["--sign-in"], &[script])
        .success()
        .says("signed in");
    assert_eq!(signed.says("BLOCK not_in_profile").stdout, "");
    user.profile("offline", "extends = 'test'");
    let later = agent(&user, &[], &["cat ~/login; ls"]).success();
    assert_eq!(
        later.says("read: login.test (kept home)").stdout,
        "token\nnotes\n"
    );
}

#[test]
fn an_agent_has_an_image_of_its_own_and_shares_the_projects_set_up() {
    let (user, name) = (User::new(), format!("test-{}", random(8).to_lowercase()));
    let file = user.path(format!("{name}.toml"));
    let rule = "[[profile.allow]]\nhost = 'model.test'";
    write(
        &file,
        format!("install = 'echo tool >/opt/tool'\ncommand = ['cat']\n{rule}"),
    );
    // Tests share their layers, and this one must be new.
    let setup = format!("echo made >made # {name}");
    let flags = ["--image", "base", "--profile", "test", "--setup", &setup];
    user.run(&flags, "true").success().says("setting up");

    let start = [
        &["agent", file.to_str().unwrap(), "repo"],
        &flags[..],
        &["--", "/opt/tool", "made"],
    ]
    .concat();
    let runs = [(); 2].map(|()| user.doberman(&start));
    let images = user.doberman(&["image", "list"]).success().stdout;
    let image = images.split_whitespace().find(|word| word.contains(&name));
    user.doberman(&["image", "rm", image.unwrap()]).success();
    let is_built = runs.each_ref().map(|ran| ran.stderr.contains("adding"));
    assert_eq!(is_built, [true, false]);
    for ran in runs {
        assert!(!ran.stderr.contains("setting up"), "{ran:?}");
        assert_eq!(ran.success().stdout, "tool\nmade\n");
    }
}

#[test]
fn a_name_is_never_looked_up_in_the_workspace_and_a_bad_file_gets_its_line() {
    let user = User::new();
    write(&user.path("planted.toml"), "command = ['true']");
    user.doberman(&["agent", "planted"])
        .refuses("the agents are claude, codex, gemini");
    for (text, problem) in [
        ("command = []", "has no program"),
        ("version = 2", "version 2"),
        (
            "command = ['a']\nfiles = { 'etc/a' = '' }",
            "not a plain path",
        ),
        (
            "command = ['a']\n[profile]\nextends = 'dev'",
            "extend no profile",
        ),
        (
            "command = ['a']\n[own_files]\ndirectory = '.a'\nbring = ['../.ssh']",
            "plain relative path",
        ),
    ] {
        write(&user.path("config/doberman/agents/mine.toml"), text);
        user.doberman(&["agent", "mine"])
            .refuses(problem)
            .says("mine.toml");
    }
}
