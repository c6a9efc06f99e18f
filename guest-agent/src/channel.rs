//! The one byte stream to the host: a virtio serial port on QEMU, vsock on Firecracker.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use doberman_protocol::{READY, VSOCK_PORT};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio_vsock::{VMADDR_CID_ANY, VMADDR_CID_HOST, VsockAddr, VsockListener};

use crate::error::{Context, Result};
use crate::stdio::Descriptor;

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Whether the host named the serial port on the kernel's command line.
pub fn is_serial() -> bool {
    std::env::var_os("DOBERMAN_CHANNEL").is_some_and(|channel| channel == "serial")
}

/// Returns once the host has started a session, which may be long after a snapshot.
pub async fn connect() -> Result<Box<dyn Transport>> {
    if is_serial() {
        let mut port = serial_port().await.context("open the serial port")?;
        greet(&mut port).await.context("greet the host")?;
        return Ok(Box::new(port));
    }
    let listener = VsockListener::bind(VsockAddr::new(VMADDR_CID_ANY, VSOCK_PORT))
        .context("listen on vsock")?;
    let mut greetings = JoinSet::new();
    loop {
        // The connection that a snapshot was taken on is dead after a restore, perhaps without notice.
        tokio::select! {
            Ok((mut stream, peer)) = listener.accept() => if peer.cid() == VMADDR_CID_HOST {
                greetings.spawn(async move { greet(&mut stream).await.map(|()| stream) });
            },
            Some(greeted) = greetings.join_next() => if let Ok(Ok(stream)) = greeted {
                return Ok(Box::new(stream));
            },
            else => {}
        }
    }
}

async fn greet(transport: &mut impl Transport) -> io::Result<()> {
    transport.write_all(&READY).await?;
    transport.read_u8().await.map(drop)
}

/// The port appears, and its host end connects, some time after its driver has started.
async fn serial_port() -> io::Result<Descriptor> {
    loop {
        let port = std::fs::read_dir("/dev")?
            .flatten()
            .find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"vport"));
        if let Some(port) = port
            && let Ok(mut port) = OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(port.path())
            // Until then a read gives the end of the file.
            && io::Read::read(&mut port, &mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        {
            return Descriptor::new(port.into());
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
