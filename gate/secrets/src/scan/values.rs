//! Whether a name and its value make a secret.

use data_encoding::BASE64;

use super::rules::RULES;
use super::{keys, shapes};
use crate::Secret;
use crate::words::{is_ordinary, is_pattern, is_text, is_wordlike, variety};

/// How much a value's surroundings already say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    /// Code, templates and general configuration: a value must look generated.
    Shared,
    /// A place made for secrets: anything but a placeholder counts.
    Private,
    /// Text for the log, where removing too much costs little: everything counts.
    Logged,
}

/// The lower-case words of `API_KEY`, `apiKey` or `api-key2`.
pub(super) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len() + 4);
    let mut previous = ' ';
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphanumeric() {
            letter.to_ascii_lowercase()
        } else {
            ' '
        });
        previous = letter;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

#[derive(PartialEq, Eq)]
pub(super) enum Naming {
    Secret,
    Public,
    Silent,
}

pub(super) fn naming(name: &str, trust: Trust) -> Naming {
    let names = &RULES.names;
    let mut words = words(name);
    while words.last().is_some_and(|last| {
        names.neutral.has(last) || last.bytes().all(|byte| byte.is_ascii_digit())
    }) {
        words.pop();
    }
    let Some(last) = words.last() else {
        return Naming::Silent;
    };
    let stem = |at: usize| words[at].trim_end_matches(|letter: char| letter.is_ascii_digit());
    let is_explicit = |at: usize| {
        names
            .endings
            .iter()
            .any(|ending| stem(at).ends_with(ending))
    };
    let is_secret = |at: usize| match stem(at).strip_suffix("key") {
        Some("") => trust != Trust::Shared || (at > 0 && names.key_kinds.has(&words[at - 1])),
        Some(kind) => names.key_kinds.has(kind),
        None => is_explicit(at) || names.words.has(stem(at)),
    };
    let end = words.len() - 1;
    // `CERT_PASSWORD` and `HASH_SECRET` are secret; `PUBLIC_KEY` and the shell's `PWD` are not.
    let is_public = words.iter().any(|word| names.public.has(word)) && !is_explicit(end);
    if is_public || names.benign.has(last) || name == "PWD" {
        Naming::Public
    } else if is_secret(end) || (trust == Trust::Private && (0..end).any(is_explicit)) {
        Naming::Secret
    } else {
        Naming::Silent
    }
}

/// Whether `value` only stands for a secret: `${TOKEN}`, `<your key>`, `changeme`, `xxxxxxxx`.
pub(super) fn is_placeholder(value: &[u8]) -> bool {
    let text = String::from_utf8_lossy(value);
    let lower = text.to_ascii_lowercase();
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    let is_wrapped = [
        ("<", ">"),
        ("{", "}"),
        ("[", "]"),
        ("%", "%"),
        ("__", "__"),
        ("$(", ")"),
        ("`", "`"),
    ]
    .iter()
    .any(|(open, close)| {
        text.len() > 1 && text.starts_with(open) && text.ends_with(close) && !is_password(value)
    });
    let refers = ["${", "{{", "#{", "%("]
        .iter()
        .any(|open| text.contains(open))
        && text.contains(['}', ')'])
        && !is_password(value);
    let is_variable = text
        .strip_prefix('$')
        .is_some_and(|name| is_name(name) || is_wordlike(name.as_bytes()));
    // `fake-` before forty random characters does not make them public.
    let has_random_part = text
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .any(|part| {
            is_random(part.as_bytes())
                && (part.len() >= 30 || !is_marked(part))
                && !part.contains("xxxxxx")
        });
    value.is_empty()
        || is_wrapped
        || refers
        || is_variable
        || RULES.values.empty_words.has(&lower)
        || text.contains("EXAMPLE")
        || (is_marked(&text) && !has_random_part)
        || (value.len() >= 3 && variety(value) == 1)
}

/// Whether `text` has a word such as `your` or `example` that someone put there.
fn is_marked(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    // A generator spells four given letters now and then, though hardly ever as a word of their own.
    let is_chance = |word: &str| {
        let is_short = word.len() <= 4 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
        let stands_alone = lower.split(['-', '_', '.']).any(|part| part == word);
        let is_generated = is_random(text.as_bytes()) || is_password(text.as_bytes());
        is_short && !stands_alone && is_generated
    };
    let mut words = RULES.values.placeholder_words.iter();
    words.any(|word| lower.contains(word) && !is_chance(word))
}

/// Whether `value` looks like the output of a generator of keys.
pub(super) fn is_random(value: &[u8]) -> bool {
    let is_key_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=_-.~".contains(byte);
    value.len() >= 16 && value.iter().all(is_key_byte) && is_jumbled(value)
}

/// Whether `value` looks like the output of a generator of passwords.
fn is_password(value: &[u8]) -> bool {
    let classes = [
        u8::is_ascii_lowercase,
        u8::is_ascii_uppercase,
        u8::is_ascii_digit,
    ];
    value.len() >= 8
        && value.iter().all(u8::is_ascii_graphic)
        && classes.iter().all(|class| value.iter().any(class))
        && is_jumbled(value)
}

/// Whether letter case and digits change as often as chance has them, and not word by word.
fn is_jumbled(value: &[u8]) -> bool {
    let class =
        |byte: u8| u8::from(byte.is_ascii_digit()) * 2 + u8::from(byte.is_ascii_uppercase());
    let letters: Vec<u8> = value
        .iter()
        .copied()
        .filter(u8::is_ascii_alphanumeric)
        .collect();
    let changes = letters
        .array_windows()
        .filter(|&&[first, second]| class(first) != class(second))
        .count();
    let in_words: usize = (letter_runs(value).iter())
        .filter(|word| word.len() >= 4 && is_wordlike(word.as_bytes()))
        .map(String::len)
        .sum();
    changes * 5 >= letters.len()
        && variety(&letters) >= 6
        && in_words * 2 < letters.len()
        && !is_pattern(value)
}

fn letter_runs(value: &[u8]) -> Vec<String> {
    words(&String::from_utf8_lossy(value).replace(|letter: char| letter.is_ascii_digit(), " "))
}

/// Whether `value` counts where a secret is expected.
pub(super) fn counts(value: &[u8], trust: Trust) -> bool {
    match trust {
        Trust::Logged => !value.is_empty(),
        Trust::Private => !is_placeholder(value),
        Trust::Shared => {
            let is_code = value.ends_with(b")") && value.contains(&b'(') && value.len() > 20;
            let is_range =
                value.first().is_some_and(|first| b"^~>".contains(first)) && value.contains(&b'.');
            (is_random(value) || is_password(value))
                && !is_code
                && !is_range
                && !is_ordinary(value)
                && !is_placeholder(value)
        }
    }
}

/// The secrets in one assignment, wherever it was written.
pub(crate) fn secrets_in_pair(name: &str, value: &[u8], trust: Trust) -> Vec<Secret> {
    let value = value.trim_ascii();
    let shaped = shapes::find(value, trust);
    if !shaped.is_empty() {
        return shaped
            .into_iter()
            .map(|hit| hit.secret.named(name))
            .collect();
    }
    let scheme = ["bearer ", "basic ", "token "].into_iter().find(|scheme| {
        value
            .get(..scheme.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
    });
    let value = value[scheme.map_or(0, str::len)..].trim_ascii();
    let decoded = BASE64
        .decode(value)
        .ok()
        .filter(|decoded| decoded.iter().all(|&byte| is_text(byte)));
    if let Some(pem) = decoded
        .as_ref()
        .filter(|decoded| decoded.starts_with(keys::BEGIN.as_bytes()))
    {
        // As in a kubeconfig. The encoded text starts like every certificate's, so the key is indexed.
        return secrets_in_pair(name, pem, trust);
    }
    let is_secret = match naming(name, trust) {
        Naming::Secret => counts(value, trust) && !is_setting(name, value),
        Naming::Silent => trust == Trust::Private && is_unnamed_key(value),
        Naming::Public => false,
    };
    if !is_secret {
        return Vec::new();
    }
    let secret = |value: &[u8]| match shapes::classify(value) {
        Some((kind, public_prefix)) => Secret::of_kind(name, kind, value, public_prefix),
        None => Secret::of_kind(name, "named-value", value, 0),
    };
    match decoded
        .as_deref()
        .map(<[u8]>::trim_ascii)
        .filter(|decoded| decoded.len() >= 8)
    {
        // Basic credentials: the user's name, and so the start of the encoded text, is public.
        Some(decoded) => {
            match memchr::memchr(b':', decoded).map(|colon| secret(&decoded[colon + 1..])) {
                Some(password) if password.is_matchable() => vec![password],
                _ => vec![secret(value), secret(decoded)],
            }
        }
        None => vec![secret(value)],
    }
}

/// Whether a value under a secret name is a place, a certificate or a small number.
fn is_setting(name: &str, value: &[u8]) -> bool {
    let is_path = ["/", "./", "../", "~/"]
        .iter()
        .any(|start| value.starts_with(start.as_bytes()))
        && (value.contains(&b'.')
            || value.contains(&b'_')
            || is_wordlike(value)
            || !is_jumbled(value));
    let is_url = value.starts_with(b"http://") || value.starts_with(b"https://");
    let is_number = value.len() < 8
        && value.iter().all(u8::is_ascii_digit)
        && !name.to_ascii_lowercase().contains("pass");
    is_path
        || is_url
        || is_number
        || value.starts_with(keys::BEGIN.as_bytes())
        || value.starts_with(b"ssh-")
}

/// Under a name that says nothing, only a long random value counts, and no commit id or UUID.
fn is_unnamed_key(value: &[u8]) -> bool {
    let is_id = matches!(value.len(), 36 | 40)
        && value
            .iter()
            .all(|&byte| byte.is_ascii_hexdigit() || byte == b'-');
    value.len() >= 24
        && is_random(value)
        && !is_id
        && !value.contains(&b'.')
        && !value.starts_with(b"pk_")
        && !is_placeholder(value)
}
