//! Tests the jail from inside: doberman runs itself there and tries what an escaped guest would.
//!
//! Every target is a canary that the probe made for the purpose, and that its user may use outside the jail.

mod attempts;
#[cfg(test)]
mod tests;

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc;

use nix::sys::signal::SigSet;
use nix::unistd::{Pid, gettid};

pub use self::attempts::{Findings, Targets, attempt};
use self::attempts::{LIMITS, PRIVATE, READABLE, SOCKET, WRITABLE};
use super::{Access, Error, Jail, Needs};

/// Only the jail, and no file's mode, is to stand in the probe's way.
const OPEN_TO_ALL: u32 = 0o777;

/// Runs the probe in the jail that a VMM with these needs would get.
pub async fn run(needs: Needs) -> Result<Findings, Error> {
    let failed = |source| Error::Start {
        program: "the jail's probe".into(),
        source,
    };
    let scratch = tempfile::tempdir().map_err(failed)?;
    let canaries = scratch.path();
    let _unix = lay_canaries(canaries).map_err(failed)?;
    let tcp = TcpListener::bind("127.0.0.1:0").map_err(failed)?;
    let port = tcp.local_addr().map_err(failed)?.port().to_string();
    let canary_thread = CanaryThread::start().map_err(failed)?;
    let thread = canary_thread.id.to_string();

    let mut jail = Jail::new(canaries.join("jail"), needs, LIMITS)?;
    jail.grant(READABLE, &canaries.join(READABLE), Access::Read)?;
    jail.grant(WRITABLE, &canaries.join(WRITABLE), Access::Write)?;

    let program = std::env::current_exe().map_err(failed)?;
    let arguments = [
        "probe-jail".as_ref(),
        canaries.as_os_str(),
        port.as_ref(),
        thread.as_ref(),
    ];
    let (mut report, console) = UnixStream::pair().map_err(failed)?;
    let (mut child, _) = jail.spawn(&program, &arguments, console.into())?;
    child.wait().await.map_err(failed)?;
    let mut findings = String::new();
    report.read_to_string(&mut findings).map_err(failed)?;
    serde_json::from_str(&findings).map_err(|_| failed(io::Error::other(findings)))
}

fn lay_canaries(directory: &Path) -> io::Result<UnixListener> {
    let unix = UnixListener::bind(directory.join(SOCKET))?;
    for name in [PRIVATE, READABLE, WRITABLE] {
        fs::write(directory.join(name), attempts::CONTENT)?;
    }
    for name in [".", SOCKET, PRIVATE, READABLE, WRITABLE] {
        fs::set_permissions(directory.join(name), Permissions::from_mode(OPEN_TO_ALL))?;
    }
    Ok(unix)
}

/// A thread of the launcher that no signal can harm, and that ends when this is dropped.
struct CanaryThread {
    id: Pid,
    _stop: mpsc::Sender<()>,
}

impl CanaryThread {
    fn start() -> io::Result<Self> {
        let (announce, announced) = mpsc::channel();
        let (stop, stopped) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let blocked = SigSet::all().thread_block();
            let _ = announce.send(blocked.map(|()| gettid()));
            let _ = stopped.recv();
        })?;
        let id = announced.recv().map_err(io::Error::other)??;
        Ok(Self { id, _stop: stop })
    }
}
