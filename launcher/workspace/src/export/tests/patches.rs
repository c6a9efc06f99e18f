use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use doberman_host::Directory;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::capture::git::Format;
use crate::capture::tests::{Host, shell};
use crate::export::apply::{CheckedPatch, Error};
use crate::export::patch::{self, Content, Form, Mode, NewFile, OldFile, Side};

const STATE: &str =
    "find . -mindepth 1 -printf '%p %y %m %l\\n' -type f -exec cksum {} + | LC_ALL=C sort";

#[derive(PartialEq)]
struct Version {
    path: PathBuf,
    mode: Mode,
    content: Vec<u8>,
}

impl Version {
    fn side(&self) -> Side {
        Side {
            path: self.path.clone(),
            mode: self.mode,
            id: Format::Sha1.blob_id(&self.content),
        }
    }
}

struct Change {
    old: Option<Version>,
    new: Option<Version>,
}

impl Change {
    fn for_patch(&self) -> patch::Change<'_> {
        patch::Change {
            old: self.old.as_ref().map(|old| OldFile {
                side: old.side(),
                content: Some(old.content.clone()),
            }),
            new: self.new.as_ref().map(|new| NewFile {
                side: new.side(),
                content: Content::Memory(new.content.as_slice().into()),
            }),
        }
    }
}

fn open(directory: &Path) -> Directory {
    Directory::open_trusted(directory).unwrap()
}

fn version(path: impl AsRef<[u8]>, mode: Mode, content: impl AsRef<[u8]>) -> Version {
    Version {
        path: OsStr::from_bytes(path.as_ref()).into(),
        mode,
        content: content.as_ref().to_owned(),
    }
}

fn text(path: &str, content: &str) -> Version {
    version(path, Mode::Regular, content)
}

fn change(old: impl Into<Option<Version>>, new: impl Into<Option<Version>>) -> Change {
    Change {
        old: old.into(),
        new: new.into(),
    }
}

fn render(changes: &[Change]) -> Vec<u8> {
    let mut text = Vec::new();
    for change in changes {
        for diff in change.for_patch().diffs(Form::Readable) {
            diff.write(&mut text).unwrap();
        }
    }
    text
}

fn lay_out<'a>(directory: &Path, versions: impl Iterator<Item = &'a Version>) {
    fs::create_dir_all(directory).unwrap();
    for Version {
        path,
        mode,
        content,
    } in versions
    {
        let path = directory.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if *mode == Mode::Symlink {
            std::os::unix::fs::symlink(OsStr::from_bytes(content), path).unwrap();
        } else {
            fs::write(&path, content).unwrap();
            let plain = fs::metadata(&path).unwrap().permissions().mode();
            let executable = if *mode == Mode::Executable {
                (plain & 0o444) >> 2
            } else {
                0
            };
            fs::set_permissions(&path, fs::Permissions::from_mode(plain | executable)).unwrap();
        }
    }
}

fn assert_git_and_apply_agree(changes: &[Change]) {
    let host = Host::new("");
    let patch = render(changes);
    fs::write(host.path("patch"), &patch).unwrap();
    lay_out(
        &host.path("wanted"),
        changes.iter().flat_map(|change| &change.new),
    );
    for name in ["by-git", "by-us"] {
        lay_out(
            &host.path(name),
            changes.iter().flat_map(|change| &change.old),
        );
    }
    shell(&host.path("by-git"), "git apply ../patch");
    CheckedPatch::new(&patch, &open(&host.path("by-us")))
        .unwrap()
        .apply(&host.path("journals"))
        .unwrap();
    let wanted = shell(&host.path("wanted"), STATE);
    assert_eq!(shell(&host.path("by-git"), STATE), wanted);
    assert_eq!(shell(&host.path("by-us"), STATE), wanted);
}

#[test]
fn every_kind_of_change_applies_as_git_applies_it() {
    let binary: Vec<u8> = (0..=255).cycle().take(5000).collect();
    assert_git_and_apply_agree(&[
        change(None, text("new/empty", "")),
        change(text("gone/empty", ""), None),
        change(text("emptied", "a\n"), text("emptied", "")),
        change(text("crlf", "a\r\nb\r\n"), text("crlf", "a\r\nc")),
        change(
            text("looks like a patch", "-- a\n"),
            text("looks like a patch", "++ b\n\\ c\ndiff --git a b\n"),
        ),
        change(
            text("tool", "a\n"),
            version("tool", Mode::Executable, "a\n"),
        ),
        change(
            version("script", Mode::Executable, "a\n"),
            text("script", "b\n"),
        ),
        change(None, version(b"odd \"\\\n\t\xff", Mode::Regular, &binary)),
        change(
            version("image", Mode::Regular, &binary),
            version("image", Mode::Regular, &binary[1..]),
        ),
        change(version("dropped", Mode::Regular, &binary), None),
        change(
            text("to-link", "a\n"),
            version("to-link", Mode::Symlink, "tool"),
        ),
        change(
            version("link", Mode::Symlink, "a"),
            version("link", Mode::Symlink, "b"),
        ),
        change(
            text("old name", "same\n"),
            version("new/name", Mode::Executable, "same\n"),
        ),
        change(None, text("was-file/inner", "b\n")),
        change(text("was-file", "a\n"), None),
        change(None, text("was-directory", "b\n")),
        change(text("was-directory/deep/inner", "a\n"), None),
    ]);
}

fn lines() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop::sample::select(
        &[
            "a\n", "b\n", "c\n", "d\n", "\n", "\r\n", "-", "+", "\\ ", "@@ -",
        ][..],
    );
    prop::collection::vec(piece, 0..60).prop_map(|pieces| pieces.concat().into_bytes())
}

proptest! {
    #![proptest_config(Config { cases: 4, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_edit_applies_as_git_applies_it(edits in prop::collection::vec((lines(), lines(), lines(), lines(), lines()), 100)) {
        let changes = edits.iter().enumerate().map(|(number, (start, old, middle, new, end))| {
            let side = |parts: [&[u8]; 4]| version(number.to_string(), Mode::Regular, parts.concat());
            change(side([start, old, middle, end]), side([start, middle, new, end]))
        });
        assert_git_and_apply_agree(&changes.filter(|change| change.old != change.new).collect::<Vec<_>>());
    }
}

/// Tries a patch whose first change is harmless, and checks that a failure leaves everything as it was.
fn refusal(script: &str, changes: impl IntoIterator<Item = Change>) -> Error {
    let host = Host::new(&format!(
        "mkdir ../outside; echo a > ../outside/file; echo a > first; {script}"
    ));
    let first = [
        change(text("first", "a\n"), text("first", "b\n")),
        change(None, text("new/file", "b\n")),
    ];
    let patch = render(&first.into_iter().chain(changes).collect::<Vec<_>>());
    let journals = tempfile::tempdir().unwrap();
    let before = shell(&host.path(""), STATE);
    let error = CheckedPatch::new(&patch, &open(&host.path("repo")))
        .and_then(|patch| patch.apply(journals.path()))
        .unwrap_err();
    assert_eq!(shell(&host.path(""), STATE), before);
    error
}

#[test]
fn a_patch_that_does_not_fit_changes_nothing() {
    let edit = |path| change(text(path, "a\n"), text(path, "b\n"));
    let add = |path| change(None, text(path, "b\n"));
    assert!(matches!(
        refusal("echo other > file", [edit("file")]),
        Error::Moved(_)
    ));
    assert!(matches!(refusal("true", [edit("file")]), Error::Moved(_)));
    assert!(matches!(
        refusal("touch file", [add("file")]),
        Error::Moved(_)
    ));
    assert!(matches!(
        refusal("mkdir file; touch file/ignored", [add("file")]),
        Error::Write { .. }
    ));
    assert!(matches!(
        refusal("touch file", [add("file/inner")]),
        Error::Write { .. }
    ));
    let marked = change(
        None,
        text(
            "file",
            &format!("KEY={} KEY]\n", doberman_secrets::MARKER_PREFIX),
        ),
    );
    assert!(matches!(refusal("true", [marked]), Error::Marker(_)));
}

#[test]
fn a_patch_cannot_reach_outside_or_into_git() {
    let add = |path| change(None, text(path, "b\n"));
    for path in [
        "../outside/new",
        ".git/hooks/pre-commit",
        "sub/.GIT/config",
        "a/../../outside/new",
    ] {
        assert!(
            matches!(refusal("true", [add(path)]), Error::Forbidden(_)),
            "{path}"
        );
    }
    let link = change(None, version("link", Mode::Symlink, "../outside"));
    assert!(matches!(
        refusal("true", [link, add("link/new")]),
        Error::Forbidden(_)
    ));
    assert!(matches!(
        refusal("ln -s ../outside link", [add("link/new")]),
        Error::Write { .. }
    ));
    assert!(matches!(
        refusal(
            "ln -s ../outside link",
            [change(text("link/file", "a\n"), None)]
        ),
        Error::Moved(_)
    ));
}

#[test]
fn damage_to_a_patch_is_noticed_or_harmless() {
    let host = Host::new("printf 'a\\nb\\n' > file");
    let changes = [
        change(text("file", "a\nb\n"), text("file", "a\nc")),
        change(None, text("blob", "\0\0\x01")),
    ];
    let patch = render(&changes);
    let sections = render(&changes[..1]).len();
    for length in (1..patch.len()).filter(|length| *length != sections) {
        assert!(
            CheckedPatch::new(&patch[..length], &open(&host.path("repo"))).is_err(),
            "cut at {length}"
        );
    }
    let edited = String::from_utf8(patch).unwrap().replace("+c", "+d");
    assert!(matches!(
        CheckedPatch::new(edited.as_bytes(), &open(&host.path("repo"))),
        Err(Error::Damaged(_))
    ));
}

#[test]
fn links_are_flagged_when_they_may_lead_out() {
    let is_flagged = |path, target| {
        change(None, version(path, Mode::Symlink, target))
            .for_patch()
            .hazard()
            .is_some()
    };
    assert!(!is_flagged("a/link", "../b") && !is_flagged("link", "./b/c"));
    assert!(
        is_flagged("link", "../b")
            && is_flagged("link", "/etc")
            && is_flagged("link", "b/../c")
            && is_flagged("link", ".git")
    );
}

#[test]
fn a_link_that_appears_while_the_user_reads_the_patch_is_not_followed() {
    let setup = "mkdir -p sub ../outside/sub; echo a | tee sub/file ../outside/{file,sub/file}";
    let edit = render(&[change(text("sub/file", "a\n"), text("sub/file", "b\n"))]);
    let add = render(&[change(None, text("sub/new", "b\n"))]);
    let swap_folder = "mv sub ../moved; ln -s ../outside sub";
    let swap_file = "rm sub/file; ln -s ../../outside/file sub/file";
    let swap_top = "cd ..; mv repo moved; ln -s outside repo";
    for (patch, swap, is_applied) in [
        (&edit, swap_folder, false),
        (&add, swap_folder, false),
        (&edit, swap_file, false),
        // The directory that was checked is the one that is changed, wherever it is now.
        (&edit, swap_top, true),
        (&add, swap_top, true),
    ] {
        let host = Host::new(setup);
        let before = shell(&host.path("outside"), STATE);
        let directory = open(&host.path("repo"));
        let checked = CheckedPatch::new(patch, &directory).unwrap();
        host.shell(swap);
        assert_eq!(
            checked.apply(&host.path("journals")).is_ok(),
            is_applied,
            "{swap}"
        );
        assert_eq!(shell(&host.path("outside"), STATE), before, "{swap}");
    }
}

#[test]
fn a_change_to_a_git_directory_of_another_name_is_flagged() {
    let host = Host::new("git init -q --separate-git-dir meta; mkdir plain");
    let directory = open(&host.path("repo"));
    for (path, is_flagged) in [("meta/info/attributes", true), ("plain/config", false)] {
        let patch = render(&[change(None, text(path, "b\n"))]);
        let checked = CheckedPatch::new(&patch, &directory).unwrap();
        assert_eq!(checked.changes[0].hazard.is_some(), is_flagged, "{path}");
    }
}
