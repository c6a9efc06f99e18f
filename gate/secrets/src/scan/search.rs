//! Applies the right readers to a text.

use std::ops::Range;

use super::file::{File, Kind};
use super::pairs::{self, Layout, Pair};
use super::values::{self, Naming, Trust};
use super::{Hit, shapes};
use crate::Secret;

/// The secrets in a file's text, in order.
pub(super) fn in_file(text: &[u8], file: &File) -> Vec<Hit> {
    let pairs = match file.kind {
        Kind::Env => pairs::on_each_line(text),
        Kind::Netrc => pairs::netrc(text),
        Kind::Pgpass => pairs::pgpass(text),
        Kind::Other | Kind::KeyStore => Vec::new(),
        _ => pairs::with_secret_names(text, Layout::Lines),
    };
    let mut hits = shapes::find(text, file.trust);
    if file.has_inline_tests && !hits.is_empty() {
        let tests = memchr::memmem::find_iter(text, b"#[cfg(test)]").find(|&start| {
            let next_line = text[start..]
                .split(|&byte| byte == b'\n')
                .nth(1)
                .unwrap_or_default()
                .trim_ascii();
            next_line.starts_with(b"mod ") && next_line.ends_with(b"{")
        });
        hits.retain(|hit| tests.is_none_or(|start| hit.place.start < start));
    }
    let mut named = Vec::new();
    for Pair { name, value, place } in pairs {
        let first = hits.partition_point(|hit| hit.place.start < place.start);
        let last = hits.partition_point(|hit| hit.place.start < place.end);
        for hit in &mut hits[first..last] {
            hit.secret = hit.secret.clone().named(&name);
            // A token's shape may end before the value does.
            if value.starts_with(hit.secret.expose())
                && value.iter().all(u8::is_ascii_graphic)
                && value == text[place.clone()]
            {
                hit.secret =
                    Secret::of_kind(&name, hit.secret.kind(), &value, hit.secret.public_prefix());
                hit.place.end = place.end;
            }
        }
        // Outside env files, a bare `key` or a name that says nothing is too common to trust.
        let is_candidate =
            file.kind == Kind::Env || values::naming(&name, Trust::Shared) == Naming::Secret;
        if first == last && is_candidate {
            let secrets = values::secrets_in_pair(&name, &value, file.trust);
            named.extend(secrets.into_iter().map(|secret| Hit {
                place: place.clone(),
                secret,
            }));
        }
    }
    hits.append(&mut named);
    if hits.is_empty() && file.kind == Kind::Bare {
        hits.extend(whole(text).filter(|hit| values::counts(hit.secret.expose(), Trust::Shared)));
    }
    hits.sort_by_key(|hit| hit.place.start);
    hits
}

/// For a file that the profile calls secret: whatever else in it could be a value.
pub(super) fn in_declared_file(text: &[u8]) -> Vec<Secret> {
    let assigned = in_file(
        text,
        &File {
            kind: Kind::Env,
            trust: Trust::Private,
            is_fixture: false,
            has_inline_tests: false,
        },
    );
    if assigned.is_empty()
        && pairs::on_each_line(text)
            .iter()
            .all(|pair| pair.value.len() < 2)
        && let Some(hit) = whole(text)
    {
        return vec![hit.secret];
    }
    let words = text.split(|byte| byte.is_ascii_whitespace() || b"\"',;=:".contains(byte));
    let is_key = memchr::memmem::find(text, super::keys::BEGIN.as_bytes()).is_some();
    let loose = words
        .filter(|word| !is_key && values::counts(word, Trust::Shared))
        .map(|word| Secret::new("value", word));
    assigned
        .into_iter()
        .map(|hit| hit.secret)
        .chain(loose)
        .collect()
}

/// A file that is one line.
fn whole(text: &[u8]) -> Option<Hit> {
    let value = Some(text.trim_ascii())
        .filter(|value| (1..=4096).contains(&value.len()) && !value.contains(&b'\n'))?;
    Some(Hit {
        place: 0..text.len(),
        secret: Secret::of_kind("content", "file-content", value, 0),
    })
}

/// The places in a log line that could hold a secret that no scan saw.
pub(crate) fn suspects(text: &[u8]) -> Vec<Range<usize>> {
    let mut places: Vec<_> = shapes::find(text, Trust::Logged)
        .into_iter()
        .map(|hit| hit.place)
        .collect();
    let pairs = pairs::with_secret_names(text, Layout::Inline).into_iter();
    places.extend(
        pairs
            .filter(|pair| values::naming(&pair.name, Trust::Logged) == Naming::Secret)
            .map(|pair| pair.place),
    );
    let lower = text.to_ascii_lowercase();
    for lead in [
        "bearer ",
        "signature=",
        "&sig=",
        "?sig=",
        "cookie: ",
        " -u ",
        " --user ",
    ] {
        for start in memchr::memmem::find_iter(&lower, lead).map(|at| at + lead.len()) {
            let ends: &[u8] = if lead.starts_with("cookie") {
                b"\"'\n"
            } else {
                b" &\"'\n"
            };
            let end = start
                + text[start..]
                    .iter()
                    .take_while(|byte| !ends.contains(byte))
                    .count();
            match (
                lead.starts_with(' '),
                memchr::memchr(b':', &text[start..end]),
            ) {
                (true, Some(colon)) => places.push(start + colon + 1..end),
                (true, None) => {}
                (false, _) => places.push(start..end),
            }
        }
    }
    places.retain(|place| !place.is_empty());
    places
}
