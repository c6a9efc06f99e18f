//! Whatever a guest sends, under whatever name, a gate that must block gives no `PASS`.
//!
//! This reaches the checks of hosts, paths, headers, credentials and bodies, and never dials.

#![no_main]

use std::net::TcpListener;
use std::path::Path;
use std::sync::LazyLock;

use doberman_log::{Key, Log, Process, Verdict};
use doberman_gate::{Gate};
use doberman_profiles::Profile;
use doberman_secrets::Secret;
use tempfile::TempDir;
use tokio::runtime::Runtime;

const PROFILE: &str = "version = 1
[[allow]]
host = 'api.test'
port = 80
paths = ['/v1/**']
address = 'ADDRESS'
when_tainted = 'block'
[[credential]]
env = 'TOKEN'
from = { command = ['echo', 'not a real credential'] }
hosts = ['api.test']";

/// Starts that take the fuzzer past the HTTP parser.
const OPENINGS: [&str; 5] = [
    "",
    "GET /v1/",
    "GET /v1/ HTTP/1.1\r\nHost: ",
    "GET /v1/ HTTP/1.1\r\nAuthorization: Basic ",
    "POST /v1/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
];

static GATE: LazyLock<(Runtime, Gate, TempDir, TcpListener)> = LazyLock::new(|| {
    let (runtime, directory) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let (root, host) = (directory.path(), TcpListener::bind("127.0.0.1:0").unwrap());
    let profile = PROFILE.replace("ADDRESS", &host.local_addr().unwrap().to_string());
    let log = Log::create(
        &root.join("log"),
        &Key::load_or_create(&root.join("key")).unwrap(),
    )
    .unwrap();
    let (profile, secrets) = (
        Profile::parse(&profile, root).unwrap(),
        vec![Secret::new("KEY", b"n0t-a-r3al-v4lue")],
    );
    let gate = runtime
        .block_on(Gate::start(&profile, secrets, log, root))
        .unwrap();
    gate.secret_read(Path::new(".env"), &Process::default())
        .unwrap();
    (runtime, gate, directory, host)
});

libfuzzer_sys::fuzz_target!(|input: (Option<&str>, u8, &[u8])| {
    let ((host, opening, rest), (runtime, gate, ..)) = (input, &*GATE);
    let opening = OPENINGS[usize::from(opening) % OPENINGS.len()];
    let ending = if opening.ends_with('/') {
        " HTTP/1.1\r\n\r\n"
    } else {
        "\r\n\r\n"
    };
    let sent = std::io::Cursor::new([opening.as_bytes(), rest, ending.as_bytes()].concat());
    let stream = tokio::io::join(sent, tokio::io::sink());
    runtime.block_on(gate.serve(host.unwrap_or("api.test"), 80, Process::default(), stream));
    assert_eq!(gate.summary().count(Verdict::Pass), 0);
});
