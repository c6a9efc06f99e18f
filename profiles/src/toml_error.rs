//! Says in a profile's own words what the TOML parser found wrong.

use crate::error::{Error, Source, ValueError, closest};
use crate::file::json_schema;
use crate::text_value::HINT_SEPARATOR;

impl Source {
    pub fn toml_error(&self, error: &toml::de::Error) -> Error {
        let span = error.span().unwrap_or(0..0);
        let message = error.message();
        if let Some((problem, hint)) = message.rsplit_once(HINT_SEPARATOR) {
            return self.error(span, problem, hint);
        }
        let ValueError { problem, hint } = explain(message);
        self.error(span, problem, hint)
    }
}

/// Turns one of serde's messages into the words of a profile.
fn explain(message: &str) -> ValueError {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let found = quoted.next().unwrap_or_default();
    let known: Vec<&str> = quoted.collect();
    if message.starts_with("unknown field") {
        let hint = match (closest(found, known.iter().copied()), home_of(found)) {
            (Some(key), _) if key.eq_ignore_ascii_case(found) => format!("did you mean `{key}`?"),
            (_, Some(place)) => format!("`{found}` belongs {place}"),
            (Some(key), None) => format!("did you mean `{key}`?"),
            (None, None) => format!("the keys here are {}", known.join(", ")),
        };
        ValueError::new(format!("unknown key `{found}`"), hint)
    } else if message.starts_with("unknown variant") {
        let hint = match closest(found, known.iter().copied()) {
            Some(value) => format!(
                "did you mean \"{value}\"? The choices are {}",
                known.join(", ")
            ),
            None => format!("the choices are {}", known.join(", ")),
        };
        ValueError::new(format!("unknown value \"{found}\""), hint)
    } else if message.starts_with("missing field") {
        ValueError::new(
            format!("the key `{found}` is missing"),
            format!("add `{found} = ...` to this table"),
        )
    } else if let Some((actual, expected)) = message.split_once(", expected ")
        && let Some(actual) = actual.strip_prefix("invalid type: ")
    {
        let expected = match expected {
            "a sequence" if actual == "map" => {
                "a list; for a table that can repeat, use double brackets: [[name]]"
            }
            "a sequence" => "a list in square brackets",
            "i64" => "a whole number, without quotes",
            "a boolean" => "true or false, without quotes",
            "a map" => "a table",
            "a string" | "path string" => "text in quotes",
            other => other,
        };
        ValueError::new("this value has the wrong type", format!("write {expected}"))
    } else {
        ValueError::new(
            message,
            "a profile is a TOML file; `doberman profile init` writes an example",
        )
    }
}

/// Where a key belongs that is real but stands in the wrong table.
fn home_of(key: &str) -> Option<String> {
    let schema = json_schema();
    if schema["properties"].get(key).is_some() {
        return Some("at the top of the file, before the first table".to_owned());
    }
    let tables = [
        ("Limits", "[limits]"),
        ("Workspace", "[workspace]"),
        ("Secrets", "[secrets]"),
        ("Output", "[output]"),
        ("Rule", "[[allow]]"),
    ];
    let (_, table) = tables
        .iter()
        .find(|(name, _)| schema["definitions"][name]["properties"].get(key).is_some())?;
    Some(format!("under {table}"))
}
