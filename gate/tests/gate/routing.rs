//! Who may be reached, and who may not.

use std::io::Write;

use doberman_gate::StartError;
use doberman_log::{Event, Reason, Verdict};
use http::Response;

use crate::support::{Server, Session, output, raw_server, read_until};

fn get(target: &str, host: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

#[test]
fn with_no_rule_every_client_gets_a_readable_refusal() {
    let session = Session::start("");
    for url in [
        "https://api.test/a?b=c",
        "http://api.test/a",
        "https://192.0.2.1/a",
    ] {
        let reply = session.curl(&[url]).blocked("not_in_profile");
        assert!(
            reply
                .body
                .contains("No rule of the session's profile allows it"),
            "{reply:?}"
        );
    }
    let reply = session
        .curl(&["--json", "{}", "https://api.test/a"])
        .blocked("not_in_profile");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&reply.body).unwrap()["error"]["code"],
        "not_in_profile"
    );

    let first = &session.verdicts()[0];
    assert_eq!(
        (first.to_string().as_str(), first.process.pid, first.cause),
        ("GET api.test/a", Some(42), None)
    );
    assert_eq!(session.gate.summary().count(Verdict::Block), 4);
}

#[test]
fn a_denied_attempt_in_another_protocol_is_logged() {
    let session = Session::start("");
    let refusal = session.refusal_of(|| {
        session
            .connect("git.test", 22)
            .get_mut()
            .write_all(b"SSH-2.0-x\r\n")
            .unwrap()
    });
    assert_eq!(
        (refusal.to_string().as_str(), refusal.reason),
        ("TCP git.test:22", Reason::NotInProfile)
    );
}

#[test]
fn only_an_exact_or_wildcard_name_passes() {
    let server = Server::start();
    let hosts = ["api.test", "*.wild.test", "bücher.test"];
    let session = Session::start(&hosts.map(|host| server.rule(host, "port = 80")).concat());
    for (asked, seen) in [
        ("API.Test", "api.test"),
        ("api.test.", "api.test"),
        ("a.b.wild.test", "a.b.wild.test"),
        ("xn--bcher-kva.test", "xn--bcher-kva.test"),
    ] {
        session.raw(asked, get("/", asked)).passed();
        assert_eq!(server.received().pop().unwrap().header("host"), seen);
    }
    for asked in [
        "api.test.other.test",
        "xapi.test",
        "wild.test",
        "xwild.test",
        "api.test\0.other.test",
        "127.0.0.1",
        "api.test..",
        "",
    ] {
        session
            .raw(asked, get("/", "api.test"))
            .blocked("not_in_profile");
    }
    session
        .curl(&["https://api.test/"])
        .blocked("not_in_profile");
    assert_eq!(server.received().len(), 4);
}

#[test]
fn name_sni_and_host_must_agree() {
    let server = Server::start();
    let rules = [
        server.rule("api.test", ""),
        server.rule("other.test", ""),
        server.rule("api.test", "port = 80"),
    ];
    let session = Session::start(&rules.concat());
    for version in ["--http1.1", "--http2"] {
        session
            .curl(&[version, "-H", "Host: other.test", "https://api.test/"])
            .blocked("host_mismatch");
    }
    let other_sni = [
        "--connect-to",
        "::api.test:443",
        "-H",
        "Host: api.test",
        "https://other.test/",
    ];
    session.curl(&other_sni).blocked("host_mismatch");
    for (target, host) in [
        ("http://other.test/", "api.test"),
        ("/", "api.test\r\nHost: other.test"),
        ("/", "api.test:81"),
        ("/", "other.test@api.test"),
    ] {
        session
            .raw("api.test", get(target, host))
            .blocked("host_mismatch");
    }
    assert_eq!(server.connections(), 0);
    session
        .curl(&["-H", "Host: API.test:443", "https://api.test/"])
        .passed();
}

#[test]
fn a_name_that_leads_to_loopback_is_refused_without_dialling() {
    let server = Server::start();
    let port = server.address.port();
    for host in ["localhost", "127.0.0.1"] {
        let session = Session::start(&format!(
            "[[allow]]\nhost = '{host}'\nport = {port}\nprotocol = 'http'"
        ));
        session
            .curl(&[&format!("http://{host}:{port}/")])
            .blocked("private_address");
        assert_eq!(session.gate.summary().count(Verdict::Pass), 0);
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn no_trick_gets_around_a_method_or_path() {
    let server = Server::start();
    let session = Session::start(&server.rule(
        "api.test",
        "port = 80\nmethods = ['GET', 'POST']\npaths = ['/v1/**', '/@*']",
    ));
    for target in ["/admin", "/v1/../admin", "/v1/%2e%2e/admin", "/admin?/v1/x"] {
        session
            .raw("api.test", get(target, "api.test"))
            .blocked("not_in_profile");
    }
    session
        .raw(
            "api.test",
            "DELETE /v1/x HTTP/1.1\r\nHost: api.test\r\n\r\n",
        )
        .blocked("not_in_profile");
    session
        .raw(
            "api.test",
            get("/v1/x", "api.test\r\nX-HTTP-Method-Override: DELETE"),
        )
        .blocked("not_in_profile");
    let hidden = get("/admin", "api.test");
    let post =
        |framing: &str| format!("POST /v1/x HTTP/1.1\r\nHost: api.test\r\n{framing}\r\n\r\n");
    let two_lengths = post(&format!(
        "Content-Length: {}\r\nContent-Length: 0",
        hidden.len()
    )) + &hidden;
    let refusal =
        session.refusal_of(|| assert_eq!(session.raw("api.test", two_lengths).status, 400));
    assert_eq!(refusal.reason, Reason::BadRequest);
    assert_eq!(server.connections(), 0);

    session.raw(
        "api.test",
        post(&format!(
            "Content-Length: {}\r\nTransfer-Encoding: chunked",
            hidden.len() + 5
        )) + "0\r\n\r\n"
            + &hidden,
    );
    session
        .curl(&["--http2", "http://api.test/v1/h2c"])
        .passed();
    session
        .raw("api.test", get("/@scope%2fname", "api.test"))
        .passed();
    let received = server.received();
    assert!(
        received
            .iter()
            .all(|request| request.target != "/admin" && request.body.is_empty())
    );
    assert!(
        received
            .iter()
            .all(|request| request.header("upgrade").is_empty())
    );
    assert_eq!(received.last().unwrap().target, "/@scope%2fname");
}

#[test]
fn connect_opens_no_tunnel_and_https_is_not_downgraded() {
    let server = Server::start();
    let session =
        Session::start(&(server.rule("api.test", "port = 80") + &server.rule("api.test", "")));
    session
        .raw(
            "api.test",
            "CONNECT api.test:80 HTTP/1.1\r\nHost: api.test\r\n\r\n",
        )
        .blocked("bad_request");
    session
        .curl(&["http://api.test:443/"])
        .blocked("not_in_profile");
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_redirect_is_judged_as_a_new_request() {
    let server = Server::answering(|_| {
        Response::builder()
            .status(302)
            .header("location", "https://other.test/next")
            .body("".into())
            .unwrap()
    });
    let session = Session::start(&server.rule("api.test", ""));
    assert!(
        output(&mut session.curl_command(&["--location", "https://api.test/"]))
            .contains("BLOCK not_in_profile")
    );
    assert_eq!(server.received().len(), 1);
}

#[test]
fn an_upstream_must_prove_its_name() {
    let server = Server::start();
    let untrusted = format!(
        "[[allow]]\nhost = 'api.test'\naddress = '{}'\n",
        server.address
    );
    let session = Session::start(&(untrusted + &server.rule("misnamed.test", "")));
    for url in ["https://api.test/", "https://misnamed.test/"] {
        let reply = session.curl(&[url]);
        assert_eq!(
            (reply.status, reply.header("doberman-reason")),
            (502, "upstream_failed")
        );
        assert!(reply.body.contains("certificate"), "{reply:?}");
    }
    assert!(server.received().is_empty());
    assert_eq!(
        session
            .entries()
            .iter()
            .filter(|entry| matches!(entry.event, Event::Failure { .. }))
            .count(),
        2
    );
}

#[test]
fn a_ca_file_without_certificates_stops_the_start() {
    let server = Server::start();
    std::fs::write(server.certificate(), "nothing").unwrap();
    assert!(matches!(
        Session::try_start(&server.rule("api.test", "")),
        Err(StartError::CaFile { .. })
    ));
}

#[test]
fn responses_are_limited_in_size_and_time() {
    let address = raw_server(|mut client| {
        let reply = match read_until(&mut client, "\r\n\r\n")
            .split(' ')
            .nth(1)
            .unwrap()
        {
            "/fits" => format!("Content-Length: 1024\r\n\r\n{}", "x".repeat(1024)),
            "/declared" => "Content-Length: 1025\r\n\r\n".to_owned(),
            "/streamed" => {
                format!(
                    "Transfer-Encoding: chunked\r\n\r\n401\r\n{}\r\n0\r\n\r\n",
                    "x".repeat(1025)
                )
            }
            _ => return drop(read_until(&mut client, "\0")),
        };
        write!(
            client.get_mut(),
            "HTTP/1.1 200 OK\r\nConnection: close\r\n{reply}"
        )
        .unwrap();
    });
    let rule = |host, limit| {
        format!("[[allow]]\nhost = '{host}'\nport = 80\naddress = '{address}'\n{limit}\n")
    };
    let session = Session::start(
        &(rule("api.test", "max_response = '1KiB'") + &rule("slow.test", "timeout = '1s'")),
    );
    session.curl(&["http://api.test/fits"]).passed();
    session
        .curl(&["http://api.test/declared"])
        .blocked("response_too_large");
    assert!(
        !session
            .curl_command(&["http://api.test/streamed"])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(
        session.verdicts().pop().unwrap().reason,
        Reason::ResponseTooLarge
    );
    session.curl(&["http://slow.test/"]).blocked("time_limit");
}
