//! A scripted hostile peer on the guest's end of the channel.

use std::time::SystemTime;

use doberman_gate::Gate;
use doberman_log::{Key, Log};
use doberman_profiles::OnRead;
use doberman_protocol::{
    Limits, MAX_STREAMS, Mode, Open, Opener, Process, Report, Ticket, Unsealed, receive, send,
};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::task::JoinHandle;

use super::*;
use crate::effective::tests::sound;

const SEALED: &[u8] = b"the sealed bytes";

struct Host {
    directory: TempDir,
    gate: Gate,
    connecting: JoinHandle<Result<(Guest, Effective), Error>>,
}

/// A host that is starting a session, and the wire to it.
async fn host(on_read: OnRead) -> (Host, DuplexStream) {
    let directory = tempfile::tempdir().unwrap();
    let log = Log::create(
        &directory.path().join("log"),
        &Key::load_or_create(&directory.path().join("key")).unwrap(),
    )
    .unwrap();
    let gate = Gate::start(doberman_gate::Config::default(), log.clone())
        .await
        .unwrap();
    let secret_files = SecretFiles::default();
    secret_files.seal("/sealed".as_ref(), SEALED);
    secret_files.mask("/masked".as_ref());
    let setup = Setup {
        time: SystemTime::now(),
        entropy: [0; 32],
        mode: Mode::Unprivileged,
        limits: Limits {
            memory: 1,
            pids: 1,
            tmp: 1,
        },
        layers: 1,
        has_setup_layer: false,
        has_kept_home: false,
        writable: false,
        shows_original: false,
        mounts: Vec::new(),
        sealed: Vec::new(),
        files: Vec::new(),
        commands: None,
        host_services: Vec::new(),
    };
    let (near, mut wire) = tokio::io::duplex(1 << 16);
    let connecting = tokio::spawn(Guest::connect(
        near,
        setup,
        Arc::new(Services {
            gate: gate.clone(),
            log,
            secret_files,
            changed: tokio::sync::Notify::new(),
            on_read,
        }),
    ));
    assert_eq!(wire.read_u8().await.unwrap(), GO);
    (
        Host {
            directory,
            gate,
            connecting,
        },
        wire,
    )
}

async fn opener(wire: DuplexStream) -> Opener {
    let (opener, driver) = Opener::over(wire).await.unwrap();
    tokio::spawn(driver);
    opener
}

/// A peer that has behaved until the session is up.
async fn established(on_read: OnRead) -> (Host, Guest, Opener, Stream) {
    let (mut host, wire) = host(on_read).await;
    let peer = opener(wire).await;
    let mut control = peer.open(&Open::Control).await.unwrap();
    send(&mut control, &Report::Ready(sound())).await.unwrap();
    let (guest, _) = (&mut host.connecting).await.unwrap().unwrap();
    (host, guest, peer, control)
}

fn unseal(file: usize) -> Open {
    Open::Unseal {
        file,
        process: Process {
            pid: 1,
            name: "peer".to_owned(),
        },
    }
}

#[tokio::test]
async fn noise_in_place_of_the_protocol_fails_the_start() {
    let (host, mut wire) = host(OnRead::Taint).await;
    let _ = wire.write_all(&[0xa5; 1 << 12]).await;
    assert!(matches!(host.connecting.await.unwrap(), Err(Error::Closed)));
}

#[tokio::test]
async fn messages_out_of_order_fail_the_start() {
    for (first, second) in [
        (unseal(0), Report::Ready(sound())),
        (Open::Control, Report::Lost(1)),
    ] {
        let (host, wire) = host(OnRead::Taint).await;
        let mut stream = opener(wire).await.open(&first).await.unwrap();
        send(&mut stream, &second).await.unwrap();
        assert!(matches!(
            host.connecting.await.unwrap(),
            Err(Error::Protocol(_))
        ));
    }
}

#[tokio::test]
async fn an_oversized_malformed_or_repeated_report_ends_the_channel() {
    let mut repeated = Vec::new();
    send(&mut repeated, &Report::Ready(sound())).await.unwrap();
    for bytes in [&[255; 4][..], b"\0\0\0\x02{]", &repeated] {
        let (_host, guest, _peer, mut control) = established(OnRead::Taint).await;
        control.write_all(bytes).await.unwrap();
        assert!(matches!(guest.lost().await, Error::Protocol(_)));
        assert!(guest.task(Task::Export).await.is_err());
    }
}

#[tokio::test]
async fn a_bad_stream_ends_only_itself() {
    let (host, _guest, peer, _control) = established(OnRead::Taint).await;
    let oversized = Open::Connection {
        host: "a".repeat(1 << 13),
        port: 80,
        process: None,
    };
    for open in [Open::Control, Open::Answer(Ticket(7)), unseal(1), oversized] {
        assert!(peer.open(&open).await.unwrap().read_u8().await.is_err());
    }
    assert_eq!(host.gate.summary().secrets_read.len(), 0);
    let mut stream = peer.open(&unseal(0)).await.unwrap();
    assert!(matches!(
        receive(&mut stream).await.unwrap(),
        Unsealed::Granted { .. }
    ));
}

#[tokio::test]
async fn not_even_the_agent_gets_sealed_bytes_unseen() {
    for on_read in [OnRead::Taint, OnRead::Deny] {
        let (host, _guest, peer, _control) = established(on_read).await;
        let mut answer = Vec::new();
        peer.open(&unseal(0))
            .await
            .unwrap()
            .read_to_end(&mut answer)
            .await
            .unwrap();
        assert_eq!(answer.ends_with(SEALED), on_read == OnRead::Taint);
        assert_eq!(
            host.gate.summary().secrets_read == ["/sealed"],
            on_read == OnRead::Taint
        );
    }
}

#[tokio::test]
async fn a_masked_read_is_marked_and_does_not_taint() {
    let (host, guest, _peer, mut control) = established(OnRead::Mask).await;
    for path in ["/masked", "/ordinary"] {
        send(
            &mut control,
            &Report::Read {
                path: path.to_owned(),
                pid: 7,
            },
        )
        .await
        .unwrap();
    }
    control.shutdown().await.unwrap();
    guest.lost().await;
    let summary = host.gate.summary();
    assert_eq!(summary.secrets_masked, ["/masked"]);
    assert!(summary.secrets_read.is_empty());
}

#[tokio::test]
async fn streams_past_the_limit_have_to_wait() {
    let (_host, _guest, peer, _control) = established(OnRead::Taint).await;
    let idle = Open::Connection {
        host: "idle.test".to_owned(),
        port: 80,
        process: None,
    };
    let mut open = Vec::new();
    for _ in 1..MAX_STREAMS {
        open.push(peer.open(&idle).await.unwrap());
    }
    let mut waiting =
        std::pin::pin!(async { peer.open(&unseal(0)).await.unwrap().read_u8().await });
    assert!(
        tokio::time::timeout(Duration::from_millis(100), &mut waiting)
            .await
            .is_err()
    );
    open.drain(..64).for_each(Stream::reset);
    assert!(waiting.await.is_ok());
}

fn resident_bytes() -> u64 {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096
}

/// Three million reports and a hundred thousand streams, and never an answer.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "measures memory, and takes a minute; scripts/stress runs it"]
async fn stress_a_flooding_and_silent_peer_is_bounded() {
    let (host, guest, peer, mut control) = established(OnRead::Taint).await;
    let before = resident_bytes();
    let reports = async {
        for pid in 0..1_000_000 {
            let exec = Report::Exec {
                argv: vec![format!("program-{pid}"); 4],
                pid,
                parent: 1,
                refused: false,
            };
            for report in [
                exec,
                Report::Read {
                    path: format!("/{pid}"),
                    pid,
                },
                Report::Lost(u64::MAX),
            ] {
                send(&mut control, &report).await.unwrap();
            }
        }
    };
    let streams = async {
        for number in 0..100_000 {
            let open = Open::Connection {
                host: format!("{number}.test"),
                port: 80,
                process: None,
            };
            let mut stream = peer.open(&open).await.unwrap();
            let _ = stream
                .write_all(format!("GET / HTTP/1.1\r\nHost: {number}.test\r\n\r\n").as_bytes())
                .await;
            let _ = stream.read_u8().await;
        }
    };
    let (silent, (), ()) = tokio::join!(guest.stop_workload(), reports, streams);
    assert!(matches!(silent, Err(Error::Silent)));
    let (grown, log) = (
        resident_bytes().saturating_sub(before),
        host.directory.path().join("log").metadata().unwrap().len(),
    );
    println!(
        "memory grew by {} MiB; the log has {} MiB",
        grown >> 20,
        log >> 20
    );
    assert!(grown < 64 << 20 && log < 512 << 20);
}
