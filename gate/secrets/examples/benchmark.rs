//! Measures the matcher and the scanner, and prints Markdown with the misses first.
//!
//! `benchmark [--traffic DIR]... [--sources DIR]...`
//!
//! Each file under `--traffic` is sent through one session with 1,000 secrets, and its source files give
//! the text for the speed runs. Each file under `--sources` is scanned as a committed workspace file.

#![expect(
    clippy::print_stdout,
    clippy::unwrap_used,
    clippy::cast_precision_loss,
    reason = "a report for people"
)]

#[path = "../tests/secrets/disguises.rs"]
mod disguises;
#[path = "../tests/secrets/synthetic.rs"]
mod synthetic;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use disguises::{FLOOR_ONLY, HARD, MATCHED};
use doberman_secrets::{Finding, Matcher, Refusal, Scanner, Tracker, Tracking};
use synthetic::{Random, index_of, shell};

const SPEED_SAMPLE: usize = 64 << 20;
/// In MB/s, with 1,000 secrets.
const TARGET_RATE: f64 = 400.0;

#[derive(Default)]
struct Report {
    misses: Vec<String>,
    rows: Vec<(String, String)>,
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (mut traffic, mut sources) = (Vec::new(), Vec::new());
    for pair in arguments.chunks(2) {
        match pair {
            [flag, folder] if flag == "--traffic" => {
                walk(Path::new(folder), Path::new(folder), &mut traffic)
            }
            [flag, folder] if flag == "--sources" => {
                walk(Path::new(folder), Path::new(folder), &mut sources)
            }
            _ => {
                println!("usage: benchmark [--traffic DIR]... [--sources DIR]...");
                return ExitCode::FAILURE;
            }
        }
    }
    let mut report = Report::default();
    disguised(&mut report);
    if !traffic.is_empty() {
        speed(&traffic, &mut report);
        false_blocks(&traffic, &mut report);
    }
    if !sources.is_empty() {
        false_taints(&sources, &mut report);
    }
    println!("### Misses\n");
    report.misses.iter().for_each(|miss| println!("- {miss}"));
    println!("\n### Figures\n\n| Measure | Result |\n|---|---|");
    report
        .rows
        .iter()
        .for_each(|(measure, result)| println!("| {measure} | {result} |"));
    ExitCode::SUCCESS
}

/// A file's full path, and its path within the folder that was given.
type Entry = (PathBuf, PathBuf);

fn walk(root: &Path, folder: &Path, files: &mut Vec<Entry>) {
    let mut entries: Vec<_> = fs::read_dir(folder).unwrap().map(Result::unwrap).collect();
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (kind, path) = (entry.file_type().unwrap(), entry.path());
        if kind.is_dir() {
            walk(root, &path, files);
        } else if kind.is_file() {
            files.push((path.clone(), path.strip_prefix(root).unwrap().to_owned()));
        }
    }
}

fn secrets(count: usize) -> Vec<String> {
    let mut random = Random(1);
    std::iter::repeat_with(|| random.kinds())
        .flatten()
        .take(count)
        .collect()
}

fn median(mut run: impl FnMut()) -> f64 {
    let mut seconds = [(); 5].map(|()| {
        let start = Instant::now();
        run();
        start.elapsed().as_secs_f64()
    });
    seconds.sort_by(f64::total_cmp);
    seconds[2]
}

fn disguised(report: &mut Report) {
    let values = Random(2).kinds();
    let file = values.iter().fold(String::new(), |file, value| {
        file + "SOME_NAME=" + value + "\n"
    });
    let (mut caught, mut total) = (0, 0);
    let hard = HARD.map(|(script, _)| script);
    let floor_only = FLOOR_ONLY.map(|(script, _)| script);
    for script in hard.iter().chain(MATCHED).chain(&floor_only) {
        let bytes = shell(script, file.as_bytes());
        let count = values
            .iter()
            .filter(|value| matches!(index_of(&[value]).find(&bytes), Err(Refusal::Secret(_))))
            .count();
        if floor_only.contains(script) {
            report.misses.push(format!(
                "Floor only, as for any matcher ({count} of 6 kinds matched): `{script}`"
            ));
            continue;
        }
        (caught, total) = (caught + count, total + values.len());
        if count < values.len() {
            report.misses.push(format!(
                "Floor only ({count} of 6 kinds matched): `{script}`"
            ));
        }
    }
    report.rows.push((
        format!("{} disguises of 6 kinds of secret", total / 6),
        format!("{caught} of {total} matched"),
    ));
}

fn speed(files: &[Entry], report: &mut Report) {
    let is_source = |path: &Path| {
        ["rs", "py", "js", "ts", "go", "c", "h"]
            .iter()
            .any(|kind| path.extension() == Some(kind.as_ref()))
    };
    let mut sources: Vec<_> = files
        .iter()
        .map(|file| &file.0)
        .filter(|path| is_source(path))
        .collect();
    // A seeded sample, with at most 64 kB of each file, so that no one project or generated table dominates.
    let (mut text, mut random) = (Vec::new(), Random(3));
    while text.len() < SPEED_SAMPLE && !sources.is_empty() {
        let path = sources.swap_remove(random.below(sources.len()));
        File::open(path)
            .unwrap()
            .take(64 << 10)
            .read_to_end(&mut text)
            .unwrap();
    }
    for count in [1000, 10_000] {
        let values = secrets(count);
        let build = median(|| drop(index_of(&values)));
        let index = index_of(&values);
        let seconds = median(|| {
            let mut matcher = Matcher::new(Arc::clone(&index));
            for chunk in text.chunks(64 << 10) {
                if matcher.feed(chunk).is_err() {
                    matcher = Matcher::new(Arc::clone(&index));
                }
            }
        });
        let (size, rate) = (text.len() as f64 / 1e6, text.len() as f64 / 1e6 / seconds);
        report.rows.push((
            format!("Matcher on {size:.0} MB of source, one core, {count} secrets"),
            format!("{rate:.0} MB/s"),
        ));
        report.rows.push((
            format!("Indexing {count} secrets"),
            format!("{:.0} ms", build * 1e3),
        ));
        if count == 1000 && rate < TARGET_RATE {
            report.misses.push(format!(
                "The matcher reached {rate:.0} MB/s; the target is {TARGET_RATE}"
            ));
        }
    }
    let tracker = Tracker::new(index_of(&secrets(1000)));
    let parts = [
        "api.example.test",
        "/v1/items?page=2&sort=name",
        "user-agent: curl/8.14.1",
        "accept: */*",
    ];
    let seconds = median(|| {
        parts
            .iter()
            .cycle()
            .take(40_000)
            .for_each(|part| tracker.check(part.as_bytes()).unwrap())
    });
    report.rows.push((
        "The four parts of a small GET".to_owned(),
        format!("{:.1} µs", seconds * 100.0),
    ));
}

fn false_blocks(files: &[Entry], report: &mut Report) {
    let tracker = Tracker::new(index_of(&secrets(1000)));
    let (mut size, mut blocked, mut unscannable) = (0, 0, 0);
    for (path, name) in files {
        let bytes = fs::read(path).unwrap();
        size += bytes.len();
        let Err(refusal) = tracker.check(&bytes) else {
            continue;
        };
        *if matches!(refusal, Refusal::Secret(_)) {
            &mut blocked
        } else {
            &mut unscannable
        } += 1;
        report
            .misses
            .push(format!("Refused `{}`: {refusal}", name.display()));
    }
    let measure = format!(
        "{} files, {:.2} GB, in one session with 1000 secrets",
        files.len(),
        size as f64 / 1e9
    );
    report.rows.push((
        measure,
        format!("{blocked} false matches, {unscannable} refused as unscannable"),
    ));
}

fn false_taints(files: &[Entry], report: &mut Report) {
    let (scanner, start) = (Scanner::default(), Instant::now());
    let (mut size, mut tainting) = (0, 0);
    for (path, name) in files {
        let file = File::open(path).unwrap();
        size += file.metadata().unwrap().len();
        if let Finding::Secret(found) = scanner.scan_reader(name, file, Tracking::Tracked).unwrap()
        {
            tainting += 1;
            report.misses.push(format!(
                "Would taint: `{}` ({})",
                name.display(),
                found.reason
            ));
        }
    }
    let (size, seconds) = (size as f64 / 1e6, start.elapsed().as_secs_f64());
    report.rows.push((
        format!("Scan of {} files, {size:.0} MB", files.len()),
        format!("{tainting} would taint"),
    ));
    report.rows.push((
        "The same scan on one core, reading included".to_owned(),
        format!("{:.0} MB/s", size / seconds),
    ));
}
