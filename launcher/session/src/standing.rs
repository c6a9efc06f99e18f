//! Notices that say the same on every run. Each is shown in full once a week, and by its first words in between.
//!
//! Only hashes and times are stored. If they cannot be read or written, everything is shown in full.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use doberman_host::{Directory, Dirs, FILE_MODE, dirs};
use doberman_images::Digest;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const REMEMBERED_FOR: Duration = Duration::from_hours(7 * 24);
/// A headline is no shorter than this, so that it is more than a file's name.
const SHORTEST_HEADLINE: usize = 32;
const BRIEF_MARK: &str = " (as before)";

#[derive(Default, Serialize, Deserialize)]
struct Shown {
    version: u32,
    /// By the hash of each notice and its place.
    in_full: BTreeMap<String, SystemTime>,
}

/// The words in which to show each notice now. `place` is what they are about.
pub fn word(dirs: &Dirs, place: &Path, notices: &[String]) -> Vec<String> {
    // Whoever turns tracing on wants the whole of everything.
    if notices.is_empty() || tracing::enabled!(tracing::Level::INFO) {
        return notices.to_vec();
    }
    let path = dirs.shown_notices();
    let mut shown = Shown::read(&path).unwrap_or_default();
    let before = shown.in_full.clone();
    let now = SystemTime::now();
    let words = notices.iter().map(|notice| shown.word(place, notice, now));
    let words = words.collect();
    if shown.in_full != before {
        let _ = shown.write(&path, now);
    }
    words
}

impl Shown {
    fn read(path: &Path) -> Option<Self> {
        let directory = Directory::open_trusted(path.parent()?).ok()?;
        let file = io::BufReader::new(directory.open_file(path.file_name()?).ok()?);
        let shown: Self = serde_json::from_reader(file).ok()?;
        (shown.version == VERSION).then_some(shown)
    }

    fn write(mut self, path: &Path, now: SystemTime) -> Option<()> {
        self.version = VERSION;
        self.in_full.retain(|_, time| is_recent(*time, now));
        dirs::create_private(path.parent()?).ok()?;
        let directory = Directory::open_trusted(path.parent()?).ok()?;
        let text = serde_json::to_vec(&self).ok()?;
        directory
            .replace_file(path.file_name()?, &text, FILE_MODE)
            .ok()
    }

    fn word(&mut self, place: &Path, notice: &str, now: SystemTime) -> String {
        let key = Digest::of(format!("{place:?} {notice}").as_bytes()).hex();
        let was_shown = self
            .in_full
            .get(&key)
            .is_some_and(|time| is_recent(*time, now));
        match headline(notice) {
            Some(headline) if was_shown => return format!("{headline}{BRIEF_MARK}"),
            Some(_) => drop(self.in_full.insert(key, now)),
            None => {}
        }
        notice.to_owned()
    }
}

fn is_recent(time: SystemTime, now: SystemTime) -> bool {
    now.duration_since(time)
        .is_ok_and(|age| age < REMEMBERED_FOR)
}

/// What a notice says before its reasons and its advice. None if it has no more than that.
fn headline(notice: &str) -> Option<&str> {
    let breaks = notice.match_indices(": ").chain(notice.match_indices("; "));
    let places = breaks.map(|(place, _)| place);
    let end = places.filter(|place| *place >= SHORTEST_HEADLINE).min()?;
    notice.get(..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_is_brief_only_while_it_is_the_same_and_recent() {
        let notice = "secrets are committed to git in \".env\": they can be read; revoke them";
        let brief = "secrets are committed to git in \".env\" (as before)";
        let (mut shown, now) = (Shown::default(), SystemTime::now());
        let (here, there) = (Path::new("/here"), Path::new("/there"));
        assert_eq!(shown.word(here, notice, now), notice);
        assert_eq!(shown.word(here, notice, now), brief);
        assert_eq!(shown.word(there, notice, now), notice);
        let changed = format!("{notice} soon");
        assert_eq!(shown.word(here, &changed, now), changed);
        assert_eq!(shown.word(here, notice, now + REMEMBERED_FOR), notice);
    }
}
