//! The host's key, behind fingerprints, log chains, stand-ins and the values of kept homes. It never enters a guest or a log.

use std::fmt;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use doberman_secrets::StandInKey;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::cipher::Cipher;
use crate::random;

const HEADER: &str = "doberman-key-v1:";
const KEY_BYTES: usize = 32;
/// Enough to tell one key from another.
const ID_BYTES: usize = 8;
/// Enough that no two first runs choose one name.
const DRAFT_NAME_BYTES: usize = 8;
const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_DIRECTORY: u32 = 0o700;
const GROUP_AND_OTHERS: u32 = 0o077;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum KeyError {
    #[error("cannot read the key {}", path.display())]
    #[diagnostic(help(
        "a log can be checked only with the key of the user and machine that wrote it; the first run creates one"
    ))]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot create the key {}", path.display())]
    #[diagnostic(help("check that the disk has room and that you may write there"))]
    Create { path: PathBuf, source: io::Error },
    #[error("{} is not a key that this version of doberman knows", path.display())]
    #[diagnostic(help(
        "restore it, or remove it to get a new key; older logs then no longer verify"
    ))]
    Malformed { path: PathBuf },
    #[error("other users can get at the key {}", path.display())]
    #[diagnostic(help("run `chmod 600` on it"))]
    Exposed { path: PathBuf },
}

/// Each use has a key of its own, so that a fingerprint of chosen text cannot forge a chain.
#[derive(Clone)]
pub struct Key {
    fingerprints: Hmac<Sha256>,
    chains: Hmac<Sha256>,
    stand_ins: StandInKey,
    cipher: Cipher,
    id: String,
}

impl Key {
    /// Loads the key, creating it first if there is none. Runs that race get the same key.
    pub fn load_or_create(path: &Path) -> Result<Self, KeyError> {
        if !path.exists() {
            create(path).map_err(|source| KeyError::Create {
                path: path.to_owned(),
                source,
            })?;
        }
        Self::load(path)
    }

    pub fn load(path: &Path) -> Result<Self, KeyError> {
        let unreadable = |source| KeyError::Read {
            path: path.to_owned(),
            source,
        };
        let status = fs::metadata(path).map_err(unreadable)?;
        if status.permissions().mode() & GROUP_AND_OTHERS != 0 {
            let path = path.to_owned();
            return Err(KeyError::Exposed { path });
        }
        let text = fs::read(path).map_err(unreadable)?;
        let Some(root) = parse(&text) else {
            let path = path.to_owned();
            return Err(KeyError::Malformed { path });
        };
        let derive = |purpose: &str| keyed(&root).chain_update(purpose).finalize().into_bytes();
        Ok(Self {
            fingerprints: keyed(&derive("fingerprint")),
            chains: keyed(&derive("chain")),
            stand_ins: StandInKey::new(&derive("stand-in")),
            cipher: Cipher::new(&derive("cipher").into()),
            id: HEXLOWER.encode(&derive("id")[..ID_BYTES]),
        })
    }

    /// The only form in which a secret appears in a log: `hmac-sha256:` and hex.
    pub fn fingerprint(&self, value: &[u8]) -> String {
        let digest = self
            .fingerprints
            .clone()
            .chain_update(value)
            .finalize()
            .into_bytes();
        format!("hmac-sha256:{}", HEXLOWER.encode(&digest))
    }

    pub fn stand_ins(&self) -> &StandInKey {
        &self.stand_ins
    }

    pub fn cipher(&self) -> &Cipher {
        &self.cipher
    }

    /// A public name that tells one key from another.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The chain value of a log line, given that of the line before.
    pub(crate) fn link(&self, previous: &str, line: &[u8]) -> String {
        let mac = self
            .chains
            .clone()
            .chain_update(previous)
            .chain_update(line);
        HEXLOWER.encode(&mac.finalize().into_bytes())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Key({})", self.id)
    }
}

fn parse(text: &[u8]) -> Option<[u8; KEY_BYTES]> {
    let hex = text.trim_ascii().strip_prefix(HEADER.as_bytes())?;
    let root = HEXLOWER.decode(hex).ok()?;
    root.try_into().ok()
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

/// Writes a whole key under another name and links it into place, so that only one writer wins.
fn create(path: &Path) -> io::Result<()> {
    if let Some(directory) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(PRIVATE_DIRECTORY)
            .create(directory)?;
    }
    let draft = path.with_extension(random::hex(DRAFT_NAME_BYTES));
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(PRIVATE_FILE)
        .open(&draft)?;
    let linked = writeln!(file, "{HEADER}{}", random::hex(KEY_BYTES))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    match linked {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_runs_that_race_get_one_private_key() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state/key");
        let ids: Vec<String> = std::thread::scope(|scope| {
            let runs: Vec<_> = (0..8)
                .map(|_| scope.spawn(|| Key::load_or_create(&path).unwrap().id))
                .collect();
            runs.into_iter().map(|run| run.join().unwrap()).collect()
        });
        assert!(ids.iter().all(|id| *id == ids[0]));
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn a_damaged_or_exposed_key_is_refused_and_kept() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("key");
        Key::load_or_create(&path).unwrap();
        fs::write(&path, "doberman-key-v2:00").unwrap();
        assert!(matches!(
            Key::load_or_create(&path),
            Err(KeyError::Malformed { .. })
        ));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(matches!(
            Key::load_or_create(&path),
            Err(KeyError::Exposed { .. })
        ));
        assert_eq!(fs::read(&path).unwrap(), b"doberman-key-v2:00");
    }

    #[test]
    fn fingerprints_depend_on_the_key_and_the_value() {
        let directory = tempfile::tempdir().unwrap();
        let [one, other] =
            ["one", "other"].map(|name| Key::load_or_create(&directory.path().join(name)).unwrap());
        assert_eq!(one.fingerprint(b"a"), one.fingerprint(b"a"));
        assert_ne!(one.fingerprint(b"a"), one.fingerprint(b"b"));
        assert_ne!(one.fingerprint(b"a"), other.fingerprint(b"a"));
    }
}
