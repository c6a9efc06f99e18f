//! A guest that tries to grow the launcher, and to starve its own other streams.

#[expect(dead_code, reason = "the gate's own tests use the rest")]
#[expect(
    clippy::duplicate_mod,
    reason = "these servers run on a runtime of their own"
)]
#[path = "../../gate/tests/gate/support/server.rs"]
mod server;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::LazyLock;

use bytes::Bytes;
use http::Response;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use self::server::{Server, raw_server};
use crate::harness::{Ran, User, random};

const CAP_BYTES: u64 = 512_000_000;
/// The functions of `flood.py`, in the order in which they run.
const FLOODS: [&str; 10] = [
    "decoders",
    "redaction",
    "http1",
    "http2_downloads",
    "http2_small_frames",
    "http2_heads",
    "http2_unfinished_heads",
    "http2_trailers",
    "websocket",
    "abandoned",
];
/// Each file unpacks to 30 MB, and asks for the largest window that the gate takes.
const COMPRESS: &str = "zeros() { head -c 30000000 /dev/zero; }
    zeros | xz -9 > xz; zeros | zstd -q --long=25 > zstd; zeros | brotli -q 4 -w 24 > br";

fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    &RUNTIME
}

fn plain_rule(host: &str, address: SocketAddr) -> String {
    format!("[[allow]]\nhost = '{host}'\nport = 80\naddress = '{address}'\n")
}

/// Accepts a WebSocket, reads nothing more, and sends frames without end.
fn websocket_server() -> SocketAddr {
    raw_server(|mut client| {
        let accept = b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
        let frame = [&[0x82, 126, 0xff, 0xff][..], &vec![b' '; 0xffff]].concat();
        let _ = io::BufRead::fill_buf(&mut client);
        let mut sent = client.get_mut().write_all(accept);
        while sent.is_ok() {
            sent = client.get_mut().write_all(&frame);
        }
    })
}

fn peak_resident_bytes(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, rest) = status.split_once("VmHWM:").unwrap();
    rest.split_whitespace()
        .next()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        * 1024
}

#[test]
#[ignore = "takes minutes; scripts/stress runs it"]
fn stress_no_guest_grows_the_launcher_past_its_cap() {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let large = Bytes::from(vec![b' '; 64 << 20]);
    let server = Server::answering(move |request| match request.target.as_str() {
        "/large" => Response::new(large.clone()),
        _ => Response::new("ok".into()),
    });
    let silent = raw_server(|mut client| drop(io::copy(&mut client, &mut io::sink())));
    let rules = [
        server.rule("api.test", ""),
        server.rule("api.test", "port = 80"),
        server.rule("*.wild.test", "port = 80"),
        server.rule("other.test", "port = 80\non_secret = 'redact'"),
        plain_rule("silent.test", silent),
        plain_rule("websocket.test", websocket_server()),
    ];
    let user = User::new();
    user.profile("net", &rules.concat())
        .write(".env", format!("API_KEY={}\n", random(40)))
        .write("flood.py", include_str!("memory/flood.py"));
    Ran::of(
        Command::new("sh")
            .args(["-ec", COMPRESS])
            .current_dir(user.workspace()),
    )
    .success();

    let mut session = user.spawn(&["--profile", "net"], "python3 -u flood.py");
    assert_eq!(session.line(), "ready");
    // Set only now, so that the VMM does not inherit it. Beyond it an allocation fails, and the launcher aborts.
    let launcher = session.child.id();
    let limit = [format!("--pid={launcher}"), format!("--data={CAP_BYTES}")];
    Ran::of(Command::new("prlimit").args(limit)).success();

    let mut refused_before = 0;
    for flood in FLOODS {
        session.send(flood);
        assert_eq!(session.line(), "another request is served", "{flood}");
        let peak = peak_resident_bytes(launcher);
        let is_low_memory = |event: &&serde_json::Value| event["reason"] == "low_memory";
        let refused = user.events("egress").iter().filter(is_low_memory).count();
        println!(
            "after {flood}: a peak of {} MB, and {refused} times low_memory",
            peak / 1_000_000
        );
        assert!(peak < CAP_BYTES, "{flood}");
        let has_spent_budget = refused > refused_before;
        assert!(
            has_spent_budget || flood == "abandoned",
            "{flood} is too weak to show anything"
        );
        refused_before = refused;
    }
    session.finish().success();
}
