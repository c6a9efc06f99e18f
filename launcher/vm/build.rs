//! Builds the guest agent as a static binary, for the launcher to embed.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use sha2::{Digest, Sha256};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../guest-agent");
    println!("cargo::rerun-if-changed=../../Cargo.lock");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Beside the profile's own directory, so that clippy, debug and release share one build.
    let profile = out
        .ancestors()
        .find(|directory| directory.ends_with("build"))
        .and_then(|build| build.parent());
    let target_directory = profile
        .and_then(|profile| profile.parent())
        .unwrap_or(&out)
        .join("guest-agent");

    // A guest has the processor of its host.
    let target = env::var("TARGET")?;
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--quiet",
            "--locked",
            "--package",
            "doberman-agent",
            "--profile",
            "agent",
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&target_directory)
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static",
        )
        .env("CARGO_BUILD_BUILD_DIR", &target_directory)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(
            "the guest agent did not build; it needs the C library's static archive (libc6-dev, or glibc-static)"
                .into(),
        );
    }

    let agent = fs::read(target_directory.join(target).join("agent/doberman-agent"))?;
    let mut digest = String::new();
    Sha256::digest(&agent)
        .iter()
        .try_for_each(|byte| write!(digest, "{byte:02x}"))?;
    println!("cargo::rustc-env=DOBERMAN_AGENT_SHA256={digest}");
    Ok(fs::write(out.join("agent"), agent)?)
}
