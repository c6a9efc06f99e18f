//! Measures what many secrets cost in memory and time, and prints Markdown.
//!
//! `memory` runs every case, each in a process of its own. `memory FILE ALPHABET LENGTH` runs one.

#![expect(
    clippy::print_stdout,
    clippy::unwrap_used,
    reason = "a report for people"
)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/secrets/synthetic.rs"]
mod synthetic;

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use doberman_secrets::{Finding, Index, Scanner, Secret, Tracking};
use synthetic::{ALPHANUMERIC, HEX, Random};

const SECRETS: usize = 100_000;
/// A file's name, its values' alphabet, and their length.
const CASES: [[&str; 3]; 8] = [
    [".env", "alphanumeric", "16"],
    [".env", "alphanumeric", "24"],
    [".env", "alphanumeric", "40"],
    [".env", "hex", "64"],
    [".env", "alphanumeric", "128"],
    ["secrets.json", "alphanumeric", "40"],
    ["secrets.yaml", "alphanumeric", "16"],
    ["users.csv", "alphanumeric", "32"],
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [name, alphabet, length] = &arguments[..] {
        return one_file(name, alphabet, length.parse().unwrap());
    }
    println!("| One file of {SECRETS} values | Found | Scan | Peak | Index | Peak with it |");
    println!("|---|---|---|---|---|---|");
    for case in CASES {
        let program = std::env::current_exe().unwrap();
        assert!(Command::new(program).args(case).status().unwrap().success());
    }
    println!("\n| Files with one secret each | Scan | Index at once | Index one by one |");
    println!("|---|---|---|---|");
    for count in [1250, 5000, 20_000] {
        many_files(count);
    }
}

fn one_file(name: &str, alphabet: &str, length: usize) {
    let letters = if alphabet == "hex" { HEX } else { ALPHANUMERIC };
    let text = file_text(name, letters, length);
    // As in a session, the index is built by another thread, which cannot reuse what the scan has freed.
    let scan_file = || timed(|| scan(name, &text));
    let (secrets, scanning) = std::thread::scope(|scope| scope.spawn(scan_file).join().unwrap());
    let (found, peak_of_scan) = (secrets.len(), peak_megabytes());
    let (index, indexing) = timed(|| Index::new(secrets.iter().cloned()));
    assert!(index.find(secrets[found - 1].expose()).is_err());
    println!(
        "| `{name}`, {length} {alphabet} | {found} | {scanning} ms | {peak_of_scan} MB | {indexing} ms | {} MB |",
        peak_megabytes()
    );
}

fn file_text(name: &str, letters: &str, length: usize) -> String {
    let (opening, before, between, after, closing) = match name {
        "secrets.json" => ("{\n", "  \"token_", "\": \"", "\",\n", "  \"end\": 0\n}\n"),
        "secrets.yaml" => ("", "token_", ": ", "\n", ""),
        "users.csv" => ("user,password\n", "u", ",", "\n", ""),
        _ => ("", "TOKEN_", "=", "\n", ""),
    };
    let mut random = Random(1);
    let mut text = opening.to_owned();
    for number in 0..SECRETS {
        let value = random.text(letters, length);
        write!(text, "{before}{number}{between}{value}{after}").unwrap();
    }
    text + closing
}

fn many_files(count: usize) {
    let mut random = Random(2);
    let scan_one = |number| {
        let text = format!("TOKEN={}\n", random.text(ALPHANUMERIC, 40));
        scan(&format!("service-{number}/.env"), &text)
    };
    let (secrets, scanning) = timed(|| (0..count).flat_map(scan_one).collect::<Vec<_>>());
    let (_, at_once) = timed(|| Index::new(secrets.iter().cloned()));
    let index = Index::default();
    let ((), one_by_one) = timed(|| {
        for secret in &secrets {
            index.add([secret.clone()]);
            assert!(index.find(secret.expose()).is_err());
        }
    });
    println!("| {count} | {scanning} ms | {at_once} ms | {one_by_one} ms |");
}

fn scan(name: &str, text: &str) -> Vec<Secret> {
    let scanner = Scanner::default();
    let finding = scanner.scan_reader(Path::new(name), text.as_bytes(), Tracking::Untracked);
    match finding.unwrap() {
        Finding::Secret(file) => file.secrets,
        _ => Vec::new(),
    }
}

/// The result of `work`, and the milliseconds that it took.
fn timed<T>(work: impl FnOnce() -> T) -> (T, u128) {
    let start = Instant::now();
    (work(), start.elapsed().as_millis())
}

/// The most memory that this process has had resident.
fn peak_megabytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = peak.unwrap().trim().trim_end_matches(" kB");
    kibibytes.parse::<u64>().unwrap() * 1024 / 1_000_000
}
