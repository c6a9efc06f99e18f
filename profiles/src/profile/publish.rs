//! Ports of the guest that the host may connect to.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::text_value::Visitor;
use crate::{ValueError, WhenTainted};

const EXPECTED: &str = "a port such as 3000, or \"8080:3000\" with the host's port first";

/// A port on the guest's loopback, and the one on the host's that leads to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publication {
    /// 0 stands for any free one.
    pub host_port: u16,
    pub port: u16,
}

/// What holds for every published port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Published {
    /// Never [`WhenTainted::Fetch`].
    pub when_tainted: WhenTainted,
    /// The workspace's secrets that a response may hold, as the scan names them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// In place of the gate's own Content-Security-Policy, in printable ASCII. An empty one sends none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csp: Option<String>,
}

impl Default for Published {
    fn default() -> Self {
        Self {
            when_tainted: WhenTainted::Ask,
            secrets: Vec::new(),
            csp: None,
        }
    }
}

impl Published {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Parses `[HOST_PORT:]PORT`.
impl FromStr for Publication {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        match (host_port.trim().parse(), port.trim().parse::<NonZeroU16>()) {
            (Ok(host_port), Ok(port)) => Ok(Self {
                host_port,
                port: port.get(),
            }),
            _ => Err(ValueError::new(
                format!("{text:?} is not PORT or HOST_PORT:PORT"),
                "write it as in 3000 or 8080:3000, with ports up to 65535; the address is always the host's loopback",
            )),
        }
    }
}

impl fmt::Display for Publication {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host_port, self.port)
    }
}

impl Serialize for Publication {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Publication {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberOrText)
    }
}

struct NumberOrText;

impl de::Visitor<'_> for NumberOrText {
    type Value = Publication;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(EXPECTED)
    }

    fn visit_i64<E: de::Error>(self, port: i64) -> Result<Publication, E> {
        self.visit_str(&port.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Publication, E> {
        Visitor::new(EXPECTED).visit_str(text)
    }
}

impl JsonSchema for Publication {
    fn schema_name() -> Cow<'static, str> {
        "Publication".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["integer", "string"], "description": EXPECTED })
    }
}
