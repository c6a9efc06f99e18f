//! Makes the manual's reference from the definitions of the flags and the profile keys, and fails when the committed
//! pages differ. `scripts/reference` writes them again.

use std::collections::VecDeque;
use std::fmt::Write;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};
use doberman_profiles::{Loader, json_schema};
use serde_json::Value;

use super::Cli;
use super::manual::visible_subcommands;

const MARK: &str = "<!-- Written by scripts/reference, from the source's doc comments. -->";

const COMMANDS: &str = "# Commands and flags

This page lists every command with its arguments and flags, as `doberman COMMAND --help` does.
[Sessions](../sessions.md) has the exit statuses and the environment variables.
";

const KEYS: &str = "# Profile keys

This page lists every key of a [profile](../profiles.md). A default is the value in `review`, which a profile extends
unless it names another. A list is empty, and any other key unset, unless its row says otherwise.
[Profiles](../profiles.md#values) explains how to write sizes, times, paths and patterns.
";

#[test]
fn the_reference_of_commands_is_current() {
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    let run = top.find_subcommand("run").unwrap();
    let mut page = format!("{MARK}\n{COMMANDS}");
    write_subcommands(&top, run, &mut page);
    check("docs/reference/commands.md", &page);
}

#[test]
fn the_reference_of_profile_keys_is_current() {
    let schema = json_schema();
    let review = serde_json::to_value(Loader::default().load("review").unwrap()).unwrap();
    let mut page = format!("{MARK}\n{KEYS}");
    let mut tables = VecDeque::from([Table {
        path: String::new(),
        heading: "At the top".to_owned(),
        definition: &schema,
        defaults: &review,
    }]);
    while let Some(table) = tables.pop_front() {
        tables.extend(table.write(&schema, &mut page));
    }
    check("docs/reference/profile-keys.md", &page);
}

fn check(name: &str, page: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name);
    if std::env::var_os("DOBERMAN_WRITE_REFERENCE").is_some() {
        std::fs::write(&path, page).unwrap();
    }
    let committed = std::fs::read_to_string(path).unwrap();
    assert!(committed == page, "{name} is stale: run scripts/reference");
}

fn write_subcommands(parent: &Command, run: &Command, page: &mut String) {
    for command in visible_subcommands(parent) {
        write_command(command, run, page);
        write_subcommands(command, run, page);
    }
}

fn write_command(command: &Command, run: &Command, page: &mut String) {
    let name = command.get_bin_name().unwrap();
    let about = command.get_about().unwrap();
    let usage = command.clone().render_usage().to_string();
    let usage: Vec<_> = usage["Usage:".len()..].lines().map(str::trim).collect();
    let usage = usage.join("\n");
    writeln!(page, "\n## `{name}`\n\n{about}.\n\n```text\n{usage}\n```").unwrap();

    // The commands that start a session share a screenful of flags, which stand once.
    let starts_a_session = command.get_arguments().any(|it| it.get_id() == "cold");
    let is_shared = |argument: &&Arg| {
        let is_same = |other: &Arg| row(other) == row(argument);
        starts_a_session && command.get_name() != "run" && arguments(run).any(is_same)
    };
    let (shared, own): (Vec<_>, Vec<_>) = arguments(command).partition(is_shared);
    if !own.is_empty() {
        page.push_str("\n| Argument | Meaning |\n|---|---|\n");
        page.extend(own.into_iter().map(row));
    }
    if !shared.is_empty() {
        let flags = shared.iter().filter_map(|argument| argument.get_long());
        let flags: Vec<_> = flags.map(|long| format!("`--{long}`")).collect();
        let flags = flags.join(", ");
        writeln!(
            page,
            "\nIt shares these flags with [`run`](#doberman-run): {flags}."
        )
        .unwrap();
    }
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    let all = command.get_arguments();
    all.filter(|argument| !argument.is_hide_set() && argument.get_id() != "help")
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().map(|short| format!("`-{short}`, "));
    let help = argument.get_help();
    let mut meaning = help
        .unwrap_or_else(|| panic!("{argument} has no help"))
        .to_string();
    if argument.get_action().takes_values() {
        let choices = argument.get_possible_values();
        let choices: Vec<_> = choices
            .iter()
            .map(|it| format!("`{}`", it.get_name()))
            .collect();
        if !choices.is_empty() {
            write!(meaning, ": {}", choices.join(", ")).unwrap();
        }
        for default in argument.get_default_values() {
            write!(meaning, " [default: `{}`]", default.display()).unwrap();
        }
    }
    let name = format!("{}`{argument}`", short.unwrap_or_default());
    format!("| {} | {} |\n", cell(&name), cell(&meaning))
}

fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

/// A table of a profile, with its part of the JSON schema.
struct Table<'a> {
    /// Its name and a dot; empty at the top.
    path: String,
    heading: String,
    definition: &'a Value,
    defaults: &'a Value,
}

impl<'a> Table<'a> {
    /// Returns the tables beneath it.
    fn write(&self, schema: &'a Value, page: &mut String) -> Vec<Self> {
        let about = self.definition["description"].as_str().unwrap();
        writeln!(page, "\n## {}\n\n{about}\n", self.heading).unwrap();
        page.push_str("| Key | Value | Default | Meaning |\n|---|---|---|---|\n");
        let mut beneath = Vec::new();
        for (key, property) in self.definition["properties"].as_object().unwrap() {
            let is_list = property.get("items").is_some();
            let definition = resolve(property.get("items").unwrap_or(property), schema);
            let is_table = definition.get("properties").is_some();
            // Set-up's rules have the keys of any other.
            if is_table && self.path != "setup." {
                beneath.push(self.beneath(key, definition, is_list));
                continue;
            }
            let each = if is_list { "a list, each " } else { "" };
            let meaning = property["description"].as_str();
            let meaning = meaning.unwrap_or_else(|| panic!("{key} has no doc comment"));
            let (value, default) = (cell(&kind(definition)), self.default_of(key));
            let meaning = cell(meaning);
            writeln!(page, "| `{key}` | {each}{value} | {default} | {meaning} |").unwrap();
        }
        beneath
    }

    fn beneath(&self, key: &str, definition: &'a Value, is_list: bool) -> Self {
        let name = format!("{}{key}", self.path);
        Self {
            path: format!("{name}."),
            heading: if is_list {
                format!("`[[{name}]]`")
            } else {
                format!("`[{name}]`")
            },
            definition,
            defaults: &self.defaults[key],
        }
    }

    fn default_of(&self, key: &str) -> String {
        let required = self.definition["required"].as_array();
        if required.is_some_and(|keys| keys.contains(&key.into())) {
            return "required".to_owned();
        }
        match &self.defaults[key] {
            Value::Null => String::new(),
            Value::Array(list) if list.is_empty() => String::new(),
            value => format!("`{value}`"),
        }
    }
}

/// The named definition that a property stands for, or else the property itself.
fn resolve<'a>(property: &'a Value, schema: &'a Value) -> &'a Value {
    let references = ["/$ref", "/allOf/0/$ref", "/anyOf/0/$ref"];
    let reference = references.iter().find_map(|place| property.pointer(place));
    match reference.and_then(Value::as_str) {
        Some(reference) => schema.pointer(reference.trim_start_matches('#')).unwrap(),
        None => property,
    }
}

/// What a value may be, in words.
fn kind(definition: &Value) -> String {
    if let Some(choices) = definition["enum"].as_array() {
        let choices: Vec<_> = choices.iter().map(|it| format!("`{it}`")).collect();
        return format!("one of {}", choices.join(", "));
    }
    // Each type that is parsed from text describes itself with an example.
    let description = definition["description"].as_str().unwrap_or_default();
    if description.starts_with(char::is_lowercase) {
        let pieces = description.split('"').enumerate();
        let as_code = |(index, piece): (usize, &str)| match index % 2 {
            0 => piece.to_owned(),
            _ => format!("`\"{piece}\"`"),
        };
        return pieces.map(as_code).collect();
    }
    let first_type = definition["type"].get(0).unwrap_or(&definition["type"]);
    match first_type.as_str() {
        Some("boolean") => "`true` or `false`".to_owned(),
        Some("integer") if definition["minimum"] == definition["maximum"] => {
            definition["minimum"].to_string()
        }
        Some("integer") => format!("{} to {}", definition["minimum"], definition["maximum"]),
        Some("string") => "a string".to_owned(),
        _ => "a table".to_owned(),
    }
}
