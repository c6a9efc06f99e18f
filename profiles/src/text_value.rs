//! Values that are written as one string and parsed once.

/// Gives a type with `FromStr` and `Display` its serde and schema forms: the same string.
macro_rules! text_value {
    ($type:ident, $description:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::text_value::Visitor::new($description))
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "description": $description })
            }
        }
    };
}
pub(crate) use text_value;

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use crate::ValueError;

/// Serde carries errors as text alone; this separates a problem from its hint on the way through.
pub(crate) const HINT_SEPARATOR: char = '\u{1f}';

pub(crate) struct Visitor<T> {
    expected: &'static str,
    value: PhantomData<T>,
}

impl<T> Visitor<T> {
    pub(crate) fn new(expected: &'static str) -> Self {
        Self {
            expected,
            value: PhantomData,
        }
    }
}

impl<T: FromStr<Err = ValueError>> serde::de::Visitor<'_> for Visitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(|error: ValueError| {
            E::custom(format!("{}{HINT_SEPARATOR}{}", error.problem, error.hint))
        })
    }
}
