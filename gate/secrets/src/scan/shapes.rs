//! Secrets that any text can hold and that show what they are: provider tokens, private keys and
//! passwords in URLs. One pass over literal prefixes finds the candidates.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use data_encoding::BASE64URL_NOPAD;

use super::rules::{RULES, Token};
use super::values::{self, Trust};
use super::{Hit, keys};
use crate::Secret;
use crate::words::{is_pattern, is_wordlike};

/// Every token has at least this many characters after its prefix. Checking that spares most regexes.
const SHORTEST_REST: usize = 16;
const LONGEST_AUTHORITY: usize = 512;

enum Shape {
    Token(&'static Token),
    PrivateKey,
    Url,
}

static PREFIXES: LazyLock<(AhoCorasick, Vec<Shape>)> = LazyLock::new(|| {
    let tokens = (RULES.tokens.iter()).flat_map(|token| {
        token
            .prefixes
            .iter()
            .map(move |prefix| (prefix.as_str(), Shape::Token(token)))
    });
    let others = [
        (keys::BEGIN, Shape::PrivateKey),
        ("://", Shape::Url),
        (":\\/\\/", Shape::Url),
    ];
    let (prefixes, shapes): (Vec<_>, Vec<_>) = tokens.chain(others).unzip();
    let finder = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .kind(Some(AhoCorasickKind::DFA))
        .build(prefixes);
    (finder.expect("a few short patterns"), shapes)
});

/// The secrets in `text`, in order.
pub(super) fn find(text: &[u8], trust: Trust) -> Vec<Hit> {
    let (finder, shapes) = &*PREFIXES;
    let mut hits: Vec<Hit> = Vec::new();
    for prefix in finder.find_iter(text) {
        if hits
            .last()
            .is_some_and(|last| prefix.start() < last.place.end)
        {
            continue;
        }
        hits.extend(match shapes[prefix.pattern()] {
            Shape::Token(rule) => token(text, prefix.range(), rule, trust),
            Shape::PrivateKey => private_key(text, prefix.start()),
            Shape::Url => url_password(text, prefix.end(), trust),
        });
    }
    hits
}

/// The kind and public prefix of a value that is one token or key.
pub(crate) fn classify(value: &[u8]) -> Option<(&'static str, usize)> {
    let hit = find(value, Trust::Logged).into_iter().next()?;
    let is_whole = hit.secret.expose() == value || keys::pem(value).is_some();
    is_whole.then(|| (hit.secret.kind(), hit.secret.public_prefix()))
}

fn token(text: &[u8], prefix: Range<usize>, rule: &'static Token, trust: Trust) -> Option<Hit> {
    let (before, after) = (&text[..prefix.start], &text[prefix.end..]);
    let follows_escape = matches!(before, [.., b'\\', b'n' | b't' | b'r'] | [.., b'%', _, _]);
    let inside_word = before
        .last()
        .is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'+');
    let is_token_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./+".contains(byte);
    // A log line may glue a token to anything, as in `-pTOKEN`.
    if (inside_word && !follows_escape && trust != Trust::Logged)
        || !after.get(..SHORTEST_REST)?.iter().all(is_token_byte)
    {
        return None;
    }
    let captures = rule.rest().captures(after)?;
    let part = captures.get(1).or(captures.get(0))?;
    let place = prefix.end + part.start()..prefix.end + part.end();
    let value = &text[prefix.start..place.end];
    let part = part.as_bytes();
    let is_sample = values::is_placeholder(part)
        || is_pattern(part)
        || is_wordlike(part)
        || is_sample_jwt(value);
    if is_sample && trust != Trust::Logged {
        return None;
    }
    let secret = Secret::of_kind(&rule.kind, &rule.kind, value, place.start - prefix.start);
    Some(Hit { place, secret })
}

/// The tokens that tutorials and RFCs print.
fn is_sample_jwt(value: &[u8]) -> bool {
    let claims = value
        .split(|&byte| byte == b'.')
        .nth(1)
        .and_then(|claims| BASE64URL_NOPAD.decode(claims).ok());
    claims.is_some_and(|claims| {
        let claims = String::from_utf8_lossy(&claims);
        claims.contains("\"John Doe\"") || claims.contains("\"iss\":\"joe\"")
    })
}

fn private_key(text: &[u8], start: usize) -> Option<Hit> {
    let pem = keys::pem(&text[start..])?;
    let secret = Secret::of_kind("private-key", "private-key", &pem.normal, pem.body.start);
    Some(Hit {
        place: start + pem.body.start..start + pem.body.end,
        secret,
    })
}

/// The `user:password` of the URL whose authority begins at `start`.
pub(super) fn userinfo(text: &[u8], start: usize) -> Option<Range<usize>> {
    let ends = |byte: &u8| !byte.is_ascii_graphic() || b"/\"`\\".contains(byte);
    let length = text[start..]
        .iter()
        .take(LONGEST_AUTHORITY)
        .take_while(|byte| !ends(byte))
        .count();
    let at = memchr::memrchr(b'@', &text[start..start + length])?;
    let user = text[start..start + at].split(|&byte| byte == b':').next()?;
    // In `http://host:80?to=a@b` the sign belongs to the query.
    let after_user = text
        .get(start + user.len() + 1..start + at)
        .unwrap_or_default();
    let port = after_user
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let is_port = port > 0
        && after_user
            .get(port)
            .is_some_and(|byte| b"?,".contains(byte));
    (!is_port && !user.iter().any(|byte| b"?#,'<".contains(byte))).then_some(start..start + at)
}

fn url_password(text: &[u8], start: usize, trust: Trust) -> Option<Hit> {
    let userinfo = userinfo(text, start)?;
    let colon = memchr::memchr(b':', &text[userinfo.clone()]).map(|colon| start + colon);
    let user = start..colon.unwrap_or(userinfo.end);
    let password = colon
        .map(|colon| colon + 1..userinfo.end)
        .filter(|password| !password.is_empty());
    // A token may stand in the user's place, alone or with a dummy password.
    let place = match password.filter(|password| &text[password.clone()] != b"x-oauth-basic") {
        Some(password) if values::counts(&text[password.clone()], trust) => password,
        None if values::is_random(&text[user.clone()]) && trust != Trust::Shared => user,
        _ => return None,
    };
    let value = &text[place.clone()];
    let (kind, public_prefix) = classify(value).unwrap_or(("url-password", 0));
    Some(Hit {
        secret: Secret::of_kind(kind, kind, value, public_prefix),
        place,
    })
}
