//! The guest agent's binary, and its greeting.

use std::io;

use doberman_protocol::READY;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

pub const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));
pub const AGENT_SHA256: &str = env!("DOBERMAN_AGENT_SHA256");

pub async fn await_greeting(channel: &mut UnixStream) -> io::Result<()> {
    let mut greeting = [0; READY.len()];
    channel
        .read_exact(&mut greeting)
        .await
        .map_err(|_| io::Error::other("the VMM closed the channel"))?;
    if greeting == READY {
        Ok(())
    } else {
        Err(io::Error::other("its greeting is not the agent's"))
    }
}
