//! What a VM sees of the workspace and the mounts.

use serde_json::json;

use crate::harness::{User, random};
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
