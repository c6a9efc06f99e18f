//! The manual is true: its examples run as they are written, its links lead somewhere, and the tests that it names exist.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::{Ran, User, entries, in_repository, random, write};

/// The shell example on a page that holds `text`.
pub fn example(page: &str, text: &str) -> String {
    let page = read_page(page);
    let mut examples = page
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0);
    let example = examples.find(|example| example.contains(text));
    example.unwrap().to_owned()
}

fn read_page(name: &str) -> String {
    fs::read_to_string(in_repository(format!("docs/{name}.md"))).unwrap()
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
fn a_command_of_the_users_own_sets_up() {
    let user = User::new();
    user.write("words", "b\na\n");
    let ran = follow(&user, &example("setup", "--setup-input"));
    assert_eq!(ran.stdout, "a\nb\n");
}

#[test]
fn a_home_is_kept_listed_and_removed() {
    let ran = follow(&User::new(), &example("homes", "--home"));
    assert!(
        ran.stdout.starts_with("today\nNAME") && ran.stdout.contains("removed"),
        "{ran:?}"
    );
}

#[test]
fn the_example_of_an_agents_file_is_one() {
    let (user, page) = (User::new(), read_page("agent-files"));
    let text = page.split("```toml\n").nth(1).unwrap().split("```").next();
    write(
        &user.path("config/doberman/agents/mine.toml"),
        text.unwrap(),
    );
    user.doberman(&["agent", "mine", "repo"])
        .refuses("set MY_AGENT_KEY");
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
    let steps = example("results", "doberman apply --check");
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

#[test]
fn edits_go_both_ways_while_a_session_runs() {
    let user = User::new();
    user.write("Makefile", "fix:\n\techo fixed >notes");
    let steps = example("results", "doberman sync");
    let ran = follow(&user, &format!("cd repo\n{steps}"));
    assert!(ran.stdout.ends_with("fixed\nLooks right.\n"), "{ran:?}");
}

/// Every test of the repository, as the parts of its file's path and then its function.
fn all_tests() -> Vec<Vec<String>> {
    let root = in_repository("");
    let mut tests = Vec::new();
    for file in files(&root, &["rs", "py"]) {
        let module = file.strip_prefix(&root).unwrap().with_extension("");
        let module: Vec<String> = module
            .iter()
            .map(|part| part.display().to_string())
            .collect();
        for function in test_functions(&fs::read_to_string(&file).unwrap()) {
            tests.push([module.clone(), vec![function]].concat());
        }
    }
    tests
}

fn files(directory: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in entries(directory) {
        if extensions
            .iter()
            .any(|it| path.extension() == Some(it.as_ref()))
        {
            found.push(path);
        } else if !path.ends_with("target") && !path.ends_with(".git") {
            found.extend(files(&path, extensions));
        }
    }
    found
}

fn test_functions(source: &str) -> Vec<String> {
    let mut functions = Vec::new();
    let mut is_marked = false;
    for line in source.lines().map(str::trim) {
        is_marked |= line == "#[test]" || line.starts_with("#[tokio::test");
        let line = line.trim_start_matches("async ");
        is_marked |= line.starts_with("def test_");
        let signature = line.strip_prefix("fn ").or(line.strip_prefix("def "));
        if is_marked && let Some(signature) = signature {
            functions.push(signature.split_once('(').unwrap().0.to_owned());
            is_marked = false;
        }
    }
    functions
}

/// Whether `name`, as in `file::function`, is one of the tests. It may leave out parts of the path.
fn is_test(name: &str, tests: &[Vec<String>]) -> bool {
    // The inline module `tests` is no part of a file's path.
    let wanted: Vec<&str> = name.split("::").filter(|part| *part != "tests").collect();
    tests.iter().any(|test| {
        let is_same_function = test.last().map(String::as_str) == wanted.last().copied();
        let mut parts = test.iter().map(|part| part.replace('-', "_"));
        is_same_function && wanted.iter().all(|step| parts.any(|part| part == *step))
    })
}

#[test]
fn every_test_that_the_threat_model_names_exists() {
    let tests = all_tests();
    let page = read_page("threat-model");
    let in_backticks = page.split('`').skip(1).step_by(2);
    let names: Vec<&str> = in_backticks
        .filter(|code| looks_like_a_test(code))
        .collect();
    assert!(!names.is_empty());
    let missing: Vec<_> = names.iter().filter(|name| !is_test(name, &tests)).collect();
    assert!(missing.is_empty(), "{missing:#?}");

    assert!(is_test("manual::a_refusal_becomes_a_profile", &tests));
    assert!(!is_test("harness::a_refusal_becomes_a_profile", &tests));
    assert!(!is_test("manual::follow", &tests));
}

/// Not a type's method, and not an IPv6 address.
fn looks_like_a_test(code: &str) -> bool {
    let Some((file, function)) = code.rsplit_once("::") else {
        return false;
    };
    function.contains('_') && !file.contains(char::is_uppercase)
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let mut broken = Vec::new();
    let mut pages = files(&in_repository("docs"), &["md"]);
    pages.extend(["README.md", "CONTRIBUTING.md"].map(in_repository));
    for page in pages {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = match &found[1] {
                "" => page.clone(),
                path => page.parent().unwrap().join(path),
            };
            let has_heading = |anchor: &str| anchors(&target).contains(&anchor.to_owned());
            if !target.exists() || found.get(2).is_some_and(|it| !has_heading(it.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// As GitHub makes them from a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase();
        let is_kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
        words.replace(' ', "-").chars().filter(is_kept).collect()
    };
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}
