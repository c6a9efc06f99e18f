//! A host pattern with, perhaps, a path pattern after it.

use std::fmt;
use std::str::FromStr;

use crate::text_value::text_value;
use crate::{HostName, HostPattern, PathPattern, ValueError};

/// As in `*.example.com` or `example.com/events/**`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UrlPattern {
    host: HostPattern,
    path: Option<PathPattern>,
}

impl UrlPattern {
    pub fn matches(&self, host: &HostName, path: &str) -> bool {
        let has_path = |pattern: &PathPattern| pattern.matches(path);
        self.host.matches(host) && self.path.as_ref().is_none_or(has_path)
    }
}

impl FromStr for UrlPattern {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if text.contains("://") {
            return Err(ValueError::new(
                format!("{text:?} has a scheme"),
                "write it as in \"example.com\" or \"example.com/events/**\"",
            ));
        }
        let (host, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        Ok(Self {
            host: host.parse()?,
            path: (!path.is_empty()).then(|| path.parse()).transpose()?,
        })
    }
}

impl fmt::Display for UrlPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.as_ref().map_or("", PathPattern::as_str);
        write!(formatter, "{}{path}", self.host)
    }
}

text_value!(
    UrlPattern,
    "a host, perhaps with a path, such as \"example.com/events/**\""
);
