//! Ports into a guest and out of it.

use std::net::TcpListener;

use serde_json::json;

use crate::clients::site::{Response, Site};
use crate::harness::{Ran, Running, User, backend, entries, random};

/// Serves the workspace on this address and port, and says so once it does.
fn server(address: &str, port: u16) -> String {
    format!("python3 -um http.server --bind {address} {port} 2>/dev/null")
}

/// The address of the latest session's first published port.
pub fn published_url(user: &User) -> String {
    format!(
        "http://localhost:{}",
        user.events("published")[0]["host_port"]
    )
}

/// The status, the gate's reason if it gave one, and the body.
fn get(user: &User, url: &str, flags: &[&str]) -> String {
    let format = "%{stderr}%{http_code} %header{doberman-reason}";
    let mut curl = user.program("curl");
    let ran = Ran::of(
        curl.args(["-s", "--noproxy", "*", "-w", format, url])
            .args(flags),
    );
    format!("{}: {}", ran.stderr.trim(), ran.stdout)
}

#[test]
fn core_a_published_port_is_matched_held_after_a_read_and_given_back() {
    let (user, secret) = (User::new(), random(32));
    user.write("page", "hello")
        .write(".env", format!("API_KEY={secret}\n"));
    let mut running = user.spawn(
        &["--publish", "0:8000"],
        &format!("{} & read", server("127.0.0.1", 8000)),
    );
    running.line();
    let url = published_url(&user);
    let page = format!("{url}/page");
    assert_eq!(get(&user, &page, &[]), "200: hello");
    assert!(get(&user, &page, &["-H", "Host: rebound.test"]).starts_with("403 host_mismatch"));

    let leak = get(&user, &format!("{url}/.env"), &[]);
    assert!(
        leak.starts_with("403 secret_egress") && !leak.contains(&secret),
        "{leak}"
    );
    assert!(get(&user, &page, &[]).starts_with("403 tainted_session"));
    let id = user.refusals().pop().unwrap()["id"].take();
    user.doberman(&["approve", id.as_str().unwrap()]).success();
    assert_eq!(get(&user, &page, &[]), "200: hello");

    running.send("");
    running.finish().success().says(&url);
    let published = user.receipt()["modes"]["published"][0].take();
    assert_eq!(
        (&published["url"], &published["port"]),
        (&json!(url), &json!(8000))
    );
    assert_eq!(get(&user, &page, &[]), "000: ");
}

#[test]
fn a_busy_port_is_an_error_before_any_session_begins() {
    let user = User::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    user.run(&["--publish", &format!("{port}:80")], "true")
        .refuses(&format!("on the host's port {port}"))
        .says("0:80");
    user.run(&["--publish", "0.0.0.0:80:80"], "true")
        .refuses("always the host's loopback");
    assert!(entries(&user.path("state/doberman/sessions")).is_empty());
}

#[test]
fn a_browser_keeps_the_guests_page_in_and_other_pages_out() {
    let user = User::new();
    let start = user.doberman(&["start", "--backend", &backend(), "repo"]);
    let id = start.success().stdout.trim().to_owned();
    let publish = |port| user.doberman(&["publish", &id, port]).success().stdout;
    let url = publish("0:5173").trim().to_owned();
    assert_eq!(publish("0:5173").trim(), url);
    assert!(get(&user, &url, &[]).starts_with("502 upstream_failed"));

    let foreign = format!(
        "<img src='{url}/image'><iframe src='{url}/frame'></iframe><script>
        new WebSocket('{url}/socket'.replace('http', 'ws')); fetch('{url}/post', {{ method: 'POST' }})</script>"
    );
    let outside =
        Site::plain(move |_| Response::new(200, foreign.clone()).with("content-type: text/html"));
    let other = format!("http://localhost:{}", outside.port);
    let page = format!(
        "<img src='{other}/image'><script>fetch('{other}/data').catch(() => fetch('text'))
        .then(response => response.text()).then(text => document.body.append('got ' + text))</script>"
    );
    let serve = format!(
        "cd; echo \"$0\" >index.html; echo it >text; {}",
        server("::1", 5173)
    );
    let mut serving =
        Running::of(&mut user.command(["exec", &id, "--", "bash", "-c", &serve, &page]));
    serving.line();

    let open = |url| {
        Ran::of(
            user.browser()
                .args(["--virtual-time-budget=5000", "--dump-dom", url]),
        )
        .success()
    };
    let shown = open(&url).stdout;
    assert!(shown.contains("got it"), "{shown}");
    assert!(outside.requests().is_empty() && user.refusals().is_empty());

    let passed = user.events("egress").len();
    open(&other);
    user.doberman(&["stop", &id]).success();
    let later = user.events("egress").split_off(passed);
    assert!(
        later.iter().all(|it| it["reason"] == "foreign_origin"),
        "{later:?}"
    );
    for path in ["/image", "/frame", "/post"] {
        assert!(later.iter().any(|it| it["path"] == path), "{path}");
    }
}

#[test]
fn a_rule_for_localhost_puts_the_hosts_service_on_the_guests_loopback() {
    let (user, secret) = (User::new(), random(32));
    let site = Site::plain(|request| Response::new(200, format!("{}\n", request.header("host"))));
    let rule = |port, protocol| {
        let address = format!("127.0.0.1:{}", site.port);
        format!(
            "[[allow]]\nhost = 'localhost'\nport = {port}\nprotocol = '{protocol}'\naddress = '{address}'\n"
        )
    };
    user.profile("local", &(rule(8080, "http") + &rule(5432, "tcp")))
        .write(".env", format!("API_KEY={secret}\n"));
    user.doberman(&["profile", "check", "local"]).success();
    // The TCP rule is called by one address. By name, curl tries the other after a quick refusal, for a second verdict.
    let script = "for host in localhost 127.0.0.1 [::1]; do curl -fsS $host:8080; done; curl -fsS 127.0.0.1:5432
        curl -sk https://localhost:8080; echo $?; curl -s localhost:8081; echo $?; curl -s 127.0.0.1:5432 -d @.env; echo $?";
    let ran = user.run(&["--profile", "local"], script).success();
    let lines: Vec<_> = ran.stdout.lines().collect();
    let named = "localhost:8080";
    assert_eq!(
        lines[..6],
        [named, named, named, "127.0.0.1:5432", "35", "7"]
    );
    assert!(lines[6] != "0" && site.requests().len() == 4, "{ran:?}");
    let verdicts = user.events("egress");
    assert!(
        verdicts.iter().all(|it| it["program"] == "curl"),
        "{verdicts:?}"
    );
    let refusals = user.refusals();
    let reasons: Vec<_> = refusals.iter().map(|it| &it["reason"]).collect();
    assert_eq!(reasons, ["tainted_session"]);
    assert_eq!(
        user.receipt()["modes"]["host_services"],
        json!([8080, 5432])
    );
}

#[test]
fn a_rule_that_can_have_no_effect_fails_the_check_and_warns_a_run() {
    let user = User::new();
    user.profile(
        "idle",
        "[[allow]]\nhost = 'localhost'\nport = 5432\nprotocol = 'tcp'",
    );
    let hint = "address = \"127.0.0.1:5432\"";
    user.doberman(&["profile", "check", "idle"])
        .refuses("can have no effect")
        .says(hint);
    user.run(&["--profile", "idle"], "true")
        .success()
        .says(hint);
}
