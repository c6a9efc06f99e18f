//! Real servers, browsers and packages. All of these run in `scripts/test-services`.

mod containers;
pub mod postgres;

use std::process::Stdio;

use crate::clients::image_with;
use crate::harness::{Ran, User, backend, eventually};
use crate::ports::published_url;

#[test]
#[ignore = "takes minutes; scripts/test-services runs it"]
fn slow_a_vite_page_reloads_in_a_browser_when_its_source_changes() {
    let user = User::new();
    user.write("index.html", "<script type=module src=/main.js></script>")
        .write("main.js", "fetch('/saw/first')")
        .write(".gitignore", "node_modules");
    let flags = [
        "--profile",
        "dev",
        "--publish",
        "0:5173",
        "--setup",
        "npm install --no-save vite@6",
    ];
    let script = "npx vite & read; sed -i s/first/second/ main.js; read";
    let mut running = user.spawn(&flags, script);
    while !running.line().contains("Local") {}

    let mut browser = user.browser();
    browser.args(["--remote-debugging-port=0", &published_url(&user)]);
    let mut browser = browser.stderr(Stdio::null()).spawn().unwrap();
    let has_passed =
        |key: &str, value: &str| user.events("egress").iter().any(|it| it[key] == value);
    eventually("the page and its socket", || {
        has_passed("path", "/saw/first") && has_passed("method", "WEBSOCKET")
    });
    running.send("");
    eventually("the reload", || has_passed("path", "/saw/second"));
    running.send("");
    running.finish().success();
    browser.kill().unwrap();
    browser.wait().unwrap();
    assert!(user.refusals().is_empty(), "{:?}", user.refusals());
}

#[test]
#[ignore = "takes minutes; scripts/test-services runs it"]
fn slow_root_installs_packages_whose_services_start_now_and_in_later_sessions() {
    let user = User::new();
    let install = "sudo apt-get update -qq; sudo apt-get install -qy --no-install-recommends redis-server sudo ca-certificates
        redis-cli set kept yes; update-ca-certificates --fresh; grep -qF $(sed -n 2p $SSL_CERT_FILE) /etc/ssl/certs/ca-certificates.crt";
    let script = "set -e; service redis-server start >&2; redis-cli get kept
        su sandbox -c 'sudo -u redis sh -c \"id -un; printenv SSL_CERT_FILE\"'; service redis-server stop >&2; ! redis-cli ping";
    let ran = user.run(
        &["--root", "--profile", "build", "--setup", install],
        script,
    );
    assert_eq!(ran.success().stdout, "yes\nredis\n/run/doberman/ca.pem\n");
    assert!(user.refusals().is_empty());
}

#[test]
#[ignore = "takes minutes; scripts/test-services runs it"]
fn slow_chromium_and_bubblewrap_have_their_own_sandboxes_only_with_containers() {
    let user = User::new();
    let base = format!(
        "extends = 'test'\nimage = '{}'\n",
        image_with("chromium,bubblewrap")
    );
    user.profile("without", &base)
        .profile("with", &format!("{base}containers = true"));
    let bubblewrap = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev sh -c 'echo $$'";
    let chromium = "chromium --headless --disable-gpu --allow-chrome-scheme-url --host-resolver-rules='MAP * ~NOTFOUND' \
        --dump-dom chrome://sandbox";
    let script = format!("{bubblewrap}; {chromium}");
    let shown = user.run(&["--profile", "with"], &script).success().stdout;
    assert!(
        shown.starts_with("2\n") && shown.contains("You are adequately sandboxed"),
        "{shown}"
    );

    let refused = user.run(&["--profile", "without"], &script);
    assert_eq!(refused.says("`containers = true`").stdout, "");
}

#[test]
#[ignore = "takes minutes; scripts/test-services runs it"]
fn slow_verify_holds_in_each_mode() {
    for mode in ["user = 'root'", "containers = true"] {
        let user = User::new();
        user.profile("mode", &format!("extends = 'test'\n{mode}"));
        let mut verify = user.command(["verify", "--profile", "mode", "--backend", &backend()]);
        let report = Ran::of(&mut verify).success().stdout;
        assert!(
            report.contains("killing the agent") && report.ends_with(" 0 do not\n"),
            "{report}"
        );
    }
}
