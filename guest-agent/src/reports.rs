//! The queue of reports to the host. The workload never waits for it: what does not fit is counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use doberman_protocol::{Process, Report};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

const QUEUE: usize = 1 << 14;
const BATCH: usize = 256;

#[derive(Clone)]
pub struct Reports {
    queue: mpsc::Sender<Report>,
    lost: Arc<AtomicU64>,
}

pub struct Outbox {
    queue: mpsc::Receiver<Report>,
    lost: Arc<AtomicU64>,
}

pub fn queue() -> (Reports, Outbox) {
    let (sender, receiver) = mpsc::channel(QUEUE);
    let lost = Arc::<AtomicU64>::default();
    (
        Reports {
            queue: sender,
            lost: lost.clone(),
        },
        Outbox {
            queue: receiver,
            lost,
        },
    )
}

/// A process with the name that it has now.
pub fn process(pid: u32) -> Process {
    let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    Process {
        pid,
        name: String::from_utf8_lossy(name.trim_ascii_end()).into_owned(),
    }
}

impl Reports {
    /// Queues evidence, or counts it as lost.
    pub fn offer(&self, report: Report) {
        if self.queue.try_send(report).is_err() {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Queues, from a thread of its own, what must not be lost.
    pub fn send_blocking(&self, report: Report) {
        let _ = self.queue.blocking_send(report);
    }

    /// Queues an answer that the host is waiting for.
    pub async fn send(&self, report: Report) {
        let _ = self.queue.send(report).await;
    }
}

impl Outbox {
    /// Writes reports in batches until the stream breaks.
    pub async fn deliver(
        mut self,
        mut stream: impl AsyncWrite + Unpin,
    ) -> Result<(), doberman_protocol::Error> {
        let (mut batch, mut bytes) = (Vec::new(), Vec::new());
        while self.queue.recv_many(&mut batch, BATCH).await > 0 {
            let lost = Some(self.lost.swap(0, Ordering::Relaxed))
                .filter(|lost| *lost > 0)
                .map(Report::Lost);
            for report in lost.into_iter().chain(batch.drain(..)) {
                doberman_protocol::send(&mut bytes, &report).await?;
            }
            stream.write_all(&bytes).await?;
            bytes.clear();
        }
        Ok(())
    }
}
