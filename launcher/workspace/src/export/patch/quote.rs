//! Paths as git writes them: in C-style quotes when they hold anything but printable ASCII.

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

pub fn quote(prefix: &str, path: &Path) -> String {
    let mut text = prefix.to_owned();
    for byte in path.as_os_str().as_bytes() {
        match byte {
            b'"' | b'\\' => text.extend(['\\', char::from(*byte)]),
            b' '..=b'~' => text.push(char::from(*byte)),
            _ => drop(write!(text, "\\{byte:03o}")),
        }
    }
    // Git leaves names with spaces bare, but reads them in quotes too, where they cannot be misread.
    if text.contains(['\\', ' ']) {
        format!("\"{text}\"")
    } else {
        text
    }
}

/// The path at the start of `text`, and what follows it.
pub fn unquote<'a>(prefix: &str, text: &'a [u8]) -> Option<(PathBuf, &'a [u8])> {
    let (bytes, rest) = if let Some(mut rest) = text.strip_prefix(b"\"") {
        let mut bytes = Vec::new();
        loop {
            match *rest.split_off_first()? {
                b'"' => break (bytes, rest),
                b'\\' if matches!(rest.first()?, b'"' | b'\\') => {
                    bytes.push(*rest.split_off_first()?)
                }
                b'\\' => bytes
                    .push(u8::from_str_radix(str::from_utf8(rest.split_off(..3)?).ok()?, 8).ok()?),
                byte => bytes.push(byte),
            }
        }
    } else {
        let (name, rest) = text.split_at(
            text.iter()
                .position(|byte| *byte == b' ')
                .unwrap_or(text.len()),
        );
        (name.to_owned(), rest)
    };
    Some((
        OsString::from_vec(bytes.strip_prefix(prefix.as_bytes())?.to_owned()).into(),
        rest,
    ))
}
