//! `doberman agent`: the three real agents against scripted providers on loopback, and agents of the user's own.
//!
//! No agent's program ever runs on the host. Tests named `slow_*` run in `scripts/test-agents`.

mod day;
pub mod models;
mod own;
mod sign_in;

use std::sync::Mutex;

use crate::clients::site::{Request, Response};
use crate::harness::{Ran, User, random};

/// With these empty, no key of the developer's reaches a test.
pub const NO_KEYS: [(&str, &str); 4] = [
    ("ANTHROPIC_API_KEY", ""),
    ("CODEX_API_KEY", ""),
    ("GEMINI_API_KEY", ""),
    ("OPENAI_API_KEY", ""),
];

/// A built-in agent, as its user and its provider know it.
pub struct Agent {
    name: &'static str,
    key_variable: &'static str,
    endpoint: &'static str,
    model: fn(&Request) -> Response,
    /// The arguments before a task, for a new conversation and for the last one.
    headless: [&'static str; 2],
    full_screen: [&'static str; 2],
    /// What its screen shows once it takes a task.
    prompt: &'static str,
    quit: &'static str,
}

const CLAUDE: Agent = Agent {
    name: "claude",
    key_variable: "ANTHROPIC_API_KEY",
    endpoint: "api.anthropic.com",
    model: models::messages,
    headless: ["-p", "--continue -p"],
    full_screen: ["", "--continue"],
    prompt: "bypass permissions on",
    quit: "/exit",
};

pub const CODEX: Agent = Agent {
    name: "codex",
    key_variable: "OPENAI_API_KEY",
    endpoint: "api.openai.com",
    model: models::responses,
    headless: ["exec", "exec resume --last"],
    full_screen: ["", "resume --last"],
    prompt: "· /workspace/source",
    quit: "/quit",
};

const GEMINI: Agent = Agent {
    name: "gemini",
    key_variable: "GEMINI_API_KEY",
    endpoint: "generativelanguage.googleapis.com",
    model: models::contents,
    headless: ["-p", "--resume latest -p"],
    full_screen: ["", "--resume latest"],
    prompt: "Type your message",
    quit: "/quit",
};

impl Agent {
    /// Builds its image in the shared store, with the machine's own way to the registries.
    pub fn install(&self) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let user = User::new();
        let mut command = user.command(["agent", self.name, "repo", "--", "--version"]);
        command.envs(NO_KEYS).env(self.key_variable, random(40));
        let version = Ran::of(&mut command).success().stdout;
        let file = user
            .doberman(&["agent", self.name, "--show"])
            .success()
            .stdout;
        let is_pinned = |word| file.contains(&format!("@{word}"));
        assert!(version.split_whitespace().any(is_pinned), "{version}");
    }
}
