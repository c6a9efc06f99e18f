//! What the built-in agents are granted.

use std::path::Path;

use doberman_profiles::{Access, Agent, Loader, Profile};

const AGENTS: [(&str, &str); 3] = [
    ("claude", "ANTHROPIC_API_KEY"),
    ("codex", "OPENAI_API_KEY"),
    ("gemini", "GEMINI_API_KEY"),
];

fn granted(agent: &str, access: Access, variable: &str, profile: &str) -> Option<Profile> {
    let mut loader = Loader::default();
    loader.set_variables.insert(variable.to_owned());
    let agent = Agent::find(agent, Path::new("/nowhere")).expect("a built-in agent");
    let setting = agent
        .setting(access, &loader, profile)
        .expect("a valid profile");
    setting.map(|setting| setting.profile)
}

#[test]
fn a_key_opens_one_host_and_only_for_inference() {
    for (agent, variable) in AGENTS {
        assert_eq!(granted(agent, Access::Key, "OTHER", "dev"), None);
        let profile = granted(agent, Access::Key, variable, "dev").unwrap();
        let ([rule], [credential]) = (&profile.allow[..], &profile.credentials[..]) else {
            panic!("{profile:?}")
        };
        assert!(rule.api.is_some() && credential.hosts == [rule.host.clone()]);
    }
}

#[test]
fn a_login_opens_no_whole_host_and_getting_one_taints() {
    for (agent, variable) in AGENTS {
        for access in [Access::SignIn, Access::Subscription] {
            let profile = granted(agent, access, variable, "dev").unwrap();
            let mut rules = profile.allow.iter();
            assert!(rules.all(|rule| rule.api.is_some() || !rule.paths.is_empty()));
            assert!(profile.credentials.is_empty());
            let taints = profile.allow.iter().any(|rule| rule.sensitive);
            let is_signing_in = access == Access::SignIn;
            assert_eq!(
                (taints, profile.registries.is_empty()),
                (is_signing_in, is_signing_in)
            );
        }
    }
}

#[test]
fn the_manuals_gateway_takes_the_place_of_the_provider() {
    let manual = include_str!("../../../docs/agents.md");
    let example = manual
        .split("```toml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, example.unwrap()).unwrap();
    let path = file.path().to_str().unwrap();
    let profile = granted("claude", Access::Key, "ANTHROPIC_API_KEY", path).unwrap();
    let hosts: Vec<_> = profile.allow.iter().map(|it| it.host.to_string()).collect();
    assert_eq!(hosts, ["models.example.com"]);
}
