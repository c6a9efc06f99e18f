use super::*;

const TWO_COMMITS: &str =
    "git init -q; mkdir app other; echo 1 > app/file; echo sibling-text > other/file
    git add .; git commit -qm first; git tag v1; echo 2 > app/file; git commit -qam second";
const HEALTH: &str =
    "git fsck --no-dangling 2>&1; git status --porcelain --branch; git log --format=%s";

#[test]
fn every_kind_of_checkout_works() {
    let host = Host::new(TWO_COMMITS).lending();
    for (name, script, expected) in [
        (
            "linked",
            "git worktree add -q -b side ../linked",
            "## side\nsecond\nfirst\n",
        ),
        (
            "shallow",
            "git clone -q --depth 1 \"file://$PWD\" ../shallow",
            "## main...origin/main\nsecond\n",
        ),
        (
            "shared",
            "git clone -q --shared . ../shared",
            "## main...origin/main\nsecond\nfirst\n",
        ),
        (
            "detached",
            "git worktree add -q --detach ../detached v1",
            "## HEAD (no branch)\nfirst\n",
        ),
        (
            "sparse",
            "git clone -q . ../sparse; git -C ../sparse sparse-checkout set --sparse-index app",
            "## main...origin/main\nsecond\nfirst\n",
        ),
        (
            "split",
            "git clone -q . ../split; git -C ../split update-index --split-index",
            "## main...origin/main\nsecond\nfirst\n",
        ),
        (
            "four",
            "git clone -q . ../four; git -C ../four update-index --index-version 4",
            "## main...origin/main\nsecond\nfirst\n",
        ),
        (
            "long",
            "git init -q --object-format=sha256 ../long; cd ../long; touch a; git add a; git commit -qm only",
            "## main\nonly\n",
        ),
        (
            "linked-sparse",
            "git worktree add -q -b thin ../linked-sparse; git -C ../linked-sparse sparse-checkout set --sparse-index app",
            "## thin\nsecond\nfirst\n",
        ),
        (
            "partial",
            "git config uploadpack.allowFilter true; git clone -q --filter=blob:none \"file://$PWD\" ../partial",
            "## main...origin/main\nsecond\nfirst\n",
        ),
        (
            "moved",
            "git clone -q . ../moved; cd ../moved; mv .git meta; ln -s meta .git; echo /meta > meta/info/exclude",
            "## main...origin/main\nsecond\nfirst\n",
        ),
        ("repo/app", "true", "## main\nsecond\n"),
    ] {
        host.shell(script);
        let capture = host.try_capture(name, "", None).unwrap();
        assert_eq!(host.inside(&capture, HEALTH), expected, "{name}");
        assert_eq!(
            capture.commit.unwrap(),
            shell(&host.path(name), "git rev-parse HEAD").trim()
        );
    }
}

#[test]
fn a_repository_without_commits_works() {
    let host = Host::new("git init -q; touch staged loose; git add staged");
    assert_eq!(
        host.inside(&host.capture(""), "git status --porcelain"),
        "A  staged\n?? loose\n"
    );
}

#[test]
fn a_subfolder_brings_nothing_of_its_siblings() {
    let host = Host::new(&format!(
        "{TWO_COMMITS}; echo '*.o' > .gitignore; touch app/x.o; echo 3 > app/new; git add app"
    ));
    let capture = host.try_capture("repo/app", "", None).unwrap();
    assert_eq!(
        host.inside(
            &capture,
            &format!("{LIST}; touch y.o; git status --porcelain")
        ),
        "file new\nA  new\n"
    );
    assert!(
        !host
            .inside(&capture, "git cat-file --batch-all-objects --batch")
            .contains("sibling-text")
    );
}

#[test]
fn submodules_work_from_above_from_within_and_at_a_commit() {
    let host = Host::new(
        "git init -q ../library; (cd ../library; echo lib > code; echo '*.o' > .gitignore; git add .; git commit -qm library)
         git init -q; git submodule add -q ../library sub; git commit -qm outer; touch sub/x.o",
    );
    for commit in [None, Some("HEAD")] {
        let capture = host.try_capture("repo", "", commit).unwrap();
        let script = format!(
            "{LIST}; git status --porcelain; git submodule --quiet foreach git log --format=%s"
        );
        assert_eq!(
            host.inside(&capture, &script),
            ".gitmodules sub/.gitignore sub/code\nlibrary\n"
        );
    }
    let within = host.try_capture("repo/sub", "", None).unwrap();
    assert_eq!(
        host.inside(&within, "git status --porcelain; git log --format=%s"),
        "library\n"
    );
}

#[test]
fn a_commit_enters_exactly() {
    let host = Host::new(&format!(
        "{TWO_COMMITS}; echo dirty > app/file; printf '.env\\ncache\\n' > .gitignore; touch cache; echo API_TOKEN={} > .env",
        secret()
    ));
    let capture = host
        .try_capture("repo", "workspace.include = ['cache']", Some("v1"))
        .unwrap();
    let script = format!("{LIST}; cat app/file; git status --porcelain; git describe --tags");
    assert_eq!(
        host.inside(&capture, &script),
        "app/file cache other/file\n1\nv1\n"
    );
    assert_eq!(
        capture.commit.unwrap(),
        host.shell("git rev-parse v1").trim()
    );
    for revision in ["v2", "--all", "HEAD:app/file"] {
        assert!(matches!(
            host.try_capture("repo", "", Some(revision)),
            Err(Error::UnknownCommit { .. })
        ));
    }
}

/// Git would find the hole's zeros, and so report a change, if it opened the file.
#[test]
fn git_status_trusts_a_committed_sealed_file_and_reports_real_changes() {
    let host = Host::new(&format!(
        "git init -q; echo API_TOKEN={} > .env; echo one > file; git add .; git commit -qm one; echo two > file",
        secret()
    ));
    for script in ["true", "touch .env", "touch -d tomorrow .env"] {
        host.shell(script);
        let capture = host.capture("");
        assert_eq!(
            host.inside(&capture, "git status --porcelain; git status --porcelain"),
            " M file\n M file\n"
        );
        assert!(capture.warnings[0].contains("committed to git in \".env\""));
    }
    host.shell(&format!("echo API_TOKEN={} > .env", secret()));
    assert_eq!(
        host.inside(&host.capture(""), "git status --porcelain"),
        " M .env\n M file\n"
    );

    let without_history = host.capture("workspace.history = false");
    assert_eq!(host.inside(&without_history, "ls -A"), ".env\nfile\n");
    assert!(without_history.warnings.is_empty());
}

#[test]
fn credentials_in_git_settings_stay_on_the_host() {
    let (in_url, in_header) = (secret(), secret());
    let host = Host::new(&format!(
        "{TWO_COMMITS}; git remote add origin https://user:{in_url}@example.com/a.git
         git config http.https://example.com/.extraheader 'Authorization: Bearer {in_header}'
         echo https://user:{in_url}@example.com/a.git > .git/FETCH_HEAD"
    ));
    let capture = host.capture("");
    assert_eq!(
        host.inside(&capture, "git remote get-url origin"),
        "https://example.com/a.git\n"
    );
    assert!(capture.sealed.is_empty());
    for value in [in_url, in_header] {
        assert!(!disks_hold(&capture.disks, &value));
        assert!(
            capture
                .secrets
                .iter()
                .any(|known| known.expose() == value.as_bytes())
        );
    }
}

#[test]
fn the_repository_cannot_make_the_host_run_a_program() {
    let host = Host::new(&format!(
        "{TWO_COMMITS}; git clone -q --shared . ../clone; cd ../clone; git update-index --split-index
         printf '#!/bin/sh\\ntouch %s/../ran\\n' \"$PWD\" > ../program; chmod +x ../program; program=$PWD/../program
         echo '* filter=f diff=f' > .gitattributes; touch app/file
         for key in core.fsmonitor core.pager core.alternateRefsCommand filter.f.clean filter.f.smudge diff.f.textconv
         do git config $key $program; done
         for hook in post-index-change reference-transaction post-checkout; do cp $program .git/hooks/$hook; done"
    ))
    .lending();
    for (directory, commit) in [("clone", None), ("clone", Some("v1")), ("clone/app", None)] {
        let capture = host.try_capture(directory, "", commit).unwrap();
        host.inside(&capture, "git status");
    }
    assert!(!host.path("ran").exists());
    shell(&host.path("clone"), "git status");
    assert!(
        host.path("ran").exists(),
        "the trap must work on an ordinary git"
    );
}

#[test]
fn a_pointer_to_a_repository_elsewhere_brings_nothing_in() {
    let host = Host::new(TWO_COMMITS);
    for (name, script) in [
        ("file", "echo 'gitdir: ../repo/.git' > .git"),
        ("link", "ln -s ../repo/.git .git"),
        (
            "common",
            "mkdir .git; cp ../repo/.git/HEAD .git; echo ../../repo/.git > .git/commondir",
        ),
        ("broken", "mkdir .git"),
    ] {
        host.shell(&format!(
            "mkdir ../{name}; cd ../{name}; touch plain; {script}"
        ));
        let capture = host.try_capture(name, "", None).unwrap();
        assert_eq!(host.inside(&capture, "ls -A"), "plain\n", "{name}");
        assert!(capture.warnings[0].contains("enters without git"), "{name}");
    }
}
