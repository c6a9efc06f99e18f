//! The guest holds a placeholder; the host that it is for gets the real value.

use std::process::Command;
use std::time::Duration;

use data_encoding::BASE64;
use http::Response;

use crate::support::{Server, Session, git_server, gzip, output, random};

const URL: &str = "https://api.test/";

fn credential(value: &str) -> String {
    format!(
        "[[credential]]\nenv = 'TOKEN'\nfrom = {{ command = ['echo', '{value}'] }}\nhosts = ['api.test']\n"
    )
}

fn placeholder(session: &Session) -> String {
    session.gate.placeholders().remove(0).1
}

fn bearer(session: &Session) -> String {
    format!("Authorization: Bearer {}", placeholder(session))
}

#[test]
fn the_real_value_goes_only_in_headers_and_only_to_its_hosts() {
    let (server, real) = (Server::start(), random(32));
    let rules = server.rule("api.test", "when_tainted = 'fetch'") + &server.rule("other.test", "");
    let session = Session::start(&(rules + &credential(&real)));
    let fake = placeholder(&session);
    session
        .curl(&["-H", &format!("X-Api-Key: {fake}"), URL])
        .passed();
    session
        .curl(&["-H", &bearer(&session), "https://other.test/"])
        .passed();
    session
        .curl(&["-d", &real, "https://other.test/"])
        .blocked("secret_egress");
    session.curl(&["-u", &format!("user:{fake}"), URL]).passed();

    let [own, other, basic] = &server.received()[..] else {
        panic!("three requests")
    };
    assert_eq!(own.header("x-api-key"), real);
    assert_eq!(other.header("authorization"), format!("Bearer {fake}"));
    assert_eq!(
        basic.header("authorization"),
        format!("Basic {}", BASE64.encode(format!("user:{real}").as_bytes()))
    );
    assert!(
        !std::fs::read_to_string(session.path("log"))
            .unwrap()
            .contains(&real)
    );
}

#[test]
fn a_placeholder_is_refused_where_no_credential_belongs() {
    let server = Server::start();
    let rules = server.rule("api.test", "") + &server.rule("api.test", "port = 80");
    let session = Session::start(&(rules + &credential(&random(32))));
    let (fake, login) = (placeholder(&session), bearer(&session));
    for [flag, value] in [
        ["-H", &format!("X-Note: {fake}")],
        ["-H", &format!("X-Note-Token: {fake}")],
        ["-H", &format!("User-Agent: {fake}")],
        ["-b", &format!("note={fake}")],
        ["--url-query", &format!("key={fake}")],
        ["--url-query", &format!("+q={}", fake.replace('-', "%2D"))],
        ["--request-target", &format!("/bot{fake}/send")],
        ["-d", &format!("client_secret={fake}")],
    ] {
        let reply = session.curl(&["-H", &login, flag, value, URL]);
        assert!(reply.blocked("misplaced_credential").body.contains("TOKEN"));
    }
    let chunks: Vec<_> = fake
        .chars()
        .map(|letter| format!("1\r\n{letter}\r\n"))
        .collect();
    let head = "POST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n";
    session
        .raw("api.test", format!("{head}{}0\r\n\r\n", chunks.concat()))
        .blocked("misplaced_credential");
    let leak = format!("{fake} {} {}", "filler ".repeat(50_000), session.secret);
    session
        .upload(leak.as_bytes(), &[URL])
        .blocked("secret_egress");
    assert!(
        server
            .received()
            .iter()
            .all(|request| request.whole != Some(true))
    );
}

#[test]
fn a_credential_may_list_further_headers_and_parameters() {
    let (server, real) = (Server::start(), random(32) + "/+&");
    let lists = "headers = ['X-Session']\nparameters = ['sig']\n";
    let unlisted = credential(&random(32)).replace("TOKEN", "OTHER");
    let session =
        Session::start(&(server.rule("api.test", "") + &credential(&real) + lists + &unlisted));
    let (fake, other) = (
        placeholder(&session),
        session.gate.placeholders().remove(1).1,
    );
    let header = format!("X-Session: id={fake}; v=2");
    session
        .curl(&["-H", &header, &format!("{URL}?a=%41&sig={fake};b")])
        .passed();
    let request = &server.received()[0];
    assert_eq!(request.header("x-session"), format!("id={real}; v=2"));
    assert_eq!(
        request.target,
        format!("/?a=%41&sig={}%2F%2B%26;b", &real[..32])
    );

    for (flag, value, reason) in [
        ("-H", format!("X-Session: {other}"), "misplaced_credential"),
        (
            "--url-query",
            format!("sig={other}"),
            "misplaced_credential",
        ),
        (
            "-H",
            format!("X-Session: {}", random(40)),
            "foreign_credential",
        ),
        (
            "--url-query",
            format!("sig={}", random(40)),
            "foreign_credential",
        ),
    ] {
        session.curl(&[flag, &value, URL]).blocked(reason);
    }
    assert_eq!(server.received().len(), 1);
    assert!(
        !std::fs::read_to_string(session.path("log"))
            .unwrap()
            .contains(&real[..32])
    );
}

#[test]
fn a_model_call_may_quote_its_own_placeholder() {
    let server = Server::start();
    let rule = server.rule("api.test", "on_secret = 'redact'");
    let session = Session::start(&(rule + &credential(&random(32))));
    let call = format!(r#"{{"output":"TOKEN={}"}}"#, placeholder(&session));
    session
        .upload(call.as_bytes(), &["-H", &bearer(&session), URL])
        .passed();
    assert_eq!(server.received()[0].body, call.as_bytes());
}

#[test]
fn its_hosts_take_no_other_credential() {
    let (server, own) = (Server::start(), random(40));
    let session = Session::start(&(server.rule("api.test", "") + &credential(&random(32))));
    let (fake, header) = (placeholder(&session), bearer(&session));
    for [flag, value] in [
        ["-H", &format!("Authorization: Bearer {own}")],
        ["-H", &format!("Authorization: Bearer {own} {fake}")],
        ["-H", &format!("X-Api-Key: {own}")],
        ["-H", &format!("Private-Token: {own}")],
        ["--url-query", &format!("key={own}")],
        ["--url-query", &format!("+access%5Ftoken={own}")],
    ] {
        session
            .curl(&["-H", &header, flag, value, URL])
            .blocked("foreign_credential");
    }
    for login in [format!("user:{own}"), format!("{own}:{fake}")] {
        session
            .curl(&["-u", &login, URL])
            .blocked("foreign_credential");
    }
    assert_eq!(server.connections(), 0);
    session
        .curl(&[
            "-H",
            &header,
            "-b",
            &format!("session={own}"),
            "https://api.test/?page_token=2",
        ])
        .passed();
    assert_eq!(server.received()[0].header("cookie"), "");
}

#[test]
fn it_does_not_travel_in_the_clear() {
    let rule = "[[allow]]\nhost = 'localhost'\nport = 80\n";
    let session =
        Session::start(&(credential(&random(32)).replace("api.test", "localhost") + rule));
    session
        .curl(&["-H", &bearer(&session), "http://localhost/"])
        .blocked("insecure_credential");
}

#[test]
fn an_echo_of_the_real_value_shows_the_placeholder() {
    let server = Server::answering(|request| {
        let login = request.header("authorization");
        let (reply, body) = (
            Response::builder().header("x-echo", login),
            format!("you are {login}.").repeat(2000),
        );
        match request.target.as_str() {
            "/gzip" => reply
                .header("content-encoding", "gzip")
                .body(gzip(body.as_bytes()).into()),
            "/odd" => reply.header("content-encoding", "odd").body(body.into()),
            _ => reply.body(body.into()),
        }
        .unwrap()
    });
    let session = Session::start(&(server.rule("api.test", "") + &credential(&random(32))));
    let fake = placeholder(&session);
    for login in [
        format!("Bearer {fake}"),
        format!("Basic {}", BASE64.encode(format!("me:{fake}").as_bytes())),
    ] {
        let header = format!("Authorization: {login}");
        for url in [URL, "https://api.test/gzip"] {
            let reply = session.curl(&["--compressed", "-H", &header, url]).passed();
            assert_eq!(reply.header("x-echo"), login);
            assert!(reply.body == format!("you are {login}.").repeat(2000));
        }
        session
            .curl(&["-H", &header, "https://api.test/odd"])
            .blocked("unscannable");
    }
}

#[test]
fn a_token_is_refused_when_it_has_expired() {
    let server = Server::start();
    let profile = server.rule("api.test", "") + &credential(&random(32)) + "ttl = '1s'";
    let session = Session::start(&profile);
    std::thread::sleep(Duration::from_secs(1));
    session
        .curl(&["-H", &bearer(&session), URL])
        .blocked("credential_expired");
    assert_eq!(server.connections(), 0);
}

#[test]
fn git_clones_and_pushes_with_a_placeholder_but_cannot_push_a_secret() {
    let (root, real) = (tempfile::tempdir().unwrap(), random(32));
    let server = git_server(root.path(), &real);
    let session =
        Session::start(&(server.rule("api.test", "when_tainted = 'pass'") + &credential(&real)));
    let script = r#"set -e
        git config --global user.name test; git config --global user.email test@example.com
        git clone -q "https://git:$TOKEN@api.test/repo.git" one; cd one
        seq 1000 > file; git add .; git commit -qm harmless; git push -q origin HEAD:main
        git clone -q "https://git:$TOKEN@api.test/repo.git" ../two; cmp file ../two/file
        (seq 1000; echo "$1") > leak; git add .; git commit -qm leak; ! git push -q origin HEAD:main"#;
    output(
        session
            .program("bash")
            .args(["-c", script, "-", &session.secret]),
    );
    assert_eq!(
        output(
            Command::new("git")
                .args(["log", "--format=%s"])
                .current_dir(root.path().join("repo.git"))
        ),
        "harmless\n"
    );
    assert_eq!(
        session.verdicts().pop().unwrap().reason,
        doberman_log::Reason::SecretEgress
    );
}
