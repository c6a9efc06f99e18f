//! Copies one of a job's output streams, starring known secrets if the profile asks for that.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use doberman_secrets::{Index, Masker};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const BUFFER: usize = 64 << 10;
/// After this long without output, a prompt that ends in the middle of a word is shown.
const QUIET: Duration = Duration::from_millis(20);

pub async fn pump(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    mask: Option<Arc<Index>>,
) -> io::Result<()> {
    let mut masker = mask.map(Masker::new);
    let mut buffer = Vec::with_capacity(BUFFER);
    let mut has_flushed = false;
    loop {
        buffer.clear();
        let may_flush = !has_flushed && masker.as_ref().is_some_and(Masker::is_holding);
        let read = tokio::select! {
            read = source.read_buf(&mut buffer) => Some(read?),
            () = tokio::time::sleep(QUIET), if may_flush => None,
        };
        has_flushed = read.is_none();
        let masked = masker.as_mut().map(|masker| match read {
            None => masker.flush(),
            Some(0) => masker.finish(),
            Some(_) => masker.feed(&buffer),
        });
        sink.write_all(masked.as_ref().unwrap_or(&buffer)).await?;
        sink.flush().await?;
        if read == Some(0) {
            return sink.shutdown().await;
        }
    }
}
