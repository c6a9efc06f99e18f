//! The tools' names and arguments. A field's comment is what the model reads about it.

use std::num::{NonZeroU32, NonZeroUsize};

use doberman_host::Failure;
use doberman_profiles::Profile;
use doberman_protocol::SOURCE;
use doberman_secrets::MARKER_PREFIX;
use rmcp::model::{self, JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

const RUN: &str = "run";
const READ: &str = "read_file";
const WRITE: &str = "write_file";
const EDIT: &str = "edit_file";
const DIFF: &str = "diff";

pub enum Tool {
    Run(Run),
    Read(Read),
    Write(Write),
    Edit(Edit),
    Diff(Diff),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// A shell line. It starts in the project's directory, with no input.
    pub command: String,
    /// The command is killed after this many seconds.
    #[serde(default = "ten_minutes")]
    pub timeout_seconds: NonZeroU32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// Relative to the project's directory, or absolute in the sandbox.
    pub path: String,
    /// The first line to show.
    #[serde(default = "first_line")]
    pub from_line: NonZeroUsize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    /// Relative to the project's directory, or absolute in the sandbox.
    pub path: String,
    /// All that the file is to hold.
    pub content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// Relative to the project's directory, or absolute in the sandbox.
    pub path: String,
    /// Text that stands in the file exactly once.
    pub old_text: String,
    /// What takes its place.
    pub new_text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    /// The first line to show.
    #[serde(default = "first_line")]
    pub from_line: NonZeroUsize,
}

fn ten_minutes() -> NonZeroU32 {
    const { NonZeroU32::new(600).unwrap() }
}

fn first_line() -> NonZeroUsize {
    NonZeroUsize::MIN
}

impl Tool {
    /// None if no tool has this name.
    pub fn parse(name: &str, arguments: JsonObject) -> Option<Result<Self, Failure>> {
        Some(match name {
            RUN => parse(arguments).map(Self::Run),
            READ => parse(arguments).map(Self::Read),
            WRITE => parse(arguments).map(Self::Write),
            EDIT => parse(arguments).map(Self::Edit),
            DIFF => parse(arguments).map(Self::Diff),
            _ => return None,
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Run(_) => RUN,
            Self::Read(_) => READ,
            Self::Write(_) => WRITE,
            Self::Edit(_) => EDIT,
            Self::Diff(_) => DIFF,
        }
    }
}

fn parse<T: DeserializeOwned>(arguments: JsonObject) -> Result<T, Failure> {
    serde_json::from_value(arguments.into()).map_err(|error| {
        // It quotes the client's own text, which may be of any length.
        let why: String = error.to_string().chars().take(200).collect();
        Failure::new(
            format!("the arguments are wrong: {why}"),
            "see the tool's input schema",
        )
    })
}

pub fn descriptions() -> Vec<model::Tool> {
    let reads = || ToolAnnotations::new().read_only(true).open_world(false);
    let writes = || ToolAnnotations::new().read_only(false).open_world(false);
    vec![
        describe::<Run>(
            RUN,
            "Run a shell line in the sandbox, and get its output and exit status. Each call has a new shell; files \
             and background processes stay. Of long output you get the start and the end.",
        ),
        describe::<Read>(
            READ,
            "Read a text file of the sandbox. A long one comes in parts.",
        )
        .annotate(reads()),
        describe::<Write>(
            WRITE,
            "Write a whole text file in the sandbox, and make its directories.",
        )
        .annotate(writes()),
        describe::<Edit>(EDIT, "Replace one passage of a text file in the sandbox.")
            .annotate(writes()),
        describe::<Diff>(
            DIFF,
            "Show the changes in the sandbox that the user has not yet applied to their own files.",
        )
        .annotate(reads()),
    ]
}

fn describe<Arguments: JsonSchema + 'static>(
    name: &'static str,
    text: &'static str,
) -> model::Tool {
    model::Tool::new(name, text, JsonObject::new()).with_input_schema::<Arguments>()
}

/// What the model is told when it connects.
pub fn instructions(profile: &Profile) -> String {
    let changes = if profile.workspace.writable {
        "Your changes reach the user's own files only when the user runs `doberman apply`."
    } else {
        "The copy is read-only."
    };
    format!(
        "These tools work in a Linux virtual machine, on a copy of the user's project at {SOURCE}. {changes} \
         Its network reaches only the hosts that the user has allowed. Only the user can let a refused request pass: \
         tell them of it, and look for no way around it. A secret may appear as `{MARKER_PREFIX} NAME]`, or as a \
         harmless look-alike. The file still has it, so change such a file with {EDIT}."
    )
}
