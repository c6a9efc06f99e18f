//! Profiles as a user writes them.

mod agents;
mod errors;
mod inheritance;
mod ports;
mod remotes;
mod values;

use std::path::Path;

use doberman_profiles::{Profile, TEMPLATE, json_schema};

fn parse(text: &str) -> Profile {
    Profile::parse(text, Path::new("/profiles")).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// Takes the `#` off every line of the template that is a setting.
fn everything() -> String {
    let lines = TEMPLATE.lines().map(|line| {
        line.strip_prefix('#')
            .filter(|rest| !rest.starts_with(' '))
            .unwrap_or(line)
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn the_template_changes_nothing_and_shows_the_true_defaults() {
    assert_eq!(parse(TEMPLATE), parse(""));
    let (shown, default) = (parse(&everything()), Profile::default());
    assert_eq!(
        (shown.limits, shown.workspace),
        (default.limits, default.workspace)
    );
    assert_eq!(
        (shown.secrets, shown.output),
        (default.secrets, default.output)
    );
}

#[test]
fn a_shown_profile_means_the_same() {
    let profile = parse(&everything());
    assert_eq!(
        (
            profile.allow.len(),
            profile.credentials.len(),
            profile.mounts.len()
        ),
        (1, 1, 1)
    );
    assert_eq!(parse(&toml::to_string(&profile).unwrap()), profile);
}

#[test]
fn the_committed_schema_is_current() {
    let committed: serde_json::Value =
        serde_json::from_str(include_str!("../../profile.schema.json")).unwrap();
    assert!(
        committed == json_schema(),
        "run `doberman profile schema > profiles/profile.schema.json`"
    );
}

#[test]
fn the_manuals_examples_parse() {
    let manual = include_str!("../../../docs/profiles.md");
    let mut loader = doberman_profiles::Loader::default();
    loader.set_variables.insert("ANTHROPIC_API_KEY".to_owned());
    for example in manual.split("```toml\n").skip(1) {
        loader
            .parse(
                "example",
                example.split("```").next().unwrap(),
                Path::new("/"),
            )
            .unwrap();
    }
}
