//! Minting and revoking with real commands. A token is valid for as long as a file of its name exists.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use doberman_host::dirs::names_in;
use doberman_log::Key;
use doberman_profiles::Profile;
use tempfile::TempDir;

use super::program::CommandError;
use super::revocation::RevokeError;
use super::*;

const MINT: &str =
    "from = { command = ['sh', '-c', 'basename $(mktemp ROOT/valid/XXXXXXXXXXXX)'] }";
const REVOKE: &str = "revoke = ['sh', '-c', 'rm ROOT/valid/$(cat)']";

struct Host {
    root: TempDir,
    log: Log,
    credentials: Credentials,
}

impl Host {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("valid")).unwrap();
        fs::create_dir(root.path().join("repo")).unwrap();
        let key = Key::load_or_create(&root.path().join("key")).unwrap();
        let log = Log::create(&root.path().join("log"), &key).unwrap();
        Self {
            root,
            log,
            credentials: Credentials::default(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    async fn mint(&mut self, keys: &[&str]) -> Result<CredentialValue, Error> {
        let keys = keys
            .join("\n")
            .replace("ROOT", self.root.path().to_str().unwrap());
        let text = format!(
            "version = 1\n[[allow]]\nhost = 'api.test'\n[[credential]]\nenv = 'TOKEN'\nhosts = ['api.test']\n{keys}"
        );
        let profile = Profile::parse(&text, self.root.path()).unwrap();
        let untrusted = Untrusted::around(&self.path("repo")).unwrap();
        let journal = self.path("journal");
        self.credentials
            .mint(&profile.credentials[0], &journal, &untrusted, &self.log)
            .await
    }

    fn valid(&self) -> Vec<String> {
        names_in(&self.path("valid"))
    }

    fn is_journal_empty(&self) -> bool {
        names_in(&self.path("journal")).is_empty()
    }
}

#[tokio::test]
async fn a_minted_token_is_revoked_when_the_session_ends() {
    let mut host = Host::new();
    let value = host.mint(&[MINT, REVOKE]).await.unwrap();
    assert_eq!(
        host.valid(),
        [String::from_utf8_lossy(value.secret.expose())]
    );
    std::mem::take(&mut host.credentials).revoke().await;
    assert!(host.valid().is_empty() && host.is_journal_empty());
}

#[tokio::test]
async fn a_token_is_revoked_when_it_expires() {
    let mut host = Host::new();
    let value = host.mint(&[MINT, REVOKE, "ttl = '1s'"]).await.unwrap();
    host.credentials
        .revocations
        .join_next()
        .await
        .unwrap()
        .unwrap();
    assert!(value.expires.unwrap() <= SystemTime::now());
    assert!(host.valid().is_empty() && host.is_journal_empty());
}

#[tokio::test]
async fn the_journal_alone_is_enough_to_revoke_and_keeps_what_fails() {
    let mut host = Host::new();
    host.mint(&[MINT, REVOKE]).await.unwrap();
    fs::rename(host.path("valid"), host.path("away")).unwrap();
    assert_eq!(revoke_all(&host.path("journal"), REVOKE_PATIENCE).len(), 1);
    fs::rename(host.path("away"), host.path("valid")).unwrap();
    assert!(revoke_all(&host.path("journal"), REVOKE_PATIENCE).is_empty());
    assert!(host.valid().is_empty() && host.is_journal_empty());
}

#[test]
fn a_journal_without_an_environment_is_still_settled() {
    let root = tempfile::tempdir().unwrap();
    let journal = root.path().join("journal");
    fs::create_dir(&journal).unwrap();
    let instructions = serde_json::json!({
        "version": 1, "env": "TOKEN", "revoke": ["tee", "revoked"], "directory": root.path(),
    });
    fs::write(journal.join("revoke-0.json"), instructions.to_string()).unwrap();
    fs::write(journal.join("revoke-0.value"), "old value\n").unwrap();
    assert!(revoke_all(&journal, REVOKE_PATIENCE).is_empty());
    assert_eq!(fs::read(root.path().join("revoked")).unwrap(), b"old value");
}

#[tokio::test]
async fn a_revocation_that_hangs_ends_at_the_deadline() {
    let mut host = Host::new();
    host.mint(&[MINT, "revoke = ['sleep', '600']"])
        .await
        .unwrap();
    let failures = revoke_all(&host.path("journal"), Duration::ZERO);
    assert!(matches!(
        failures[..],
        [RevokeError::Command {
            source: CommandError::TimedOut { .. },
            ..
        }]
    ));
}

#[tokio::test]
async fn a_source_that_gives_no_fit_value_is_an_error() {
    for source in [
        "command = ['false']",
        "command = ['true']",
        "command = ['printf', 'a\\nb']",
        "command = ['doberman-no-such-program']",
        "file = '/missing'",
        "env = 'DOBERMAN_UNSET'",
    ] {
        let minted = Host::new().mint(&[&format!("from = {{ {source} }}")]).await;
        assert!(minted.is_err_and(|error| error.env == "TOKEN"), "{source}");
    }
}

#[tokio::test]
async fn a_value_whose_minter_then_fails_is_revoked() {
    let mut host = Host::new();
    let failing = MINT.replace(")']", "); exit 1']");
    assert!(host.mint(&[&failing, REVOKE]).await.is_err());
    assert_eq!(host.valid().len(), 1);
    std::mem::take(&mut host.credentials).revoke().await;
    assert!(host.valid().is_empty() && host.is_journal_empty());
}

#[tokio::test]
async fn nothing_is_minted_that_could_not_be_revoked() {
    let mut host = Host::new();
    assert!(
        host.mint(&[MINT, "revoke = ['doberman-no-such-program']"])
            .await
            .is_err()
    );
    assert!(host.valid().is_empty());
}

#[tokio::test]
async fn a_file_in_the_workspace_is_read_but_its_link_is_not_followed() {
    let mut host = Host::new();
    fs::write(host.path("repo/token"), "\u{feff}plain value\r\n").unwrap();
    fs::write(host.path("private"), "another value").unwrap();
    symlink("../private", host.path("repo/link")).unwrap();
    let plain = host
        .mint(&["from = { file = 'ROOT/repo/token' }"])
        .await
        .unwrap();
    assert_eq!(plain.secret.expose(), b"plain value");
    let linked = host.mint(&["from = { file = 'ROOT/repo/link' }"]).await;
    assert!(linked.is_err_and(|error| matches!(error.source, MintError::Path(_))));
}

#[test]
fn a_value_that_is_minted_after_its_launcher_died_is_still_revoked() {
    let root = tempfile::tempdir().unwrap();
    let (journal, revoked) = (root.path().join("journal"), root.path().join("revoked"));
    let revoke = HostCommand::find(
        &["tee".to_owned(), revoked.display().to_string()],
        &Untrusted::NOTHING,
    );
    let (_, value_file) = Revocation::record(&journal, "TOKEN", revoke.unwrap()).unwrap();
    let mut minter = Command::new("cat")
        .stdin(Stdio::piped())
        .stdout(value_file)
        .spawn()
        .unwrap();

    let early = revoke_all(&journal, Duration::ZERO);
    assert!(matches!(
        early[..],
        [RevokeError::Command {
            source: CommandError::StillMinting,
            ..
        }]
    ));
    minter
        .stdin
        .take()
        .unwrap()
        .write_all(b"late value\n")
        .unwrap();
    minter.wait().unwrap();
    assert!(revoke_all(&journal, REVOKE_PATIENCE).is_empty());
    assert_eq!(fs::read(revoked).unwrap(), b"late value");
}

#[test]
fn a_minter_that_has_begun_to_print_may_finish_before_its_value_is_revoked() {
    let root = tempfile::tempdir().unwrap();
    let (journal, revoked) = (root.path().join("journal"), root.path().join("revoked"));
    let tee = ["tee".to_owned(), revoked.display().to_string()];
    let revoke = HostCommand::find(&tee, &Untrusted::NOTHING).unwrap();
    let (_, mut value_file) = Revocation::record(&journal, "TOKEN", revoke).unwrap();
    value_file.write_all(b"first half, ").unwrap();
    let mut minter = Command::new("sh")
        .args(["-c", "sleep 0.2; echo second half"])
        .stdout(value_file)
        .spawn()
        .unwrap();

    assert!(revoke_all(&journal, REVOKE_PATIENCE).is_empty());
    minter.wait().unwrap();
    assert_eq!(fs::read(revoked).unwrap(), b"first half, second half");
}

#[tokio::test]
async fn an_agent_that_a_minter_leaves_running_is_not_waited_for() {
    let mut host = Host::new();
    let with_agent = MINT.replace("'basename", "'sleep 1 & basename");
    host.mint(&[&with_agent, REVOKE]).await.unwrap();
    let value_file = File::open(host.path("journal/revoke-TOKEN.value")).unwrap();
    value_file.try_lock().unwrap();
}
