//! What passes, passes unharmed.

use std::io::{Read, Write};
use std::process::Stdio;
use std::sync::{Arc, Barrier};

use bytes::Bytes;
use doberman_log::{Process, Verdict};
use http::{HeaderMap, Request, Response, Version};
use http_body_util::{BodyExt, Channel};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use crate::support::{Reply, Server, Session, output, random, raw_server, read_until, runtime};

#[test]
fn large_bodies_are_byte_exact_over_both_versions_on_reused_connections() {
    let server = Server::answering(|request| Response::new(request.body.clone().into()));
    let session = Session::start(&server.rule("api.test", ""));
    let body = random(3 << 20);
    for (flag, version) in [
        ("--http1.1", Version::HTTP_11),
        ("--http2", Version::HTTP_2),
    ] {
        for length in [body.len(), 50_000, 0] {
            let reply = session
                .upload(&body.as_bytes()[..length], &[flag, "https://api.test/"])
                .passed();
            assert!(reply.body == body[..length]);
            let request = server.received().pop().unwrap();
            assert_eq!(
                (request.version, request.header("content-length")),
                (version, &*length.to_string())
            );
        }
    }
    assert_eq!(server.connections(), 2);
    assert_eq!(session.gate.summary().count(Verdict::Pass), 6);
}

#[test]
fn a_host_that_drops_idle_connections_costs_no_request() {
    let address = raw_server(|mut client| {
        read_until(&mut client, "\r\n\r\n");
        client
            .get_mut()
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            .unwrap();
        read_until(&mut client, "\r\n\r\n");
    });
    let session = Session::start(&format!(
        "[[allow]]\nhost = 'api.test'\nport = 80\naddress = '{address}'"
    ));
    for _ in 0..3 {
        session.curl(&["http://api.test/"]).passed();
    }
}

#[test]
fn expect_100_continue_is_answered() {
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", "port = 80"));
    let mut socket = session.connect("api.test", 80);
    write!(
        socket.get_mut(),
        "PUT / HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    )
    .unwrap();
    assert!(read_until(&mut socket, "\r\n\r\n").starts_with("HTTP/1.1 100"));
    socket.get_mut().write_all(b"hi").unwrap();
    Reply::parse(&read_until(&mut socket, "\r\n\r\n")).passed();
    assert_eq!(server.received()[0].body, b"hi");
}

#[test]
fn each_event_arrives_at_once_and_a_cut_stream_never_looks_complete() {
    let seen = Arc::new(Barrier::new(2));
    let address = raw_server({
        let seen = Arc::clone(&seen);
        move |mut client| {
            read_until(&mut client, "\r\n\r\n");
            write!(
                client.get_mut(),
                "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            .unwrap();
            for number in 1..=2 {
                write!(client.get_mut(), "9\r\ndata: {number}\n\n\r\n").unwrap();
                seen.wait();
            }
        }
    });
    let session = Session::start(&format!(
        "[[allow]]\nhost = 'api.test'\nport = 80\naddress = '{address}'"
    ));
    let mut curl = session.curl_command(&["--no-buffer", "http://api.test/"]);
    let mut curl = curl
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut events = std::io::BufReader::new(curl.stdout.take().unwrap());
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        assert_eq!(read_until(&mut events, "\n\n"), event);
        // A download carries nothing out, so taint leaves it alone.
        session.read(".env");
        seen.wait();
    }
    assert_eq!(events.read(&mut [0]).unwrap(), 0);
    assert_eq!(
        curl.wait().unwrap().code(),
        Some(18),
        "curl's code for a partial transfer"
    );
}

#[test]
fn grpc_streams_both_ways_with_trailers_until_a_value_cuts_it() {
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", "port = 80\nwhen_tainted = 'pass'"));
    runtime().block_on(async {
        let (guest, stream) = tokio::io::duplex(1 << 16);
        let gate = session.gate.clone();
        tokio::spawn(async move { gate.serve("api.test", 80, Process::default(), stream).await });
        let (mut client, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(guest))
                .await
                .unwrap();
        tokio::spawn(connection);
        for leaks in [false, true] {
            let (mut sender, body) = Channel::<Bytes>::new(1);
            let request = Request::post("http://api.test/mirror")
                .header("content-type", "application/grpc")
                .header("te", "trailers");
            let mut replies = client
                .send_request(request.body(body).unwrap())
                .await
                .unwrap()
                .into_body();
            for message in ["\0\0\0\0\x01a", "\0\0\0\0\x01b"] {
                sender.send_data(message.into()).await.unwrap();
                assert_eq!(
                    replies.frame().await.unwrap().unwrap().into_data().unwrap(),
                    message
                );
            }
            if leaks {
                sender
                    .send_data(session.secret.clone().into())
                    .await
                    .unwrap();
                assert!(replies.frame().await.unwrap().is_err());
            } else {
                let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
                sender.send_trailers(status.clone()).await.unwrap();
                drop(sender);
                assert_eq!(replies.collect().await.unwrap().trailers(), Some(&status));
            }
        }
    });
}

#[test]
fn two_and_a_half_thousand_connections_are_served_at_once() {
    const CONNECTIONS: usize = 2500;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", "port = 80"));
    runtime().block_on(async {
        let mut guests = Vec::new();
        // In batches that fit the server's backlog. Each request stays open until all have begun.
        for _ in 0..CONNECTIONS / 100 {
            let batch = guests.len();
            for _ in 0..100 {
                let ((mut guest, stream), gate) = (tokio::io::duplex(4096), session.gate.clone());
                tokio::spawn(async move { gate.serve("api.test", 80, Process::default(), stream).await });
                let head = "POST /mirror HTTP/1.1\r\nHost: api.test\r\nContent-Type: application/grpc\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
                guest.write_all(head.as_bytes()).await.unwrap();
                guests.push(tokio::io::BufReader::new(guest));
            }
            for guest in &mut guests[batch..] {
                assert!(guest.fill_buf().await.unwrap().starts_with(b"HTTP/1.1 200"));
            }
        }
        assert_eq!(server.connections(), CONNECTIONS);
        for (number, guest) in guests.iter_mut().enumerate() {
            guest.write_all(format!("4\r\n{number:04}\r\n0\r\n\r\n").as_bytes()).await.unwrap();
        }
        for (number, guest) in guests.iter_mut().enumerate() {
            let mut reply = String::new();
            guest.read_to_string(&mut reply).await.unwrap();
            assert!(reply.ends_with(&format!("4\r\n{number:04}\r\n0\r\n\r\n")), "{reply}");
        }
    });
}

#[test]
fn certificates_pass_strict_checks_with_a_slow_clock_and_in_a_long_session() {
    let server = Server::start();
    let session = Session::start(&server.rule("api.test", ""));
    let script = "import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen('https://api.test/', context=context).read().decode())";
    assert_eq!(
        output(session.program("/usr/bin/python3").args(["-c", script])),
        "ok\n"
    );

    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for time in [now - 24 * 3600, now + 30 * 24 * 3600] {
        let flags = format!(
            "s_client -proxy {} -connect api.test:443 -verify_hostname api.test -x509_strict -verify_return_error -attime {time}",
            session.door
        );
        assert!(
            output(session.program("openssl").args(flags.split(' '))).contains("Verification: OK")
        );
    }
}
