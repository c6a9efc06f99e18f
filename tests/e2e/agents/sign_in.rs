//! Each agent's own sign-in, inside the guest, against scripted accounts; and then a conversation with that login.

use data_encoding::BASE64URL_NOPAD;
use serde_json::{Value, json};

use super::models::{GREETING, SMALL_TALK, json_response};
use super::{Agent, CLAUDE, CODEX, GEMINI, NO_KEYS};
use crate::clients::site::{Request, Site};
use crate::harness::{Ran, User, random};
use crate::saving::repository;
use crate::tmux::Pane;

struct Account {
    agent: &'static Agent,
    user: User,
    token: String,
    sites: Vec<Site>,
}

impl Account {
    /// Each host gives the answer whose path ends the request's, and is otherwise the model.
    fn open(agent: &'static Agent, hosts: &[&str], token: String, answers: &Value) -> Self {
        agent.install();
        let user = repository("echo private >source.txt");
        let mut profile = "extends = 'dev'\nregistries = []\n".to_owned();
        let mut sites = Vec::new();
        for host in hosts {
            let answers = answers.as_object().unwrap().clone();
            let (site, rule) = Site::secure(&user, host, move |request| {
                let path = request.path.split('?').next().unwrap();
                match answers.iter().find(|(end, _)| path.ends_with(*end)) {
                    Some((_, answer)) => json_response(answer),
                    None => (agent.model)(request),
                }
            });
            profile.push_str(&rule);
            sites.push(site);
        }
        user.profile("scripted", &profile);
        Self {
            agent,
            user,
            token,
            sites,
        }
    }

    fn sign_in(&self) -> Pane {
        let command = format!(
            "doberman agent {} --profile scripted --sign-in",
            self.agent.name
        );
        Pane::open(&self.user, &NO_KEYS, &command)
    }

    fn converse(&self, signing_in: &Pane) {
        signing_in.expect("signed in: ").expect("exit=0");
        let homes = self
            .user
            .doberman(&["home", "list", "--json"])
            .success()
            .json();
        assert_eq!(homes["homes"][0]["is_signed_in"], true);
        assert_eq!(homes["homes"][0]["taints"].as_array().unwrap().len(), 1);

        let mut command = self
            .user
            .command(["agent", self.agent.name, "repo", "-p", "scripted"]);
        command.args(["--", self.agent.headless[0], SMALL_TALK]);
        let ran = Ran::of(command.envs(NO_KEYS))
            .success()
            .says("uses the login");
        assert!(ran.stdout.contains(GREETING), "{ran:?}");
        let is_the_call = |it: &Request| String::from_utf8_lossy(&it.body).contains(SMALL_TALK);
        let call = self.sites.iter().flat_map(Site::requests).find(is_the_call);
        assert_eq!(
            call.unwrap().header("authorization"),
            format!("Bearer {}", self.token)
        );
        assert_eq!(self.user.receipt()["refusals"], json!([]), "{ran:?}");
        let log = self.user.doberman(&["log", "--all"]).success().stdout;
        assert!(
            !log.contains(&self.token) && !log.contains("removed unknown"),
            "{log}"
        );
    }
}

#[test]
#[ignore = "minutes under emulation; scripts/test-agents runs it"]
fn slow_claude_code_signs_in() {
    let token = random(48);
    let account = json!({ "uuid": random(8), "email_address": "user@example.com", "email": "user@example.com" });
    let organization = json!({ "uuid": random(8), "organization_type": "claude_max" });
    let answers = json!({
        "/v1/oauth/token": {
            "access_token": token, "refresh_token": random(48), "expires_in": 28_800,
            "scope": "user:profile user:inference", "account": account, "organization": organization,
        },
        "/api/oauth/profile": { "account": account, "organization": organization },
    });
    let hosts = ["platform.claude.com", "api.anthropic.com"];
    let account = Account::open(&CLAUDE, &hosts, token, &answers);
    let terminal = account.sign_in();
    let code = format!("{}#{}", random(16), random(16));
    account.converse(terminal.expect("Paste code here").enter_code(&code));
}

#[test]
#[ignore = "minutes under emulation; scripts/test-agents runs it"]
fn slow_codex_signs_in() {
    let plan = json!({ "chatgpt_plan_type": "plus", "chatgpt_account_id": "account" });
    let claims = json!({ "email": "user@example.com", "exp": u32::MAX, "https://api.openai.com/auth": plan });
    let parts = [
        json!({ "alg": "none" }).to_string(),
        claims.to_string(),
        random(32),
    ];
    let token = parts
        .map(|part| BASE64URL_NOPAD.encode(part.as_bytes()))
        .join(".");
    let workspace = json!({ "id": "account", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT" });
    let answers = json!({
        "/deviceauth/usercode": { "device_auth_id": "device", "user_code": "CODE", "interval": "1" },
        "/deviceauth/token": { "authorization_code": random(16), "code_challenge": "c", "code_verifier": "v" },
        "/oauth/token": { "id_token": token, "access_token": token, "refresh_token": random(48) },
        "/accounts/check": { "accounts": [workspace], "account_ordering": ["account"], "default_account_id": "account" },
        "/config/bundle": {},
    });
    let account = Account::open(&CODEX, &["auth.openai.com", "chatgpt.com"], token, &answers);
    account.converse(&account.sign_in());
}

#[test]
#[ignore = "minutes under emulation; scripts/test-agents runs it"]
fn slow_gemini_cli_signs_in() {
    let token = random(48);
    let answers = json!({
        "/token": { "access_token": token, "refresh_token": random(48), "expires_in": 28_800, "token_type": "Bearer" },
        "/tokeninfo": { "expires_in": 28_800, "scope": "all" },
        "/userinfo": { "email": "user@example.com" },
        ":loadCodeAssist": { "currentTier": { "id": "standard-tier" }, "cloudaicompanionProject": "project" },
    });
    let hosts = [
        "oauth2.googleapis.com",
        "www.googleapis.com",
        "cloudcode-pa.googleapis.com",
    ];
    let account = Account::open(&GEMINI, &hosts, token, &answers);
    let terminal = account.sign_in();
    terminal
        .expect("Enter the authorization code")
        .enter_code(&random(16));
    account.converse(terminal.expect(GEMINI.prompt).type_line(GEMINI.quit));
}
