//! The readers of secret files, and what their tests share.

mod forms;
mod harmless;
mod hostile;

use std::path::Path;

use data_encoding::BASE64;
use doberman_secrets::{Finding, Scanner, Secret, SecretFile, Tracking};

fn sealed(path: &str, content: &str, tracking: Tracking) -> Option<SecretFile> {
    match Scanner::default().scan(Path::new(path), content.as_bytes(), tracking) {
        Finding::Clean => None,
        Finding::Secret(file) => Some(file),
        Finding::ToolConfig(_) => panic!("{path} is tool configuration"),
    }
}

/// Each secret as `NAME=value`.
fn found(path: &str, content: &str, tracking: Tracking) -> Vec<String> {
    let show = |secret: Secret| format!("{}={}", secret.name(), secret.expose().escape_ascii());
    let secrets = sealed(path, content, tracking).map(|file| file.secrets);
    secrets.unwrap_or_default().into_iter().map(show).collect()
}

fn base64(text: &str) -> String {
    BASE64.encode(text.as_bytes())
}

fn kubernetes_secret(entry: &str) -> String {
    format!(
        "apiVersion: v1\ndata:\n  user: YWRtaW4=\n  {entry}\nkind: Secret\nmetadata:\n  name: shop\n"
    )
}
