//! `doberman profile`, and how a profile reaches a run.

use std::fs;

use serde_json::json;

use crate::harness::{Ran, User, entries, write};

#[test]
fn a_new_profile_is_listed_shown_and_checked() {
    let user = User::new();
    let path = user
        .doberman(&["profile", "init", "mine", "--extends", "build"])
        .success()
        .stdout;
    assert_eq!(
        path.trim(),
        user.path("config/doberman/profiles/mine.toml")
            .to_str()
            .unwrap()
    );
    user.doberman(&["profile", "init", "mine"])
        .refuses("already");
    user.doberman(&["profile", "init", "review"])
        .refuses("already");

    let listed = user
        .doberman(&["profile", "list", "--json"])
        .success()
        .json();
    let names: Vec<_> = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|profile| &profile["name"])
        .collect();
    assert_eq!(names, ["review", "test", "build", "agent", "dev", "mine"]);
    write(
        &user.path("shown.toml"),
        user.doberman(&["profile", "show", "mine"]).success().stdout,
    );
    let show = |name| {
        user.doberman(&["profile", "show", "--json", name])
            .success()
            .json()
    };
    assert_eq!(show("shown.toml"), show("build"));

    user.doberman(&["profile", "check", "mine"]).success();
    user.profile("mine", "[[mount]]\nsource = 'missing'\ntarget = '/data'");
    user.doberman(&["profile", "check", "mine"])
        .refuses("profiles/missing");
}

#[test]
fn a_broken_profile_is_underlined_before_any_session_starts() {
    let user = User::new();
    user.profile("broken", "[limits]\nmemroy = '1GiB'");
    user.run(&["--profile", "broken"], "true")
        .refuses("memroy = '1GiB'")
        .says("^^^")
        .says("did you mean `memory`?");
    assert!(entries(&user.path("state/doberman/sessions")).is_empty());
}

#[test]
fn a_name_is_never_looked_up_in_the_current_directory() {
    let user = User::new();
    for name in ["local", "local.toml", "review", "review.toml"] {
        write(&user.path(name), "[[allow]]\nhost = 'example.com'");
    }
    user.doberman(&["profile", "show", "local"])
        .refuses("there is no profile named");
    let rules = |name| {
        user.doberman(&["profile", "show", "--json", name])
            .success()
            .json()["allow"]
            .clone()
    };
    assert_eq!(rules("review"), json!(null));
    assert_eq!(rules("./local")[0]["host"], "example.com");
}

#[test]
fn agent_needs_a_provider_key() {
    let user = User::new();
    let show = |key: &str| {
        let mut command = user.command(["profile", "show", "agent"]);
        command
            .envs(["ANTHROPIC_API_KEY", "CODEX_API_KEY", "OPENAI_API_KEY"].map(|name| (name, "")));
        Ran::of(command.env("GEMINI_API_KEY", key))
    };
    show("").refuses("none is set").says("GEMINI_API_KEY");
    let shown = show("a-dummy-key").success().stdout;
    assert!(
        shown.contains("googleapis")
            && !shown.contains("anthropic")
            && !shown.contains("a-dummy-key")
    );
}

#[test]
fn refusals_become_rules_that_parse() {
    let user = User::new();
    let script = "curl -s https://docs.example.test/a; curl -s -d x https://docs.example.test/b; curl -s http://plain.example.test/";
    user.run(&[], script);
    fs::write(
        user.path("suggested.toml"),
        user.doberman(&["profile", "suggest"]).success().stdout,
    )
    .unwrap();
    let profile = user
        .doberman(&["profile", "show", "--json", "suggested.toml"])
        .success()
        .json();
    let rules: Vec<_> = profile["allow"]
        .as_array()
        .unwrap()
        .iter()
        .map(|rule| json!([rule["host"], rule["port"], rule["methods"]]))
        .collect();
    assert_eq!(
        rules,
        [
            json!(["docs.example.test", 443, ["GET", "POST"]]),
            json!(["plain.example.test", 80, ["GET"]])
        ]
    );
}

#[test]
fn a_users_own_dev_profile_comes_before_the_built_in_one() {
    let user = User::new();
    let shown = || user.doberman(&["profile", "show", "dev"]).success().stdout;
    assert!(shown().contains("image = \"dev\""));
    user.doberman(&["profile", "init", "dev"]).success();
    assert!(shown().contains("image = \"base\""));
    let listed = user.doberman(&["profile", "list"]).success().stdout;
    assert_eq!(
        listed.lines().filter(|it| it.starts_with("dev ")).count(),
        1
    );

    user.profile("dev", "extends = 'dev'\n[limits]\ncpus = 7");
    assert!(shown().contains("image = \"dev\"") && shown().contains("cpus = 7"));
}
