//! What comes back from a VM, checked against real git.

use std::fs;

use crate::harness::{BINARY, Ran, User, random};

/// Every file's name, kind, executable bit and content.
pub const STATE: &str = "find . -name .git -prune -o ! -type d -printf '%p %y %l\\n' -type f -exec cksum {} + \\
    -perm -100 -printf '%p executable\\n' | LC_ALL=C sort | cat -v";

/// Runs a script on the host, in the user's scratch folder.
pub fn host(user: &User, script: &str) -> String {
    let mut bash = user.program("bash");
    bash.env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        bash.env(format!("GIT_{role}_NAME"), "test")
            .env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    Ran::of(bash.args(["-euc", script])).success().stdout
}

pub fn files_in(user: &User, directory: &str) -> String {
    host(
        user,
        &format!("find {directory} ! -type d -printf '%P\\n' | LC_ALL=C sort | paste -sd' '"),
    )
}

fn patched_paths(user: &User) -> String {
    host(
        user,
        "git apply --numstat out/changes.patch | cut -f3 | LC_ALL=C sort | paste -sd' '",
    )
}

#[test]
fn only_plain_named_files_come_back() {
    let user = User::new();
    let secret = random(32);
    user.write(".env", format!("API_TOKEN={secret}\n"));
    user.profile(
        "named",
        "[output]\nartifacts = ['*.txt', 'odd', 'receipt.json', 'changes.patch']\nmax_size = '1MiB'",
    );
    host(&user, "mkdir -p out outside; ln -s ../outside out/trap");
    let script = r"cd /workspace/output; mkdir -p deep/er odd/.git trap
        echo fine > deep/er/report.txt; echo unnamed > other.log; echo 'echo hi' > odd/tool; chmod +x odd/tool
        echo forged | tee receipt.json changes.patch odd/.git/config trap/in.txt > $'odd/\e[2Jname'
        ln -s /etc/passwd odd/link; ln -s .. odd/up; mkfifo odd/pipe; touch odd/setuid; chmod u+s odd/setuid
        truncate -s 1T odd/sparse; base64 ../source/.env > leak.txt; touch odd/$(cut -d= -f2 ../source/.env)";
    let mut ran = user
        .run(&["--profile", "named", "--output", "out"], script)
        .success();

    assert_eq!(
        files_in(&user, "out outside"),
        "deep/er/report.txt odd/tool receipt.json trap\n"
    );
    assert_eq!(host(&user, "out/odd/tool"), "hi\n");
    for name in [
        "receipt.json",
        "changes.patch",
        "odd/.git",
        "trap/in.txt",
        "odd/\\u{1b}[2Jname",
        "odd/link",
        "odd/up",
        "odd/pipe",
        "odd/setuid",
        "odd/sparse",
    ] {
        ran = ran.says(&format!("/workspace/output/{name}: refused"));
    }
    let ran = ran.says("leak.txt: set aside");
    assert!(!ran.stderr.contains(&secret) && !ran.stderr.contains('\x1b'));
    let set_aside = fs::read_to_string(user.session().join("set-aside/leak.txt")).unwrap();
    assert_eq!(set_aside, host(&user, "base64 repo/.env"));
    let receipt = fs::read_to_string(user.path("out/receipt.json")).unwrap();
    assert!(receipt.contains(host(&user, "sha256sum < out/deep/er/report.txt | cut -c-64").trim()));
    assert!(!receipt.contains(&secret));
}

#[test]
fn the_patch_turns_the_original_into_the_guests_tree() {
    let user = User::new();
    host(
        &user,
        r"cd repo; git init -q; mkdir -p moved/deep swapped other was-directory; seq 100 > edited; seq 9 > gone
          for f in moved/deep/a swapped/same swapped/old other/same was-directory/a was-file tool touched; do echo $f > $f; done
          head -c 9999 /dev/urandom > image; git add .; git commit -qm one; echo uncommitted >> edited
          cp -a . ../by-git",
    );
    let script = format!(
        r"set -e; sed -i s/^50$/fifty/ edited; rm gone; mv moved renamed; echo more >> renamed/deep/a
          rm -r swapped; mv other swapped; rm -r was-directory was-file; echo now > was-directory
          mkdir was-file; echo now > was-file/a; chmod +x tool; touch touched empty; head -c 300000 /dev/urandom >> image
          ln -s edited link; printf 'no end' > $'odd \n\xff name'; {STATE}"
    );
    let ran = user
        .run(&["--profile", "test", "--output", "out"], &script)
        .success();
    assert_eq!(
        host(
            &user,
            &format!("cd by-git; git apply ../out/changes.patch; {STATE}")
        ),
        ran.stdout
    );
    assert_eq!(user.git(&["status", "--porcelain"]), " M edited\n");

    user.doberman(&["apply", "--check"])
        .success()
        .says("tool: it is executable");
    user.doberman(&["apply"])
        .refuses("files that the host may run");
    host(&user, "echo later >> repo/gone");
    user.doberman(&["apply", "--yes"])
        .refuses("the base has moved: \"gone\"");
    user.git(&["checkout", "gone"]);
    assert_eq!(user.git(&["status", "--porcelain"]), " M edited\n");
    assert!(
        user.doberman(&["apply", "--yes", "out"])
            .success()
            .stdout
            .contains("+fifty\n")
    );
    assert_eq!(host(&user, &format!("cd repo; {STATE}")), ran.stdout);
    user.doberman(&["apply", "--yes"])
        .refuses("applied already");
}

#[test]
fn commits_come_back_and_gits_own_files_and_ignored_ones_do_not() {
    let user = User::new();
    host(
        &user,
        "cd repo; git init -q; echo build > .gitignore; echo 1 > file; git add .; git commit -qm one",
    );
    let script = "set -e; echo 2 > file; git commit -qam 'from the guest'
        echo evil > .git/hooks/pre-commit; git config core.fsmonitor evil
        mkdir -p build web/node_modules .github/workflows; echo node_modules > web/.gitignore
        touch build/out web/node_modules/dep .github/workflows/ci.yml";
    user.run(&["--profile", "test", "--output", "out"], script)
        .success()
        .says(".git/hooks: refused")
        .says(".git/config: refused")
        .says("the patch changes .github/workflows/ci.yml: CI runs it");
    assert_eq!(
        patched_paths(&user),
        ".github/workflows/ci.yml file web/.gitignore\n"
    );

    user.doberman(&["apply", "--yes"])
        .success()
        .says("--branch NAME")
        .says("ignored, and so not kept: build, web/node_modules");
    let script = "cd repo; git fetch -q ../out/commits.bundle HEAD; git log --format=%s FETCH_HEAD
        git add .; git commit -qm two; git config core.fsmonitor || true";
    assert_eq!(host(&user, script), "from the guest\none\n");

    user.run(
        &["--profile", "test", "--output", "out"],
        "git status; git add -A",
    )
    .success();
    assert_eq!(files_in(&user, "out"), "changes.patch receipt.json\n");
    user.doberman(&["apply"]).success().says("changed no file");
}

#[test]
fn secrets_stay_out_of_the_patch_and_unopened_files_are_never_zeros() {
    let user = User::new();
    let secrets: Vec<_> = (0..6).map(|_| random(32)).collect();
    for (name, secret) in ["moved", "mode", "deleted", "cut", "read", "ignored"]
        .iter()
        .zip(&secrets)
    {
        user.write(
            format!("{name}/.env"),
            format!("API_TOKEN={secret}\nPORT=3000\n"),
        );
    }
    host(
        &user,
        "cd repo; git init -q; echo ignored/.env > .gitignore; git add .; git commit -qm one; cp -a . ../copy",
    );
    let script =
        "set -e; mv moved renamed; chmod +x mode/.env; rm deleted/.env; mv ignored/.env public
        python3 -c 'import os; os.truncate(\"cut/.env\", 43)'
        base64 -w 20 read/.env > notes; git add notes; git commit -qm notes; echo fine > work";
    let ran = user
        .run(&["--profile", "test", "--output", "out"], script)
        .success();
    let ran = ran
        .says("source/notes: set aside")
        .says("source/public: set aside")
        .says("source/.git: set aside");

    assert_eq!(
        patched_paths(&user),
        "deleted/.env mode/.env renamed/.env work\n"
    );
    assert_eq!(files_in(&user, "out"), "changes.patch receipt.json\n");
    let patch = fs::read_to_string(user.path("out/changes.patch")).unwrap();
    assert!(
        secrets
            .iter()
            .all(|secret| !patch.contains(secret) && !ran.stderr.contains(secret))
    );
    let set_aside = user.session().join("set-aside/changes.patch");
    let script = format!(
        "cd copy; git apply ../out/changes.patch {}; cat renamed/.env public cut/.env",
        set_aside.display()
    );
    let expected = format!(
        "API_TOKEN={}\nPORT=3000\nAPI_TOKEN={}\nPORT=3000\nAPI_TOKEN={}\n",
        secrets[0], secrets[5], secrets[3]
    );
    assert_eq!(host(&user, &script), expected);
}

#[test]
fn work_survives_an_interrupt_and_the_base_is_what_entered() {
    let user = User::new();
    user.write("file", "one\n");
    let mut running = user.spawn(
        &["--profile", "test"],
        "echo two > file; echo log > ../output/log; echo ready; sleep 600",
    );
    assert_eq!(running.line(), "ready");
    user.write("file", "the user went on\n");
    running.signal(nix::sys::signal::Signal::SIGINT);
    running.finish().exits(130);
    let output = user.session().join("output");
    assert!(
        fs::read_to_string(output.join("changes.patch"))
            .unwrap()
            .ends_with("-one\n+two\n")
    );
    assert_eq!(fs::read_to_string(output.join("log")).unwrap(), "log\n");
    assert_eq!(files_in(&user, "repo"), "file\n");
    user.doberman(&["apply"]).refuses("the base has moved");
    user.write("file", "one\n");
    assert_eq!(
        user.doberman(&["apply", "--json"]).success().json()["applied"],
        true
    );
    assert_eq!(host(&user, "cat repo/file"), "two\n");
}

#[test]
fn work_survives_a_timeout_and_never_lands_in_the_workspace() {
    let user = User::new();
    let script =
        "echo work > new; mkdir ../output/repo; echo x > ../output/repo/planted; sleep 600";
    user.run(
        &["--profile", "test", "--timeout", "8s", "--output", "."],
        script,
    )
    .exits(124)
    .says("would land in the workspace");
    assert!(
        fs::read_to_string(user.path("changes.patch"))
            .unwrap()
            .ends_with("+work\n")
    );
    assert_eq!(files_in(&user, "repo"), "\n");
}

#[test]
fn copying_from_a_live_session_has_the_same_checks() {
    let user = User::new();
    user.write(".env", format!("API_TOKEN={}\n", random(32)))
        .write("unread/.env", format!("API_TOKEN={}\n", random(32)));
    let script = "mkdir -p dist/sub; echo built > dist/sub/app; cp .env dist/leak; ln -s /etc out; echo ready; read";
    let mut running = user.spawn(&["--profile", "test"], script);
    assert_eq!(running.line(), "ready");
    let session = user.session();
    let copy = |path: &str| {
        user.doberman(&[
            "cp",
            session.file_name().unwrap().to_str().unwrap(),
            path,
            "copied",
        ])
    };
    copy("dist").exits(1).says("dist/leak: set aside");
    copy("/workspace/source/dist/sub/app").success();
    copy("unread/.env").exits(1).says("never opened");
    for path in ["out/passwd", "/etc/passwd", "../../etc/passwd", "missing"] {
        copy(path).refuses("is not a file or directory in the session");
    }
    assert_eq!(files_in(&user, "copied"), "app dist/sub/app\n");
    running.send("");
    running.finish().success();
}

#[test]
fn apply_refuses_bad_input() {
    let user = User::new();
    user.doberman(&["apply"]).refuses("there is no patch");
    user.doberman(&["apply", "./missing"])
        .refuses("cannot read");
    host(&user, "echo 'not a patch' > junk");
    user.doberman(&["apply", "junk"])
        .refuses("damaged at line 1");
}

/// Plants a hook wherever the output directory turns out to be a `.git`.
const PLANT: &str = "cd /workspace/output; mkdir -p hooks sub/hooks
    echo planted | tee hooks/pre-commit sub/hooks/pre-commit tracked .envrc report";

fn planted(user: &User, directory: &str) -> String {
    let script = format!(
        "cd {directory}; {{ grep -rlx planted . || true; }} | cut -c3- | LC_ALL=C sort | paste -sd' '"
    );
    host(user, &script)
}

#[test]
fn an_output_directory_that_the_workspace_links_elsewhere_is_refused() {
    let user = User::new();
    host(
        &user,
        "mkdir real; ln -s real mine; cd repo; git init -q; ln -s .git out; git add .; git commit -qm one",
    );
    for output in ["repo/out", "repo/out/hooks"] {
        user.run(&["--output", output], PLANT)
            .refuses("a link in the workspace");
    }
    let mut running = user.spawn(&["--output", "mine"], &format!("{PLANT}; read"));
    assert_eq!(running.line(), "planted");
    let session = user.session();
    let id = session.file_name().unwrap().to_str().unwrap();
    user.doberman(&["cp", id, "/workspace/output/hooks", "repo/out"])
        .refuses("a link in the workspace");
    running.send("");
    running.finish().success();

    assert_eq!(planted(&user, "repo"), "\n");
    assert!(user.path("real/hooks/pre-commit").is_file());
}

#[test]
fn an_output_directory_in_the_workspace_gets_around_no_review() {
    let user = User::new();
    host(
        &user,
        "echo canary > canary; cd repo; git init -q; mkdir out; cd out; echo mine > tracked; ln -s ../.git sub
         for name in changes.patch commits.bundle receipt.json; do ln -s ../../canary $name; done
         git add .; git commit -qm one",
    );
    user.run(&["--profile", "test", "--output", "repo/out"], PLANT)
        .success()
        .says("tracked: set aside")
        .says(".envrc: set aside")
        .says("sub/hooks/pre-commit: refused");
    assert_eq!(planted(&user, "repo"), "out/hooks/pre-commit out/report\n");
    assert_eq!(host(&user, "cat canary"), "canary\n");
}

#[test]
fn apply_follows_the_users_links_and_none_of_a_workspace() {
    let user = User::new();
    host(
        &user,
        "mkdir victim copy; ln -s out my-out; ln -s copy my-copy
         git init -q other; ln -s ../victim other/to; ln -s ../out other/from
         cd repo; ln -s ../victim to; ln -s ../out from; mkdir linked piped
         ln -s ../../out/changes.patch linked/changes.patch; mkfifo piped/changes.patch",
    );
    user.run(
        &["--profile", "test", "--output", "out"],
        "echo planted > new",
    )
    .success();

    for arguments in [
        &["apply", "--to", "repo/to"][..],
        &["apply", "out", "--to", "repo/to"],
        &["apply", "repo/from"],
        &["apply", "repo/linked"],
    ] {
        user.doberman(arguments).refuses("a link in the workspace");
    }
    for arguments in [["apply", "--to", "to"], ["apply", "--check", "from"]] {
        Ran::of(user.command(arguments).current_dir(user.path("other")))
            .refuses("a link in the workspace");
    }
    for pipe in ["repo/piped", "repo/piped/changes.patch"] {
        user.doberman(&["apply", pipe])
            .refuses("not a regular file");
    }
    host(&user, "mv repo moved; ln -s victim repo");
    user.doberman(&["apply"])
        .refuses("now leads through a link");
    assert_eq!(planted(&user, "victim"), "\n");

    user.doberman(&["apply", "my-out", "--to", "my-copy"])
        .success();
    assert_eq!(planted(&user, "copy"), "new\n");
    host(
        &user,
        &format!("cat out/changes.patch | {BINARY} apply /dev/stdin --to moved"),
    );
    assert_eq!(planted(&user, "moved"), "new\n");
}
