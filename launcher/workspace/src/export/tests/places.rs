//! Where results go, when the workspace has shaped the output directory or lies near it.

use std::fs;
use std::sync::Arc;

use doberman_secrets::{Index, Secret};

use super::peer::{Folder, Session};
use crate::capture::tests::{Host, secret, shell};
use crate::export::Exported;

const WRITABLE: &str = "workspace.writable = true";

/// A guest that has left these artifacts, each with the text `guest`.
fn guest(host: &Host, artifacts: &[&str]) -> Folder {
    for name in artifacts {
        let path = host.path("guest/output").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "guest\n").unwrap();
    }
    Folder(host.path("guest"))
}

/// The files beneath a directory that came from the guest.
fn from_guest(host: &Host, directory: &str) -> String {
    let script = "{ grep -rlx -D skip guest . || true; } | cut -c3- | LC_ALL=C sort | paste -sd' '";
    shell(&host.path(directory), script).trim().to_owned()
}

#[track_caller]
fn assert_warns(exported: &Exported, text: &str) {
    let warnings = exported.warnings().join("\n");
    assert!(warnings.contains(text), "no {text:?} in {warnings}");
}

#[tokio::test]
async fn links_and_pipes_in_the_output_directory_are_replaced_or_refused() {
    for plant in ["ln -s ../../canary", "mkfifo"] {
        let host = Host::new(&format!(
            "git init -q; echo canary > ../canary; mkdir out; cd out; ln -s ../.git sub
             for name in changes.patch commits.bundle report; do {plant} $name; done"
        ));
        let session = Session::new(&host, "repo/out", WRITABLE);
        let claims = guest(&host, &["report", "sub/hooks/pre-commit"]);
        let exported = session.collect(&claims).await;

        assert_warns(&exported, "sub/hooks/pre-commit: ");
        assert_eq!(from_guest(&host, "repo"), "out/report");
        assert_eq!(
            host.shell("cat ../canary; stat -c '%n %F' out/*"),
            "canary\nout/changes.patch regular empty file\nout/report regular file\nout/sub symbolic link\n"
        );
    }
}

#[tokio::test]
async fn an_output_directory_that_becomes_a_link_is_not_followed() {
    let host = Host::new("git init -q; mkdir ../outside; echo canary > ../outside/commits.bundle");
    let session = Session::new(&host, "repo/out", WRITABLE);
    host.shell("mv out moved; ln -s ../outside out");
    session.collect(&guest(&host, &["sub/report"])).await;

    assert_eq!(host.shell("ls -A ../outside"), "commits.bundle\n");
    assert_eq!(host.shell("ls -A moved"), "changes.patch\nsub\n");
}

#[tokio::test]
async fn no_artifact_is_written_where_the_output_directory_is_the_workspace() {
    let host = Host::new("git init -q; echo mine > file; git add .");
    let session = Session::new(&host, "repo", "");
    let names = ["file", "new", ".git/config", ".GIT/config", "sub/.git"];
    let exported = session.collect(&guest(&host, &names)).await;

    assert_warns(&exported, "new: refused");
    assert_eq!(from_guest(&host, "repo"), "");
}

#[tokio::test]
async fn an_artifact_in_the_work_tree_gets_around_no_review() {
    let names = [
        ".envrc",
        ".vscode/tasks.json",
        "TRACKED",
        "earlier",
        "new",
        "tracked",
    ];
    let setup =
        "git init -q; mkdir src; echo mine > src/tracked; git add .; echo earlier > src/earlier";
    // The workspace is the whole repository, or one folder of it.
    for (top, profile) in [
        ("repo", ""),
        ("repo", "workspace.history = false"),
        (".", ""),
    ] {
        let host = Host::new(&format!("touch file; cd ..; cd {top}; {setup}"));
        let output = format!("{top}/src");
        let session = Session::new(&host, &output, profile);
        let exported = session.collect(&guest(&host, &names)).await;

        assert_eq!(from_guest(&host, &output), "earlier new");
        assert_eq!(
            from_guest(&host, "session/set-aside"),
            ".envrc .vscode/tasks.json TRACKED tracked"
        );
        assert_warns(&exported, "tracked: set aside: it would replace a file");
        assert_warns(&exported, ".envrc: set aside: a shell runs it");
    }

    let host = Host::new(setup);
    let session = Session::new(&host, "elsewhere", "");
    session.collect(&guest(&host, &names)).await;
    assert_eq!(from_guest(&host, "elsewhere"), names.join(" "));
}

#[tokio::test]
async fn git_is_asked_what_it_tracks_when_the_session_ends() {
    for (output, meanwhile, written) in [
        ("repo/out", "git add out", "new"),
        ("repo/out", "echo damaged > .git/index", ""),
        ("repo/sub/out", "true", "new"),
    ] {
        let host = Host::new(
            "git init -q; mkdir -p out sub/out; touch {out,sub/out}/mine
             cd sub; git init -q; git add .; git commit -qm one; cd ..; git add sub",
        );
        let session = Session::new(&host, output, "");
        host.shell(meanwhile);
        let exported = session.collect(&guest(&host, &["mine", "new"])).await;

        assert_warns(&exported, "mine: set aside");
        assert_eq!(from_guest(&host, output), written, "{meanwhile}");
    }
}

#[tokio::test]
async fn an_output_directory_above_the_workspace_reaches_no_tracked_file() {
    let host = Host::new("touch file; cd ..; git init -q; touch mine; git add .");
    let session = Session::new(&host, ".", "");
    let claims = guest(&host, &["mine", "out/new", "repo/new"]);
    let exported = session.collect(&claims).await;

    assert_warns(&exported, "mine: set aside");
    assert_warns(&exported, "repo/new: refused");
    assert_eq!(host.shell("ls; cat ../mine ../out/new"), "file\nguest\n");
}

#[tokio::test]
async fn no_artifact_is_written_among_gits_files_or_makes_a_repository() {
    let setup =
        "git init -q --separate-git-dir meta; git init -q ../other; git init -q --bare ../out/bare";
    for (output, artifact) in [
        ("repo/meta", "hooks/pre-commit"),
        ("repo/meta/hooks", "pre-commit"),
        ("other/.git/hooks", "pre-commit"),
        ("out", "bare/hooks/post-update"),
        ("out", "made/HEAD"),
        ("out", "made/Head"),
    ] {
        let host = Host::new(setup);
        let session = Session::new(&host, output, "");
        let exported = session.collect(&guest(&host, &[artifact])).await;

        assert_warns(&exported, &format!("{artifact}: set aside"));
        assert_eq!(from_guest(&host, output), "");
        assert_eq!(from_guest(&host, "session/set-aside"), artifact);
    }
}

#[tokio::test]
async fn results_cross_to_another_file_system() {
    let host = Host::new("");
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    let output = elsewhere.path().to_str().unwrap();
    let session = Session::new(&host, output, WRITABLE);
    session.collect(&guest(&host, &["sub/report"])).await;

    assert_eq!(from_guest(&host, output), "sub/report");
    assert_eq!(
        shell(elsewhere.path(), "ls -A . sub"),
        ".:\nchanges.patch\nsub\n\nsub:\nreport\n"
    );
    assert_eq!(
        host.shell("ls -A ../session"),
        "changes.json\noutput\nresults\n"
    );
}

#[tokio::test]
async fn a_file_too_large_to_compare_is_scanned_and_goes_whole() {
    let value = secret();
    let host = Host::new(&format!(
        "truncate -s 9M edited same; echo old >> same; mkdir ../guest; cp -a . ../guest/source
         cd ../guest/source; echo more >> edited; truncate -s 9M leak; echo {value} >> leak"
    ));
    let mut session = Session::new(&host, "out", WRITABLE);
    session.secrets = Arc::new(Index::new([Secret::new("TOKEN", value.as_bytes())]));
    let exported = session.collect(&guest(&host, &[])).await;

    assert_warns(&exported, "leak: set aside");
    assert_eq!(
        host.shell("git apply --numstat ../out/changes.patch"),
        "-\t-\tedited\n"
    );
    host.shell("git apply ../{out,session/set-aside}/changes.patch; diff -r . ../guest/source");
}

#[tokio::test]
async fn a_change_that_does_not_fit_leaves_no_trace_in_the_patch() {
    let host = Host::new("mkdir -p ../guest/source; cd $_; echo a > a; seq 9999 > b; echo c > c");
    let profile = format!("{WRITABLE}\noutput.max_size = '1KiB'");
    let exported = Session::new(&host, "out", &profile)
        .collect(&guest(&host, &[]))
        .await;

    assert_warns(&exported, "b: refused: it does not fit");
    assert_eq!(
        host.shell("git apply ../out/changes.patch; cat *"),
        "a\nc\n"
    );
    let sha256 = host.shell("sha256sum < ../out/changes.patch | cut -c-64");
    assert_eq!(exported.files[0].1.hex(), sha256.trim());
}
