//! Short checked strings: methods, variable names, mount targets, images and commands.

use std::fmt;
use std::str::FromStr;

use crate::ValueError;
use crate::error::closest;
use crate::text_value::text_value;

macro_rules! checked_string {
    ($(#[$doc:meta])* $visibility:vis $type:ident, $description:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $type(String);

        impl $type {
            $visibility fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        text_value!($type, $description);
    };
}

checked_string!(
    /// An HTTP method in upper case.
    pub Method,
    "an HTTP method such as \"GET\""
);

/// HTTP's own methods and those of `WebDAV`. A closed list turns a misspelling into an error.
const METHODS: [&str; 18] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "QUERY",
    "TRACE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "PURGE",
];

impl FromStr for Method {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let method = text.to_ascii_uppercase();
        if METHODS.contains(&method.as_str()) {
            return Ok(Self(method));
        }
        let hint = match closest(&method, METHODS) {
            Some(known) => format!("did you mean \"{known}\"?"),
            None => format!(
                "leave `methods` out to allow any, or choose from {}",
                METHODS.join(", ")
            ),
        };
        Err(ValueError::new(
            format!("{text:?} is not a method that a rule can name"),
            hint,
        ))
    }
}

checked_string!(
    /// The name of an environment variable.
    pub VariableName,
    "a variable name such as \"API_TOKEN\""
);

impl FromStr for VariableName {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let starts_well =
            text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        if starts_well
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return Ok(Self(text.to_owned()));
        }
        // The text is not repeated: a common slip is to paste the value in place of the name.
        Err(ValueError::new(
            "this is not the name of a variable",
            "use letters, digits and underscores, as in \"API_TOKEN\"",
        ))
    }
}

checked_string!(
    /// The name of a kept home, in lower case. It is safe as part of a file's name.
    pub HomeName,
    "a short name such as \"work\""
);

const MAX_HOME_NAME: usize = 40;

impl FromStr for HomeName {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let starts_well = text.starts_with(|first: char| first.is_ascii_alphanumeric());
        if starts_well && text.len() <= MAX_HOME_NAME && is_made_of(text, b"-_") {
            return Ok(Self(text.to_ascii_lowercase()));
        }
        Err(ValueError::new(
            format!("{text:?} cannot be the name of a home"),
            format!("give a name, not a path: up to {MAX_HOME_NAME} letters, digits, `-` and `_`"),
        ))
    }
}

checked_string!(
    /// The name of a header that may carry a credential, in lower case.
    pub(crate) HeaderName,
    "a header's name such as \"X-Session\""
);

/// These say where a request goes or where it ends, and the gate writes them anew.
const GATE_HEADERS: [&str; 12] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

impl FromStr for HeaderName {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if !is_made_of(text, b"-_.") {
            return Err(ValueError::new(
                "this is not the name of a header",
                "give the name alone, as in \"X-Session\"",
            ));
        }
        let name = text.to_ascii_lowercase();
        if GATE_HEADERS.contains(&name.as_str()) {
            return Err(ValueError::new(
                format!("{text} cannot carry a credential, since the gate sets or removes it"),
                "name the header in which the host expects its credential",
            ));
        }
        Ok(Self(name))
    }
}

checked_string!(
    /// The name of a query parameter, without percent escapes.
    pub(crate) ParameterName,
    "a query parameter's name such as \"key\""
);

impl FromStr for ParameterName {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if !is_made_of(text, b"-_.~$:[]") {
            return Err(ValueError::new(
                "this is not the name of a query parameter",
                "give the name alone, as in \"key\" for ?key=",
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

/// Whether `text` is one or more letters, digits and `punctuation`.
fn is_made_of(text: &str, punctuation: &[u8]) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || punctuation.contains(&byte);
    !text.is_empty() && text.bytes().all(is_allowed)
}

checked_string!(
    /// An absolute path in the guest with no `.`, `..` or empty part, outside the guest's own machinery.
    pub GuestPath,
    "an absolute path in the guest such as \"/data\""
);

/// A mount may not be, hold or sit inside one of these.
const RESERVED_TREES: [&str; 6] = [
    "/proc",
    "/sys",
    "/dev",
    "/run",
    "/workspace/source",
    "/workspace/output",
];
/// A mount may sit inside these but not replace them.
const RESERVED_DIRECTORIES: [&str; 8] = [
    "/bin", "/etc", "/home", "/lib", "/lib64", "/sbin", "/tmp", "/usr",
];

impl GuestPath {
    /// Whether one of the paths is, or is inside, the other.
    pub(crate) fn overlaps(&self, other: &str) -> bool {
        let (own, other) = (std::path::Path::new(&self.0), std::path::Path::new(other));
        own.starts_with(other) || other.starts_with(own)
    }
}

impl FromStr for GuestPath {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let path = Self(text.trim_end_matches('/').to_owned());
        let is_name =
            |name: &str| !["", ".", ".."].contains(&name) && !name.contains(char::is_control);
        if !path
            .0
            .strip_prefix('/')
            .is_some_and(|rest| rest.split('/').all(is_name))
        {
            return Err(ValueError::new(
                format!("{text:?} is not a plain absolute path below the root"),
                "write a path such as \"/data\", without `.` or `..`",
            ));
        }
        if RESERVED_TREES.iter().any(|tree| path.overlaps(tree))
            || RESERVED_DIRECTORIES.contains(&path.as_str())
        {
            return Err(ValueError::new(
                format!("the guest needs {text:?} for itself"),
                "mount it somewhere else, such as \"/data\"",
            ));
        }
        Ok(path)
    }
}

checked_string!(
    /// An image that cannot change under the profile: a name in the local store, or a digest.
    pub(crate) PinnedImage,
    "\"base\", the name of a local image, or an OCI reference with @sha256:..."
);

impl FromStr for PinnedImage {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if text.is_empty()
            || !text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@[]".contains(&byte))
        {
            return Err(ValueError::new(
                format!("{text:?} is not an image"),
                "name \"base\", an image from `doberman image list`, or a reference with @sha256:...",
            ));
        }
        let digest = text
            .split_once('@')
            .map(|(_, digest)| digest)
            .or(text.starts_with("sha256:").then_some(text));
        let is_sha256 = |digest: &str| {
            digest.strip_prefix("sha256:").is_some_and(|hex| {
                hex.len() == 64
                    && hex
                        .bytes()
                        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
            })
        };
        match digest {
            Some(digest) if !is_sha256(digest) => Err(ValueError::new(
                format!("{digest:?} is not a digest"),
                "a digest is `sha256:` and 64 lower-case hex digits",
            )),
            None if text.contains([':', '/']) => Err(ValueError::new(
                format!("the image {text:?} is named by a tag, which can change without notice"),
                format!(
                    "run `doberman image pull {text}` and paste the line that it prints: \
                     image = \"{text}@sha256:...\""
                ),
            )),
            _ => Ok(Self(text.to_owned())),
        }
    }
}

checked_string!(
    /// A program for the `commands` guard rail: a bare name or an absolute path.
    pub(crate) ProgramName,
    "a program such as \"git\" or \"/usr/bin/git\""
);

impl FromStr for ProgramName {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let is_relative_path = text.contains('/') && !text.starts_with('/');
        if text.is_empty()
            || is_relative_path
            || text.contains(|letter: char| letter.is_control() || letter == ' ')
        {
            return Err(ValueError::new(
                format!("{text:?} is not a program"),
                "give a name such as \"git\" or an absolute path, without arguments",
            ));
        }
        Ok(Self(text.to_owned()))
    }
}
