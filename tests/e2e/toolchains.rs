//! The image `dev`, and real package managers against their real registries.
//!
//! Tests named `slow_*` run in `scripts/test-toolchains`.

mod languages;
mod mirror;
mod projects;

use std::os::unix::fs::symlink;

use crate::harness::{Ran, User, backend, random};

const DEV: [&str; 2] = ["--profile", "dev"];

/// Makes set-up run, although the store is shared with earlier runs of a test.
fn unused_variable() -> String {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap();
    format!("BEGUN={}", now.as_millis())
}

/// A private key gets no stand-in, so reading this `.env` taints even under `dev`.
fn write_sealed_env(user: &User) {
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    user.write(".env", format!("SIGNING_KEY=\"{key}\"\n"));
    let scan = user
        .doberman(&["scan", "--json", "--profile", "dev", "repo"])
        .success()
        .json();
    assert_eq!(scan["files"][0]["path"], ".env");
    assert_eq!(scan["files"][0]["treatment"], "sealed");
}

#[test]
fn dev_has_the_common_toolchains_and_global_installs_land_on_the_path() {
    let user = User::new();
    user.write(
        "tool/package.json",
        r#"{"name": "tool", "version": "1.0.0", "bin": "cli.js"}"#,
    )
    .write(
        "tool/cli.js",
        "#!/usr/bin/env node\nconsole.log('from npm')",
    )
    .write(
        "hello.cc",
        "extern \"C\" int puts(const char *); int main() { puts(\"from c++\"); }",
    );
    let script = "set -e; hash uv cargo rustc cc git-lfs jq less editor python; python -c 'import venv, ensurepip'
        { npm install --global ./tool; corepack enable; } >&2 & node=$!
        pip install --quiet --user tabulate; c++ -o ~/hello hello.cc; wait $node
        ~/hello; tool; bash -lc 'command -v tabulate yarn'";
    assert_eq!(
        user.run(&DEV, script).success().stdout,
        "from c++\nfrom npm\n/home/sandbox/.local/bin/tabulate\n/home/sandbox/.local/bin/yarn\n"
    );
    assert!(user.refusals().is_empty(), "{:?}", user.refusals());
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_tools_of_uv_and_cargo_land_on_the_path() {
    let user = User::new();
    user.write(
        "tool/Cargo.toml",
        "[package]\nname = 'tool'\nedition = '2021'",
    )
    .write("tool/src/main.rs", "fn main() { println!(\"from cargo\") }");
    let script =
        "set -e; uv tool install --quiet tabulate; cargo install --quiet --debug --path tool
        tool; bash -lc 'command -v tabulate tool'";
    assert_eq!(
        user.run(&DEV, script).success().stdout,
        "from cargo\n/home/sandbox/.local/bin/tabulate\n/home/sandbox/.cargo/bin/tool\n"
    );
}

#[test]
fn a_missing_command_comes_with_the_way_to_get_it() {
    let user = User::new();
    let run = |program| user.doberman(&["run", "--backend", &backend(), "repo", "--", program]);
    run("npm").exits(127).says("`--profile dev`");
    run("go").exits(127).says("--from dev --package golang-go");
    user.run(&[], "cargo test")
        .exits(127)
        .says("`--profile dev`");

    user.run(&DEV, "bash -ic go")
        .exits(127)
        .says("hint: on the host");

    user.write("go.mod", "").write("go.sum", "");
    user.profile("detecting", "[setup]\ndetect = true");
    let nonce = unused_variable();
    user.run(&["--profile", "detecting", "--env", &nonce], "true")
        .success()
        .says("the image has no go");
}

#[test]
fn a_host_with_no_package_client_gets_the_images_registries() {
    let user = User::new();
    // The image is built with the host's tools, which the run below lacks.
    user.doberman(&["image", "pull", "dev"]).success();
    let qemu = Ran::of(user.program("which").arg("qemu-system-x86_64"));
    std::fs::create_dir_all(user.path("bare/bin")).unwrap();
    symlink(qemu.stdout.trim(), user.path("bare/bin/qemu-system-x86_64")).unwrap();
    write_sealed_env(&user);
    let script = r#"cat .env >/dev/null; cd; set -e
        npm pack --silent is-number@7.0.0 >&2 & npm=$!
        uv pip install --quiet --target python six==1.16.0
        cargo info --quiet itoa@1.0.0 >&2
        /usr/lib/apt/apt-helper download-file "$(apt-get update --print-uris | grep -om1 'http[^ ]*InRelease')" InRelease >&2
        wait $npm; ls *.tgz python/six.py InRelease; basename .cargo/registry/cache/*/*"#;
    // Nothing tells doberman of the host's apt but the files in /etc/apt.
    let hidden = "[ ! -d /etc/apt ] || mount -t tmpfs none /etc/apt
        data=${XDG_DATA_HOME:-$HOME/.local/share}
        exec env -i PATH=$PWD/bare/bin HOME=$PWD/bare XDG_DATA_HOME=$data XDG_STATE_HOME=$XDG_STATE_HOME \
            $(env | grep -iE '^(https?_proxy|no_proxy|ssl_cert_file)=') \
            $(command -v doberman) run --backend qemu --profile dev repo -- bash -c \"$(cat script)\"";
    std::fs::write(user.path("script"), script).unwrap();
    assert_eq!(
        user.with_own_mounts(hidden).success().stdout,
        "InRelease\nis-number-7.0.0.tgz\npython/six.py\nitoa-1.0.0.crate\n"
    );
    assert!(user.refusals().is_empty(), "{:?}", user.refusals());
}

#[test]
fn from_combines_with_package() {
    let (user, name) = (User::new(), format!("test-{}", random(10).to_lowercase()));
    let flags = [
        "--from",
        "base",
        "--package",
        "hello",
        "--run",
        "hello >/etc/said",
    ];
    let build = [&["image", "build", &name, "--backend", "qemu"], &flags[..]].concat();
    user.doberman(&build).success();
    let ran = user.run(&["--image", &name], "cat /etc/said; hello -g again");
    user.doberman(&["image", "rm", &name]).success();
    assert_eq!(ran.success().stdout, "Hello, world!\nagain\n");
}
