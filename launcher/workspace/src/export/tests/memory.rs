//! The most memory that a guest can make the host hold. Each test measures in a process of its own.

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Waker};

use doberman_host::Directory;
use doberman_protocol::export::{Area, Item, Kind, MAX_CHUNK, Request, Scope};
use doberman_protocol::receive;

use super::peer::{Claims, Session, file, item, serve};
use crate::capture::tests::Host;
use crate::export::apply::CheckedPatch;
use crate::export::patch::{MAX_COMPARED_BYTES, MAX_FILE_BYTES};
use crate::export::save::GitCall;
use crate::export::{BUNDLE, PATCH};

const BUDGET_MIB: u64 = 100;
const WRITABLE: &str = "workspace.writable = true";
/// Set for the process that measures.
const ALONE: &str = "DOBERMAN_TEST_ALONE";

/// Runs the calling test again in a new process, and there holds `work` to the budget.
fn within_budget(work: impl Future<Output = ()>) {
    if std::env::var_os(ALONE).is_none() {
        let output = Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                "--nocapture",
                std::thread::current().name().unwrap(),
            ])
            .env(ALONE, "1")
            .output()
            .unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && stdout.contains("grew by"),
            "{output:?}"
        );
        println!("{stdout}");
        return;
    }
    let before = peak_mib();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().build().unwrap().block_on(work);
    let growth = peak_mib() - before;
    println!("grew by {growth} MiB");
    assert!(growth < BUDGET_MIB, "grew by {growth} MiB");
}

fn peak_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = peak.unwrap().trim().strip_suffix(" kB").unwrap();
    kibibytes.parse::<u64>().unwrap() >> 10
}

/// A workspace with these listings, in which every file has this content.
struct Source<List, Open>(List, Open);

impl<List: Fn(&Path) -> Vec<Item>, Open: Fn() -> Reader, Reader: Read> Claims
    for Source<List, Open>
{
    fn list(&self, area: Area, directory: &Path) -> Vec<Item> {
        match area {
            Area::Source => self.0(directory),
            Area::Output => Vec::new(),
        }
    }

    fn open(&self, _: Area, _: &Path, offset: u64) -> impl Read {
        let mut content = self.1();
        io::copy(&mut content.by_ref().take(offset), &mut io::sink()).unwrap();
        content
    }
}

fn numbered(count: usize, kind: &Kind) -> Vec<Item> {
    let numbers = 0..count;
    numbers
        .map(|number| item(&number.to_string(), kind.clone()))
        .collect()
}

const DIRECTORY: Kind = Kind::Directory(Scope::All);

#[test]
fn the_largest_file_and_bundle_pass_through_the_disk() {
    within_budget(async {
        const BUNDLE_BYTES: u64 = 128 << 20;
        let host = Host::new("");
        let list = |directory: &Path| match directory.to_str().unwrap() {
            "" => vec![item("large", file(MAX_FILE_BYTES)), item(".git", DIRECTORY)],
            _ => vec![item("HEAD", file(1))],
        };
        let claims = Source(list, || std::fs::File::open("/dev/zero").unwrap());
        let git = async |call: GitCall| {
            let length = call.limit.min(BUNDLE_BYTES);
            call.stdout.set_len(length).is_ok()
        };
        let session = Session::new(&host, "out", WRITABLE);
        let (near, far) = tokio::io::duplex(MAX_CHUNK);
        let (exported, ()) = tokio::join!(session.export(near, git), serve(far, &claims));

        assert_eq!(exported.unwrap().warnings(), [""; 0]);
        let size = |name| host.path("out").join(name).metadata().unwrap().len();
        assert_eq!(size(BUNDLE), BUNDLE_BYTES);
        let patch = std::fs::read_to_string(host.path("out").join(PATCH)).unwrap();
        assert!(patch.contains(&format!("literal {MAX_FILE_BYTES}\n")));
    });
}

#[test]
fn the_largest_comparison_fits() {
    within_budget(async {
        let host = Host::new("seq -f %040g 200000 > text; sed '0~2s/^0/1/' text > ../edited");
        let size = host.path("edited").metadata().unwrap().len();
        assert!(size <= MAX_COMPARED_BYTES);
        let list = |_: &Path| vec![item("text", file(size))];
        let claims = Source(list, || std::fs::File::open(host.path("edited")).unwrap());
        Session::new(&host, "out", WRITABLE).collect(&claims).await;
        host.shell("grep -q '^@@ ' ../out/changes.patch");
    });
}

#[test]
fn the_most_and_longest_paths_fit() {
    within_budget(async {
        let host = Host::new("");
        // The files are too large to be asked for, which leaves only their names.
        let list = |directory: &Path| match directory.iter().count() {
            0 => vec![item(&"d".repeat(220), DIRECTORY)],
            1 => numbered(99_000, &DIRECTORY),
            _ => vec![item("f", file(u64::MAX))],
        };
        let session = Session::new(&host, "out", WRITABLE);
        let exported = session.collect(&Source(list, io::empty)).await;
        assert!(exported.warnings()[0].contains("too many files"));
    });
}

#[test]
fn ignore_files_in_every_directory_fit() {
    within_budget(async {
        const RULES: &str = "*a?????????[bc]*d\n";
        let host = Host::new("");
        let rules = || item(".gitignore", file(RULES.len() as u64));
        let list = |directory: &Path| match directory.iter().count() {
            0 => numbered(6000, &DIRECTORY),
            1 => vec![
                rules(),
                item("inner", DIRECTORY),
                item("a123456789bd", file(1)),
            ],
            _ => Vec::new(),
        };
        let claims = Source(list, || Cursor::new(RULES));
        Session::new(&host, "out", WRITABLE).collect(&claims).await;
        let patch = std::fs::read_to_string(host.path("out").join(PATCH)).unwrap();
        assert!(patch.contains("5999/.gitignore") && !patch.contains("a123456789bd"));
    });
}

#[test]
fn the_largest_ignore_files_fit() {
    within_budget(async {
        let host = Host::new("");
        let rules = "*a?b?c?d?e?f?g*\n".repeat(2048);
        let list = |directory: &Path| {
            let mut items = vec![item(".gitignore", file(rules.len() as u64))];
            if directory.iter().count() < 16 {
                items.push(item("inner", DIRECTORY));
            }
            items
        };
        let claims = Source(list, || Cursor::new(&rules));
        let session = Session::new(&host, "out", WRITABLE);
        assert_eq!(session.collect(&claims).await.warnings(), [""; 0]);
    });
}

#[test]
fn applying_holds_one_file_at_a_time() {
    within_budget(async {
        const FILE_BYTES: u64 = 16 << 20;
        let host = Host::new("");
        let list = |_: &Path| numbered(8, &file(FILE_BYTES));
        let claims = Source(list, || std::fs::File::open("/dev/zero").unwrap());
        Session::new(&host, "out", WRITABLE).collect(&claims).await;

        let patch = std::fs::read(host.path("out").join(PATCH)).unwrap();
        let directory = Directory::open_trusted(&host.path("repo")).unwrap();
        CheckedPatch::new(&patch, &directory)
            .unwrap()
            .apply(&host.path("journals"))
            .unwrap();
        assert_eq!(
            host.shell("cat * | wc -c").trim(),
            (8 * FILE_BYTES).to_string()
        );
    });
}

#[test]
fn copies_take_turns() {
    within_budget(async {
        let host = Host::new("");
        let session = Session::new(&host, "out", "");
        let exporter = session.copier();
        let paths = [".".into()];
        let (first_near, mut first_far) = tokio::io::duplex(MAX_CHUNK);
        let (second_near, mut second_far) = tokio::io::duplex(MAX_CHUNK);
        let mut first = pin!(exporter.copy(first_near, &paths));
        let mut second = pin!(exporter.copy(second_near, &paths));

        assert!(!is_ready(&mut first) && !is_ready(&mut second));
        assert!(is_ready(receive::<Request>(&mut first_far)));
        assert!(!is_ready(receive::<Request>(&mut second_far)));

        drop(first_far);
        assert!(first.await.is_err());
        let claims = Source(|_: &Path| numbered(1, &file(0)), io::empty);
        let (copied, ()) = tokio::join!(second, serve(second_far, &claims));
        assert_eq!(copied.unwrap().files.len(), 1);
    });
}

fn is_ready(future: impl Future) -> bool {
    let mut context = Context::from_waker(Waker::noop());
    pin!(future).poll(&mut context).is_ready()
}
