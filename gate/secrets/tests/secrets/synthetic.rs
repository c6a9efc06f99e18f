//! Secrets made at run time, and the real tools that disguise them. The benchmark uses this too.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use doberman_secrets::{Index, Secret};

pub const ALPHANUMERIC: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
pub const HEX: &str = "0123456789abcdef";

/// A seeded generator (`SplitMix64`).
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from((mixed ^ mixed >> 31) % limit as u64).unwrap()
    }

    pub fn text(&mut self, alphabet: &str, length: usize) -> String {
        (0..length)
            .map(|_| char::from(alphabet.as_bytes()[self.below(alphabet.len())]))
            .collect()
    }

    /// One value of each kind: a prefixed token, letters and digits, base64, hex, and two passwords.
    pub fn kinds(&mut self) -> [String; 6] {
        let mut part = |length| self.text(ALPHANUMERIC, length);
        let (token, plain) = (format!("ghp_{}", part(36)), part(40));
        let base64 = format!("{}+{}/{}", part(9), part(14), part(15));
        let (password, in_url) = (format!("{}!{}&{}", part(4), part(5), part(3)), part(16));
        [token, plain, base64, self.text(HEX, 64), password, in_url]
    }
}

pub fn index_of(values: &[impl AsRef<str>]) -> Arc<Index> {
    let secret =
        |(number, value): (usize, &str)| Secret::new(&format!("KEY_{number}"), value.as_bytes());
    Arc::new(Index::new(
        values.iter().map(AsRef::as_ref).enumerate().map(secret),
    ))
}

/// Runs `script` in an empty folder, with `input` both on stdin and in the file `f`.
pub fn shell(script: &str, input: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("f");
    std::fs::File::create(&file)
        .unwrap()
        .write_all(input)
        .unwrap();
    let python = r#"py() { python3 -ISc "import sys,$1
d=sys.stdin.buffer.read(); r=$2
sys.stdout.buffer.write(r if isinstance(r,bytes) else r.encode())"; }"#;
    let output = Command::new("bash")
        .args(["-eo", "pipefail", "-c", &format!("{python}\n{script}")])
        .current_dir(folder.path())
        .envs([
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("LC_ALL", "C"),
        ])
        .stdin(Stdio::from(std::fs::File::open(file).unwrap()))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}
