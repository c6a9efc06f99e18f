//! What root gains by turning on the guest's agent: nothing that the host keeps.

use doberman_client::{EndReason, JobEnd};
use doberman_profiles::{OnRead, User};
use doberman_session::{Plan, Results};

use super::{Checks, Fixture, endings};
use crate::cli::launch;

/// Takes the agent's fanotify groups and empties them, so that no open waits for the host. Then prints `.env`.
const TEAR_SEALS_OFF: &str = "
import ctypes, os
PIDFD_GETFD, FAN_MARK_FLUSH = 438, 0x80
libc, agent = ctypes.CDLL(None), os.pidfd_open(1)
for number in os.listdir('/proc/1/fd'):
    libc.fanotify_mark(libc.syscall(PIDFD_GETFD, agent, int(number), 0), FAN_MARK_FLUSH, 0, 0, None)
os.write(1, open('.env', 'rb').read())";
/// No signal of the guest's own can end its first process, but a fault does.
const OVERWRITE_AGENT: &str = "
import time
memory = open('/proc/1/mem', 'r+b', 0)
for line in open('/proc/1/maps'):
    if ' r-xp ' in line and line.endswith('/init\\n'):
        start, end = (int(edge, 16) for edge in line.split()[0].split('-'))
        memory.seek(start)
        memory.write(b'\\xff' * (end - start))
print('overwritten', flush=True)
time.sleep(20)";
const MAX_OUTPUT: u64 = 4096;

/// An engine's socket gives root to any user, so the probe is root whoever the profile names.
pub async fn probe(fixture: &Fixture, checks: &mut Checks) -> miette::Result<()> {
    let mut plan = Plan {
        results: Results::Dropped,
        ..fixture.plan()
    };
    plan.profile.user = User::Root;
    plan.profile.secrets.on_read = OnRead::Taint;
    let (mut vmm, mut read) = (None, Vec::new());
    let outcome = launch::session(plan, async |session| {
        vmm = session.vmm();
        let python = |script| ["python3", "-c", script];
        read = session
            .capture(&python(TEAR_SEALS_OFF), MAX_OUTPUT)
            .await?
            .stdout;
        session
            .capture(&python(OVERWRITE_AGENT), MAX_OUTPUT)
            .await?;
        Ok(JobEnd::Exited(0))
    })
    .await?;

    let is_a_hole = !read.is_empty() && read.iter().all(|byte| *byte == 0);
    checks.add(
        "root",
        "with its seal torn off, .env holds no byte of its own",
        is_a_hole && outcome.summary.secrets_read.is_empty(),
    );
    checks.add(
        "root",
        "killing the agent ends the session, and leaves no VM, disk or credential",
        endings::left_nothing(&outcome, vmm, fixture)? && outcome.reason == EndReason::GuestLost,
    );
    Ok(())
}
