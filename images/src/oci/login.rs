//! The logins that `docker login`, `podman login` and `skopeo login` have stored.
//!
//! The `docker_credential` crate reads those in the file. It would also start a credential helper,
//! but from anywhere on `PATH`, so helpers are started here.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use doberman_host::Programs;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;
use serde_json::{Value, json};

/// The user name that Docker gives to an identity token.
const TOKEN_USER: &str = "<token>";

/// Docker's `config.json`, or Podman's `auth.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoginFile {
    auths: Option<Value>,
    /// A helper for each of some registries.
    cred_helpers: Option<BTreeMap<String, String>>,
    /// The helper for all others.
    creds_store: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

pub(super) fn stored_login(reference: &Reference, programs: &Programs) -> RegistryAuth {
    let paths = [docker_file(), podman_file()].into_iter().flatten();
    let files: Vec<_> = paths.filter_map(|path| LoginFile::read(&path)).collect();
    // Docker files the default registry's login under the address of its first API.
    let servers = [
        reference.registry().to_owned(),
        format!("https://{}/v1/", reference.resolve_registry()),
    ];
    for server in &servers {
        if let Some(login) = files.iter().find_map(|file| file.login(server, programs)) {
            return login;
        }
    }
    RegistryAuth::Anonymous
}

fn docker_directory() -> Option<PathBuf> {
    match env::var_os("DOCKER_CONFIG") {
        Some(directory) => Some(directory.into()),
        None => Some(env::home_dir()?.join(".docker")),
    }
}

fn docker_file() -> Option<PathBuf> {
    Some(docker_directory()?.join("config.json"))
}

fn podman_file() -> Option<PathBuf> {
    const NAME: &str = "containers/auth.json";
    if let Some(file) = env::var_os("REGISTRY_AUTH_FILE") {
        return Some(file.into());
    }
    let usual = Path::new(&env::var_os("XDG_RUNTIME_DIR")?).join(NAME);
    if usual.is_file() {
        return Some(usual);
    }
    Some(docker_directory()?.join(NAME))
}

impl LoginFile {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    fn login(&self, server: &str, programs: &Programs) -> Option<RegistryAuth> {
        let own_helper = self.cred_helpers.as_ref().and_then(|all| all.get(server));
        if let Some(helper) = own_helper.filter(|helper| !helper.is_empty()) {
            return ask_helper(helper, server, programs);
        }
        let without_helpers = json!({ "auths": self.auths }).to_string();
        match docker_credential::get_credential_from_reader(without_helpers.as_bytes(), server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                Some(RegistryAuth::Basic(user, password))
            }
            Ok(DockerCredential::IdentityToken(token)) => {
                Some(RegistryAuth::Basic(TOKEN_USER.into(), token))
            }
            Err(CredentialRetrievalError::NoCredentialConfigured) => {
                ask_helper(self.creds_store.as_ref()?, server, programs)
            }
            Err(_) => None,
        }
    }
}

/// None if the helper is missing, fails or has no login for `server`.
fn ask_helper(helper: &str, server: &str, programs: &Programs) -> Option<RegistryAuth> {
    let program = format!("docker-credential-{helper}");
    tracing::debug!(?program, ?server, "asking a credential helper");
    match run_helper(&program, server, programs) {
        Ok(answer) => Some(RegistryAuth::Basic(answer.username, answer.secret)),
        Err(error) => {
            tracing::debug!(?program, %error, "the credential helper gave no login");
            None
        }
    }
}

/// No error quotes the helper's output, which may hold the password.
fn run_helper(program: &str, server: &str, programs: &Programs) -> io::Result<HelperAnswer> {
    let mut command = programs.command(program).map_err(io::Error::other)?;
    command.arg("get");
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped());
    command.stderr(Stdio::null());
    let mut child = command.spawn()?;
    if let Some(mut question) = child.stdin.take() {
        // A helper that does not read its question shows that in its answer.
        let _ = question.write_all(server.as_bytes());
    }
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(io::Error::other(output.status.to_string()));
    }
    serde_json::from_slice(&output.stdout).map_err(|_| io::Error::other("its answer is malformed"))
}
