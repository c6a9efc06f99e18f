//! This process's standard streams. They are shared with other processes, so their blocking mode is
//! left as it is, and threads do the waiting.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use doberman_protocol::Stream;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

const BUFFER: usize = 64 << 10;
const CONTROL_Z: u8 = 0x1a;
/// How often a job in the background looks whether its terminal is its own again.
const BACKGROUND_RETRY: Duration = Duration::from_millis(200);

pub struct Input {
    suspend_key: Arc<AtomicBool>,
    _forwarder: AbortOnDropHandle<io::Result<()>>,
}

impl Input {
    pub fn forward(mut stream: Stream) -> io::Result<Self> {
        let (chunks, mut queue) = mpsc::channel(1);
        let suspend_key = Arc::<AtomicBool>::default();
        let typed = suspend_key.clone();
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; BUFFER];
            while let Some(chunk) = read(&mut buffer)
                .ok()
                .and_then(|length| buffer.get(..length))
            {
                typed.store(chunk.contains(&CONTROL_Z), Ordering::Relaxed);
                if chunk.is_empty() || chunks.blocking_send(chunk.to_vec()).is_err() {
                    break;
                }
            }
        })?;
        let forwarder = tokio::spawn(async move {
            while let Some(chunk) = queue.recv().await {
                stream.write_all(&chunk).await?;
            }
            stream.shutdown().await
        });
        Ok(Self {
            suspend_key,
            _forwarder: AbortOnDropHandle::new(forwarder),
        })
    }

    /// Whether the last thing that the user typed was Ctrl-Z.
    pub fn take_suspend_key(&self) -> bool {
        self.suspend_key.swap(false, Ordering::Relaxed)
    }
}

fn read(buffer: &mut [u8]) -> nix::Result<usize> {
    let stdin = io::stdin();
    // Reading a terminal from the background would stop the whole session.
    while super::terminal::is_in_background() {
        std::thread::sleep(BACKGROUND_RETRY);
    }
    when_ready(&stdin, PollFlags::POLLIN, || {
        nix::unistd::read(&stdin, buffer)
    })
}

fn when_ready(
    descriptor: impl AsFd,
    events: PollFlags,
    mut call: impl FnMut() -> nix::Result<usize>,
) -> nix::Result<usize> {
    loop {
        match call() {
            Err(Errno::EAGAIN) => {
                _ = poll(
                    &mut [PollFd::new(descriptor.as_fd(), events)],
                    PollTimeout::NONE,
                )
            }
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

pub struct Output {
    descriptor: Arc<OwnedFd>,
    writing: Option<JoinHandle<nix::Result<usize>>>,
}

impl Output {
    pub fn of(stream: impl AsFd) -> io::Result<Self> {
        Ok(Self {
            descriptor: Arc::new(stream.as_fd().try_clone_to_owned()?),
            writing: None,
        })
    }

    pub async fn copy_from(mut self, source: impl AsyncRead + Unpin) -> io::Result<u64> {
        tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER, source), &mut self).await
    }
}

impl AsyncWrite for Output {
    /// The caller must offer the same data until this is ready, as `copy_buf` does.
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self {
            descriptor,
            writing,
        } = self.get_mut();
        let write = writing.get_or_insert_with(|| {
            let (descriptor, data) = (descriptor.clone(), data.to_vec());
            tokio::task::spawn_blocking(move || {
                when_ready(&descriptor, PollFlags::POLLOUT, || {
                    nix::unistd::write(&descriptor, &data)
                })
            })
        });
        let written = ready!(Pin::new(write).poll(context));
        *writing = None;
        Poll::Ready(Ok(written??))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
