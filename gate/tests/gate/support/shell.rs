//! Shell scripts that play the guest, with real git and git-lfs.

use doberman_log::{Answer, Held};

use super::Session;

/// Git speaks HTTP/1.1, as it does in a guest. `commit NAME` commits a new file of that name.
const PRELUDE: &str = r#"set -e; exec 2>&1
    export GIT_CONFIG_NOSYSTEM=1 GIT_TERMINAL_PROMPT=0
    export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=http.version GIT_CONFIG_VALUE_0=HTTP/1.1
    export GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@example.com
    export GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@example.com
    commit() { echo "$1" > "$1"; git add .; git commit -qm "$1"; }
    if [ -d shop ]; then cd shop; fi
"#;

/// The status with which `timeout` says that it ended its command.
const TIMED_OUT: i32 = 124;

impl Session {
    /// Whether the script succeeded, and all that it printed. It starts in `shop`, once that exists.
    pub fn shell(&self, script: &str) -> (bool, String) {
        let mut bash = self.program("timeout");
        bash.args(["5m", "bash", "-c", &format!("{PRELUDE}{script}")]);
        let output = bash.env("SECRET", &self.secret).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        let has_hung = output.status.code() == Some(TIMED_OUT);
        assert!(!has_hung, "this hangs: {script}\n{printed}");
        (output.status.success(), printed)
    }

    #[track_caller]
    pub fn succeeds(&self, script: &str) -> String {
        let (has_succeeded, printed) = self.shell(script);
        assert!(has_succeeded, "{script}\n{printed}");
        printed
    }

    /// Asserts that the script fails, and prints `text`.
    #[track_caller]
    pub fn fails(&self, script: &str, text: &str) -> String {
        let (has_succeeded, printed) = self.shell(script);
        assert!(
            !has_succeeded && printed.contains(text),
            "{script}\n{printed}"
        );
        printed
    }

    /// Answers the one request that is held.
    #[track_caller]
    pub fn answer_only(&self, answer: Answer) -> Held {
        let held = self.gate.held();
        assert_eq!(held.len(), 1, "{held:?}");
        let id = held[0].request.id.as_ref().unwrap();
        self.gate.answer(id, answer).unwrap()
    }
}
