//! A secret value, in a type that cannot be printed or serialized.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretSlice};

/// This many bytes in a row of a secret part are a match.
pub(crate) const WINDOW: usize = 12;

/// One secret. Clones share the value, which is wiped when the last one drops.
#[derive(Clone)]
pub struct Secret {
    name: Arc<str>,
    kind: &'static str,
    source: Option<Arc<PathBuf>>,
    value: Arc<SecretSlice<u8>>,
    public_prefix: usize,
}

impl Secret {
    pub(crate) fn of_kind(
        name: &str,
        kind: &'static str,
        value: &[u8],
        public_prefix: usize,
    ) -> Self {
        Self {
            name: name.into(),
            kind,
            source: None,
            value: Arc::new(value.to_vec().into()),
            public_prefix,
        }
    }

    /// The variable or key that held it. This is workspace text: escape it for display.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The rule that found it, such as `github-token` or `url-password`.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// The path given to the [`Scanner`](crate::Scanner), if it came from a file.
    pub fn source(&self) -> Option<&Path> {
        self.source.as_deref().map(PathBuf::as_path)
    }

    /// The whole value, for a keyed fingerprint. Never print or store it.
    pub fn expose(&self) -> &[u8] {
        self.value.expose_secret()
    }

    /// How many leading bytes are public, such as a provider's prefix or a JWT's header.
    pub fn public_prefix(&self) -> usize {
        self.public_prefix
    }

    pub(crate) fn named(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// The same secret with `path` as its [`source`](Self::source).
    #[must_use]
    pub fn found_in(mut self, path: &Path) -> Self {
        self.source = Some(Arc::new(path.to_owned()));
        self
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Secret")
            .field("name", &self.name)
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}
