//! What a VM sees of the workspace and the mounts.

use serde_json::json;

use crate::harness::{Ran, User, random};
use crate::outputs::host;

fn secret_reads(user: &User) -> Vec<String> {
    let reads = user
        .events("read")
        .into_iter()
        .filter(|read| read.get("secret").is_some());
    reads
        .map(|read| read["path"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn odd_files_are_kept_and_usable_also_from_the_cache() {
    const STATE: &str = "find . -mindepth 1 ! -type d -printf '%p %y %m %n %l %Ts\\n' -type f -exec cksum {} + -o -print \\
        | LC_ALL=C sort | cat -v";
    let user = User::new();
    host(
        &user,
        r"echo private > outside; cd repo; seq 300000 > bulk; mkdir -p empty gone/deep to-file; touch none 'a b' $'new\nline' $'\xff'
          echo 'echo ran' > tool; chmod 700 tool; echo twin > one; ln one two; ln -s $PWD/../outside out; ln -s tool in
          echo 1 | tee gone/deep/a to-file/a to-directory edited deleted; if [ $UID = 0 ]; then chown 12345 tool; fi",
    );
    let script = format!("./in && ! cat out && find . ! -user 10001 && {STATE}");
    let expected = || format!("ran\n{}", host(&user, &format!("cd repo; {STATE}")));
    assert_eq!(user.run(&[], &script).success().stdout, expected());
    host(
        &user,
        "cd repo; rm -r gone to-file to-directory deleted; mkdir to-directory; echo 2 | tee to-file to-directory/a edited",
    );
    assert_eq!(user.run(&[], &script).success().stdout, expected());
}

#[test]
fn git_works_in_a_linked_worktree_with_a_submodule_and_reads_no_secret() {
    let user = User::new();
    let (committed, ignored, token) = (random(32), random(32), random(32));
    host(
        &user,
        &format!(
            "git init -q library; (cd library; touch code; git add .; git commit -qm library)
             git init -q origin; cd origin; echo .env > .gitignore; echo API_TOKEN={committed} > .env.production
             git -c protocol.file.allow=always submodule add -q ../library sub; git add .; git commit -qm one
             git commit -q --allow-empty -m two; git clone -q --depth 1 file://$PWD ../main; cd ../main
             git worktree add -q -b side ../repo; cd ../repo; git config submodule.sub.url $PWD/../library
             git -c protocol.file.allow=always submodule update -q --init; echo API_TOKEN={ignored} > .env
             git remote set-url origin https://ci:{token}@example.com/a.git"
        ),
    );
    let script = "set -e; git status --porcelain --branch; git diff; git log --format=%s; git -C sub log --format=%s
        git remote get-url origin; touch new; git add -A; git commit -qm three; git status --porcelain; ls -A .env";
    let ran = user
        .run(&["--profile", "test"], script)
        .success()
        .says("committed to git in \".env.production\"");
    assert_eq!(
        ran.stdout,
        "## side\ntwo\nlibrary\nhttps://example.com/a.git\n.env\n"
    );
    assert_eq!(secret_reads(&user), [""; 0]);
    assert_eq!(user.events("taint").len(), 0);
}

#[test]
fn a_commit_runs_exactly_with_its_mounts() {
    let user = User::new();
    let secret = random(32);
    host(
        &user,
        &format!(
            "mkdir data; echo rows > data/table; echo API_TOKEN={secret} > data/.env; echo one > single
             cd repo; git init -q; mkdir docs; echo 1 | tee file docs/page; git add .; git commit -qm one
             echo 2 > file; git commit -qam two; touch stray"
        ),
    );
    let mount = |name: &str, target: &str| {
        format!(
            "[[mount]]\nsource = {:?}\ntarget = '{target}'\n",
            user.path(name)
        )
    };
    let workspace = "[workspace]\nhistory = false\nexclude = ['docs']\n";
    user.profile(
        "inputs",
        &[
            workspace,
            &mount("data", "/data"),
            &mount("single", "/etc/single"),
        ]
        .concat(),
    );
    let script = "ls -A; cat file /data/table /etc/single /data/.env; ! touch /data/new";
    let ran = user
        .run(&["--profile", "inputs", "--commit", "HEAD~"], script)
        .success();
    assert_eq!(
        ran.stdout,
        format!("file\n1\nrows\none\nAPI_TOKEN={secret}\n")
    );
    assert_eq!(secret_reads(&user), ["/data/.env"]);
    user.run(&["--commit", "nowhere"], "true")
        .refuses("there is no commit \"nowhere\"");
}

#[test]
fn a_secret_file_can_be_denied_or_masked() {
    let user = User::new();
    let secret = random(32);
    user.write(".env", format!("PORT=3000\nAPI_TOKEN={secret}\n"));
    user.profile("deny", "[secrets]\non_read = 'deny'")
        .profile("mask", "extends = 'test'\n[secrets]\non_read = 'mask'");

    assert_eq!(
        user.run(&["--profile", "deny"], "cat .env").exits(1).stdout,
        ""
    );
    assert_eq!(user.events("taint").len(), 0);

    let ran = user
        .run(&["--profile", "mask"], "cat .env; echo MORE=1 >> .env")
        .success()
        .says(".env: set aside");
    assert!(
        ran.stdout.starts_with("PORT=3000\nAPI_TOKEN=") && !ran.stdout.contains(&secret),
        "{ran:?}"
    );
    assert_eq!(user.events("taint").len(), 0);
    assert_eq!(
        std::fs::read(user.session().join("output/changes.patch")).unwrap(),
        b""
    );
}

#[test]
fn a_directory_that_is_too_large_is_refused_and_leaves_nothing() {
    let user = User::new();
    host(&user, "truncate -s 5G repo/huge");
    user.run(&[], "true")
        .refuses("too large for the disk limit of 4GiB")
        .says("huge");
    assert_eq!(user.leftovers(), Vec::<std::path::PathBuf>::new());
}

#[test]
fn scan_names_files_and_keys_but_no_value() {
    let user = User::new();
    user.doberman(&["scan", "repo"])
        .success()
        .says("no secrets found");
    let (secret, token) = (random(32), random(32));
    user.write(".gitignore", ".env\n")
        .write(".env", format!("PORT=3000\nAPI_TOKEN={secret}\n"));
    user.write(".env.example", "API_TOKEN=changeme\n")
        .git(&["init", "-q"]);
    user.git(&[
        "remote",
        "add",
        "origin",
        &format!("https://ci:{token}@example.com/a.git"),
    ]);

    let (table, listed) = (
        user.doberman(&["scan", "repo"]).success(),
        user.doberman(&["scan", "--json", "repo"]).success(),
    );
    assert!(table.stdout.contains("API_TOKEN"), "{table:?}");
    let files = listed.json()["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| json!([file["path"], file["treatment"]]))
        .collect::<Vec<_>>();
    assert_eq!(
        files,
        [json!([".env", "sealed"]), json!([".git/config", "cleaned"])]
    );
    let printed = format!("{table:?}{listed:?}");
    assert!(!printed.contains(&secret) && !printed.contains(&token));
    user.doberman(&["scan", "missing"])
        .refuses("cannot use the directory");
}

/// A repository of the user's beside the workspace, whose commit holds a secret under a telling name.
fn user_with_a_private_repository() -> User {
    let user = User::new();
    host(
        &user,
        &format!(
            "git init -q private; cd private; echo PRIVATE_TOKEN={} > .env; git add .; git commit -qm private-message",
            random(32)
        ),
    );
    user
}

#[test]
fn an_archive_whose_git_directory_links_into_another_repository_brings_nothing_in() {
    let user = user_with_a_private_repository();
    host(
        &user,
        "cd repo; touch plain; mkdir .git; cp ../private/.git/HEAD .git
         ln -s ../../private/.git/objects ../../private/.git/refs .git",
    );
    user.doberman(&["scan", "--commit", "HEAD", "repo"])
        .refuses("is a link");
    user.run(&["--commit", "HEAD"], "true").refuses("is a link");
    let ran = user
        .run(
            &[],
            "ls -A; git cat-file --batch-all-objects --batch || true",
        )
        .success();
    assert_eq!(ran.stdout, "plain\n");
    ran.says("enters without git");
}

#[test]
fn a_clone_borrows_objects_from_outside_only_if_the_user_names_them() {
    let user = user_with_a_private_repository();
    host(&user, "git clone -q --shared --no-checkout private repo");
    let scan = || user.command(["scan", "--commit", "HEAD", "repo"]);
    Ran::of(&mut scan()).refuses("borrows objects");

    let lender = user.path("private/.git/objects");
    let granted = Ran::of(scan().env("GIT_ALTERNATE_OBJECT_DIRECTORIES", lender)).success();
    assert!(granted.stdout.contains("PRIVATE_TOKEN"), "{granted:?}");
}

#[test]
fn a_git_in_the_workspace_is_never_started_although_it_is_on_the_path() {
    let user = User::new();
    host(
        &user,
        r#"cd repo; git init -q; git commit -q --allow-empty -m one; mkdir -p node_modules/.bin ../own
           printf '#!/bin/sh\ntouch %s/ran\nexec %s "$@"\n' "$(dirname "$PWD")" "$(command -v git)" > ../own/git
           chmod +x ../own/git; cp ../own/git node_modules/.bin"#,
    );
    let path_with = |first: &str| {
        let rest = std::env::var("PATH").unwrap();
        format!("{}:{rest}", user.path(first).display())
    };
    let path = path_with("repo/node_modules/.bin");
    Ran::of(user.command(["scan", "repo"]).env("PATH", &path)).success();
    assert!(!user.path("ran").exists());
    let ran = Ran::of(
        user.run_command(&[], "git log --format=%s")
            .env("PATH", &path),
    )
    .success();
    assert_eq!(ran.stdout, "one\n");
    assert!(!user.path("ran").exists());

    Ran::of(user.command(["scan", "repo"]).env("PATH", path_with("own"))).success();
    assert!(user.path("ran").exists(), "the user's own git must run");
}

#[test]
fn a_mount_does_not_follow_a_link_in_the_workspace() {
    let user = user_with_a_private_repository();
    host(&user, "ln -s ../private repo/data; ln -s private own");
    for (name, source) in [("planted", "repo/data"), ("own", "own")] {
        let source = user.path(source);
        user.profile(
            name,
            &format!("[[mount]]\nsource = {source:?}\ntarget = '/data'"),
        );
    }
    user.doberman(&["scan", "--profile", "planted", "repo"])
        .refuses("a link in the workspace");
    user.run(&["--profile", "planted"], "true")
        .refuses("a link in the workspace");
    let own = user
        .doberman(&["scan", "--profile", "own", "repo"])
        .success();
    assert!(own.stdout.contains("PRIVATE_TOKEN"), "{own:?}");
}

#[test]
fn the_users_conditional_git_settings_apply() {
    let user = User::new();
    host(
        &user,
        &format!(
            "git init -q repo; git -C repo remote add origin https://example.com/a.git; mkdir repo/build
             echo API_TOKEN={} > repo/build/.env; echo build > rules; git config -f included core.excludesFile $PWD/rules
             git config -f by-place includeIf.gitdir:$PWD/repo/.path included
             git config -f by-remote 'includeIf.hasconfig:remote.*.url:https://example.com/**.path' included
             git config -f elsewhere includeIf.gitdir:$PWD/other/.path included",
            random(32)
        ),
    );
    for (settings, is_ignored) in [
        ("by-place", true),
        ("by-remote", true),
        ("elsewhere", false),
    ] {
        let mut scan = user.command(["scan", "repo"]);
        let ran = Ran::of(scan.env("GIT_CONFIG_GLOBAL", user.path(settings))).success();
        assert_eq!(ran.stdout.is_empty(), is_ignored, "{settings}: {ran:?}");
    }
}
