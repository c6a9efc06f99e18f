//! QMP: QEMU's commands, replies and events, as lines of JSON.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const MAX_MESSAGE_BYTES: u64 = 64 << 10;

pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub async fn execute(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        tracing::debug!(command, "calling QEMU");
        let request = json!({ "execute": command, "arguments": arguments }).to_string();
        self.0.write_all(request.as_bytes()).await?;
        self.await_message(is_success).await
    }

    /// Passes QEMU a descriptor, which later commands know as `name`.
    pub async fn give_descriptor(&mut self, name: &str, descriptor: OwnedFd) -> io::Result<()> {
        tracing::debug!(command = "getfd", "calling QEMU");
        let request = json!({ "execute": "getfd", "arguments": { "fdname": name } }).to_string();
        let data = [IoSlice::new(request.as_bytes())];
        let rights = [ControlMessage::ScmRights(&[descriptor.as_raw_fd()])];
        let socket = self.0.get_ref().as_raw_fd();
        sendmsg::<()>(socket, &data, &rights, MsgFlags::empty(), None)?;
        self.await_message(is_success).await
    }

    /// Opens the dialogue. To QEMU, both saving and restoring are migrations.
    pub async fn prepare_migration(&mut self) -> io::Result<()> {
        self.execute("qmp_capabilities", json!({})).await?;
        let capabilities = json!({ "capabilities": [
            // The memory stays in its file, and is no part of the stream.
            { "capability": "x-ignore-shared", "state": true },
            // QEMU says when it has finished.
            { "capability": "events", "state": true },
        ] });
        self.execute("migrate-set-capabilities", capabilities).await
    }

    pub async fn await_migration(&mut self) -> io::Result<()> {
        tracing::debug!("waiting for QEMU's migration");
        self.await_message(is_completed_migration).await
    }

    /// Passes over other messages, unless they report a failure.
    async fn await_message(&mut self, is_wanted: fn(&Value) -> bool) -> io::Result<()> {
        loop {
            let message = self.next_message().await?;
            if is_wanted(&message) {
                return Ok(());
            }
            if is_failure(&message) {
                return Err(io::Error::other(format!("QEMU answered {message}")));
            }
        }
    }

    async fn next_message(&mut self) -> io::Result<Value> {
        let mut line = String::new();
        let mut bounded = (&mut self.0).take(MAX_MESSAGE_BYTES);
        if bounded.read_line(&mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(serde_json::from_str(&line)?)
    }
}

fn is_success(message: &Value) -> bool {
    message.get("return").is_some()
}

fn is_completed_migration(message: &Value) -> bool {
    message["event"] == "MIGRATION" && message["data"]["status"] == "completed"
}

fn is_failure(message: &Value) -> bool {
    message.get("error").is_some() || message["data"]["status"] == "failed"
}
