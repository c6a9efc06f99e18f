//! Files that are made to stall or break a reader.

use std::path::Path;

use doberman_secrets::{Finding, Scanner, Tracking};

use super::forms::FORMS;
use super::sealed;
use crate::synthetic::{ALPHANUMERIC, Random};

const PATHS: [&str; 9] = [
    ".env",
    "a.yaml",
    "a.xml",
    "a.py",
    "a.csv",
    ".netrc",
    ".npmrc",
    "a.key",
    "a.tfstate",
];

/// Work that grew with the square of these would not end.
#[test]
fn a_token_is_found_after_a_megabyte_that_opens_values_and_closes_none() {
    let [token, ..] = Random(14).kinds();
    for (path, unit) in [
        ("a.yaml", "password="),
        ("a.yaml", "password=“"),
        ("a.yaml", "a: {"),
        ("a.yaml", "curl -u "),
        ("a.xml", "<a b=\""),
        ("a.py", "auth("),
        ("a.py", "eyJ-"),
        ("a.py", "-----BEGIN PRIVATE KEY-----"),
        (".netrc", "password \""),
    ] {
        let content = format!("{}\n {token}\n", unit.repeat(1_000_000 / unit.len()));
        let file = sealed(path, &content, Tracking::Untracked).unwrap();
        assert!(
            file.secrets
                .iter()
                .any(|secret| secret.expose() == token.as_bytes()),
            "{unit}"
        );
    }
}

#[test]
fn no_form_makes_a_reader_fail_when_it_is_cut_short_or_spliced() {
    let mut random = Random(13);
    let value = random.text(ALPHANUMERIC, 32);
    let mut sealed_count = 0;
    for (_, form, _) in FORMS {
        let form = form.replacen("@@", &value, 1);
        for cut in 0..form.len() {
            let other = FORMS[random.below(FORMS.len())].1;
            let spliced = format!("{}{}", &form[..cut], &other[random.below(other.len())..]);
            for (path, text) in PATHS
                .iter()
                .flat_map(|path| [(path, &form[..cut]), (path, &spliced)])
            {
                let finding =
                    Scanner::default().scan(Path::new(path), text.as_bytes(), Tracking::Tracked);
                sealed_count += usize::from(!matches!(finding, Finding::Clean));
            }
        }
    }
    assert!(sealed_count > 1000);
}
