//! What may leave after a secret was read.

use std::fs;
use std::io::Write;
use std::path::Path;

use doberman_gate::{Config, Gate};
use doberman_log::{Answer, Event, Key, Log, Process, Reason, Verdict, Via};
use http::Response;

use crate::support::{Reply, Server, Session, random, read_until, runtime};

const URL: &str = "https://api.test/";

#[test]
fn the_same_request_passes_is_held_and_with_the_value_is_blocked() {
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", ""));
    session.curl(&["-d", "PORT=3000", URL]).passed();
    session.read(".env");
    let reply = session.curl(&["-d", "PORT=3000", URL]);
    assert!(reply.body.contains(&format!(
        "doberman approve {}",
        reply.header("doberman-approval")
    )));
    reply.held();
    session
        .curl(&["-d", &session.secret, URL])
        .blocked("secret_egress");
    assert_eq!(server.received().len(), 1);

    let read = session
        .entries()
        .into_iter()
        .find(|entry| matches!(entry.event, Event::Read { .. }))
        .unwrap();
    let [_, held, blocked] = &session.verdicts()[..] else {
        panic!("three verdicts")
    };
    assert_eq!(
        (held.cause, blocked.cause),
        (Some(read.seq), Some(read.seq))
    );
    assert_eq!(
        blocked.fingerprint,
        Some(session.key.fingerprint(session.secret.as_bytes()))
    );
    assert_eq!(session.gate.summary().secrets_read, [".env"]);
}

#[test]
fn a_grant_covers_one_host_and_method_until_another_secret_is_read() {
    let server = Server::start();
    let session = Session::start(&(server.rule("api.test", "") + &server.rule("other.test", "")));
    session.read(".env");
    let id = session.curl(&[URL]).held();
    assert_eq!(session.curl(&[URL]).held(), id);
    let [held] = &session.gate.held()[..] else {
        panic!("one held request")
    };
    assert_eq!(
        (
            held.attempts,
            held.request.source.as_deref(),
            held.request.process.pid
        ),
        (2, Some(".env"), Some(42))
    );
    assert_eq!(
        serde_json::from_value::<doberman_log::Held>(serde_json::to_value(held).unwrap()).unwrap(),
        *held
    );

    session.gate.answer(&id, Answer::Grant).unwrap();
    session.read(".env");
    session.curl(&[URL]).passed();
    session
        .curl(&[&format!("{URL}{}", session.secret)])
        .blocked("secret_egress");
    let post = session.curl(&["-d", "x", URL]).held();
    let other = session.curl(&["https://other.test/"]).held();
    session.gate.answer(&other, Answer::Refuse).unwrap();

    session.read("id_rsa");
    assert!(
        session.gate.answer(&post, Answer::Grant).is_err(),
        "it was asked before this read"
    );
    session.curl(&[URL]).held();
    session
        .curl(&["https://other.test/"])
        .blocked("refused_by_user");
}

#[test]
fn a_grant_after_a_match_lapses_when_more_of_that_file_is_known() {
    let (server, first, second) = (Server::start(), random(40), random(40));
    let dot_env = format!("API_KEY={first}\nDB_PASSWORD={second}\n");
    let session = Session::with_env(&server.rule("api.test", ""), &dot_env, first.clone()).unwrap();
    let send = |value: &str| session.curl(&["-d", value, URL]).blocked("secret_egress");
    let approve = || {
        let id = session.curl(&[URL]).held();
        session.gate.answer(&id, Answer::Grant).unwrap();
    };
    send(&first);
    approve();
    send(&first);
    session.curl(&[URL]).passed();

    send(&second);
    approve();

    session.read(".env");
    approve();
    session.read(".env");
    send(&second);
    session.curl(&[URL]).passed();
}

#[test]
fn pass_passes_and_block_blocks() {
    let server = Server::start();
    let rules = server.rule("api.test", "when_tainted = 'pass'")
        + &server.rule("other.test", "when_tainted = 'block'");
    let session = Session::start(&rules);
    session
        .gate
        .secret_denied(Path::new(".env"), &Process::default())
        .unwrap();
    session
        .gate
        .secret_masked(Path::new(".env"), &Process::default())
        .unwrap();
    session.curl(&["https://other.test/"]).passed();
    session.gate.secret_in_env("TOKEN").unwrap();
    session.curl(&["-d", "x", URL]).passed();
    session
        .curl(&["https://other.test/"])
        .blocked("tainted_session");
    assert!(session.gate.held().is_empty());
}

#[test]
fn fetch_lets_only_plain_downloads_pass() {
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", "when_tainted = 'fetch'"));
    session.read(".env");
    session.curl(&["https://api.test/package.tgz?v=1"]).passed();
    session.curl(&["--head", URL]).passed();
    let long = "a".repeat(3000);
    for more in [
        &["-d", "x"][..],
        &["-X", "GET", "-d", "x"],
        &["-H", "X-Note: x"],
        &["-b", "a=b"],
        &["-A", &long],
        &["--url-query", &long],
    ] {
        session.curl(&[more, &[URL]].concat()).held();
    }
    assert_eq!(server.received().len(), 2);
}

#[test]
fn fetch_suits_real_package_clients() {
    let server = Server::answering(|request| match request.target.as_str() {
        "/npm/thing" => {
            let dist = serde_json::json!({ "tarball": "https://api.test/npm/thing.tgz", "shasum": "0".repeat(40) });
            let versions = serde_json::json!({ "1.0.0": { "name": "thing", "version": "1.0.0", "dist": dist } });
            let package = serde_json::json!({ "name": "thing", "dist-tags": { "latest": "1.0.0" }, "versions": versions });
            Response::new(package.to_string().into())
        }
        "/pip/thing/" => {
            let page = "<a href='/pip/thing-1-py3-none-any.whl'>thing-1-py3-none-any.whl</a>";
            Response::builder()
                .header("content-type", "text/html")
                .body(page.into())
                .unwrap()
        }
        "/cargo/config.json" => Response::new(r#"{"dl":"https://api.test/cargo/crates"}"#.into()),
        "/cargo/th/in/thing" => {
            let entry = serde_json::json!({ "name": "thing", "vers": "1.0.0", "deps": [], "cksum": "0".repeat(64), "features": {} });
            Response::new(entry.to_string().into())
        }
        _ => Response::builder().status(404).body("".into()).unwrap(),
    });
    let session = Session::start(&server.rule("api.test", "when_tainted = 'fetch'"));
    session.read(".env");
    let apt_trust = format!(
        "Acquire::https::CaInfo={} -o Acquire::https::Proxy=http://{}",
        session.path("ca.pem").display(),
        session.door
    );
    let clients = [
        ("npm", "install thing --registry https://api.test/npm/ --no-update-notifier --fetch-retries 0 --globalconfig /dev/null".to_owned()),
        (
            "/usr/bin/python3",
            "-m pip download thing --index-url https://api.test/pip/ --disable-pip-version-check".to_owned(),
        ),
        (env!("CARGO"), "info thing --index sparse+https://api.test/cargo/".to_owned()),
        (
            "/usr/lib/apt/apt-helper",
            format!(
                "-o {apt_trust} -o APT::Sandbox::User=root download-file https://api.test/apt/thing.deb thing.deb"
            ),
        ),
    ];
    let rustc = Path::new(env!("CARGO")).with_file_name("rustc");
    let said = clients.map(|(program, arguments)| {
        let output = session
            .program(program)
            .args(arguments.split(' '))
            .env("RUSTC", &rustc)
            .output()
            .unwrap();
        String::from_utf8_lossy(&output.stderr).into_owned()
    });

    assert_eq!(
        session
            .verdicts()
            .iter()
            .find(|verdict| verdict.reason != Reason::Fetch),
        None
    );
    for package in [
        "/npm/thing.tgz",
        "/pip/thing-1-py3-none-any.whl",
        "/cargo/crates/thing/1.0.0/download",
        "/apt/thing.deb",
    ] {
        assert!(
            server
                .received()
                .iter()
                .any(|request| request.target == package),
            "{package}: {said:#?}"
        );
    }
}

#[test]
fn a_read_cuts_an_open_upload_unless_its_host_is_trusted() {
    for (mode, trusted) in [
        ("ask", false),
        ("block", false),
        ("fetch", false),
        ("pass", true),
    ] {
        let server = Server::start();
        let session = Session::start(
            &server.rule("api.test", &format!("port = 80\nwhen_tainted = '{mode}'")),
        );
        let mut socket = session.connect("api.test", 80);
        write!(
            socket.get_mut(),
            "POST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nbefore\r\n"
        )
        .unwrap();
        server.wait_for(|request| request.body == b"before");

        session.read(".env");
        let verdict = session.verdicts().pop().unwrap();
        assert_eq!(
            (
                verdict.verdict == Verdict::Pass,
                verdict.overturns.is_none()
            ),
            (trusted, trusted),
            "{mode}"
        );
        socket
            .get_mut()
            .write_all(b"5\r\nafter\r\n0\r\n\r\n")
            .unwrap();
        assert_eq!(
            Reply::parse(&read_until(&mut socket, "\r\n\r\n")).status,
            if trusted { 200 } else { 403 }
        );
        let request = server.wait_for(|request| request.whole.is_some());
        assert_eq!(
            (request.whole, request.body.ends_with(b"after")),
            (Some(trusted), trusted),
            "{mode}"
        );
    }
}

#[test]
fn a_sensitive_response_taints_before_the_guest_sees_it() {
    let server = Server::start();
    let session = Session::start(
        &(server.rule("api.test", "sensitive = true") + &server.rule("other.test", "")),
    );
    session.curl(&["https://other.test/"]).passed();
    session.curl(&[URL]).passed();
    assert!(
        session
            .entries()
            .iter()
            .any(|entry| matches!(&entry.event, Event::Taint(taint) if taint.via == Via::Response))
    );
    for id in [
        session.curl(&["https://other.test/"]).held(),
        session.curl(&[URL]).held(),
    ] {
        session.gate.answer(&id, Answer::Grant).unwrap();
    }
    session.curl(&[URL]).passed();
    session.curl(&[URL]).passed();
    session.curl(&["https://other.test/"]).held();
}

#[test]
fn a_file_stays_sealed_for_as_long_as_its_taint_cannot_be_kept() {
    let folder = tempfile::tempdir().unwrap();
    let key = Key::load_or_create(&folder.path().join("key")).unwrap();
    let log = Log::create(&folder.path().join("log"), &key).unwrap();
    let store = folder.path().join("missing/taints");
    let place = store.clone();
    let config = Config {
        keeper: Some(Box::new(move |taint| fs::write(&place, taint.source))),
        ..Config::default()
    };
    let gate = runtime().block_on(Gate::start(config, log)).unwrap();
    let read = || gate.secret_read(".env".as_ref(), &Process::default());
    assert!(read().is_err() && read().is_err());
    fs::create_dir(store.parent().unwrap()).unwrap();
    read().unwrap();
    assert_eq!(fs::read_to_string(store).unwrap(), ".env");
}
