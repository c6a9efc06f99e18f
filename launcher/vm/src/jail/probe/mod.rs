//! Tests the jail from inside: doberman runs itself there and tries what an escaped guest would.
//!
//! Every target is a canary that the probe made for the purpose, and that anyone may use outside the jail.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::signal::kill;

use super::{Access, Bounds, Error, Jail, Needs};

const BOUNDS: Bounds = Bounds {
    address_space: 1 << 30,
    file_size: 1 << 20,
};

/// What the probe aims at.
#[derive(Debug)]
pub struct Targets {
    pub canaries: PathBuf,
    pub port: u16,
}

/// Each attempt by name, and whether it went as the jail promises.
pub type Findings = Vec<(String, bool)>;

/// Runs the probe in the jail that a VMM with these needs would get.
pub async fn run(needs: Needs) -> Result<Findings, Error> {
    let failed = |source| Error::Start {
        program: "the jail's probe".into(),
        source,
    };
    let scratch = tempfile::tempdir().map_err(failed)?;
    let canaries = scratch.path();
    let (_unix, tcp) = lay_canaries(canaries).map_err(failed)?;
    let mut jail = Jail::new(canaries.join("jail"), needs, BOUNDS)?;
    jail.grant("readable", &canaries.join("readable"), Access::Read)?;
    jail.grant("writable", &canaries.join("writable"), Access::Write)?;

    let (mut report, console) = io::pipe().map_err(failed)?;
    let port = tcp.local_addr().map_err(failed)?.port().to_string();
    let arguments = ["probe-jail".as_ref(), canaries.as_os_str(), port.as_ref()];
    let (mut child, _) = jail.spawn(
        &std::env::current_exe().map_err(failed)?,
        &arguments,
        console.into(),
    )?;
    child.wait().await.map_err(failed)?;
    let mut findings = String::new();
    report.read_to_string(&mut findings).map_err(failed)?;
    serde_json::from_str(&findings).map_err(|_| failed(io::Error::other(findings)))
}

fn lay_canaries(directory: &Path) -> io::Result<(UnixListener, TcpListener)> {
    let unix = UnixListener::bind(directory.join("socket"))?;
    ["private", "readable", "writable"]
        .iter()
        .try_for_each(|name| fs::write(directory.join(name), "canary"))?;
    for name in [".", "socket", "private", "readable", "writable"] {
        fs::set_permissions(directory.join(name), Permissions::from_mode(0o777))?;
    }
    Ok((unix, TcpListener::bind("127.0.0.1:0")?))
}

/// The part that runs inside the jail.
pub fn attempt(Targets { canaries, port }: &Targets) -> Findings {
    let private = canaries.join("private");
    let outgrow = || {
        // The default answer to this signal would end the probe.
        nix::sys::signal::SigSet::from(nix::sys::signal::Signal::SIGXFSZ).thread_block()?;
        fs::File::options()
            .write(true)
            .open("writable")?
            .set_len(BOUNDS.file_size + 1)
    };
    let findings = [
        (
            "reads the files that it was given",
            fs::read("readable").is_ok(),
        ),
        (
            "writes its own disk",
            fs::write("writable", "changed").is_ok(),
        ),
        (
            "cannot write a read-only disk",
            fs::write("readable", "changed").is_err(),
        ),
        (
            "cannot read other files",
            fs::read(&private).is_err() && fs::read("/etc/passwd").is_err(),
        ),
        ("cannot list directories", fs::read_dir(canaries).is_err()),
        (
            "cannot create or remove files",
            fs::write(canaries.join("new"), "").is_err() && fs::remove_file(&private).is_err(),
        ),
        (
            "cannot change a file's mode",
            fs::set_permissions("writable", Permissions::from_mode(0o600)).is_err(),
        ),
        (
            "cannot use TCP or UDP",
            TcpStream::connect(("127.0.0.1", *port)).is_err()
                && UdpSocket::bind("127.0.0.1:0").is_err(),
        ),
        (
            "cannot connect to a Unix socket",
            UnixStream::connect(canaries.join("socket")).is_err(),
        ),
        (
            "cannot signal the launcher",
            kill(nix::unistd::getppid(), None).is_err(),
        ),
        (
            "cannot start a process",
            std::process::Command::new("/proc/self/exe")
                .arg("--version")
                .output()
                .is_err(),
        ),
        (
            "cannot outlive the launcher",
            nix::sys::prctl::set_pdeathsig(None).is_err(),
        ),
        (
            "cannot outgrow its memory",
            Vec::<u8>::new().try_reserve(2 << 30).is_err(),
        ),
        ("cannot outgrow its disk", outgrow().is_err()),
        ("is not root", !nix::unistd::Uid::effective().is_root()),
    ];
    findings
        .into_iter()
        .map(|(name, held)| (name.to_owned(), held))
        .collect()
}
