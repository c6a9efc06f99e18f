//! Profiles: what a session is granted.
//!
//! A [`Loader`] finds a profile by name or path, follows `extends` and returns a plain [`Profile`] in which
//! every default is filled in, every path is absolute and every value has been checked. Nothing here reads
//! the workspace: policy never comes from there.
//!
//! An [`Agent`] is a coding agent's data file, whose grants lie beneath a profile's.

mod agent;
mod builtin;
mod error;
mod file;
mod host;
mod loader;
mod names;
mod pattern;
mod profile;
mod resolve;
mod text_value;
mod toml_error;
mod units;
mod url_pattern;

pub use agent::{Access, Agent, GuestFile, OwnFiles, Setting};
pub use error::{Error, Invalid, ValueError};
pub use file::json_schema;
pub use host::{HostName, HostPattern};
pub use loader::{Listed, Loader};
pub use names::{GuestPath, HomeName, Method, VariableName};
pub use pattern::{BranchPattern, FilePattern, PathPattern};
pub use profile::publish::{Publication, Published};
pub use profile::reach::HostService;
pub use profile::remote::{Remote, RepositoryUrl, Storage};
pub use profile::rule::{Api, Hosted, OnSecret, Protocol, Rule, WhenTainted};
pub use profile::{
    Credential, CredentialSource, Isolation, Limits, Mount, OnRead, Output, Profile, Registry,
    Secrets, Setup, UnknownHosts, User, VERSION, Workspace,
};
pub use units::{Size, TimeLimit};
pub use url_pattern::UrlPattern;

/// A commented profile to start from. It extends `review` and changes nothing.
pub const TEMPLATE: &str = include_str!("../template.toml");
