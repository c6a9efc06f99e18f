//! The Rust library, against the real binary.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use doberman::{Answer, ErrorKind, Event, Options, Sandbox, Session, State, Verdict};

use crate::harness::{BINARY, Ran, User, random, write};

const INNER: &str = "DOBERMAN_TEST_INNER";

/// Runs the calling test again in a process with a user's environment, which the library reads.
/// `body` runs there, in that user's folder.
fn as_a_user(body: impl FnOnce()) {
    if std::env::var_os(INNER).is_some() {
        return body();
    }
    let user = User::new();
    let test = std::thread::current().name().unwrap().to_owned();
    let mut again = user.program(std::env::current_exe().unwrap());
    let ran = Ran::of(again.args(["--exact", &test]).env(INNER, "1")).success();
    assert!(ran.stdout.contains(" 1 passed"), "{}", ran.stdout);
    assert_eq!(user.processes().len(), 0);
}

fn options() -> Options {
    Options::new("repo").program(BINARY)
}

fn shell(session: &Session, script: &str) -> String {
    Ran::of(session.command("bash").args(["-c", script]))
        .success()
        .stdout
}

#[test]
fn a_program_hears_of_a_held_request_and_answers_it() {
    as_a_user(|| {
        let secret = random(32);
        write(Path::new("repo/.env"), format!("API_KEY={secret}\n"));
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let rule = format!(
            "[[allow]]\nhost = 'api.test'\nport = 80\naddress = '{}'",
            server.local_addr().unwrap()
        );
        write(Path::new("net.toml"), format!("version = 1\n{rule}"));
        std::thread::spawn(move || {
            let (mut socket, _) = server.accept().unwrap();
            let _ = std::io::Read::read(&mut socket, &mut [0; 1024]).unwrap();
            std::io::Write::write_all(&mut socket, b"HTTP/1.0 200 OK\r\n\r\nwelcome").unwrap();
        });

        let session = Session::start(
            &options()
                .profile("./net.toml")
                .timeout(Duration::from_mins(5)),
        )
        .unwrap();
        assert_eq!(session.held().unwrap(), []);
        assert!(
            shell(&session, "cat .env >/dev/null; curl -s api.test").contains("tainted_session")
        );
        // Subscribing late loses nothing.
        let mut events = session.events().unwrap().map(Result::unwrap);
        let heard = events.find_map(|event| {
            if let Event::Request(request) = event {
                Some(request)
            } else {
                None
            }
        });
        let [held] = &session.held().unwrap()[..] else {
            panic!("one request is held")
        };
        assert_eq!(heard.as_ref(), Some(&held.request));
        assert_eq!(
            (held.request.verdict, held.request.after.as_deref()),
            (Verdict::Auth, Some("/workspace/source/.env"))
        );

        let other = Session::connect(session.id()).unwrap();
        other.answer(&held.id, Answer::Grant).unwrap();
        assert_eq!(
            other.answer(&held.id, Answer::Grant).unwrap_err().kind(),
            ErrorKind::NotHeld
        );
        assert_eq!(shell(&other, "curl -s api.test"), "welcome");
        let report = session.stop().unwrap();
        assert_eq!(
            (
                report.status,
                report.destinations[0].pass,
                report.destinations[0].auth
            ),
            (0, 1, 1)
        );
        assert_eq!(other.held().unwrap_err().kind(), ErrorKind::NotRunning);

        let rest: Vec<_> = events.collect();
        let has = |wanted: fn(&Event) -> bool| rest.iter().any(wanted);
        assert!(has(|event| matches!(event, Event::State(State::Running))));
        assert!(has(|event| matches!(
            event,
            Event::Answered {
                answer: Answer::Grant,
                ..
            }
        )));
        assert!(has(
            |event| matches!(event, Event::Request(request) if request.reason == "approved")
        ));
        assert!(matches!(rest.last(), Some(Event::Ended(ended)) if ended.log == report.log));
        assert!(!format!("{rest:?}").contains(&secret));
    });
}

#[test]
fn options_reach_the_session_and_a_secret_reaches_no_command_line() {
    as_a_user(|| {
        let secret = random(32);
        let options = options()
            .env("API_KEY", &secret)
            .env("PATH", "/usr/bin")
            .output("out")
            .log("run.log");
        assert!(!format!("{options:?}").contains(&secret));
        // A caller that is itself asynchronous.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        runtime.block_on(async {
            let session = Session::start(&options).unwrap();
            let script = "echo $PATH ${#API_KEY}; cd /workspace/output; echo $API_KEY >leak; echo fine >note";
            assert_eq!(shell(&session, script), "/usr/bin 32\n");
            let pid = Ran::of(Command::new(BINARY).args(["ps", "--json"])).json()[0]["pid"].clone();
            assert!(!fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains(&secret));

            let copied = session.copy_out("/workspace/output", "taken").unwrap();
            assert_eq!(copied.files, [Path::new("taken/note")]);
            assert!(copied.warnings[0].contains("leak"));
            assert_eq!(session.copy_out("/etc/passwd", "taken").unwrap_err().kind(), ErrorKind::Export);
        });
        // Dropping it has stopped it.
        assert!(Path::new("out/receipt.json").exists());
        assert!(fs::read_to_string("run.log").unwrap().contains("$API_KEY"));
    });
}

#[test]
fn each_failure_has_its_kind_and_its_hint() {
    as_a_user(|| {
        let credential =
            "[[credential]]\nenv = 'TOKEN'\nhosts = ['api.test']\nfrom.command = ['false']";
        write(
            Path::new("minting.toml"),
            format!("version = 1\n{credential}"),
        );
        for (options, kind) in [
            (
                options().program("doberman-is-not-installed"),
                ErrorKind::NotInstalled,
            ),
            (options().profile("no-such-profile"), ErrorKind::Options),
            (options().allow("not a host", 443), ErrorKind::Options),
            (options().env("not a name", ""), ErrorKind::Options),
            (Options::new("nowhere").program(BINARY), ErrorKind::Path),
            (options().output("/proc/results"), ErrorKind::Path),
            (options().image("Not A Reference"), ErrorKind::Image),
            (options().profile("./minting.toml"), ErrorKind::Credential),
        ] {
            let error = Session::start(&options).unwrap_err();
            assert_eq!(error.kind(), kind, "{error}");
            assert!(error.hint().is_some(), "{error}");
        }
        assert_eq!(
            Session::connect("unknown").unwrap_err().kind(),
            ErrorKind::NotRunning
        );
    });
}

#[test]
fn the_events_tell_of_a_timeout() {
    as_a_user(|| {
        let session = Session::start(&options().timeout(Duration::from_secs(5))).unwrap();
        let last = session.events().unwrap().last().unwrap().unwrap();
        assert!(matches!(last, Event::Ended(report) if report.status == 124));
    });
}

/// Written against the first release, and never to be changed: every item of it, with its types.
#[test]
fn a_program_for_the_first_release_keeps_working() {
    fn is_shareable<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}
    fn is_plain_data<T: Clone + serde::de::DeserializeOwned + std::panic::UnwindSafe>() {}
    fn is_unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    as_a_user(|| {
        is_shareable::<(
            Sandbox,
            doberman::Builder,
            doberman::Report,
            doberman::Destination,
            doberman::Error,
        )>();
        is_unwind_safe::<(Sandbox, doberman::Builder)>();
        is_plain_data::<(doberman::Report, doberman::Destination)>();

        let builder: doberman::Builder = Sandbox::on("repo").program(BINARY);
        let missing = builder
            .clone()
            .program("/no/such/program")
            .start()
            .unwrap_err();
        assert!(std::error::Error::source(&missing).is_some());
        let doberman::Error::Program { program, source } = missing else {
            panic!("{missing}")
        };
        assert_eq!(
            (program, source.kind()),
            (
                PathBuf::from("/no/such/program"),
                std::io::ErrorKind::NotFound
            )
        );
        let refused = builder.clone().profile("no-such-profile").start();
        assert!(matches!(refused, Err(doberman::Error::Failed(text)) if text.contains("hint:")));

        let sandbox: Sandbox = builder
            .profile("review")
            .option("timeout", "10m")
            .start()
            .unwrap();
        let id: &str = sandbox.id();
        assert!(Path::new("state/doberman/run").join(id).exists());
        let mut command: Command = sandbox.command("bash");
        let script = "echo note >/workspace/output/note; curl -s denied.test; exit 3";
        assert_eq!(
            command.args(["-c", script]).output().unwrap().status.code(),
            Some(3)
        );
        let files: Vec<PathBuf> = sandbox.copy_out("/workspace/output/note", "taken").unwrap();
        assert_eq!(files, [Path::new("taken/note")]);
        assert!(matches!(
            sandbox.copy_out("/etc/passwd", "taken"),
            Err(doberman::Error::Failed(_))
        ));

        let doberman::Report {
            secrets_read,
            destinations,
            log,
            output,
            ..
        } = sandbox.stop().unwrap();
        let (secrets_read, log, output): (Vec<String>, PathBuf, PathBuf) =
            (secrets_read, log, output);
        assert!(secrets_read.is_empty() && log.exists() && output.join("receipt.json").exists());
        let [
            doberman::Destination {
                host,
                port,
                pass,
                auth,
                block,
                ..
            },
        ] = &destinations[..]
        else {
            panic!("one")
        };
        assert_eq!(
            (host, *port, *pass, *auth, *block),
            (&"denied.test".to_owned(), 80_u16, 0_u64, 0_u64, 1_u64)
        );
    });
}
