//! What a session leaves behind when it expires or is cancelled: nothing.

use std::time::Duration;

use doberman_host::Dirs;
use doberman_profiles::TimeLimit;
use doberman_session::{Ending, Session};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Checks, Fixture};

const SHORT: TimeLimit = TimeLimit::new(Duration::from_secs(1));
/// A workload that does its best to stay.
const STUBBORN: [&str; 3] = ["bash", "-c", "trap '' INT TERM; sleep 1000"];

pub async fn probe(fixture: &Fixture, checks: &mut Checks) -> miette::Result<()> {
    let mut plan = fixture.plan();
    plan.profile.limits.timeout = SHORT;
    let session = Session::start(plan, crate::notices::printed()).await?;
    checks.add(
        "lifecycle",
        "a timeout leaves no VM, disk or credential",
        ends_cleanly(session, 124, fixture).await?,
    );

    let session = Session::start(fixture.plan(), crate::notices::printed()).await?;
    let _ = kill(Pid::this(), Signal::SIGTERM);
    checks.add(
        "lifecycle",
        "so does a cancellation",
        ends_cleanly(session, 143, fixture).await?,
    );

    let mut plan = fixture.plan();
    plan.profile
        .credentials
        .iter_mut()
        .for_each(|credential| credential.ttl = Some(SHORT));
    let session = Session::start(plan, crate::notices::printed()).await?;
    let before = fixture.witness.received().len();
    let script =
        "sleep 1.5; curl -s -o /dev/null -w '%{http_code}' --oauth2-bearer $TOKEN api.example";
    let answer = session.live.capture(&["bash", "-c", script], 16).await;
    let was_revoked = fixture.take_revocation();
    let was_refused = answer.as_ref().is_ok_and(|answer| answer.stdout == b"403")
        && fixture.witness.received().len() == before;
    session
        .finish_or_fail(answer.map_or_else(Ending::Lost, |_| Ending::Exited(0)))
        .await?;
    checks.add(
        "credentials",
        "after its `ttl` it is revoked and no longer sent",
        was_revoked && was_refused,
    );
    Ok(())
}

async fn ends_cleanly(mut session: Session, status: u8, fixture: &Fixture) -> miette::Result<bool> {
    let (live, vmm) = (session.live.clone(), session.vmm());
    let _job = live
        .job(
            STUBBORN.map(Into::into).into(),
            doberman_protocol::Wiring::NoInput,
        )
        .await;
    let ending = session.interruption().await;
    let outcome = session.finish(ending).await;
    let vmm_is_gone = vmm.is_some_and(|vmm| kill(vmm, None).is_err());
    Ok(outcome.status == status
        && vmm_is_gone
        && !Dirs::from_env()?.runs().join(&live.id).exists()
        && fixture.take_revocation())
}
