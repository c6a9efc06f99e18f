//! The match, in every part of a request.

use std::io::Write;
use std::time::Duration;

use data_encoding::HEXLOWER;
use doberman_log::Reason;

use crate::support::{Reply, Server, Session, gzip, random, read_until};

const URL: &str = "https://api.test/";

fn trusting(server: &Server, more: &str) -> Session {
    let rule = |host, port| {
        server.rule(
            host,
            &format!("port = {port}\nwhen_tainted = 'pass'\n{more}"),
        )
    };
    Session::start(
        &[
            rule("api.test", 443),
            rule("api.test", 80),
            rule("*.wild.test", 443),
        ]
        .concat(),
    )
}

#[test]
fn a_value_is_blocked_in_any_part_and_never_logged() {
    let server = Server::start();
    let session = trusting(&server, "");
    let requests = |value: &str| {
        let hex = HEXLOWER.encode(value.as_bytes());
        [
            format!("{URL}a/{value}"),
            format!("{URL}?q={value}"),
            format!("-H X-Note:{value} {URL}"),
            format!("-H {value}:x {URL}"),
            format!("-b id={value} {URL}"),
            format!("-u user:{value} {URL}"),
            format!("-F note={value} {URL}"),
            format!("-X {} {URL}", &value[..20]),
            format!("https://{value}.wild.test/"),
            format!("https://{}.wild.test/", &hex[..60]),
        ]
    };
    for version in ["--http1.1", "--http2"] {
        let send =
            |request: &str| session.curl(&request.split(' ').chain([version]).collect::<Vec<_>>());
        let before = server.received().len();
        for request in requests(&session.secret) {
            assert_eq!(
                send(&request).header("doberman-reason"),
                "secret_egress",
                "{}",
                request.replace(&session.secret, "VALUE")
            );
        }
        assert_eq!(server.received().len(), before);
        for request in requests(&random(40)) {
            send(&request).passed();
        }
    }
    session
        .curl(&[&format!("https://{}.denied.test/", session.secret)])
        .blocked("secret_egress");
    session
        .curl(&["-d", &session.secret, "https://denied.test/"])
        .blocked("secret_egress");
    let log = std::fs::read_to_string(session.path("log"))
        .unwrap()
        .to_lowercase();
    for spelling in [
        session.secret.to_lowercase(),
        HEXLOWER.encode(session.secret.as_bytes()),
    ] {
        assert!(!log.contains(&spelling[..16]));
    }
}

#[test]
fn trailers_are_scanned_and_passed_on() {
    let server = Server::start();
    let session = trusting(&server, "");
    let head =
        "POST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\nTrailer: x-sum\r\n\r\n";
    session
        .raw(
            "api.test",
            format!("{head}1\r\nx\r\n0\r\nX-Sum: {}\r\n\r\n", session.secret),
        )
        .blocked("secret_egress");
    session
        .raw(
            "api.test",
            format!(
                "{head}1;note={}\r\nx\r\n0\r\nX-Sum: 7\r\n\r\n",
                session.secret
            ),
        )
        .passed();
    assert_eq!(server.received().pop().unwrap().trailers["x-sum"], "7");
}

#[test]
fn a_value_cut_across_slow_chunks_never_arrives() {
    let server = Server::start();
    let session = trusting(&server, "");
    let mut socket = session.connect("api.test", 80);
    let (start, rest) = session.secret.split_at(7);
    write!(
        socket.get_mut(),
        "POST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n7\r\n{start}\r\n"
    )
    .unwrap();
    server.wait_for(|_| true);
    let chunks: Vec<_> = rest
        .chars()
        .map(|letter| format!("1\r\n{letter}\r\n"))
        .collect();
    socket
        .get_mut()
        .write_all((chunks.concat() + "0\r\n\r\n").as_bytes())
        .unwrap();
    Reply::parse(&read_until(&mut socket, "\r\n\r\n")).blocked("secret_egress");
    let request = server.wait_for(|request| request.whole == Some(false));
    assert!(request.body.len() < 12);
}

#[test]
fn a_value_cut_across_fields_or_requests_is_blocked() {
    let server = Server::start();
    let pieces = |session: &Session| {
        [0, 10, 20, 30].map(|start| session.secret[start..start + 10].to_owned())
    };
    let session = trusting(&server, "");
    let [a, b, c, d] = pieces(&session);
    session
        .curl(&[
            "-A",
            &a,
            "-b",
            &format!("id={b}"),
            "-d",
            &c,
            &format!("{URL}?q={d}"),
        ])
        .blocked("secret_egress");
    assert_eq!(server.connections(), 0);

    let session = trusting(&server, "");
    pieces(&session)
        .map(|piece| session.curl(&["-d", &piece, URL]))
        .into_iter()
        .last()
        .unwrap()
        .blocked("secret_egress");
}

#[test]
fn a_value_spelled_out_in_one_header_among_many_is_blocked() {
    let server = Server::start();
    let session = trusting(&server, "");
    let usual = "X-Usual: the kind of text that clients send\r\n".repeat(20);
    let send = |start: usize| {
        let piece = &session.secret[start..start + 4];
        session.raw(
            "api.test",
            format!("GET / HTTP/1.1\r\nHost: api.test\r\n{usual}X-Id: {piece}\r\n\r\n"),
        )
    };
    (0..40)
        .step_by(4)
        .map(send)
        .find(|reply| reply.status != 200)
        .unwrap()
        .blocked("secret_egress");
}

#[test]
fn a_value_after_20_megabytes_is_blocked_and_the_upload_never_completes() {
    let server = Server::start();
    let session = trusting(&server, "");
    let body = "an ordinary line of text\n".repeat(800_000) + &session.secret;
    session
        .upload(body.as_bytes(), &["--http1.1", URL])
        .blocked("secret_egress");
    let request = server.wait_for(|request| request.whole == Some(false));
    assert!(request.body.len() < body.len() - session.secret.len() + 12);
}

#[test]
fn a_long_body_that_is_held_anyway_is_still_searched() {
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", ""));
    session.read(".env");
    let filler = "an ordinary line of text\n".repeat(100_000);
    session
        .upload(filler.as_bytes(), &["--http1.1", URL])
        .held();
    session
        .upload((filler + &session.secret).as_bytes(), &["--http1.1", URL])
        .blocked("secret_egress");
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_slow_body_that_is_held_anyway_is_still_searched() {
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", "port = 80"));
    session.read(".env");
    let filler = "an ordinary line of text\n".repeat(100_000);
    let mut socket = session.stalled_upload(filler.as_bytes(), session.secret.len());
    std::thread::sleep(Duration::from_secs(3));
    write!(socket.get_mut(), "{}", session.secret).unwrap();
    Reply::parse(&read_until(&mut socket, "\r\n\r\n")).blocked("secret_egress");
    assert_eq!(server.connections(), 0);
}

#[test]
fn compressed_bodies_are_scanned_or_refused() {
    let server = Server::start();
    let session = trusting(&server, "");
    let send = |encoding: &str, body: &[u8]| {
        session.upload(body, &["-H", &format!("Content-Encoding: {encoding}"), URL])
    };
    send("gzip", &gzip(session.secret.repeat(3).as_bytes())).blocked("secret_egress");
    send("gzip", b"not gzip at all").blocked("unscannable");
    send("compress", b"x").blocked("unscannable");
    send("gzip, gzip", &gzip(&gzip(&vec![0; 1 << 20]).repeat(4096))).blocked("unscannable");
    assert_eq!(server.connections(), 0);
    send("gzip", &gzip(b"harmless")).passed();
    assert_eq!(server.received()[0].body, gzip(b"harmless"));
}

#[test]
fn a_match_taints_a_session_that_read_nothing() {
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", ""));
    session
        .curl(&["-d", &session.secret, URL])
        .blocked("secret_egress");
    session.curl(&[URL]).held();
}

#[test]
fn redact_keeps_a_conversation_going_without_the_value() {
    let server = Server::start();
    let session = trusting(&server, "on_secret = 'redact'");
    let call = |text: &str| {
        serde_json::json!({ "messages": [{ "content": text }, { "content": "go on" }] }).to_string()
    };
    let history = call(&format!("1\tPORT=3000\n2\tAPI_KEY={}\n", session.secret));
    session
        .upload(history.as_bytes(), &["--http2", URL])
        .passed();
    session
        .upload(
            &gzip(history.as_bytes()),
            &["--http1.1", "-H", "Content-Encoding: gzip", URL],
        )
        .passed();
    session
        .upload(
            history.as_bytes(),
            &["--http1.1", "-H", "Transfer-Encoding: chunked", URL],
        )
        .passed();
    for request in server.received() {
        let json: serde_json::Value = serde_json::from_slice(&request.body).unwrap();
        let text = json["messages"][0]["content"].as_str().unwrap();
        assert!(
            text.contains("PORT=3000")
                && text.contains("redacted")
                && !text.contains(&session.secret[..12])
        );
        assert_eq!(
            (
                request.header("content-encoding"),
                request.header("content-length")
            ),
            ("", &*request.body.len().to_string())
        );
    }
    assert!(
        session
            .verdicts()
            .iter()
            .all(|verdict| verdict.reason == Reason::Redacted && verdict.fingerprint.is_some())
    );
    assert_eq!(session.gate.summary().secrets_read, [".env"]);

    let clean = gzip(call("hello").as_bytes());
    session
        .upload(&clean, &["-H", "Content-Encoding: gzip", URL])
        .passed();
    assert_eq!(server.received().pop().unwrap().body, clean);
    session
        .curl(&[&format!("{URL}?q={}", session.secret)])
        .blocked("secret_egress");
    assert_eq!(
        session
            .curl(&[
                "--http1.1",
                "-H",
                "Upgrade: websocket",
                "-H",
                "Connection: Upgrade",
                URL
            ])
            .status,
        426
    );
}
