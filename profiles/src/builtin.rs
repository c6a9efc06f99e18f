//! The profiles that ship in the binary.

use crate::{Credential, CredentialSource, Error, Profile, Rule, VariableName};

pub(crate) const AGENT: &str = "agent";
/// The first release had no such profile, so a user's own of this name comes first.
pub(crate) const DEV: &str = "dev";

pub(crate) const PROFILES: [(&str, &str); 5] = [
    ("review", include_str!("../builtin/review.toml")),
    ("test", include_str!("../builtin/test.toml")),
    ("build", include_str!("../builtin/build.toml")),
    (AGENT, include_str!("../builtin/agent.toml")),
    (DEV, include_str!("../builtin/dev.toml")),
];

pub(crate) fn text(name: &str) -> Option<&'static str> {
    PROFILES
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, text)| *text)
}

/// Takes out of `profile`, which is or extends `agent`, the providers whose keys are not set.
///
/// What the extending profile changed stays: its own credentials, and the rules that they or it need.
pub(crate) fn keep_providers_in_use(
    profile: &mut Profile,
    agent: &Profile,
    is_set: impl Fn(&VariableName) -> bool,
) -> Result<(), Error> {
    drop_unset_keys(profile, &agent.credentials, is_set);
    if profile.credentials.is_empty() {
        let variables: Vec<&str> = agent
            .credentials
            .iter()
            .map(|credential| credential.env.as_str())
            .collect();
        return Err(Error::NoProviderKey {
            profile: profile.name.clone(),
            variables: variables.join(", "),
        });
    }
    close_hosts_without_key(profile, &agent.allow);
    Ok(())
}

/// Takes out those of the `optional` credentials whose variable the host lacks.
pub(crate) fn drop_unset_keys(
    profile: &mut Profile,
    optional: &[Credential],
    is_set: impl Fn(&VariableName) -> bool,
) {
    let lacks_key = |credential: &Credential| matches!(&credential.from, CredentialSource::Env(name) if !is_set(name));
    profile
        .credentials
        .retain(|credential| !(optional.contains(credential) && lacks_key(credential)));
}

/// Takes out those of the `optional` rules whose host has no credential, and would so take anyone's.
pub(crate) fn close_hosts_without_key(profile: &mut Profile, optional: &[Rule]) {
    let hosts: Vec<_> = profile
        .credentials
        .iter()
        .flat_map(|credential| &credential.hosts)
        .collect();
    profile.allow.retain(|rule| {
        !optional.contains(rule) || hosts.iter().any(|host| host.overlaps(&rule.host))
    });
}
