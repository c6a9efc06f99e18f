//! Follows a guide as its reader would.
//!
//! A block after `<!-- file: PATH -->` is written there. In a `console` block each `$` line is run, and must print the
//! lines that follow it. `...` stands for any lines, and ids, times and the reader's home may differ.

use std::fs;

use regex::Regex;

use crate::harness::{Ran, User, in_repository, write};

/// What differs from run to run.
const VARYING: [&str; 6] = [
    r"\d{8}-\d{9}-[0-9a-f]{6}",
    r"\d\d:\d\d:\d\d\.\d{3}",
    r"\d+\.\d+ ?s\b",
    r"\bpid \d+",
    r" *#\d+",
    r"\b[0-9a-f]{8,}\b",
];
const STATUS_COMMAND: &str = "echo $?";

pub struct Reader<'a> {
    pub user: &'a User,
    pub env: Vec<(&'a str, &'a str)>,
    /// Each turns a file of the guide into one for the test's own servers.
    pub replacements: Vec<(&'a str, String)>,
}

impl Reader<'_> {
    pub fn follow(&self, guide: &str) {
        let page = fs::read_to_string(in_repository(format!("docs/guides/{guide}.md"))).unwrap();
        let blocks = Regex::new(r"(?ms)(?:^<!-- file: (\S+) -->\n)?^```(\w+)\n(.*?)^```$").unwrap();
        let mut mismatches = Vec::new();
        let mut transcripts = 0;
        for block in blocks.captures_iter(&page) {
            if let Some(path) = block.get(1) {
                self.write_file(path.as_str(), &block[3]);
            } else if &block[2] == "console" {
                mismatches.extend(self.run_all(&block[3]));
                transcripts += 1;
            }
        }
        assert!(transcripts > 0);
        assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    }

    fn write_file(&self, path: &str, text: &str) {
        let mut text = text.to_owned();
        for (from, to) in &self.replacements {
            text = text.replace(from, to);
        }
        match path.strip_prefix("~/.") {
            Some(in_home) => write(&self.user.path(in_home), text),
            None => drop(self.user.write(path, text)),
        }
    }

    /// Returns what really happened wherever that is not what the guide shows.
    fn run_all(&self, transcript: &str) -> Vec<String> {
        let transcript = format!("\n{transcript}").replace("\\\n", "");
        let steps: Vec<_> = transcript.split("\n$ ").skip(1).collect();
        let mut mismatches = Vec::new();
        let mut last_status = 0;
        for (number, step) in steps.iter().enumerate() {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let mut bash = self.user.script("bash");
            bash.current_dir(self.user.workspace());
            bash.envs(self.env.iter().copied());
            let script = format!("exec 2>&1; (exit {last_status}); {command}");
            let ran = Ran::of(bash.args(["-c", &script]));
            last_status = ran.code.unwrap();

            let printed = self.as_at_home(&ran.stdout);
            let next = steps.get(number + 1).copied().unwrap_or_default();
            let has_ended_well = last_status == 0 || next.starts_with(STATUS_COMMAND);
            if !has_ended_well || !shows(shown, &printed) {
                mismatches.push(format!("$ {command}\n{printed}(status {last_status})"));
            }
        }
        mismatches
    }

    fn as_at_home(&self, printed: &str) -> String {
        let path = |name| self.user.path(name).display().to_string();
        printed
            .replace(&path("state"), "/home/me/.local/state")
            .replace(&path("config"), "/home/me/.config")
            .replace(&path(""), "/home/me/")
    }
}

fn shows(shown: &str, printed: &str) -> bool {
    let varying = Regex::new(&VARYING.join("|")).unwrap();
    let steady = |line: &str| format!("{}\n", varying.replace_all(line.trim_end(), "_"));
    let line_pattern = |line| match line {
        "..." => r"(.*\n)*".to_owned(),
        line => regex::escape(&steady(line)),
    };
    let pattern: String = shown.trim_end().lines().map(line_pattern).collect();
    let printed: String = printed.trim_end().lines().map(steady).collect();
    Regex::new(&format!("^{pattern}$"))
        .unwrap()
        .is_match(&printed)
}

#[test]
fn only_marked_gaps_ids_and_times_may_differ() {
    let shown = "...\n1 PASS after 0.4 s (pid 7)\nend";
    assert!(shows(shown, "start\n1 PASS after 12.5 s (pid 81)\nend\n"));
    assert!(!shows(shown, "2 PASS after 0.4 s (pid 7)\nend\n"));
    assert!(!shows(shown, "1 PASS after 0.4 s (pid 7)\nmore\nend\n"));
    assert!(!shows("", "anything\n"));
}
