//! Checks the names of secrets that a profile uses against those that exist.

use std::collections::BTreeSet;

use doberman_host::one_line;
use doberman_profiles::Profile;
use doberman_secrets::Secret;

/// More names than these would crowd the error.
const NAMES_SHOWN: usize = 20;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("{place} names the secret {name:?}, and there is none of that name")]
pub struct UnknownSecret {
    place: String,
    name: String,
    #[help]
    known: String,
}

/// `known` are the secrets of today's files and of the session's variables.
pub fn check_secret_names(profile: &Profile, known: &[Secret]) -> Result<(), UnknownSecret> {
    let of_rules = profile.allow.iter();
    let of_rules = of_rules.map(|rule| (format!("the rule for {}", rule.host), &rule.secrets));
    let sealed = (
        "`sealed` under [secrets]".to_owned(),
        &profile.secrets.sealed,
    );
    let published = ("[published]".to_owned(), &profile.published.secrets);
    for (place, names) in of_rules.chain([sealed, published]) {
        let is_unknown = |name: &&String| !known.iter().any(|secret| secret.is_called(name));
        if let Some(name) = names.iter().find(is_unknown) {
            return Err(UnknownSecret {
                place,
                name: name.clone(),
                known: list(known),
            });
        }
    }
    Ok(())
}

fn list(known: &[Secret]) -> String {
    let names: BTreeSet<_> = known.iter().map(|secret| one_line(secret.name())).collect();
    if names.is_empty() {
        return "the scan found no secret; a key that is in no file is a [[credential]]".to_owned();
    }
    let shown: Vec<_> = names.iter().take(NAMES_SHOWN).map(String::as_str).collect();
    let more = if names.len() > NAMES_SHOWN {
        ", …"
    } else {
        ""
    };
    format!(
        "these exist: {}{more}; `doberman scan` shows their files",
        shown.join(", ")
    )
}
