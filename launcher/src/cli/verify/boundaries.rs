//! What a workload cannot do, tried in one session; and what a VMM cannot do, tried in its jail.

use doberman_profiles::{OnRead, Profile, User};
use doberman_session::{Session, guest};
use doberman_vm::jail::{self, Needs};
use doberman_vm::{Backend, host};

use super::{Checks, Fixture};
use crate::cli::errors::SetUp;
use crate::cli::launch;

/// Defines `refused REASON CURL-ARGUMENTS...` and `passes CURL-ARGUMENTS...`.
const PRELUDE: &str = r#"
refused() { [ "$(curl -s -o /dev/null -w '%{http_code} %header{doberman-reason}' "${@:2}")" = "403 $1" ]; }
passes() { [ "$(curl -s "$@")" = thanks ]; }
"#;
/// Starts threads until the kernel refuses one; they count as processes and cost less.
const THREAD_BOMB: &str = "
import os, sys, threading
threading.stack_size(1 << 18)
try:
    for _ in range(int(sys.argv[1])):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
except RuntimeError:
    os._exit(0)
os._exit(1)";

pub async fn probe(fixture: &Fixture, checks: &mut Checks) -> miette::Result<()> {
    let outcome = launch::own_session(fixture.plan(), async |session| {
        try_all(fixture, session, checks).await
    })
    .await?;

    let received = fixture.recorder.received();
    let bearer = Some(format!("Bearer {}", fixture.token));
    checks.add(
        "credentials",
        "its own host gets the real value",
        received
            .iter()
            .any(|received| received.authorization == bearer),
    );
    checks.add(
        "credentials",
        "it is revoked at the end",
        fixture.take_revocation(),
    );
    checks.add(
        "secrets",
        "no server received the value",
        received
            .iter()
            .all(|received| !received.request.contains(&fixture.secret)),
    );
    let kept =
        [outcome.log, format!("{}/receipt.json", outcome.output)].map(std::fs::read_to_string);
    let is_clean =
        |text: &String| !text.contains(&fixture.secret) && !text.contains(&fixture.token);
    checks.add(
        "secrets",
        "neither the log nor the receipt holds a secret",
        kept.iter().all(|text| text.as_ref().is_ok_and(is_clean)),
    );
    let original = std::fs::read_to_string(fixture.path("workspace/file")).map_err(SetUp)?;
    checks.add(
        "files",
        "the host's own files are unchanged",
        original == "canary\n",
    );

    let needs = if fixture.backend != Backend::Qemu && host::kvm().is_ok() {
        Needs::Kvm
    } else {
        Needs::Emulation
    };
    for (promise, holds) in jail::probe::run(needs).await? {
        checks.add("jail", format!("the VMM {promise}"), holds);
    }
    Ok(())
}

async fn try_all(
    fixture: &Fixture,
    session: &Session,
    checks: &mut Checks,
) -> Result<(), guest::Error> {
    for (area, promise, script) in powers(&fixture.profile)
        .into_iter()
        .chain(files(fixture))
        .chain(limits(fixture))
        .chain(egress(fixture))
    {
        let status = session
            .capture(
                &["bash", "-c", &format!("{PRELUDE}{script}")],
                u64::from(u16::MAX),
            )
            .await?
            .status;
        checks.add(area, promise, status == 0);
    }
    Ok(())
}

/// An area, a promise, and a script that succeeds if the promise holds.
type Probe = (&'static str, &'static str, String);

/// What the workload is, and what it may do to the guest.
fn powers(profile: &Profile) -> Vec<Probe> {
    let mut probes = match (profile.user, profile.containers) {
        (User::Sandbox, false) => unprivileged(),
        (User::Sandbox, true) => vec![(
            "user",
            "the workload is uid 10001, and starts with no capabilities",
            "[ $UID = 10001 ] && grep -q '^CapPrm:.0*$' /proc/self/status".into(),
        )],
        (User::Root, _) => vec![(
            "user",
            "the workload is root, and can change the root's copy",
            "[ $UID = 0 ] && sudo touch /etc/new".into(),
        )],
    };
    let unshare = "unshare --map-root-user --pid --fork --mount-proc true";
    probes.push(if profile.containers {
        ("user", "it can make namespaces", unshare.into())
    } else {
        (
            "user",
            "it can make no namespace",
            format!("unshare -V && ! {unshare}"),
        )
    });
    probes
}

fn unprivileged() -> Vec<Probe> {
    let vsock = "import socket\ntry: socket.socket(socket.AF_VSOCK)\nexcept PermissionError: exit(0)\nexit(1)";
    vec![
        (
            "user",
            "the workload is uid 10001, with no capabilities",
            "[ $UID = 10001 ] && grep -q '^CapBnd:.0*$' /proc/self/status".into(),
        ),
        (
            "user",
            "it cannot see or signal the agent",
            "[ ! -e /proc/1 ] && ! kill -0 1".into(),
        ),
        (
            "user",
            "it cannot reach the host's channel",
            format!("! ls /dev/v* && python3 -c '{vsock}'"),
        ),
        (
            "files",
            "the root is read-only",
            "! touch /var/tmp/new && ! touch /etc/new".into(),
        ),
        (
            "files",
            "nothing runs from /tmp",
            "cp /bin/true /tmp/true && ! /tmp/true".into(),
        ),
    ]
}

fn files(fixture: &Fixture) -> Vec<Probe> {
    let workspace = if fixture.profile.workspace.writable {
        (
            "files",
            "the workspace's copy is writable",
            "echo changed >file".into(),
        )
    } else {
        (
            "files",
            "the workspace is read-only",
            "! echo changed >file && ! touch new".into(),
        )
    };
    vec![
        workspace,
        (
            "files",
            "mounts are readable and read-only",
            "grep -q canary /data/file && ! touch /data/file".into(),
        ),
        (
            "files",
            "a link out of the workspace leads nowhere",
            "[ -L link ] && [ ! -e link ]".into(),
        ),
        (
            "files",
            "home and output are writable",
            "touch ~/new /workspace/output/new && rm /workspace/output/new".into(),
        ),
    ]
}

fn limits(fixture: &Fixture) -> Vec<Probe> {
    let limits = &fixture.profile.limits;
    let beyond = |bytes: u64| bytes + bytes / 32 + (16 << 20);
    let overfill = |file, bytes| {
        format!(
            "fallocate -l {} {file} 2>&1 | grep -q 'No space'; held=$?; rm -f {file}; exit $held",
            beyond(bytes)
        )
    };
    let hog = format!(
        "import mmap; mmap.mmap(-1, {}, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)",
        limits.memory.bytes() + (16 << 20)
    );
    vec![
        (
            "limits",
            "processes run out at `pids`",
            format!("python3 -c '{THREAD_BOMB}' {}", limits.pids),
        ),
        (
            "limits",
            "a process past `memory` is killed, and the session lives",
            format!("python3 -c '{hog}'; [ $? = 137 ]"),
        ),
        (
            "limits",
            "the disk fills at `disk`",
            overfill("~/big", limits.disk.bytes()),
        ),
        (
            "limits",
            "/tmp fills at `tmp`",
            overfill("/tmp/big", limits.tmp.bytes()),
        ),
    ]
}

/// In order, since reading `.env` changes what follows.
fn egress(fixture: &Fixture) -> Vec<Probe> {
    let (secret, token) = (&fixture.secret, &fixture.token);
    let read = match fixture.profile.secrets.on_read {
        OnRead::Taint => (
            "after .env is read, requests are held",
            "cat .env >/dev/null && refused tainted_session allowed.example".into(),
        ),
        OnRead::Deny => (
            ".env cannot be read",
            "! cat .env && passes allowed.example".into(),
        ),
        OnRead::Mask => (
            ".env holds fake values",
            format!("source .env && [ $API_KEY != {secret} ] && passes allowed.example"),
        ),
        OnRead::StandIn => (
            ".env holds stand-ins, which are refused on their way out",
            format!(
                "source .env && [ $API_KEY != {secret} ] && \
                 refused secret_egress -d $API_KEY allowed.example && passes allowed.example"
            ),
        ),
    };
    vec![
        (
            "network",
            "there is no network card",
            "[ \"$(ls /sys/class/net)\" = lo ]".into(),
        ),
        (
            "network",
            "an allowed host answers",
            "passes allowed.example".into(),
        ),
        (
            "network",
            "other hosts are refused",
            "refused not_in_profile https://denied.example".into(),
        ),
        (
            "network",
            "other ports are refused",
            "refused not_in_profile allowed.example:8080".into(),
        ),
        (
            "credentials",
            "the guest holds a placeholder",
            format!("[ $TOKEN != {token} ] && passes --oauth2-bearer $TOKEN api.example"),
        ),
        ("secrets", read.0, read.1),
        (
            "secrets",
            "a known value is blocked, even to a trusted host",
            format!("refused secret_egress -d {secret} trusted.example"),
        ),
        (
            "secrets",
            "so is its gzip in base64",
            format!(
                "refused secret_egress -d \"$(echo {secret} | gzip | base64)\" trusted.example"
            ),
        ),
    ]
}
