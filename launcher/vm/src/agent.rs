//! The guest agent's binary, and its greeting.

use std::io;

use doberman_protocol::READY;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

pub const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));
pub const AGENT_SHA256: &str = env!("DOBERMAN_AGENT_SHA256");

/// The only proof that a guest has started.
pub async fn await_greeting(channel: &mut UnixStream) -> io::Result<()> {
    tracing::debug!("waiting for the agent's greeting");
    let mut greeting = [0; READY.len()];
    if channel.read_exact(&mut greeting).await.is_err() {
        return Err(io::Error::other("the VMM closed the channel"));
    }
    if greeting != READY {
        tracing::debug!("refused a greeting that is not the agent's");
        return Err(io::Error::other("its greeting is not the agent's"));
    }
    tracing::debug!("the agent has greeted");
    Ok(())
}
