//! Starts an engine when a client first calls its socket, so that it may be installed during the session, and a
//! session that never uses it does not wait for it.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use doberman_protocol::{CERTIFICATE, JobEvent, PODMAN_SOCKET, WORKLOAD_ID};

use crate::error::{Context, Result};
use crate::spawner::Spawner;
use crate::sys::{self, Role};
use crate::tree::{Tree, make_directory};

const SCRIPT: &str = include_str!("engine.sh");
const NOT_INSTALLED: u8 = 127;
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Each socket, with the engines that can serve it. Podman speaks Docker's protocol too.
const SOCKETS: [(&str, &[&str]); 2] = [
    ("/var/run/docker.sock", &["dockerd", "podman"]),
    (PODMAN_SOCKET, &["podman"]),
];
/// How long a client that is turned away may take to ask.
const CLIENT_PATIENCE: Duration = Duration::from_secs(1);

pub fn listen(root: &Path, spawner: &Arc<Spawner>) -> Result<()> {
    let root = Tree::at(root);
    root.directory("var/log")?;
    for (socket, engines) in SOCKETS {
        let path = root.resolve(socket)?;
        make_directory(path.parent().unwrap_or(&path))?;
        let listener = bind(&path).context(format_args!("listen on {socket}"))?;
        tokio::spawn(serve(listener, engines, Arc::clone(spawner)));
    }
    Ok(())
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    let listener = UnixListener::bind(path)?;
    listener.set_nonblocking(true)?;
    chown(path, Some(0), Some(WORKLOAD_ID))?;
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    Ok(listener)
}

async fn serve(listener: UnixListener, engines: &[&str], spawner: Arc<Spawner>) -> io::Result<()> {
    loop {
        // Registered anew each time, so that calls which the engine took do not count.
        drop(
            sys::register(listener.try_clone()?.into())?
                .readable()
                .await?,
        );
        let why = match run(listener.try_clone()?.into(), engines, &spawner).await {
            Ok(NOT_INSTALLED) => {
                "the image has no container engine; install Debian's docker.io or podman"
            }
            Ok(_) => "the container engine has ended; /var/log/container-engine.log says why",
            Err(_) => "the container engine cannot be started",
        };
        listener.set_nonblocking(true)?;
        while let Ok((client, _)) = listener.accept() {
            std::thread::spawn(move || turn_away(client, why));
        }
    }
}

/// Returns the engine's status once it has ended.
async fn run(socket: OwnedFd, engines: &[&str], spawner: &Spawner) -> io::Result<u8> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", SCRIPT, "engine"]).args(engines);
    command.env_clear().stdin(socket);
    command.envs([
        ("PATH", PATH),
        ("HOME", "/root"),
        ("SSL_CERT_FILE", CERTIFICATE),
    ]);
    let mut engine = spawner.spawn(command, "/".as_ref(), Role::Engine).await?;
    while let Some(event) = engine.events.recv().await {
        if let JobEvent::Exited(status) = event {
            return Ok(status);
        }
    }
    Err(io::ErrorKind::BrokenPipe.into())
}

/// Answers as an engine would, so that the client shows the reason.
fn turn_away(mut client: UnixStream, why: &str) -> io::Result<()> {
    client.set_read_timeout(Some(CLIENT_PATIENCE))?;
    let _request = client.read(&mut [0; 4096])?;
    let body = format!("{{\"message\":\"doberman: {why}\"}}");
    let head =
        "HTTP/1.1 500 Internal Server Error\r\nContent-Type: application/json\r\nConnection: close";
    write!(
        client,
        "{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}
