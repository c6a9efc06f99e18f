//! What a session leaves behind when it expires or is cancelled: nothing.

use std::time::Duration;

use doberman_client::Outcome;
use doberman_host::Dirs;
use doberman_profiles::TimeLimit;
use doberman_protocol::Wiring;
use doberman_session::Plan;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Checks, Fixture};
use crate::cli::launch;

const SHORT: TimeLimit = TimeLimit::new(Duration::from_secs(1));
/// A workload that does its best to stay.
const STUBBORN: [&str; 3] = ["bash", "-c", "trap '' INT TERM; sleep 1000"];
const LATE_REQUEST: &str =
    "sleep 1.5; curl -s -o /dev/null -w '%{http_code}' --oauth2-bearer $TOKEN api.example";
const TIMED_OUT: u8 = 124;
const TERMINATED: u8 = 143;

pub async fn probe(fixture: &Fixture, checks: &mut Checks) -> miette::Result<()> {
    let mut plan = fixture.plan();
    plan.profile.limits.timeout = SHORT;
    let holds = ends_cleanly(plan, None, TIMED_OUT, fixture).await?;
    checks.add(
        "lifecycle",
        "a timeout leaves no VM, disk or credential",
        holds,
    );

    let holds = ends_cleanly(fixture.plan(), Some(Signal::SIGTERM), TERMINATED, fixture).await?;
    checks.add("lifecycle", "so does a cancellation", holds);

    let holds = expires(fixture).await?;
    checks.add(
        "credentials",
        "after its `ttl` it is revoked and no longer sent",
        holds,
    );
    Ok(())
}

/// `signal` is sent to this process once the workload has started.
async fn ends_cleanly(
    plan: Plan,
    signal: Option<Signal>,
    status: u8,
    fixture: &Fixture,
) -> miette::Result<bool> {
    let plan = Plan {
        argv: STUBBORN.map(Into::into).into(),
        ..plan
    };
    let mut vmm = None;
    let outcome = launch::session(plan, async |session| {
        vmm = session.vmm();
        let _job = session.start_foreground(Wiring::NoInput).await?;
        if let Some(signal) = signal {
            let _ = kill(Pid::this(), signal);
        }
        std::future::pending().await
    })
    .await?;
    Ok(left_nothing(&outcome, vmm, fixture)? && outcome.status == status)
}

pub fn left_nothing(
    outcome: &Outcome,
    vmm: Option<Pid>,
    fixture: &Fixture,
) -> miette::Result<bool> {
    let is_vmm_gone = vmm.is_some_and(|vmm| kill(vmm, None).is_err());
    let are_disks_gone = !Dirs::from_env()?.runs().join(&outcome.session).exists();
    let was_revoked = fixture.take_revocation();
    Ok(is_vmm_gone && are_disks_gone && was_revoked)
}

async fn expires(fixture: &Fixture) -> miette::Result<bool> {
    let mut plan = fixture.plan();
    for credential in &mut plan.profile.credentials {
        credential.ttl = Some(SHORT);
    }
    let received_before = fixture.recorder.received().len();
    let mut holds = false;
    launch::own_session(plan, async |session| {
        let answer = session.capture(&["bash", "-c", LATE_REQUEST], 16).await?;
        let was_refused =
            answer.stdout == b"403" && fixture.recorder.received().len() == received_before;
        holds = fixture.take_revocation() && was_refused;
        Ok(())
    })
    .await?;
    Ok(holds)
}
