//! What the image's own clients say of their registries.
//!
//! [`ASKING_SCRIPT`] runs in a guest with no workspace and no network. So its answer depends on the image alone,
//! and is kept by the image's digest.

use std::collections::BTreeMap;

use doberman_images::{Image, Store};
use doberman_profiles::Registry;

use super::source::{Origin, Source};

/// Takes a client's name. Each line of its output is a key, a space and a value.
pub const ASKING_SCRIPT: &str = include_str!("ask.sh");
const CACHE: &str = "image-clients";
const FILE: &str = "answer";
/// An image cannot make the host ask more registries than this, for one client.
const MAX_LINES: usize = 32;

#[derive(Default)]
pub struct ImageClients(BTreeMap<Registry, String>);

impl ImageClients {
    /// The answers that the store has.
    pub fn recall(store: &Store, image: &Image, wanted: &[Registry]) -> Self {
        let cache = store.cache(CACHE);
        let stored = |kind: &Registry| {
            let entry = cache.get(&key(image, *kind)).ok()??;
            Some((*kind, std::fs::read_to_string(entry.file(FILE)).ok()?))
        };
        Self(wanted.iter().filter_map(stored).collect())
    }

    pub fn was_asked(&self, kind: Registry) -> bool {
        self.0.contains_key(&kind)
    }

    pub fn remember(&mut self, store: &Store, image: &Image, kind: Registry, answer: &str) {
        // Failing to remember costs only time.
        if let Ok(Some(draft)) = store.cache(CACHE).try_draft(&key(image, kind)) {
            let _ = draft
                .write(FILE, answer.as_bytes())
                .and_then(|()| draft.publish());
        }
        self.add(kind, answer);
    }

    pub(super) fn add(&mut self, kind: Registry, answer: &str) {
        self.0.insert(kind, answer.to_owned());
    }

    /// Each line's key and value.
    pub(super) fn lines(&self, kind: Registry) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.0.get(&kind).into_iter().flat_map(|text| text.lines());
        let pairs = lines.filter_map(|line| line.split_once(' '));
        let trimmed = pairs.map(|(key, value)| (key, value.trim()));
        trimmed
            .filter(|(_, value)| !value.is_empty())
            .take(MAX_LINES)
    }

    pub(super) fn value(&self, kind: Registry, key: &str) -> Option<&str> {
        let (_, value) = self.lines(kind).find(|(found, _)| *found == key)?;
        Some(value)
    }

    pub(super) fn has_language_of(&self, kind: Registry) -> bool {
        self.value(kind, "language").is_some()
    }

    /// The registries under `key`, with the given label.
    pub(super) fn sources(&self, kind: Registry, key: &str, label: &str) -> Vec<Source> {
        let urls = self.lines(kind).filter(|(found, _)| *found == key);
        urls.filter_map(|(_, url)| source(url, label)).collect()
    }
}

/// None for what is no URL. No user could correct that, so it is no error.
pub(super) fn source(url: &str, label: &str) -> Option<Source> {
    let mut source = Source::parse(url, label).ok()??;
    source.origin = Origin::Image;
    Some(source)
}

fn key(image: &Image, kind: Registry) -> Vec<u8> {
    format!("{} {} {ASKING_SCRIPT}", image.digest, kind.name()).into_bytes()
}
