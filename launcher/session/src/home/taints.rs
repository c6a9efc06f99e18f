//! A kept home's taints: one line for each, with its values encrypted under the host's key.
//!
//! A line is on the device before the guest has the secret. So a last line that was cut off stands for nothing
//! that the home could hold, while any other that cannot be read makes the home unusable.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use data_encoding::BASE64;
use doberman_gate::KeptTaint;
use doberman_log::Key;
use doberman_secrets::Secret;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Line {
    /// As the log shows it.
    source: String,
    /// In base64: a list of [`Value`]s as JSON, encrypted with `source` as its context.
    values: String,
}

#[derive(Serialize, Deserialize)]
struct Value {
    name: String,
    bytes: Vec<u8>,
    public_prefix: usize,
}

/// The file, open for one session.
pub struct Taints {
    file: File,
    /// Where its last whole line ends.
    length: u64,
    key: Key,
    /// The fingerprints of each source's stored values.
    stored: BTreeMap<String, HashSet<String>>,
}

pub enum Fault {
    Unreadable(io::Error),
    Malformed,
    OtherKey,
}

impl Taints {
    /// Gives each source once, with all of its values.
    pub fn open(path: &Path, key: &Key) -> Result<(Self, Vec<KeptTaint>), Fault> {
        let opened = File::options().read(true).append(true).open(path);
        let mut file = opened.map_err(Fault::Unreadable)?;
        let mut text = Vec::new();
        file.read_to_end(&mut text).map_err(Fault::Unreadable)?;

        let mut taints = Self {
            file,
            length: 0,
            key: key.clone(),
            stored: BTreeMap::new(),
        };
        let mut kept: BTreeMap<String, Vec<Secret>> = BTreeMap::new();
        for line in whole_lines(&text) {
            taints.length += line.len() as u64;
            let line: Line = serde_json::from_slice(line).map_err(|_| Fault::Malformed)?;
            let secrets = line.decrypt(key).ok_or(Fault::OtherKey)?;
            taints.note(&line.source, &secrets);
            kept.entry(line.source).or_default().extend(secrets);
        }
        let kept = kept
            .into_iter()
            .map(|(source, secrets)| KeptTaint { source, secrets });
        Ok((taints, kept.collect()))
    }

    /// Returns once the taint would survive a crash of the host.
    pub fn add(&mut self, taint: KeptTaint) -> io::Result<()> {
        let KeptTaint {
            source,
            mut secrets,
        } = taint;
        if let Some(stored) = self.stored.get(&source) {
            secrets.retain(|secret| !stored.contains(&self.key.fingerprint(secret.expose())));
            if secrets.is_empty() {
                return Ok(());
            }
        }
        let mut text = serde_json::to_vec(&Line::encrypt(&source, &secrets, &self.key)?)?;
        text.push(b'\n');
        // An earlier write may have been cut off.
        self.file.set_len(self.length)?;
        self.file.write_all(&text)?;
        self.file.sync_data()?;
        self.length += text.len() as u64;
        self.note(&source, &secrets);
        Ok(())
    }

    fn note(&mut self, source: &str, secrets: &[Secret]) {
        let fingerprint = |secret: &Secret| self.key.fingerprint(secret.expose());
        let stored = self.stored.entry(source.to_owned()).or_default();
        stored.extend(secrets.iter().map(fingerprint));
    }
}

/// What tainted the home. This needs no key.
pub fn sources(path: &Path) -> io::Result<Vec<String>> {
    let mut sources = BTreeSet::new();
    for line in whole_lines(&std::fs::read(path)?) {
        sources.insert(serde_json::from_slice::<Line>(line)?.source);
    }
    Ok(sources.into_iter().collect())
}

fn whole_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    lines.filter(|line| line.ends_with(b"\n"))
}

impl Line {
    fn encrypt(source: &str, secrets: &[Secret], key: &Key) -> io::Result<Self> {
        let value = |secret: &Secret| Value {
            name: secret.name().to_owned(),
            bytes: secret.expose().to_vec(),
            public_prefix: secret.public_prefix(),
        };
        let values: Vec<_> = secrets.iter().map(value).collect();
        let plain = serde_json::to_vec(&values)?;
        let encrypted = key.cipher().encrypt(source.as_bytes(), plain)?;
        Ok(Self {
            source: source.to_owned(),
            values: BASE64.encode(&encrypted),
        })
    }

    fn decrypt(&self, key: &Key) -> Option<Vec<Secret>> {
        let encrypted = BASE64.decode(self.values.as_bytes()).ok()?;
        let plain = key.cipher().decrypt(self.source.as_bytes(), &encrypted)?;
        let values: Vec<Value> = serde_json::from_slice(&plain).ok()?;
        let secret = |it: &Value| Secret::remembered(&it.name, &it.bytes, it.public_prefix);
        Some(values.iter().map(secret).collect())
    }
}

#[cfg(test)]
mod tests {
    use doberman_log::random;

    use super::*;

    /// Another implementation of the cipher wrote this line, under a key of zeros.
    #[test]
    fn a_line_of_version_1_opens() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        Key::load_or_create(&path).unwrap();
        std::fs::write(&path, format!("doberman-key-v1:{}", "0".repeat(64))).unwrap();
        let line = Line {
            source: ".env".to_owned(),
            values: "AAAAAAAAAAAAAAAAQsSyeqARaY/Bhke6DQwYKGQf2GSOpiSvjDhZQGjrTf9bKMwxMb9oKOkZd+8lt0/jFW/GnvTjqj/zNIeFS78W5g==".to_owned(),
        };
        let secrets = line.decrypt(&Key::load(&path).unwrap()).unwrap();
        let parts = |it: &Secret| {
            (
                it.name().to_owned(),
                it.expose().to_vec(),
                it.public_prefix(),
            )
        };
        assert_eq!(parts(&secrets[0]), ("N".to_owned(), b"ab".to_vec(), 1));
    }

    #[test]
    fn values_come_back_once_under_their_key_and_a_cut_line_loses_none() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("taints");
        let key = Key::load_or_create(&folder.path().join("key")).unwrap();
        let values = [random::hex(16), random::hex(16)];
        let taint = |value: &str| KeptTaint {
            source: ".env".to_owned(),
            secrets: vec![Secret::new("TOKEN", value.as_bytes())],
        };
        File::create(&path).unwrap();
        for value in [&values[0], &values[0], &values[1]] {
            let (mut taints, _) = Taints::open(&path, &key).ok().unwrap();
            taints.add(taint(value)).unwrap();
            taints.file.write_all(b"{\"source\":\"cut").unwrap();
        }
        let (_, kept) = Taints::open(&path, &key).ok().unwrap();
        let found: Vec<_> = kept[0].secrets.iter().map(Secret::expose).collect();
        assert_eq!(found, values.each_ref().map(String::as_bytes));
        assert_eq!(sources(&path).unwrap(), [".env"]);
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(!text.contains(&values[0]) && !text.contains("TOKEN"));

        let other = Key::load_or_create(&folder.path().join("other")).unwrap();
        assert!(matches!(Taints::open(&path, &other), Err(Fault::OtherKey)));
        std::fs::write(&path, format!("damage\n{text}")).unwrap();
        assert!(matches!(Taints::open(&path, &key), Err(Fault::Malformed)));
    }
}
