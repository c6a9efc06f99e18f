//! Speaks to the guest. Every byte from it is hostile, and none goes on before it was scanned.
//!
//! Nothing is tunnelled: requests and frames are parsed, judged and written anew, so the host
//! receives what the gate understood and nothing else.

mod connection;
mod download;
mod exchange;
mod frames;
mod head;
mod payload;
mod redact;
mod reply;
mod scan_queue;
mod tcp;
mod upload;
mod websocket;

use std::sync::Arc;

use doberman_log::Log;
use doberman_profiles::Rule;
use doberman_secrets::Tracker;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::connection::serve;
pub use self::head::join_cookies;
pub use self::payload::Payload;
use crate::authority::Authority;
use crate::credentials::Credential;
use crate::judge::Judge;
use crate::upstream::Upstreams;

/// The largest HTTP/2 frame, on both sides.
pub const FRAME_BYTES: u32 = 64 << 10;

const MAX_CONNECTIONS: usize = 4096;
/// Requests whose response has not begun.
const MAX_REQUESTS: usize = 4096;
/// For all the bodies that are held back until their verdict.
const GATHERING_BYTES: usize = 16 << 20;
/// For all the bodies that are being redacted.
const REDACTING_BYTES: usize = 4 * redact::MAX_BODY_BYTES;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
pub type BoxedStream = Box<dyn Stream>;

/// What all of a session's connections share.
pub struct Services {
    pub rules: Vec<Rule>,
    pub log: Log,
    pub judge: Arc<Judge>,
    pub tracker: Tracker,
    pub authority: Authority,
    pub credentials: Vec<Credential>,
    pub upstreams: Upstreams,
    pub budgets: Budgets,
    pub closing: CancellationToken,
}

pub struct Budgets {
    connections: Semaphore,
    requests: Semaphore,
    gathering: Arc<Semaphore>,
    redacting: Arc<Semaphore>,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            connections: Semaphore::new(MAX_CONNECTIONS),
            requests: Semaphore::new(MAX_REQUESTS),
            gathering: Arc::new(Semaphore::new(GATHERING_BYTES)),
            redacting: Arc::new(Semaphore::new(REDACTING_BYTES)),
        }
    }
}

/// Waits for `deadline`, or forever if there is none.
async fn until(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
