//! What a guest leaves open or stalls costs only itself. `scripts/stress` measures the total.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use bytes::Bytes;
use doberman_log::{Process, Reason, Verdict};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::SndBuf;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::support::{Reply, Server, Session, raw_server, read_until, runtime};

/// Only turns a hang into a failure.
const DEADLINE: Duration = Duration::from_mins(1);
const GET: &[u8] = b"GET / HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n";

fn plain_rule(address: std::net::SocketAddr) -> String {
    format!("[[allow]]\nhost = 'api.test'\nport = 80\naddress = '{address}'")
}

/// A connection with no socket behind it.
fn connect_in_memory(session: &Session) -> DuplexStream {
    let (guest, stream) = tokio::io::duplex(1 << 16);
    let gate = session.gate.clone();
    runtime().spawn(async move { gate.serve("api.test", 80, Process::default(), stream).await });
    guest
}

#[test]
fn stalled_xz_uploads_share_one_budget_and_give_way_to_one_that_moves() {
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", "port = 80"));
    let script = "head -c 100000 /dev/zero | xz -9";
    let xz = Command::new("sh")
        .args(["-c", script])
        .output()
        .unwrap()
        .stdout;
    let (most, end) = xz.split_at(xz.len() - 20);

    let mut stalled = Vec::new();
    let refusal = session.refusal_of(|| {
        stalled.extend((0..8).map(|_| session.stalled_upload(most, end.len())));
    });
    assert_eq!(refusal.reason.code(), "low_memory");

    let served = (0..DEADLINE.as_secs()).any(|_| {
        std::thread::sleep(Duration::from_secs(1));
        session.upload(&xz, &["http://api.test/"]).status == 200
    });
    assert!(served);
}

#[test]
fn an_upload_to_a_redact_host_is_served_beside_stalled_ones() {
    const LIMIT: usize = 32 << 20;
    let server = Server::start();
    let session = Session::start(&server.rule(
        "api.test",
        "port = 80\nwhen_tainted = 'pass'\non_secret = 'redact'",
    ));
    let call = |length| format!("\"{} {}\"", " ".repeat(length), session.secret);
    let post = |length| {
        let mut socket = session.stalled_upload(call(length).as_bytes(), 0);
        Reply::parse(&read_until(&mut socket, "\r\n\r\n")).passed();
    };

    let _announced: Vec<_> = (0..4)
        .map(|_| session.stalled_upload(b"{", LIMIT - 1))
        .collect();
    post(100);
    assert!(
        session
            .verdicts()
            .iter()
            .all(|verdict| verdict.reason == Reason::Redacted)
    );

    let nearly_whole = vec![b' '; LIMIT - 1];
    let _sent: Vec<_> = (0..5)
        .map(|_| session.stalled_upload(&nearly_whole, 1))
        .collect();
    post(100);
    post(LIMIT - 100);
    assert!(
        session
            .verdicts()
            .iter()
            .any(|verdict| verdict.reason.code() == "low_memory")
    );
}

#[test]
fn a_silent_response_is_freed_once_its_client_has_gone_and_not_before() {
    let (events, seen) = mpsc::channel();
    let address = raw_server(move |mut client| {
        let head = read_until(&mut client, "\r\n\r\n");
        if head.contains("/begun") {
            let start = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n";
            client.get_mut().write_all(start).unwrap();
        } else if head.contains("websocket") {
            let start = b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
            client.get_mut().write_all(start).unwrap();
        }
        events.send(client).unwrap();
    });
    let session = Session::start(&plain_rule(address));
    let ask = |path: &str, headers: &str| {
        let mut guest = session.connect("api.test", 80);
        let request = format!("GET {path} HTTP/1.1\r\nHost: api.test\r\n{headers}\r\n");
        guest.get_mut().write_all(request.as_bytes()).unwrap();
        let host = seen.recv_timeout(DEADLINE).unwrap();
        host.get_ref().set_read_timeout(Some(DEADLINE)).unwrap();
        (guest, host)
    };
    let (mut patient, mut its_host) = ask("/", "");
    let abandoned = [
        ask("/", ""),
        ask("/begun", ""),
        ask("/", "Connection: Upgrade\r\nUpgrade: websocket\r\n"),
    ];
    for (guest, _) in &abandoned {
        guest.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    }
    for (mut guest, mut host) in abandoned {
        guest.read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(host.read(&mut [0]).unwrap(), 0);
    }
    its_host
        .get_mut()
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        .unwrap();
    Reply::parse(&read_until(&mut patient, "\r\n\r\n")).passed();
}

#[test]
fn one_connection_too_many_is_told_so_before_the_guests_relay_is_full() {
    /// The agent carries this many, and leaves the next one waiting.
    const RELAY_CONNECTIONS: usize = 3072;
    let session = Session::start("");
    let reason_of_next = async || {
        let (mut guest, mut reply) = (connect_in_memory(&session), String::new());
        guest.write_all(GET).await.unwrap();
        guest.read_to_string(&mut reply).await.unwrap();
        Reply::parse(&reply).header("doberman-reason").to_owned()
    };
    runtime().block_on(async {
        assert_eq!(reason_of_next().await, "not_in_profile");
        let mut open = Vec::new();
        for _ in 1..RELAY_CONNECTIONS {
            let mut guest = connect_in_memory(&session);
            guest
                .write_all(b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n")
                .await
                .unwrap();
            guest.read_u8().await.unwrap();
            open.push(guest);
        }
        assert_eq!(reason_of_next().await, "too_many_streams");
    });
}

#[test]
fn paused_and_cancelled_http2_downloads_do_not_cost_another_its_body() {
    const LENGTH: usize = 8 << 20;
    let body = Bytes::from(vec![b' '; LENGTH]);
    let server = Server::answering(move |_| Response::new(body.clone()));
    let session = Session::start(&server.rule("api.test", "port = 80"));
    runtime().block_on(async {
        let (mut client, connection) =
            hyper::client::conn::http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(1 << 16)
                .handshake(TokioIo::new(connect_in_memory(&session)))
                .await
                .unwrap();
        tokio::spawn(connection);
        let mut get = async || {
            let request = Request::get("http://api.test/")
                .body(Empty::<Bytes>::new())
                .unwrap();
            let mut body = client.send_request(request).await.unwrap().into_body();
            let first = body.frame().await.unwrap().unwrap().into_data().unwrap();
            (first.len(), body)
        };
        let paused = [get().await, get().await];
        for _ in 0..200 {
            drop(get().await);
        }
        for (begun, body) in paused {
            assert_eq!(
                begun + body.collect().await.unwrap().to_bytes().len(),
                LENGTH
            );
        }
    });
    assert!(
        session
            .verdicts()
            .iter()
            .all(|verdict| verdict.reason == Reason::Allowed)
    );
}

#[test]
fn a_crowd_of_downloads_that_exceeds_the_budget_waits_and_arrives_whole() {
    const DOWNLOADS: usize = 1500;
    const LENGTH: usize = 1 << 20;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let address = raw_server(|mut client| {
        static BODY: [u8; LENGTH] = [0; LENGTH];
        // Or the bodies would wait in the kernel, which stalls all TCP once that holds too much.
        setsockopt(client.get_ref(), SndBuf, &(64 << 10)).unwrap();
        read_until(&mut client, "\r\n\r\n");
        write!(
            client.get_mut(),
            "HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n\r\n"
        )
        .unwrap();
        client.get_mut().write_all(&BODY).unwrap();
    });
    let session = Session::start(&plain_rule(address));
    runtime().block_on(async {
        let mut downloads = tokio::task::JoinSet::new();
        for _ in 0..DOWNLOADS {
            let mut guest = connect_in_memory(&session);
            downloads.spawn(async move {
                guest.write_all(GET).await.unwrap();
                tokio::io::copy(&mut guest, &mut tokio::io::sink())
                    .await
                    .unwrap()
            });
        }
        let cut = downloads
            .join_all()
            .await
            .into_iter()
            .filter(|&length| length < LENGTH as u64);
        let verdicts = session.verdicts();
        let refusal = verdicts.iter().find(|it| it.verdict != Verdict::Pass);
        assert_eq!(cut.count(), 0, "{refusal:?}");
    });
}
