//! A real terminal emulator: tmux, with a server of its own for each pane.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::harness::{Ran, User, random};

/// It only turns a hang into a failure. An agent is slow to start under emulation.
const PATIENCE: Duration = Duration::from_mins(8);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// Agents take a return that comes at once for part of a paste.
const TYPIST_PAUSE: Duration = Duration::from_secs(3);

/// Dropping it closes the terminal.
pub struct Pane {
    socket: PathBuf,
}

impl Pane {
    /// Runs a bash script in the workspace, for a person and not for CI. The pane stays when the script has ended.
    pub fn open(user: &User, env: &[(&str, &str)], script: &str) -> Self {
        let pane = Self {
            socket: user.path(random(8)),
        };
        let mut tmux = user.script("tmux");
        tmux.env_remove("CI")
            .env_remove("TMUX")
            .env("LC_ALL", "C.UTF-8");
        tmux.envs(env.iter().copied()).current_dir(user.workspace());
        tmux.arg("-S").arg(&pane.socket).args(["-f", "/dev/null"]);
        let script = format!("{script}\necho \"exit=$?\"; exec sleep 3600");
        tmux.args([
            "new-session",
            "-d",
            "-x",
            "140",
            "-y",
            "50",
            "bash",
            "-c",
            &script,
        ]);
        Ran::of(&mut tmux).success();
        pane
    }

    fn tmux(&self, arguments: &[&str]) -> Ran {
        let mut tmux = Command::new("tmux");
        Ran::of(tmux.arg("-S").arg(&self.socket).args(arguments))
    }

    /// What is on the screen, after what has scrolled off it.
    pub fn screen(&self) -> String {
        let captured = self.tmux(&["capture-pane", "-p", "-J", "-S", "-"]);
        captured.success().stdout
    }

    /// One of tmux's own variables, such as `pane_title`.
    pub fn state(&self, name: &str) -> String {
        let shown = self.tmux(&["display-message", "-p", &format!("#{{{name}}}")]);
        shown.success().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn expect(&self, text: &str) -> &Self {
        self.until(text, |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn until(&self, what: &str, mut holds: impl FnMut(&str) -> bool) -> &Self {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.screen();
            if holds(&screen) {
                return self;
            }
            let has_ended = screen.lines().any(|line| line.starts_with("exit="));
            let is_hopeless = has_ended || Instant::now() > deadline;
            assert!(!is_hopeless, "never came: {what}\n{screen}");
            std::thread::sleep(LOOK_INTERVAL);
        }
    }

    /// `key` is as tmux names it.
    pub fn press(&self, key: &str) -> &Self {
        self.tmux(&["send-keys", key]).success();
        self
    }

    pub fn paste(&self, text: &str) -> &Self {
        self.tmux(&["set-buffer", text]).success();
        self.tmux(&["paste-buffer", "-p"]).success();
        self
    }

    pub fn type_line(&self, text: &str) -> &Self {
        let before = self.screen();
        self.tmux(&["send-keys", "-l", text]).success();
        let echoes = |screen: &str| screen.matches(text).count();
        self.until("the echo", |screen| echoes(screen) > echoes(&before));
        std::thread::sleep(TYPIST_PAUSE);
        self.press("Enter")
    }

    /// For a prompt that may not show what is typed.
    pub fn enter_code(&self, code: &str) -> &Self {
        self.tmux(&["send-keys", "-l", code]).success();
        self.press("Enter")
    }

    /// In `doberman watch`, which takes a key only once the request has been on its screen for a moment.
    #[track_caller]
    pub fn answer(&self, key: &str, covered: &str) -> &Self {
        let question = format!("covers {covered}");
        self.expect(&question).until("the answer", |screen| {
            let is_asked = screen.contains(&question);
            if is_asked {
                self.press(key);
            }
            !is_asked
        })
    }
}

impl Drop for Pane {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
