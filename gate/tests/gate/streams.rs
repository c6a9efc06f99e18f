//! WebSocket and plain TCP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Child, Stdio};
use std::sync::mpsc;

use doberman_log::{Answer, Reason, Verdict};

use crate::support::{Session, output, random, raw_server, read_until};

/// An echo server, with a certificate as `openssl req -x509` makes them. It accepts compression.
const SERVER: &str = "import asyncio, ssl, websockets
async def echo(socket):
    async for message in socket:
        await socket.send(socket.request_headers['authorization'] if message == 'who am I' else message)
async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain('cert.pem', 'key.pem')
    async with websockets.legacy.server.serve(echo, '127.0.0.1', 0, ssl=context) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.Future()
import websockets.legacy.server
asyncio.run(main())";

/// Offers permessage-deflate, and prints each echo's outcome. A comma cuts a message into frames.
const CLIENT: &str = "import asyncio, os, socket, sys, websockets, websockets.legacy.client
async def main():
    door = socket.create_connection(('127.0.0.1', int(os.environ['https_proxy'].split(':')[2])))
    door.sendall(b'CONNECT api.test:443 HTTP/1.1\\r\\n\\r\\n')
    door.recv(100)
    login = {'authorization': os.environ['TOKEN']}
    async with websockets.legacy.client.connect('wss://api.test/', sock=door, server_hostname='api.test', extra_headers=login, compression='deflate', close_timeout=1) as peer:
        large = os.urandom(300_000).hex()
        await peer.send(large)
        assert await peer.recv() == large
        try:
            for line in sys.stdin:
                if line.startswith('ping '):
                    await (await peer.ping(line[5:]))
                else:
                    await peer.send(line.strip().split(','))
                    print(await peer.recv(), flush=True)
        except websockets.ConnectionClosed as closed:
            print(closed.rcvd.code, closed.rcvd.reason)
asyncio.run(main())";

struct Python(Child);

impl Python {
    fn start(command: &mut std::process::Command, script: &str) -> Self {
        Self(
            command
                .args(["-W", "ignore", "-c", script])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    fn line(&mut self) -> String {
        BufReader::new(self.0.stdout.as_mut().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap()
    }

    fn say(&mut self, line: &str) -> String {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.line()
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn websocket_frames_are_relayed_scanned_and_judged_again() {
    let directory = tempfile::tempdir().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
        -subj /CN=api.test -addext subjectAltName=DNS:api.test";
    output(
        std::process::Command::new("openssl")
            .args(request.split(' '))
            .current_dir(&directory),
    );
    let mut python = std::process::Command::new("/usr/bin/python3");
    let mut server = Python::start(python.current_dir(&directory).stderr(Stdio::null()), SERVER);
    let profile = format!(
        "[[credential]]\nenv = 'TOKEN'\nfrom = {{ command = ['echo', '{}'] }}\nhosts = ['api.test']
        [[allow]]\nhost = 'api.test'\naddress = '127.0.0.1:{}'\nca_file = '{}/cert.pem'",
        random(30),
        server.line(),
        directory.path().display()
    );
    let open = || {
        let session = Session::start(&profile);
        let mut client = Python::start(&mut session.program("/usr/bin/python3"), CLIENT);
        assert_eq!(client.say("hel,lo"), "hello");
        (session, client)
    };

    let (session, mut client) = open();
    assert_eq!(client.say("who am I"), session.gate.placeholders()[0].1);
    let frames: Vec<_> = session.secret.chars().map(String::from).collect();
    assert_eq!(
        client.say(&frames.join(",")),
        "1008 doberman: BLOCK secret_egress"
    );

    let (session, mut client) = open();
    assert_eq!(
        client.say(&format!("ping {}", session.secret)),
        "1008 doberman: BLOCK secret_egress"
    );

    let (session, mut client) = open();
    assert_eq!(
        client.say(&session.gate.placeholders()[0].1),
        "1008 doberman: BLOCK misplaced_credential"
    );

    let (session, mut client) = open();
    session.read(".env");
    assert_eq!(client.say("more"), "1008 doberman: AUTH tainted_session");
    assert_eq!(session.gate.held()[0].request.method, "WEBSOCKET");
}

#[test]
fn a_compressed_frame_is_not_forwarded() {
    let (sender, received) = mpsc::channel();
    let address = raw_server(move |mut client| {
        sender.send(read_until(&mut client, "\r\n\r\n")).unwrap();
        write!(
            client.get_mut(),
            "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
        )
        .unwrap();
        sender.send(read_until(&mut client, "\n")).unwrap();
    });
    let session = Session::start(&format!(
        "[[allow]]\nhost = 'api.test'\nport = 80\naddress = '{address}'"
    ));
    let mut socket = session.connect("api.test", 80);
    let upgrade =
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate";
    write!(
        socket.get_mut(),
        "GET / HTTP/1.1\r\nHost: api.test\r\n{upgrade}\r\n\r\n"
    )
    .unwrap();
    read_until(&mut socket, "\r\n\r\n");
    let refusal = session.refusal_of(|| {
        socket
            .get_mut()
            .write_all(&[0xc1, 0x81, 0, 0, 0, 0, 0])
            .unwrap()
    });
    assert_eq!(refusal.reason, Reason::Unscannable);
    assert!(!received.recv().unwrap().contains("deflate"));
    assert_eq!(received.recv().unwrap(), "");
}

/// A database that greets, echoes lines, and at a clean end says goodbye. It reports all it got.
fn database(mode: &str) -> (Session, mpsc::Receiver<String>) {
    let (sender, received) = mpsc::channel();
    let address = raw_server(move |mut client| {
        let (mut all, mut start) = (Vec::new(), 0);
        let _ = client.get_mut().write_all(b"hello\n");
        while client
            .read_until(b'\n', &mut all)
            .is_ok_and(|read| read > 0)
        {
            let _ = client.get_mut().write_all(&all[start..]);
            start = all.len();
        }
        let _ = client.get_mut().write_all(b"bye\n");
        let _ = sender.send(String::from_utf8_lossy(&all).into_owned());
    });
    let rule = format!(
        "[[allow]]\nhost = 'db.test'\nport = 5432\nprotocol = 'tcp'\naddress = '{address}'\nwhen_tainted = '{mode}'"
    );
    (Session::start(&rule), received)
}

fn query(session: &Session) -> BufReader<TcpStream> {
    let mut socket = session.connect("db.test", 5432);
    assert_eq!(read_until(&mut socket, "\n"), "hello\n");
    socket.get_mut().write_all(b"select\n").unwrap();
    assert_eq!(read_until(&mut socket, "\n"), "select\n");
    socket
}

#[test]
fn trusted_tcp_outlives_a_read_and_half_closes_but_carries_no_value() {
    let (session, received) = database("pass");
    let mut socket = query(&session);
    session.read(".env");
    socket.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(read_until(&mut socket, "\n"), "bye\n");
    assert_eq!(received.recv().unwrap(), "select\n");

    let mut socket = query(&session);
    let refusal = session.refusal_of(|| {
        socket
            .get_mut()
            .write_all(session.secret.as_bytes())
            .unwrap()
    });
    assert_eq!(
        (refusal.reason, received.recv().unwrap().as_str()),
        (Reason::SecretEgress, "select\n")
    );
}

#[test]
fn a_read_closes_other_tcp_until_it_is_approved() {
    let (session, received) = database("ask");
    let mut socket = query(&session);
    let refusal = session.refusal_of(|| session.read(".env"));
    let _ = socket.get_mut().write_all(b"after\n");
    assert_eq!(
        (refusal.verdict, received.recv().unwrap().as_str()),
        (Verdict::Auth, "select\n")
    );
    assert_eq!(read_until(&mut session.connect("db.test", 5432), "\n"), "");
    session
        .gate
        .answer(&refusal.id.unwrap(), Answer::Grant)
        .unwrap();
    query(&session);
}

#[test]
fn an_unfinished_compressed_block_waits_for_its_end() {
    let (session, _received) = database("pass");
    let mut socket = query(&session);
    // A zstd frame with one stored block of four bytes.
    let frame = b"\x28\xb5\x2f\xfd\x00\x00\x21\x00\x00abc\n";
    for byte in frame {
        socket.get_mut().write_all(&[*byte]).unwrap();
        query(&session);
    }
    assert!(read_until(&mut socket, "\n").ends_with("abc\n"));
}

#[test]
fn tls_inside_plain_tcp_is_not_taken_for_scanned() {
    let (session, received) = database("pass");
    let refusal =
        session.refusal_of(|| drop(session.curl_command(&["https://db.test:5432/"]).output()));
    // The greeting may end curl's handshake, but only after its hello has set out.
    assert_eq!(
        (refusal.reason, received.recv().unwrap().as_str()),
        (Reason::Unscannable, "")
    );
}

#[test]
fn a_postgres_client_is_told_not_to_encrypt_and_only_at_its_opening() {
    let (session, received) = database("pass");
    let mut socket = session.connect("db.test", 5432);
    read_until(&mut socket, "hello\n");
    for request in [b"\0\0\0\x08\x04\xd2\x16\x30", b"\0\0\0\x08\x04\xd2\x16\x2f"] {
        socket.get_mut().write_all(request).unwrap();
        assert_eq!(read_until(&mut socket, "N"), "N");
    }
    socket.get_mut().write_all(b"select\n").unwrap();
    assert_eq!(read_until(&mut socket, "\n"), "select\n");
    socket
        .get_mut()
        .write_all(b"\0\0\0\x08\x04\xd2\x16\x2f")
        .unwrap();
    socket.get_ref().shutdown(Shutdown::Write).unwrap();
    assert!(received.recv().unwrap().starts_with("select\n\0\0\0\x08"));
    assert!(
        session
            .verdicts()
            .iter()
            .all(|it| it.verdict == Verdict::Pass)
    );
}

#[test]
fn shutdown_cuts_every_stream() {
    let (session, received) = database("pass");
    let mut socket = query(&session);
    session.gate.close();
    assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
    assert_eq!(received.recv().unwrap(), "select\n");
    assert_eq!(read_until(&mut session.connect("db.test", 5432), "\n"), "");
}
