//! Stands before `runc` and `crun`, and makes each container trust the gate.
//!
//! Every container, build step and `exec` of any engine passes here as a JSON file. It gets one more mount and some
//! variables, which the engine never learns of, so they end up in no image.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use doberman_protocol::{CONTAINER_TRUST, TRUST_IN_CONTAINER};
use serde_json::{Value, json};

use crate::error::{Context, Result};
use crate::mounts::bind_read_only;
use crate::tree::Tree;

const RUNTIMES: [&str; 2] = ["runc", "crun"];
/// It comes first on `PATH`.
const OWN_DIRECTORY: &str = "/usr/local/sbin";
const REAL_DIRECTORIES: [&str; 3] = ["/usr/local/bin", "/usr/sbin", "/usr/bin"];
/// Where the workload sees the agent's program.
const PROGRAM: &str = "/run/doberman/runtime";
/// A variable that leads here names the system's own authorities, which cannot know the gate.
const SYSTEM_LISTS: [&str; 2] = ["/etc/ssl/", "/etc/pki/"];

pub fn install(root: &Tree) -> Result<()> {
    bind_read_only("/init", root.write(PROGRAM, b"")?)?;
    let directory = root.directory(OWN_DIRECTORY)?;
    for name in RUNTIMES {
        // Set-up's guest may have made it already.
        let _ = fs::remove_file(directory.join(name));
        symlink(PROGRAM, directory.join(name)).context(format_args!("stand before {name}"))?;
    }
    Ok(())
}

/// The runtime under whose name this process was started, if any.
pub fn called_as() -> Option<&'static str> {
    let program = PathBuf::from(std::env::args_os().next()?);
    RUNTIMES.into_iter().find(|name| program.ends_with(name))
}

pub fn run(name: &str) -> Result<Infallible> {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let Some(bundle) = value_of(&arguments, ["--bundle", "-b"]) {
        edit(&bundle.join("config.json"), trust_in_container)?;
    } else if let Some(process) = value_of(&arguments, ["--process", "-p"]) {
        edit(&process, trust_in_process)?;
    }
    // Podman asks for crun, since its stand-in is there, and takes runc as well.
    let names = [name, "runc"].into_iter();
    let mut candidates = names.flat_map(|name| REAL_DIRECTORIES.map(|it| Path::new(it).join(name)));
    let real = candidates.find(|path| path.exists());
    let real = real
        .ok_or(nix::Error::ENOENT)
        .context(format_args!("find {name}"))?;
    Err(Command::new(real).args(arguments).exec()).context(format_args!("run {name}"))
}

fn value_of(arguments: &[OsString], spellings: [&str; 2]) -> Option<PathBuf> {
    let is_flag = |word: &OsString| spellings.iter().any(|flag| word == flag);
    let [_, value] = arguments.array_windows().find(|[word, _]| is_flag(word))?;
    Some(value.into())
}

fn edit(path: &Path, change: fn(&mut Value, &str)) -> Result<()> {
    let variables = fs::read_to_string(format!("{CONTAINER_TRUST}/env"));
    let variables = variables.context("read the variables for containers")?;
    let failed = format!("change {}", path.display());
    let mut document =
        serde_json::from_slice(&fs::read(path).context(&failed)?).context(&failed)?;
    change(&mut document, &variables);
    fs::write(path, document.to_string()).context(&failed)
}

fn trust_in_container(container: &mut Value, variables: &str) {
    if let Some(Value::Array(mounts)) = container.get_mut("mounts") {
        mounts.push(json!({
            "destination": TRUST_IN_CONTAINER,
            "type": "bind",
            "source": CONTAINER_TRUST,
            "options": ["bind", "ro"],
        }));
    }
    if let Some(process) = container.get_mut("process") {
        trust_in_process(process, variables);
    }
}

/// A container's own value stays, since it may name an authority of the user's. Java's options are added to.
fn trust_in_process(process: &mut Value, variables: &str) {
    let Some(Value::Array(env)) = process.get_mut("env") else {
        return;
    };
    for (name, ours) in variables.lines().filter_map(|line| line.split_once('=')) {
        let value_in = |entry: &Value| {
            Some(
                entry
                    .as_str()?
                    .strip_prefix(name)?
                    .strip_prefix('=')?
                    .to_owned(),
            )
        };
        let value = match env.iter().find_map(value_in) {
            None => ours.to_owned(),
            Some(own) if SYSTEM_LISTS.iter().any(|list| own.starts_with(list)) => ours.to_owned(),
            Some(own) if ours.starts_with('-') && !own.contains(ours) => format!("{ours} {own}"),
            Some(_) => continue,
        };
        env.retain(|entry| value_in(entry).is_none());
        env.push(format!("{name}={value}").into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_own_authority_stays_and_the_systems_gives_way() {
        let own = [
            "OWN=/certs/ca.pem",
            "SYSTEM=/etc/ssl/cert.pem",
            "JAVA=-Xmx1g",
            "NEWER=1",
        ];
        let mut process = json!({ "env": own });
        for _ in 0..2 {
            trust_in_process(&mut process, "OWN=/ca\nSYSTEM=/ca\nJAVA=-Dtrust\nNEW=/ca\n");
        }
        let expected = [
            "OWN=/certs/ca.pem",
            "NEWER=1",
            "SYSTEM=/ca",
            "JAVA=-Dtrust -Xmx1g",
            "NEW=/ca",
        ];
        assert_eq!(process["env"], json!(expected));
    }
}
