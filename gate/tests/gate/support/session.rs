//! A running gate. Clients name their destination with `CONNECT`, where a guest's agent would.

use std::io::{BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use doberman_gate::{Config, CredentialValue, Gate, StartError};
use doberman_log::{Egress, Entry, Event, Key, Log, Process, Reader};
use doberman_profiles::{CredentialSource, Profile, UnknownHosts};
use doberman_secrets::{Finding, Scanner, Secret, Tracking};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::{random, read_until, runtime};

pub struct Session {
    pub gate: Gate,
    pub key: Key,
    /// The value of `API_KEY` in `.env`, unless the test wrote its own.
    pub secret: String,
    pub door: SocketAddr,
    directory: TempDir,
    doorman: tokio::task::JoinHandle<()>,
}

/// A response as a client saw it.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    pub fn parse(text: &str) -> Self {
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or((text, ""));
        let status = head
            .split(' ')
            .nth(1)
            .and_then(|status| status.parse().ok())
            .unwrap_or(0);
        if status == 100 {
            Self::parse(body)
        } else {
            Self {
                status,
                head: head.to_owned(),
                body: body.to_owned(),
            }
        }
    }

    pub fn header(&self, name: &str) -> &str {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields
            .find(|(found, _)| found.eq_ignore_ascii_case(name))
            .map_or("", |(_, value)| value)
    }

    #[track_caller]
    pub fn passed(self) -> Self {
        assert_eq!(self.status, 200, "{self:?}");
        self
    }

    #[track_caller]
    pub fn refused(self, verdict: &str, reason: &str) -> Self {
        let got = (
            self.status,
            self.header("doberman-verdict"),
            self.header("doberman-reason"),
        );
        assert_eq!(got, (403, verdict, reason), "{self:?}");
        self
    }

    #[track_caller]
    pub fn blocked(self, reason: &str) -> Self {
        self.refused("BLOCK", reason)
    }

    /// The id to approve.
    #[track_caller]
    pub fn held(self) -> String {
        self.refused("AUTH", "tainted_session")
            .header("doberman-approval")
            .to_owned()
    }
}

/// A credential's value is the last word of its command, as in `from = { command = ['echo', 'VALUE'] }`.
fn config(profile: Profile, secrets: Vec<Secret>) -> Config {
    let value = |credential: doberman_profiles::Credential| {
        let CredentialSource::Command(argv) = &credential.from else {
            panic!("not a command")
        };
        CredentialValue {
            secret: Secret::new(credential.env.as_str(), argv.last().unwrap().as_bytes()),
            hosts: credential.hosts,
            headers: credential.headers,
            parameters: credential.parameters,
            expires: credential.ttl.map(|ttl| SystemTime::now() + ttl.duration()),
        }
    };
    Config {
        asks_for_unknown_hosts: profile.unknown_hosts == Some(UnknownHosts::Ask),
        never_ask: profile.never_ask,
        wait: profile.wait,
        published: profile.published,
        rules: profile.allow,
        remotes: profile.remotes,
        credentials: profile.credentials.into_iter().map(value).collect(),
        secrets,
        ..Config::default()
    }
}

impl Session {
    /// `profile` follows the version line.
    pub fn start(profile: &str) -> Self {
        Self::try_start(profile).unwrap()
    }

    pub fn try_start(profile: &str) -> Result<Self, StartError> {
        let secret = random(40);
        Self::with_env(profile, &format!("PORT=3000\nAPI_KEY={secret}\n"), secret)
    }

    pub fn with_env(profile: &str, dot_env: &str, secret: String) -> Result<Self, StartError> {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        let profile = Profile::parse(&format!("version = 1\n{profile}"), root).unwrap();
        let Finding::Secret(file) =
            Scanner::default().scan(Path::new(".env"), dot_env.as_bytes(), Tracking::Untracked)
        else {
            panic!("the scan found no secret in .env")
        };
        let key = Key::load_or_create(&root.join("key")).unwrap();
        let log = Log::create(&root.join("log"), &key).unwrap();
        let gate = runtime().block_on(Gate::start(config(profile, file.secrets), log))?;
        std::fs::write(root.join("ca.pem"), gate.ca_pem()).unwrap();
        let listener = runtime()
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let door = listener.local_addr().unwrap();
        let doorman = runtime().spawn(let_in(listener, gate.clone()));
        Ok(Self {
            gate,
            key,
            secret,
            door,
            directory,
            doorman,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read(&self, path: &str) {
        self.gate
            .secret_read(
                Path::new(path),
                &Process {
                    pid: Some(7),
                    program: Some("cat".to_owned()),
                },
            )
            .unwrap();
    }

    /// A program whose every connection goes to the gate, and that trusts it alone.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .current_dir(self.directory.path());
        command
            .env("HOME", self.directory.path())
            .env("https_proxy", format!("http://{}", self.door));
        for name in [
            "SSL_CERT_FILE",
            "CURL_CA_BUNDLE",
            "GIT_SSL_CAINFO",
            "PIP_CERT",
            "NODE_EXTRA_CA_CERTS",
            "CARGO_HTTP_CAINFO",
        ] {
            command.env(name, self.path("ca.pem"));
        }
        command
            .env("PIP_CONFIG_FILE", "/dev/null")
            .envs(self.gate.placeholders());
        command
    }

    pub fn curl_command(&self, arguments: &[&str]) -> Command {
        let mut curl = self.program("curl");
        curl.args([
            "-sS",
            "--max-time",
            "120",
            "--proxytunnel",
            "--suppress-connect-headers",
            "--path-as-is",
            "--globoff",
        ]);
        curl.args(["--proxy", &self.door.to_string()])
            .args(arguments);
        curl
    }

    #[track_caller]
    pub fn curl(&self, arguments: &[&str]) -> Reply {
        Reply::parse(&super::output(
            self.curl_command(arguments).arg("--include"),
        ))
    }

    /// Posts a body with curl.
    #[track_caller]
    pub fn upload(&self, body: &[u8], arguments: &[&str]) -> Reply {
        std::fs::write(self.path("body"), body).unwrap();
        self.curl(&[&["--data-binary", "@body"], arguments].concat())
    }

    pub fn connect(&self, host: &str, port: u16) -> BufReader<TcpStream> {
        let mut socket = TcpStream::connect(self.door).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_mins(1)))
            .unwrap();
        socket.set_nodelay(true).unwrap();
        socket
            .write_all(format!("CONNECT {host}:{port} HTTP/1.1\r\n\r\n").as_bytes())
            .unwrap();
        let mut socket = BufReader::new(socket);
        read_until(&mut socket, "\r\n\r\n");
        socket
    }

    /// Posts `body`, and announces `missing` bytes more without sending them.
    pub fn stalled_upload(&self, body: &[u8], missing: usize) -> BufReader<TcpStream> {
        let mut socket = self.connect("api.test", 80);
        let length = body.len() + missing;
        let head = format!("POST / HTTP/1.1\r\nHost: api.test\r\nContent-Length: {length}\r\n\r\n");
        socket
            .get_mut()
            .write_all(&[head.as_bytes(), body].concat())
            .unwrap();
        socket
    }

    /// Sends bytes as they are to port 80, half-closes, and reads to the end.
    pub fn raw(&self, host: &str, request: impl AsRef<[u8]>) -> Reply {
        let mut socket = self.connect(host, 80);
        socket.get_mut().write_all(request.as_ref()).unwrap();
        // The gate may have answered and closed already.
        let _ = socket.get_ref().shutdown(Shutdown::Write);
        Reply::parse(&read_until(&mut socket, "\0"))
    }

    pub fn entries(&self) -> Vec<Entry> {
        let mut reader = Reader::open(&self.path("log")).unwrap();
        std::iter::from_fn(|| reader.next_entry().unwrap()).collect()
    }

    pub fn verdicts(&self) -> Vec<Egress> {
        let verdict = |entry: Entry| {
            if let Event::Egress(egress) = entry.event {
                Some(egress)
            } else {
                None
            }
        };
        self.entries().into_iter().filter_map(verdict).collect()
    }

    /// Does something, and waits for the refusal that it brings.
    pub fn refusal_of(&self, act: impl FnOnce()) -> Egress {
        let mut refusals = self.gate.refusals();
        act();
        runtime()
            .block_on(async { tokio::time::timeout(Duration::from_mins(1), refusals.recv()).await })
            .unwrap()
            .unwrap()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.doorman.abort();
    }
}

async fn let_in(listener: TcpListener, gate: Gate) {
    while let Ok((mut socket, _)) = listener.accept().await {
        let gate = gate.clone();
        tokio::spawn(async move {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(socket.read_u8().await.ok()?);
            }
            let head = String::from_utf8(head).ok()?;
            let (host, port) = head
                .strip_prefix("CONNECT ")?
                .split(' ')
                .next()?
                .rsplit_once(':')?;
            socket.set_nodelay(true).ok()?;
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok()?;
            let process = Process {
                pid: Some(42),
                program: Some("client".to_owned()),
            };
            gate.serve(host, port.parse().ok()?, process, socket).await;
            Some(())
        });
    }
}
