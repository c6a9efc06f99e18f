//! The gate beside a direct connection and other proxies, taking turns in one run.

#![expect(clippy::cast_precision_loss, reason = "sizes here are far below 2^52")]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::wire::{self, Check, Client, Way};

pub struct Size {
    rounds: usize,
    /// Requests in each round.
    gets: usize,
    posts: usize,
    download_bytes: usize,
    /// Each way, while memory is watched.
    transfer_bytes: usize,
    silence: Duration,
}

pub const FULL: Size = Size {
    rounds: 7,
    gets: 1000,
    posts: 200,
    download_bytes: 500_000_000,
    transfer_bytes: 2_000_000_000,
    silence: Duration::from_mins(3),
};
pub const QUICK: Size = Size {
    rounds: 3,
    gets: 200,
    posts: 30,
    download_bytes: 50_000_000,
    transfer_bytes: 100_000_000,
    silence: Duration::from_secs(1),
};

pub fn run(size: &Size, certificates: &Path, peers: &[&str]) {
    let (origin, authority) = (wire::origin(certificates), certificates.join("ca.pem"));
    let rule = format!(
        "[[allow]]\nhost = 'localhost'\nport = {}\naddress = '{origin}'\nca_file = '{}'\nwhen_tainted = 'pass'",
        origin.port(),
        authority.display()
    );
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut gate = command
        .args(["serve", &rule])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(gate.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let mut ways = vec![
        Way {
            name: "doberman".into(),
            proxy: Some(said.next().unwrap().parse().unwrap()),
            authority: said.next().unwrap().into(),
        },
        Way {
            name: "Direct".into(),
            proxy: None,
            authority: authority.clone(),
        },
    ];
    for (name, proxy) in peers.iter().map(|peer| peer.split_once('=').unwrap()) {
        ways.push(Way {
            name: name.into(),
            proxy: Some(proxy.parse().unwrap()),
            authority: authority.clone(),
        });
    }
    let connect = |way: &Way| Client::connect(origin, way);
    let (mut patient, silence) = (connect(&ways[0]), size.silence);
    let patient = std::thread::spawn(move || patient.exchange(0, 100, silence, Check::Bytes));

    let medians = |requests, up, down| {
        let mut seconds = vec![Vec::new(); ways.len()];
        for _ in 0..size.rounds {
            for (way, seconds) in ways.iter().zip(&mut seconds) {
                let mut client = connect(way);
                client.exchange(0, 100, Duration::ZERO, Check::Bytes);
                for _ in 0..requests {
                    let start = Instant::now();
                    client.exchange(up, down, Duration::ZERO, Check::Length);
                    seconds.push(start.elapsed().as_secs_f64());
                }
            }
        }
        seconds.into_iter().map(median).collect::<Vec<_>>()
    };
    let names: Vec<_> = ways.iter().map(|way| way.name.as_str()).collect();
    println!(
        "| Work | {} | Against the better peer | Target |\n|---|{}---|---|",
        names.join(" | "),
        "---|".repeat(ways.len())
    );
    let latency = |seconds: f64| format!("{:.3} ms", seconds * 1e3);
    let rate = |seconds: f64| format!("{:.0} MB/s", size.download_bytes as f64 / seconds / 1e6);
    row("Small GET", &medians(size.gets, 0, 100), latency, 1.0);
    row(
        "50 kB POST",
        &medians(size.posts, 50_000, 100),
        latency,
        1.8,
    );
    row(
        &format!("{} MB download", size.download_bytes / 1_000_000),
        &medians(1, 0, size.download_bytes),
        rate,
        2.0,
    );

    connect(&ways[0]).exchange(
        size.transfer_bytes,
        size.transfer_bytes,
        Duration::ZERO,
        Check::Bytes,
    );
    let megabytes = peak_kibibytes(gate.id()) * 1024 / 1_000_000;
    patient.join().unwrap();
    println!("\n| Check | Result | Target |\n|---|---|---|");
    println!(
        "| Peak memory of the gate's process, after all that and {} MB up and down | {megabytes} MB | Under 64 MB: {} |",
        size.transfer_bytes / 1_000_000,
        outcome(megabytes < 64)
    );
    println!(
        "| A response that is silent for {} s | Arrives whole | |",
        silence.as_secs()
    );
    gate.wait().unwrap();
}

/// `seconds` has the gate first, then the direct connection, then the peers.
fn row(work: &str, seconds: &[f64], show: impl Fn(f64) -> String, target: f64) {
    let speedup = seconds[2..].iter().copied().fold(f64::NAN, f64::min) / seconds[0];
    let cells: Vec<_> = seconds.iter().copied().map(show).collect();
    println!(
        "| {work} | {} | {speedup:.1}x | {target}x: {} |",
        cells.join(" | "),
        outcome(speedup >= target)
    );
}

fn outcome(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn peak_kibibytes(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    peak.trim().trim_end_matches(" kB").parse().unwrap()
}
