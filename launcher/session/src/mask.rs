//! Stars known secrets in one of a job's output streams.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use doberman_client::Output;
use doberman_secrets::{Index, Masker};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

const BUFFER: usize = 64 << 10;
/// After this long without output, a prompt that ends in the middle of a word is shown.
const QUIET: Duration = Duration::from_millis(20);

/// The masked stream, and the future that feeds it.
pub fn masked(
    source: Output,
    secrets: Arc<Index>,
) -> (Output, impl Future<Output = ()> + Send + 'static) {
    let (sink, masked) = tokio::io::duplex(BUFFER);
    let feeding = async move {
        // A stream that breaks just ends; the job's own events say why.
        let _ = copy_masked(source, sink, Masker::new(secrets)).await;
    };
    (Box::new(masked), feeding)
}

async fn copy_masked(
    mut source: Output,
    mut sink: DuplexStream,
    mut masker: Masker,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    loop {
        buffer.clear();
        if masker.is_holding()
            && tokio::time::timeout(QUIET, source.read_buf(&mut buffer))
                .await
                .is_err()
        {
            sink.write_all(&masker.flush()).await?;
        }
        if buffer.is_empty() && source.read_buf(&mut buffer).await? == 0 {
            return sink.write_all(&masker.finish()).await;
        }
        sink.write_all(&masker.feed(&buffer)).await?;
    }
}
