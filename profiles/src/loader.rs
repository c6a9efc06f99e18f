//! Finding a profile and the ones that it extends.
//!
//! A bare name is never looked for in the current directory, which may be the workspace.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Source, closest};
use crate::file::File;
use crate::resolve::Layer;
use crate::{Error, Profile, VERSION, VariableName, builtin};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 16;

/// What profiles may depend on, beside their own text.
#[derive(Clone, Debug, Default)]
pub struct Loader {
    /// Where the user's own `NAME.toml` files are.
    pub user_directory: Option<PathBuf>,
    /// What `~` stands for.
    pub home: Option<PathBuf>,
    /// The names of the host's variables that are set and not empty.
    pub set_variables: BTreeSet<String>,
}

/// A profile that can be asked for by name.
#[derive(Debug, Serialize)]
pub struct Listed {
    pub name: String,
    /// `None` for a built-in one.
    pub path: Option<PathBuf>,
    /// Its first line, when that is a comment.
    pub summary: String,
}

impl Profile {
    /// Parses a profile that needs nothing from the host. It may extend a built-in profile or a file.
    pub fn parse(text: &str, directory: &Path) -> Result<Self, Error> {
        Loader::default().parse("profile", text, directory)
    }
}

impl Loader {
    /// A loader for this process's environment.
    pub fn new(user_directory: PathBuf) -> Self {
        let set_variables = std::env::vars_os()
            .filter(|(_, value)| !value.is_empty())
            .filter_map(|(name, _)| name.into_string().ok())
            .collect();
        Self {
            user_directory: Some(user_directory),
            home: std::env::home_dir(),
            set_variables,
        }
    }

    /// Whether `wanted` stands for a file, not a name: it holds a slash or ends in `.toml`.
    pub fn is_path(wanted: &str) -> bool {
        wanted.contains('/')
            || Path::new(wanted)
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    }

    /// Whether no profile of the user's may have this name.
    pub fn is_reserved(name: &str) -> bool {
        builtin::text(name).is_some() && name != builtin::DEV
    }

    /// Loads a profile by name or by path.
    pub fn load(&self, wanted: &str) -> Result<Profile, Error> {
        self.load_over(wanted, Profile::default())
    }

    /// The same, where the first profile of its chain extends `beneath`.
    pub(crate) fn load_over(&self, wanted: &str, beneath: Profile) -> Result<Profile, Error> {
        self.resolve(wanted, self.find(wanted, Path::new(""))?, beneath)
    }

    /// Resolves the text of a profile as if it were a file in `directory`.
    pub fn parse(&self, name: &str, text: &str, directory: &Path) -> Result<Profile, Error> {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        self.resolve(
            name,
            Source {
                name: name.to_owned(),
                text,
                directory: directory.to_owned(),
            },
            Profile::default(),
        )
    }

    /// The built-in profiles, then the user's by name.
    pub fn list(&self) -> Vec<Listed> {
        let listed = |name: &str, path, text: &str| {
            let comment = text.lines().next().and_then(|line| line.strip_prefix("# "));
            Listed {
                name: name.to_owned(),
                path,
                summary: comment.unwrap_or_default().trim().to_owned(),
            }
        };
        let entries = self
            .user_directory
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        let paths: BTreeSet<PathBuf> = entries.map(|entry| entry.path()).collect();
        let is_replaced = |name: &str| {
            let mut stems = paths.iter().filter_map(|path| path.file_name());
            !Self::is_reserved(name) && stems.any(|file| *file == *format!("{name}.toml"))
        };
        let own = paths.iter().filter_map(|path| {
            let name = path.file_name()?.to_str()?.strip_suffix(".toml")?;
            Some(listed(
                name,
                Some(path.clone()),
                &read_text(path).unwrap_or_default(),
            ))
        });
        builtin::PROFILES
            .iter()
            .filter(|(name, _)| !is_replaced(name))
            .map(|(name, text)| listed(name, None, text))
            .chain(own)
            .collect()
    }

    fn resolve(&self, name: &str, source: Source, beneath: Profile) -> Result<Profile, Error> {
        let mut profile = Profile {
            name: name.to_owned(),
            ..beneath
        };
        let mut agent = None;
        for (source, file) in self.chain(source)?.into_iter().rev() {
            Layer {
                source: &source,
                home: self.home.as_deref(),
            }
            .apply(file, &mut profile)?;
            if source.name == builtin_name(builtin::AGENT) {
                agent = Some(profile.clone());
            }
        }
        if let Some(agent) = agent {
            builtin::keep_providers_in_use(&mut profile, &agent, |name| self.is_set(name))?;
        }
        Ok(profile)
    }

    pub(crate) fn is_set(&self, variable: &VariableName) -> bool {
        self.set_variables.contains(variable.as_str())
    }

    /// The file and those that it extends, nearest first.
    fn chain(&self, mut source: Source) -> Result<Vec<(Source, File)>, Error> {
        let mut chain: Vec<(Source, File)> = Vec::new();
        loop {
            let file: File = parse_file(&source)?;
            let Some(extends) = file.extends.clone() else {
                chain.push((source, file));
                return Ok(chain);
            };
            let mut parent = self
                .find(extends.get_ref(), &source.directory)
                .map_err(|error| {
                    let hint = miette::Diagnostic::help(&error)
                        .map(|hint| hint.to_string())
                        .unwrap_or_default();
                    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
                    source.error(
                        extends.span(),
                        format!("{error}{}", cause.unwrap_or_default()),
                        hint,
                    )
                })?;
            // The user's own `dev` may start from the built-in one.
            if parent.name == source.name
                && let Some(text) = builtin::text(extends.get_ref())
            {
                parent = builtin_source(extends.get_ref(), text);
            }
            if chain.len() >= MAX_DEPTH {
                return Err(source.error(
                    extends.span(),
                    format!("`extends` goes round in a circle, or through more than {MAX_DEPTH} profiles"),
                    "let the first of them extend a built-in profile such as \"review\"",
                ));
            }
            chain.push((source, file));
            source = parent;
        }
    }

    fn find(&self, wanted: &str, directory: &Path) -> Result<Source, Error> {
        if Self::is_path(wanted) {
            return read_source(&match (wanted.strip_prefix("~/"), &self.home) {
                (Some(rest), Some(home)) => home.join(rest),
                _ => directory.join(wanted),
            });
        }
        let own = self
            .user_directory
            .as_ref()
            .map(|directory| directory.join(format!("{wanted}.toml")));
        match (
            builtin::text(wanted),
            own.filter(|path| path.symlink_metadata().is_ok()),
        ) {
            (_, Some(path)) if Self::is_reserved(wanted) => Err(Error::ShadowsBuiltIn { path }),
            (_, Some(path)) => read_source(&path),
            (Some(text), None) => Ok(builtin_source(wanted, text)),
            (None, None) => Err(self.unknown(wanted)),
        }
    }

    fn unknown(&self, name: &str) -> Error {
        let known = self.list();
        let names: Vec<&str> = known.iter().map(|profile| profile.name.as_str()).collect();
        let hint = match closest(name, names.iter().copied()) {
            Some(near) => format!("did you mean {near:?}?"),
            None => {
                format!(
                    "the profiles are {}; give a file as a path, such as ./mine.toml",
                    names.join(", ")
                )
            }
        };
        Error::Unknown {
            name: name.to_owned(),
            hint,
        }
    }
}

pub(crate) fn builtin_source(name: &str, text: &str) -> Source {
    Source {
        name: builtin_name(name),
        text: text.to_owned(),
        directory: PathBuf::from("/"),
    }
}

fn builtin_name(name: &str) -> String {
    format!("built-in {name}")
}

pub(crate) fn read_source(path: &Path) -> Result<Source, Error> {
    let failed = |source| Error::Read {
        path: path.to_owned(),
        source,
    };
    let text = read_text(path).map_err(failed)?;
    let mut directory = std::path::absolute(path).map_err(failed)?;
    directory.pop();
    Ok(Source {
        name: path.display().to_string(),
        text,
        directory,
    })
}

/// Reads UTF-8, or UTF-16 behind a byte order mark as some Windows tools write it.
fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if fs::File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)? as u64
        > MAX_FILE_BYTES
    {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        String::from_utf16(&pairs.iter().map(|pair| unit(*pair)).collect::<Vec<_>>())
            .ok()
            .filter(|_| odd.is_empty())
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.ok_or_else(|| io::Error::other("it is not UTF-8 text"))
}

/// Parses a profile, or an agent's file.
pub(crate) fn parse_file<T: DeserializeOwned>(source: &Source) -> Result<T, Error> {
    // A later version may have keys that this one lacks, so the version is judged before them.
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: Option<toml::Spanned<i64>>,
    }
    let versioned = toml::from_str::<Versioned>(&source.text);
    if let Ok(Versioned {
        version: Some(version),
    }) = versioned
        && *version.get_ref() != i64::from(VERSION)
    {
        return Err(source.error(
            version.span(),
            format!(
                "this doberman does not know version {} of the format",
                version.get_ref()
            ),
            format!("write `version = {VERSION}`, or upgrade doberman"),
        ));
    }
    toml::from_str(&source.text).map_err(|error| source.toml_error(&error))
}
