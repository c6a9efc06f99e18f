//! What is kept, and what is named, when the guest has more than may come back.

use std::io::{self, Read};
use std::path::Path;

use doberman_protocol::export::{Area, Item, Kind, Scope};

use super::peer::{Claims, Folder, Session, file, item};
use crate::capture::tests::Host;

const DIRECTORY: Kind = Kind::Directory(Scope::All);

/// A workspace with these listings, in which every file is empty.
struct Empty<List>(List);

impl<List: Fn(&str) -> Vec<Item>> Claims for Empty<List> {
    fn list(&self, area: Area, directory: &Path) -> Vec<Item> {
        match area {
            Area::Source => self.0(directory.to_str().unwrap()),
            Area::Output => Vec::new(),
        }
    }

    fn open(&self, _: Area, _: &Path, _: u64) -> impl Read {
        io::empty()
    }

    fn inspect(&self, _: Area, path: &Path) -> Kind {
        if path.ends_with(".gitignore") {
            Kind::Gone
        } else {
            file(0)
        }
    }
}

fn numbered(count: usize, kind: &Kind) -> Vec<Item> {
    let name = |number: usize| item(&number.to_string(), kind.clone());
    (0..count).map(name).collect()
}

fn patched(host: &Host) -> String {
    host.shell("git apply --numstat ../out/changes.patch | cut -f3 | paste -sd' '")
}

#[tokio::test]
async fn a_quarter_of_a_million_files_go_by_folder_and_cost_no_edit() {
    let host = Host::new("echo one > zz");
    let list = |directory: &str| match directory {
        "" => vec![item("web", DIRECTORY), item("zz", file(0))],
        "web" => vec![item("node_modules", DIRECTORY), item("src", DIRECTORY)],
        "web/src" => vec![item("new", file(0))],
        "web/node_modules" => numbered(2500, &DIRECTORY),
        _ => numbered(100, &file(0)),
    };
    let session = Session::new(&host, "out", "workspace.writable = true");
    let warnings = session.collect(&Empty(list)).await.warnings();

    assert_eq!(patched(&host), "web/src/new zz\n");
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert!(warnings[0].starts_with("/workspace/source/web/node_modules: refused: there are too"));
}

#[tokio::test]
async fn as_many_beside_a_tracked_file_do_not_hide_its_edit() {
    let host = Host::new("echo one > zz");
    let list = |_: &str| numbered(250_000, &file(0));
    let session = Session::new(&host, "out", "workspace.writable = true");
    let warnings = session.collect(&Empty(list)).await.warnings();

    assert_eq!(patched(&host), "zz\n");
    assert_eq!(
        warnings,
        ["/workspace/source: some of its new files were refused: there are too many"]
    );
}

#[tokio::test]
async fn the_largest_of_what_is_new_goes_first_in_either_area() {
    for (junk, named) in [
        ("truncate -s 900K source/junk", "source/junk: refused"),
        ("truncate -s 900K output/junk", "output/junk: refused"),
        (
            "truncate -s 900K source/new/junk",
            "source/new/junk: refused",
        ),
        (
            "truncate -s 99K source/junk{1..30}",
            "names in it, such as junk",
        ),
    ] {
        let host = Host::new(&format!(
            "echo one > zz; mkdir -p ../guest/{{source/new,output}}; cd ../guest
             seq 30000 > source/zz; echo new | tee source/new/file source/loose output/log
             {junk}; find . -name 'junk*' -exec sh -c 'size=$(stat -c %s $0); seq 999999 | head -c $size > $0' {{}} ';'"
        ));
        let profile = "workspace.writable = true\noutput.max_size = '1MiB'";
        let session = Session::new(&host, "out", profile);
        let warnings = session
            .collect(&Folder(host.path("guest")))
            .await
            .warnings();

        assert!(
            warnings.len() == 1 && warnings[0].contains(named),
            "{warnings:?}"
        );
        let kept = patched(&host);
        assert!(kept.ends_with("loose new/file zz\n"), "{kept}");
        assert!(host.path("out/log").exists());
        let size: u64 = host.shell("cat ../out/* | wc -c").trim().parse().unwrap();
        assert!(size <= 1 << 20);
    }
}
