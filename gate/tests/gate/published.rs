//! Published ports: a server on loopback plays the guest's, and the test is the browser.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Mutex, mpsc};

use doberman_log::{Answer, Reason, Verdict};
use doberman_profiles::Publication;

use crate::support::{Reply, Session, gzip, output, random, raw_server, read_until, runtime};

const GUEST_PORT: u16 = 3000;
const OK: &str = "HTTP/1.1 200 OK\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const AGREED: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
const WEBSOCKET: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

/// A published port whose guest does nothing by itself: the test gets each connection.
struct Port {
    host_port: u16,
    guests: mpsc::Receiver<BufReader<TcpStream>>,
}

/// Both ends of one request.
struct Call {
    browser: BufReader<TcpStream>,
    guest: BufReader<TcpStream>,
    head: String,
}

fn publish(session: &Session, server: Option<SocketAddr>) -> u16 {
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
    let listener = listener.unwrap();
    let host_port = listener.local_addr().unwrap().port();
    let publication = Publication {
        host_port,
        port: GUEST_PORT,
    };
    let connect = move || async move { tokio::net::TcpStream::connect(server?).await.ok() };
    let port = session.gate.publish(publication, connect);
    runtime().spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(port.clone().serve(client));
        }
    });
    host_port
}

impl Port {
    fn of(session: &Session) -> Self {
        let (sender, guests) = mpsc::channel();
        let sender = Mutex::new(sender);
        let server = raw_server(move |socket| drop(sender.lock().unwrap().send(socket)));
        Self {
            host_port: publish(session, Some(server)),
            guests,
        }
    }

    fn send(&self, method: &str, headers: &str) -> BufReader<TcpStream> {
        let port = self.host_port;
        let mut browser = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let close = if headers == WEBSOCKET {
            ""
        } else {
            "Connection: close\r\n"
        };
        let head = format!(
            "{method} /page?q=1 HTTP/1.1\r\nHost: localhost:{port}\r\n{close}{headers}\r\n"
        );
        browser.write_all(head.as_bytes()).unwrap();
        BufReader::new(browser)
    }

    fn call(&self, headers: &str) -> Call {
        let browser = self.send("GET", headers);
        let mut guest = self.guests.recv().unwrap();
        let head = read_until(&mut guest, "\r\n\r\n");
        Call {
            browser,
            guest,
            head,
        }
    }

    /// What the browser gets when the guest answers with this head, less its last lines, and this body.
    fn answered(&self, head: &str, body: impl AsRef<[u8]>) -> Reply {
        let (mut call, body) = (self.call(""), body.as_ref());
        call.say(format!("{head}Content-Length: {}\r\n\r\n", body.len()));
        // The gate may have refused the head already.
        let _ = call.guest.get_mut().write_all(body);
        Reply::parse(&read_until(&mut call.browser, "\0"))
    }

    /// For a request that must not get as far as the guest.
    fn unasked(&self, method: &str, headers: &str) -> Reply {
        let reply = Reply::parse(&read_until(&mut self.send(method, headers), "\0"));
        assert!(self.guests.try_recv().is_err());
        reply
    }
}

impl Call {
    fn say(&mut self, bytes: impl AsRef<[u8]>) {
        self.guest.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    fn say_chunk(&mut self, text: &str) {
        self.say(format!("{:x}\r\n{text}\r\n", text.len()));
    }

    /// As one text frame of a server.
    fn say_frame(&mut self, text: &str) {
        self.say([&[0x81, u8::try_from(text.len()).unwrap()], text.as_bytes()].concat());
    }
}

#[test]
fn a_response_is_logged_and_confined_and_its_status_line_is_the_gates() {
    let session = Session::start("");
    let port = Port::of(&session);
    let head = format!(
        "HTTP/1.1 200 {}\r\nCache-Control: max-age=999999\r\nContent-Security-Policy: img-src *\r\n",
        session.secret
    );
    let reply = port.answered(&head, "hello").passed();
    assert_eq!(reply.body, "hello");
    assert!(reply.head.starts_with(OK), "{reply:?}");
    assert_eq!(reply.header("cache-control"), "no-cache");
    let policies = reply.head.matches("Content-Security-Policy: ").count();
    assert!(
        policies == 2 && reply.head.contains("default-src 'self' http://localhost:"),
        "{reply:?}"
    );

    let [verdict] = &session.verdicts()[..] else {
        panic!()
    };
    let shown = format!("response to GET localhost:{}/page", port.host_port);
    assert_eq!(
        (verdict.to_string(), verdict.published),
        (shown, Some(GUEST_PORT))
    );
    assert!(port.call("").head.starts_with("GET /page?q=1 HTTP/1.1\r\n"));
}

#[test]
fn the_profile_may_replace_the_policy_and_name_a_secret() {
    let session =
        Session::start("[published]\ncsp = '''\ndefault-src\n  *'''\nsecrets = ['API_KEY']");
    let reply = Port::of(&session).answered(OK, &session.secret).passed();
    assert_eq!(reply.header("content-security-policy"), "default-src *");

    let session = Session::start("[published]\ncsp = ''");
    let reply = Port::of(&session).answered(OK, "").passed();
    assert!(!reply.head.contains("Content-Security-Policy"), "{reply:?}");
}

#[test]
fn a_value_is_blocked_in_any_part_of_a_response() {
    let session = Session::start("");
    let (port, secret) = (Port::of(&session), &session.secret);
    let zipped = format!("{OK}Content-Encoding: gzip\r\n");
    for reply in [
        port.answered(OK, secret),
        port.answered(&zipped, gzip(secret.as_bytes())),
        port.answered(
            &format!("HTTP/1.1 302 Found\r\nLocation: https://other.test/{secret}\r\n"),
            "",
        ),
    ] {
        assert!(!format!("{reply:?}").contains(secret));
        let reply = reply.blocked("secret_egress");
        assert!(reply.body.contains("under [published]"), "{reply:?}");
    }
    let unknown = format!("{OK}Content-Encoding: rot13\r\n");
    port.answered(&unknown, "x").blocked("unscannable");

    let mut call = port.call("");
    call.say(format!(
        "{OK}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"
    ));
    Reply::parse(&read_until(&mut call.browser, "\0")).blocked("unscannable");
    let mut call = port.call("");
    call.say(AGREED);
    Reply::parse(&read_until(&mut call.browser, "\0")).blocked("unscannable");
}

#[test]
fn after_a_read_one_approval_covers_the_port_until_the_next_read() {
    let session = Session::start("");
    let (port, other) = (Port::of(&session), Port::of(&session));
    let mut call = port.call("");
    session.read(".env");
    call.say(format!("{OK}Content-Length: 0\r\n\r\n"));
    let id = Reply::parse(&read_until(&mut call.browser, "\0")).held();
    assert_eq!(port.unasked("POST", "").held(), id);

    session.gate.answer(&id, Answer::Grant).unwrap();
    port.answered(OK, "hello").passed();
    port.answered(OK, &session.secret).blocked("secret_egress");
    other.answered(OK, "hello").held();
    session.read("other.env");
    port.answered(OK, "hello").held();
}

#[test]
fn events_arrive_as_they_are_sent_until_a_read_or_a_value_cuts_them() {
    for when_tainted in ["ask", "pass"] {
        let session = Session::start(&format!("[published]\nwhen_tainted = '{when_tainted}'"));
        let port = Port::of(&session);
        let mut call = port.call("");
        call.say(CHUNKED);
        for event in ["data: one\n\n", "data: two\n\n"] {
            call.say_chunk(event);
            assert!(read_until(&mut call.browser, "\n\n").ends_with(event));
        }
        let refusal = session.refusal_of(|| {
            session.read(".env");
            call.say_chunk(&session.secret);
        });
        let expected = match when_tainted {
            "ask" => Reason::TaintedSession,
            _ => Reason::SecretEgress,
        };
        assert_eq!(
            (refusal.reason, refusal.overturns.is_some()),
            (expected, true)
        );
        // Not even the last chunk, which would make it look whole.
        assert_eq!(read_until(&mut call.browser, "\0").trim(), "");
    }
}

#[test]
fn a_websocket_carries_both_ways_with_the_right_masks_and_no_value() {
    let session = Session::start("");
    let mut call = Port::of(&session).call(WEBSOCKET);
    call.say(AGREED);
    assert!(read_until(&mut call.browser, "\r\n\r\n").starts_with("HTTP/1.1 101"));

    let mut frame = [0; 8];
    call.browser
        .get_mut()
        .write_all(b"\x81\x82\0\0\0\0hi")
        .unwrap();
    call.guest.read_exact(&mut frame).unwrap();
    assert_eq!(
        [frame[1], frame[2] ^ frame[6], frame[3] ^ frame[7]],
        *b"\x82hi"
    );
    call.say_frame("hello!");
    call.browser.read_exact(&mut frame).unwrap();
    assert_eq!(&frame, b"\x81\x06hello!");

    let refusal = session.refusal_of(|| call.say_frame(&session.secret));
    assert_eq!(
        (refusal.reason, refusal.method.as_str()),
        (Reason::SecretEgress, "WEBSOCKET")
    );
    assert_eq!(read_until(&mut call.browser, "\0"), "");
}

#[test]
fn a_web_page_reaches_no_guest_learns_nothing_and_cannot_fill_the_log() {
    let session = Session::start("");
    let port = Port::of(&session);
    session.read(".env");
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nOrigin: https://other.test\r\n";
    port.unasked("GET", "Host: rebound.test\r\n")
        .blocked("host_mismatch");
    let mut browser = port.send("GET", upgrade);
    Reply::parse(&read_until(&mut browser, "\r\n\r\n")).blocked("foreign_origin");
    for _ in 0..50 {
        let reply = port.unasked("POST", "Origin: https://other.test\r\n");
        assert!(!reply.blocked("foreign_origin").body.contains(".env"));
    }
    assert_eq!(session.gate.summary().count(Verdict::Block), 20);
}

#[test]
fn large_bodies_pass_whole_both_ways() {
    let echo = raw_server(|mut socket| {
        read_until(&mut socket, "\r\n\r\n");
        let body = read_until(&mut socket, "!");
        let response = format!("{OK}Content-Length: {}\r\n\r\n{body}", body.len());
        socket.get_mut().write_all(response.as_bytes()).unwrap();
    });
    let session = Session::start("");
    let body = random(3 << 20) + "!";
    std::fs::write(session.path("body"), &body).unwrap();
    let url = format!("http://localhost:{}/", publish(&session, Some(echo)));
    let mut curl = session.program("curl");
    assert!(output(curl.args(["-fsS", "--data-binary", "@body", &url])) == body);
}

#[test]
fn a_port_without_a_server_says_so_in_the_gates_own_words() {
    let session = Session::start("");
    let url = format!("http://localhost:{}/", publish(&session, None));
    let reply = Reply::parse(&output(session.program("curl").args(["-si", &url])));
    assert!(
        reply.status == 502 && reply.body.contains("port 3000"),
        "{reply:?}"
    );

    let mut call = Port::of(&session).call("");
    call.say(format!("{}\r\n\r\n", session.secret));
    let reply = Reply::parse(&read_until(&mut call.browser, "\0"));
    assert!(reply.status == 502 && !reply.body.contains(&session.secret));
}
