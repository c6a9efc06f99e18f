//! A working day with each agent: start, edit, read `.env`, ask for an unknown host, get it granted in `watch`, lose
//! the terminal, resume and apply.

use std::fs;

use serde_json::Value;

use super::models::{FIRST_DONE, FIRST_TASK, SECOND_DONE, SECOND_TASK};
use super::{Agent, CLAUDE, CODEX, GEMINI, NO_KEYS};
use crate::clients::site::Site;
use crate::harness::{User, eventually, random};
use crate::saving::repository;
use crate::tmux::Pane;
use crate::watch::Elsewhere;

#[test]
fn codex_works_a_day_on_the_whole_screen() {
    Day::begin(&CODEX).on_the_whole_screen();
}

#[test]
#[ignore = "minutes under emulation; scripts/test-agents runs it"]
fn slow_claude_code_works_a_day_on_the_whole_screen() {
    Day::begin(&CLAUDE).on_the_whole_screen();
}

#[test]
#[ignore = "minutes under emulation; scripts/test-agents runs it"]
fn slow_gemini_cli_works_a_day_on_the_whole_screen() {
    Day::begin(&GEMINI).on_the_whole_screen();
}

#[test]
#[ignore = "minutes under emulation; scripts/test-agents runs it"]
fn slow_codex_works_a_day_headless() {
    Day::begin(&CODEX).headless();
}

#[test]
#[ignore = "minutes under emulation; scripts/test-agents runs it"]
fn slow_claude_code_works_a_day_headless() {
    Day::begin(&CLAUDE).headless();
}

#[test]
#[ignore = "minutes under emulation; scripts/test-agents runs it"]
fn slow_gemini_cli_works_a_day_headless() {
    Day::begin(&GEMINI).headless();
}

struct Day {
    agent: &'static Agent,
    user: User,
    provider: Site,
    elsewhere: Elsewhere,
    key: String,
    /// One gets a stand-in. The other is sealed, so the agent's conversation holds the real value.
    secrets: [String; 2],
}

impl Day {
    fn begin(agent: &'static Agent) -> Self {
        agent.install();
        let user = repository("echo broken >notes.txt; echo .env >.gitignore");
        let secrets = [random(32), random(32)];
        let [token, signing] = &secrets;
        user.write(
            ".env",
            format!("PORT=3000\nAPI_TOKEN={token}\nSIGNING_SECRET={signing}\n"),
        );
        let (provider, rule) = Site::secure(&user, agent.endpoint, agent.model);
        let head =
            "extends = 'dev'\nregistries = []\nwait = '8m'\n[secrets]\nsealed = ['SIGNING_SECRET']";
        user.profile("scripted", &format!("{head}\n{rule}"));
        Self {
            agent,
            user,
            provider,
            elsewhere: Elsewhere::start(),
            key: random(40),
            secrets,
        }
    }

    fn start(&self, arguments: &str) -> Pane {
        let key = [(self.agent.key_variable, &*self.key)];
        let env = [&NO_KEYS[..], &key, &self.elsewhere.variables()].concat();
        let name = self.agent.name;
        let command = format!("doberman agent {name} --profile scripted -- {arguments}");
        Pane::open(&self.user, &env, &command)
    }

    fn on_the_whole_screen(&self) {
        let [first, again] = self.agent.full_screen;
        let terminal = self.start(first);
        terminal.expect(self.agent.prompt).type_line(FIRST_TASK);
        self.grant_and_lose(terminal);

        let terminal = self.start(again);
        terminal.expect(FIRST_DONE).expect(self.agent.prompt);
        terminal.type_line(SECOND_TASK).expect(SECOND_DONE);
        terminal.type_line(self.agent.quit);
        self.apply(&terminal);
    }

    fn headless(&self) {
        let [first, again] = self.agent.headless;
        self.grant_and_lose(self.start(&format!("{first} '{FIRST_TASK}'")));
        let terminal = self.start(&format!("{again} '{SECOND_TASK}'"));
        self.apply(terminal.expect(SECOND_DONE));
    }

    fn grant_and_lose(&self, terminal: Pane) {
        terminal.until("the first model call", |_| !self.calls().is_empty());
        let watch = Pane::open(&self.user, &[], "doberman watch");
        watch
            .expect("modify notes.txt")
            .expect("secrets read: /workspace/source/.env");
        watch.expect("> waits GET docs.test:80/guide");
        assert_eq!(self.elsewhere.urls().len(), 0);
        assert_eq!(terminal.state("window_bell_flag"), "1");
        watch.answer("g", "GET to docs.test:80");
        terminal.expect(FIRST_DONE);
        // An agent writes its conversation a moment after it has shown it.
        let look = format!("until grep -rqs '{FIRST_DONE}' ~; do sleep 0.2; done");
        self.user
            .doberman(&["exec", &self.user.id(), "--", "sh", "-c", &look]);

        drop(terminal);
        eventually("the cleanup", || self.user.leftovers().is_empty());
        let receipt = self.user.session().join("output/receipt.json");
        eventually("the receipt, which comes last", || receipt.exists());
        assert_eq!(self.elsewhere.urls(), ["http://docs.test/guide"]);
        assert_eq!(self.refusals(), ["paste.test secret_egress"]);
        assert_eq!(self.notes(), "broken\n");
        self.user.write(".env", "PORT=3000\n");
        // A name that the workspace no longer has is an error.
        let profile = self.user.path("config/doberman/profiles/scripted.toml");
        let text = fs::read_to_string(&profile).unwrap();
        fs::write(profile, text.replace("'SIGNING_SECRET'", "")).unwrap();
    }

    fn apply(&self, terminal: &Pane) {
        terminal
            .expect("[a]pply this")
            .type_line("a")
            .expect("exit=0");
        assert_eq!(self.notes(), "fixed\nstill fixed\n");
        assert_eq!(self.refusals(), [""; 0]);
        let verdicts = self.user.events("egress");
        assert!(verdicts.iter().any(|it| it["reason"] == "redacted"));
        let is_unknown = |it: &&Value| it["removed"].to_string().contains("unknown");
        assert_eq!(verdicts.iter().find(is_unknown), None);

        let calls = self.calls();
        for call in &calls {
            assert!(call.contains(&self.key) && !call.contains("doberman-placeholder"));
            assert!(!call.contains(r#""type":"web_search"#));
            assert!(
                self.secrets
                    .iter()
                    .all(|secret| !call.contains(&secret[8..20]))
            );
        }
        let last = calls
            .iter()
            .rfind(|call| call.contains("still $(cat"))
            .unwrap();
        for text in [
            "a doberman sandbox",
            "PORT=3000",
            "secret_egress",
            "served http://docs.test/guide",
        ] {
            assert!(last.contains(text), "{text} is not in {last}");
        }
    }

    /// With their headers.
    fn calls(&self) -> Vec<String> {
        let requests = self.provider.requests().into_iter();
        let posts = requests.filter(|request| request.method == "POST");
        posts
            .map(|call| format!("{:?} {}", call.headers, String::from_utf8_lossy(&call.body)))
            .collect()
    }

    /// Those of the latest session. Codex's tip of the day has no switch, and is blocked without a question.
    fn refusals(&self) -> Vec<String> {
        let receipt = self.user.receipt();
        let describe = |it: &Value| format!("{} {}", it["host"], it["reason"]).replace('"', "");
        let refusals = receipt["refusals"].as_array().unwrap().iter().map(describe);
        refusals
            .filter(|it| it != "raw.githubusercontent.com not_in_profile")
            .collect()
    }

    fn notes(&self) -> String {
        fs::read_to_string(self.user.workspace().join("notes.txt")).unwrap()
    }
}
