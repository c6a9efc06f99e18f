//! The few lines that tell an agent where it is, and what a refusal means.
//!
//! They go into files of any format, so they hold no quote, backslash or brace, and nothing of the workspace.

use doberman_profiles::{OnRead, Profile, UnknownHosts, User};
use doberman_protocol::SOURCE;

pub fn of(profile: &Profile) -> String {
    let user = match profile.user {
        User::Root => "You are root. What you install outside your home ends with the session.",
        User::Sandbox => {
            "You are not root. If you need sudo or apt-get, the user can start you with --root."
        }
    };
    let mut lines = vec![
        format!(
            "You run in a doberman sandbox: a VM with a copy of the project in {SOURCE}. {user}"
        ),
        if profile.workspace.writable {
            "Your edits and commits are saved as you work. The user reviews and applies them afterwards."
        } else {
            "The project is read-only."
        }
        .to_owned(),
        "All network traffic passes a gate. A 403 with a Doberman-Verdict header is its refusal, and its body says why."
            .to_owned(),
        "BLOCK is final: do not look for another way out. AUTH means that the user can grant the request: tell them, and try again once they have."
            .to_owned(),
    ];
    if profile.containers {
        lines.push("Docker or Podman, if installed, starts at first use.".to_owned());
    }
    lines.push("The user can open your servers with `doberman publish`.".to_owned());
    if profile.unknown_hosts == Some(UnknownHosts::Ask) {
        lines
            .push("A request to a new host is put before the user in `doberman watch`.".to_owned());
    }
    if let Some(wait) = profile.wait {
        lines.push(format!(
            "A held request waits up to {wait} for their answer, so give it that long."
        ));
    }
    let secrets = match profile.secrets.on_read {
        OnRead::StandIn => {
            "Secrets in files such as .env may be stand-ins. Leave them as they are."
        }
        OnRead::Taint => "Reading a secret file such as .env makes the gate hold more requests.",
        OnRead::Mask => "Secrets in files such as .env are masked.",
        OnRead::Deny => "Secret files such as .env cannot be opened.",
    };
    lines.push(format!(
        "{secrets} A request that carries a secret is blocked."
    ));
    lines.join("\n") + "\n"
}
