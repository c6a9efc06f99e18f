//! A secret value, in a type that cannot be printed or serialized.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretSlice};

/// This many bytes in a row of a secret part are a match.
pub(crate) const WINDOW: usize = 12;

/// One secret. A clone is one pointer, and the value is wiped when the last one drops.
#[derive(Clone)]
pub struct Secret(Arc<Fields>);

#[derive(Clone)]
struct Fields {
    name: Arc<str>,
    kind: &'static str,
    source: Option<Arc<Path>>,
    value: Arc<SecretSlice<u8>>,
    public_prefix: usize,
    /// Present if this is a stand-in.
    real: Option<Secret>,
}

impl Secret {
    pub(crate) fn of_kind(
        name: &str,
        kind: &'static str,
        value: &[u8],
        public_prefix: usize,
    ) -> Self {
        Self(Arc::new(Fields {
            name: name.into(),
            kind,
            source: None,
            value: Arc::new(value.to_vec().into()),
            public_prefix,
            real: None,
        }))
    }

    pub(crate) fn standing_for(real: &Self, text: &[u8], public_prefix: usize) -> Self {
        Self(Arc::new(Fields {
            value: Arc::new(text.to_vec().into()),
            public_prefix,
            real: Some(real.clone()),
            ..Fields::clone(&real.0)
        }))
    }

    pub(crate) fn with_value(&self, value: &[u8]) -> Self {
        Self(Arc::new(Fields {
            value: Arc::new(value.to_vec().into()),
            ..Fields::clone(&self.0)
        }))
    }

    /// The real secret, if this is only its stand-in.
    pub fn stands_for(&self) -> Option<&Self> {
        self.0.real.as_ref()
    }

    /// Whether a profile means this secret by `NAME`, or by `FILE:NAME` with the end of its file's path.
    pub fn is_called(&self, typed: &str) -> bool {
        let file = typed.strip_suffix(self.name());
        let file = file.and_then(|rest| rest.strip_suffix(':'));
        let is_in = |file| self.source().is_some_and(|source| source.ends_with(file));
        typed == self.name() || file.is_some_and(is_in)
    }

    /// The variable or key that held it. This is workspace text: escape it for display.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The rule that found it, such as `github-token` or `url-password`.
    pub fn kind(&self) -> &'static str {
        self.0.kind
    }

    /// The path given to the [`Scanner`](crate::Scanner), if it came from a file.
    pub fn source(&self) -> Option<&Path> {
        self.0.source.as_deref()
    }

    /// The whole value, for a keyed fingerprint. Never print or store it.
    pub fn expose(&self) -> &[u8] {
        self.0.value.expose_secret()
    }

    /// How many leading bytes are public, such as a provider's prefix or a JWT's header.
    pub fn public_prefix(&self) -> usize {
        self.0.public_prefix
    }

    pub(crate) fn named(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.0).name = name.into();
        self
    }

    /// The same secret with `path` as its [`source`](Self::source).
    #[must_use]
    pub fn found_in(self, path: &Path) -> Self {
        self.with_source(&path.into())
    }

    /// The same, with a path that all the secrets of a file share.
    pub(crate) fn with_source(mut self, path: &Arc<Path>) -> Self {
        let fields = Arc::make_mut(&mut self.0);
        fields.source = Some(Arc::clone(path));
        fields.real = fields.real.take().map(|real| real.with_source(path));
        self
    }
}

/// A secret as a member of a set, in which only its value counts.
pub struct ByValue(pub Secret);

impl PartialEq for ByValue {
    fn eq(&self, other: &Self) -> bool {
        self.0.expose() == other.0.expose()
    }
}

impl Eq for ByValue {}

impl Hash for ByValue {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.expose().hash(hasher);
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Secret")
            .field("name", &self.name())
            .field("kind", &self.kind())
            .finish_non_exhaustive()
    }
}
