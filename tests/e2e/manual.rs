//! The manual's examples, run as they are written.

use std::fs;

use crate::harness::{Ran, User, in_repository, random, write};

/// The shell example on a page that holds `text`.
pub fn example(page: &str, text: &str) -> String {
    let page = fs::read_to_string(in_repository(format!("docs/{page}.md"))).unwrap();
    let mut examples = page
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0);
    examples
        .find(|example| example.contains(text))
        .unwrap()
        .to_owned()
}

fn follow(user: &User, script: &str) -> Ran {
    Ran::of(user.script("bash").args(["-ec", script])).success()
}

#[test]
fn the_log_tells_why_a_request_was_held() {
    let user = User::new();
    user.write(".env", format!("API_TOKEN={}", random(32)));
    let ran = follow(&user, &example("log", "log explain"));
    assert!(
        ran.stdout.contains("tainted_session") && ran.stdout.contains("intact"),
        "{ran:?}"
    );
    assert!(
        fs::read_to_string(user.path("report.html"))
            .unwrap()
            .contains("/workspace/source/.env")
    );
}

#[test]
fn a_refusal_becomes_a_profile() {
    let user = User::new();
    follow(&user, &example("profiles", "profile suggest"));
    assert!(
        fs::read_to_string(user.path("docs.toml"))
            .unwrap()
            .contains("docs.example.com")
    );
}

#[test]
fn an_image_is_built_used_and_removed() {
    let (user, name) = (User::new(), format!("test-{}", random(8).to_lowercase()));
    write(
        &user.path("set-up/greet"),
        "#!/bin/sh\necho hello from the image",
    );
    // The store is the developer's own, and may have an image of the example's name.
    let ran = follow(
        &user,
        &example("images", "greeter").replace("greeter", &name),
    );
    assert!(ran.stdout.contains("hello from the image"), "{ran:?}");
    assert!(
        !user
            .doberman(&["image", "list"])
            .success()
            .stdout
            .contains(&name)
    );
}

#[test]
fn a_detached_session_builds_and_hands_a_file_over() {
    let user = User::new();
    user.write(
        "Makefile",
        "all:\n\ttrue\ndocs:\n\techo pages >/workspace/output/report.html",
    );
    follow(&user, &example("sessions", "doberman start"));
    assert_eq!(
        fs::read_to_string(user.path("results/report.html")).unwrap(),
        "pages\n"
    );
}

#[test]
fn a_change_is_applied_only_after_a_yes_on_the_terminal() {
    let user = User::new();
    user.write("Makefile", "fix:\n\techo fixed >notes")
        .write("notes", "broken\n");
    let notes = || fs::read_to_string(user.workspace().join("notes")).unwrap();
    let steps = example("workspace", "doberman apply --check");
    let (reading, applying) = steps.trim_end().rsplit_once('\n').unwrap();
    let on_terminal = |answer| {
        format!("cd repo; echo {answer} | script --quiet --command '{applying}' /dev/null")
    };
    follow(&user, &format!("cd repo\n{reading}"));
    assert!(follow(&user, &on_terminal("n")).stdout.contains("[y/N]"));
    assert_eq!(notes(), "broken\n");
    follow(&user, &on_terminal("y"));
    assert_eq!(notes(), "fixed\n");
}
