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
        .curl(&[
            "-H",
            &format!("X-Api-Key: {fake}"),
            "-d",
            &fake,
            &format!("{URL}?q={fake}"),
        ])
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
    assert_eq!(
        (own.header("x-api-key"), &own.body[..], &own.target),
        (&*real, fake.as_bytes(), &format!("/?q={fake}"))
    );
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
