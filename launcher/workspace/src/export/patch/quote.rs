//! Paths as git writes them: in C-style quotes when they hold anything but printable ASCII.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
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
    let mut rest = text;
    let name = if rest.starts_with(b"\"") {
        take_quoted(&mut rest)?
    } else {
        let length = memchr::memchr(b' ', rest).unwrap_or(rest.len());
        rest.split_off(..length)?.to_owned()
    };
    let path = name.strip_prefix(prefix.as_bytes())?;
    Some((OsStr::from_bytes(path).into(), rest))
}

fn take_quoted(text: &mut &[u8]) -> Option<Vec<u8>> {
    *text = text.strip_prefix(b"\"")?;
    let mut name = Vec::new();
    loop {
        match *text.split_off_first()? {
            b'"' => return Some(name),
            b'\\' => name.push(take_escaped(text)?),
            byte => name.push(byte),
        }
    }
}

/// The byte that the text after a backslash stands for.
fn take_escaped(text: &mut &[u8]) -> Option<u8> {
    const OCTAL: u32 = 8;
    const OCTAL_DIGITS: usize = 3;
    if matches!(text.first()?, b'"' | b'\\') {
        return text.split_off_first().copied();
    }
    let digits = str::from_utf8(text.split_off(..OCTAL_DIGITS)?).ok()?;
    u8::from_str_radix(digits, OCTAL).ok()
}
