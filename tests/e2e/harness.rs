//! A user with a home of their own, who runs the real binary.
//!
//! Only the store is shared between tests, so that the kernel and `base` are built once.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_doberman");
/// Beneath a data directory.
const STORE: &str = "doberman/store/v1";

pub struct User {
    root: TempDir,
}

impl User {
    /// A user with an empty workspace.
    pub fn new() -> Self {
        let user = Self {
            root: tempfile::Builder::new()
                .prefix("doberman-test-")
                .tempdir()
                .unwrap(),
        };
        fs::create_dir(user.workspace()).unwrap();
        user
    }

    /// A path in this user's scratch folder, which is also the working directory of their commands.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn workspace(&self) -> PathBuf {
        self.path("repo")
    }

    /// Writes a file in the workspace.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        write(&self.workspace().join(name), content);
        self
    }

    /// Writes a profile into the config directory; `body` follows the version line.
    pub fn profile(&self, name: &str, body: &str) -> &Self {
        write(
            &self.path(format!("config/doberman/profiles/{name}.toml")),
            format!("version = 1\n{body}"),
        );
        self
    }

    /// Runs git in the workspace, and returns its stdout.
    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = self.program("git");
        git.current_dir(self.workspace())
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "init.defaultBranch=main",
        ]);
        Ran::of(git.args(arguments)).success().stdout
    }

    /// `doberman ARGUMENTS`, not yet started.
    pub fn command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments);
        command
    }

    /// Any program, in this user's environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        reset_signals(&mut command);
        command.current_dir(self.root.path()).stdin(Stdio::null());
        command
            .env("XDG_CONFIG_HOME", self.path("config"))
            .env("XDG_STATE_HOME", self.path("state"));
        command
    }

    /// A program that finds the binary under test on its `PATH`, as `doberman`.
    pub fn script(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited = std::env::var_os("PATH").unwrap();
        let mut path = vec![Path::new(BINARY).parent().unwrap().to_owned()];
        path.extend(std::env::split_paths(&inherited));
        let mut command = self.program(program);
        command.env("PATH", std::env::join_paths(path).unwrap());
        command
    }

    /// Runs `doberman ARGUMENTS` to its end.
    pub fn doberman(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// `doberman run FLAGS repo -- bash -c SCRIPT`, not yet started.
    pub fn run_command(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self.command(["run", "--backend", &backend()]);
        command
            .args(flags)
            .args(["repo", "--", "bash", "-c", script]);
        command
    }

    /// Runs a bash script in a VM on the workspace.
    pub fn run(&self, flags: &[&str], script: &str) -> Ran {
        Ran::of(&mut self.run_command(flags, script))
    }

    /// Starts a bash script in a VM, to talk to it while it runs.
    pub fn spawn(&self, flags: &[&str], script: &str) -> Running {
        Running::of(&mut self.run_command(flags, script))
    }

    /// The latest session's folder.
    pub fn session(&self) -> PathBuf {
        entries(&self.path("state/doberman/sessions"))
            .pop()
            .expect("no session ran")
    }

    /// The latest session's id.
    pub fn id(&self) -> String {
        let folder = self.session();
        folder.file_name().unwrap().to_str().unwrap().to_owned()
    }

    /// Runs a bash script on the host, in a mount namespace of its own. `doberman` is on its `PATH`.
    pub fn with_own_mounts(&self, script: &str) -> Ran {
        let own_namespace = if nix::unistd::Uid::effective().is_root() {
            "--mount"
        } else {
            "-cm"
        };
        let mut unshare = self.script("unshare");
        Ran::of(unshare.args([own_namespace, "--keep-caps", "bash", "-c", script]))
    }

    /// Ends a session as a crash of the host would, which takes the watchdog too.
    pub fn crash(&self, running: &mut Running) {
        let others = self.processes();
        for process in &others {
            nix::sys::signal::kill(*process, Signal::SIGSTOP).unwrap();
        }
        running.signal(Signal::SIGKILL);
        running.finish();
        for process in others {
            _ = nix::sys::signal::kill(process, Signal::SIGKILL);
        }
        eventually("the crash", || self.processes().is_empty());
    }

    /// The latest session's events of one kind.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.session().join("log.jsonl")).unwrap();
        let events = log
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["event"] == kind).collect()
    }

    /// What the latest session's receipt says.
    pub fn receipt(&self) -> Value {
        let receipt = fs::read(self.session().join("output/receipt.json")).unwrap();
        serde_json::from_slice::<Value>(&receipt).unwrap()["predicate"].take()
    }

    /// The latest session's verdicts other than `PASS`.
    pub fn refusals(&self) -> Vec<Value> {
        let mut events = self.events("egress");
        events.retain(|event| event["verdict"] != "PASS");
        events
    }

    /// A headless Chromium that can reach only the loopback, not yet started.
    pub fn browser(&self) -> Command {
        let mut browser = self.program("chromium");
        browser.args(["--headless", "--no-proxy-server", "--disable-gpu"]);
        browser.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1");
        // It cannot start its own sandbox as root, nor where user namespaces are restricted.
        browser.arg("--no-sandbox");
        let folder = self.path("browser");
        browser.arg(format!("--user-data-dir={}", folder.display()));
        browser.env("HOME", folder);
        browser
    }

    /// The run folders, and the processes that work in this user's state directory.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        let processes = self
            .processes()
            .into_iter()
            .map(|pid| format!("/proc/{pid}").into());
        processes
            .chain(entries(&self.path("state/doberman/run")))
            .collect()
    }

    /// The VMMs and watchdogs of this user's sessions.
    pub fn processes(&self) -> Vec<Pid> {
        let state = self.path("state");
        let works_in_state = |process: &PathBuf| {
            fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(&state))
        };
        entries(Path::new("/proc"))
            .into_iter()
            .filter(works_in_state)
            .filter_map(|process| process.file_name()?.to_str()?.parse().ok())
            .map(Pid::from_raw)
            .collect()
    }

    /// The VMM of this user's one running session.
    pub fn vmm(&self) -> Option<Pid> {
        let name = |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        self.processes()
            .into_iter()
            .find(|pid| name(pid).starts_with(&backend()))
    }

    /// Copies the pinned kernel and `base` into a data directory that a test may damage.
    pub fn copy_store(&self, data: &Path) {
        let shared = shared_data().join(STORE);
        let copy = data.join(STORE);
        fs::create_dir_all(&copy).unwrap();
        let mut cp = self.program("cp");
        cp.current_dir(&shared).args(["-a", "--parents"]);
        for file in entries(&shared.join("pins")) {
            // Another test may remove a pin of its own meanwhile.
            let text = fs::read(&file).unwrap_or_default();
            let pin: Value = serde_json::from_slice(&text).unwrap_or_default();
            if pin["name"] == "base" || pin["name"] == "kernel" {
                cp.arg(file.strip_prefix(&shared).unwrap());
                cp.args(bootable_entries(&pin));
            }
        }
        Ran::of(cp.arg(copy)).success();
    }
}

pub fn shared_data() -> PathBuf {
    match std::env::var_os("XDG_DATA_HOME") {
        Some(data) => data.into(),
        None => std::env::home_dir().unwrap().join(".local/share"),
    }
}

/// The folders of the store that a pin keeps, less the layers, which a run does not read.
fn bootable_entries(pin: &Value) -> Vec<String> {
    let kept: Vec<(String, String)> = serde_json::from_value(pin["keeps"].clone()).unwrap();
    kept.iter()
        .filter(|(kind, _)| kind != "blobs")
        .map(|(kind, digest)| format!("pinned/{kind}/{}", digest.trim_start_matches("sha256:")))
        .collect()
}

/// Starts the command with no signal ignored or blocked. It would inherit both: `nohup` ignores SIGHUP,
/// and a shell ignores SIGINT for a job in its background.
#[expect(unsafe_code, reason = "only code between fork and exec can do this")]
fn reset_signals(command: &mut Command) {
    let reset = || {
        for signal in Signal::iterator() {
            if !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP) {
                // SAFETY: the default action runs no code of ours.
                unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }?;
            }
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `reset` makes only async-signal-safe calls, and allocates nothing.
    unsafe { command.pre_exec(reset) };
}

/// A path in this repository.
pub fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    let launcher = Path::new(env!("CARGO_MANIFEST_DIR"));
    launcher.parent().unwrap().join(path)
}

/// The VMM under test: QEMU, unless the suite is running its Firecracker set.
pub fn backend() -> String {
    std::env::var("DOBERMAN_TEST_BACKEND").unwrap_or_else(|_| "qemu".to_owned())
}

/// Random letters and digits, for synthetic secrets.
pub fn random(length: usize) -> String {
    const ALPHABET: &[u8] = b"ABCDEFGHJKLMNPQRSTUVWYZabcdefghijkmnopqrstuvwyz23456789";
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).unwrap();
    let letters = bytes
        .iter()
        .map(|byte| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]));
    "q7Z".chars().chain(letters).take(length).collect()
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// A directory's entries, sorted; none if it is missing.
pub fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

/// Waits for a state that no event announces. The deadline only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_mins(2);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// None if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command
            .output()
            .unwrap_or_else(|error| {
                panic!("cannot run {}: {error}", command.get_program().display())
            })
            .into()
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "\nstdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "stderr lacks {text:?}:\n{}",
            self.stderr
        );
        self
    }

    /// Asserts doberman's own failure: one error that holds `text`, and a hint.
    #[track_caller]
    pub fn refuses(self, text: &str) -> Self {
        let errors = self
            .stderr
            .lines()
            .filter(|line| line.starts_with("error:"));
        assert_eq!(errors.count(), 1, "{}", self.stderr);
        self.exits(125).says(text).says("hint:")
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// A command that is still running; dropping it kills it.
pub struct Running {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: Option<std::thread::JoinHandle<Vec<u8>>>,
}

impl Running {
    pub fn of(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut pipe = child.stderr.take().unwrap();
        let stderr = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            pipe.read_to_end(&mut bytes).unwrap();
            bytes
        });
        Self {
            child,
            stdout,
            stderr: Some(stderr),
        }
    }

    /// The next line of stdout, without its end.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(
            self.stdout.read_line(&mut line).unwrap() > 0,
            "it ended early: {:?}",
            self.finish()
        );
        line.trim_end().to_owned()
    }

    /// Sends a line to stdin.
    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.id().cast_signed());
        nix::sys::signal::kill(pid, signal).unwrap();
    }

    /// Closes stdin and waits for the end.
    pub fn finish(&mut self) -> Ran {
        drop(self.child.stdin.take());
        let mut stdout = Vec::new();
        self.stdout.read_to_end(&mut stdout).unwrap();
        let status = self.child.wait().unwrap();
        let stderr = self
            .stderr
            .take()
            .map(|reader| reader.join().unwrap())
            .unwrap_or_default();
        Output {
            status,
            stdout,
            stderr,
        }
        .into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_command_starts_with_no_signal_ignored_or_blocked() {
    let user = User::new();
    let mut env = user.program("env");
    env.args(["--list-signal-handling", "true"]);
    assert_eq!(Ran::of(&mut env).success().stderr, "");
}

#[test]
fn the_signals_that_the_tests_inherit_do_not_reach_a_command() {
    let user = User::new();
    let mut env = user.program("env");
    env.args(["--ignore-signal=HUP,INT,QUIT", "--block-signal=TERM,TSTP"])
        .arg(std::env::current_exe().unwrap())
        .arg("harness::a_command_starts_with_no_signal_ignored_or_blocked");
    let ran = Ran::of(&mut env).success();
    assert!(ran.stdout.contains("1 passed"), "{ran:?}");
}
