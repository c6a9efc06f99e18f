//! The byte streams beneath TLS and HTTP, on both sides of the gate.
//!
//! rustls, hyper and h2 buffer only what they have read. So the streams here reserve the most that
//! those buffers can come to hold before they let a read through.

mod backlog;
mod frame_counter;
mod metered;
mod settle;

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::backlog::{Backlog, IncomingBody, MAX_STREAMS};
pub use self::metered::{BufferSizes, Metered};
pub use self::settle::settled;

/// What a connection costs before it has read anything: its task, and hyper's first two buffers.
pub const CONNECTION_BYTES: usize = 24 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
pub type BoxedStream = Box<dyn Stream>;

/// Implements `AsyncWrite` for a wrapper whose method `write_with` is given each operation on its
/// stream. An operation returns how many bytes it wrote.
macro_rules! forward_writes {
    ($wrapper:ty) => {
        impl tokio::io::AsyncWrite for $wrapper {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.get_mut()
                    .write_with(context, |stream, context| stream.poll_write(context, bytes))
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                slices: &[io::IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().write_with(context, |stream, context| {
                    stream.poll_write_vectored(context, slices)
                })
            }

            // Otherwise hyper would copy each body into a buffer of its own, beyond the budget.
            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                let flushed = self.get_mut().write_with(context, |stream, context| {
                    stream.poll_flush(context).map_ok(|()| 0)
                });
                flushed.map_ok(drop)
            }

            fn poll_shutdown(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                let shut = self.get_mut().write_with(context, |stream, context| {
                    stream.poll_shutdown(context).map_ok(|()| 0)
                });
                shut.map_ok(drop)
            }
        }
    };
}
pub(crate) use forward_writes;
