//! Firecracker, driven over its API socket.
//!
//! The launcher connects to the guest, not the other way round, so that the jail can forbid `connect`.
//! Only the SDK's request models are used: its client spins when the VMM dies and ignores HTTP status.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use doberman_protocol::VSOCK_PORT;
use firecracker_rs_sdk::models::{
    ActionType, BackendType, BootSource, Drive, InstanceActionInfo, MachineConfiguration,
    MemoryBackend, SnapshotCreateParams, SnapshotLoadParams, SnapshotType, VM_STATE_PAUSED, Vsock,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::Method;
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::agent::await_greeting;
use crate::jail::Access;
use crate::machine::{DISKS, INITRD, KERNEL, LASTING_DISK, MEMORY, Origin, STATE, Size};
use crate::processor;

const API: &str = "api";
const VSOCK: &str = "vsock";
/// The lowest vsock address that is not reserved. No other guest shares this VMM.
const GUEST_CID: u32 = 3;
const MAX_REPLY_BYTES: usize = 64 << 10;
/// Firecracker announces neither that its socket is there nor that the guest listens.
const RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(20);
/// How long the first call to a restored guest may be silent before another is made.
const FIRST_PATIENCE: Duration = Duration::from_millis(20);

pub struct Firecracker {
    /// Socket paths go through this descriptor, so that no directory's name is too long for them.
    directory: File,
    size: Size,
}

impl Firecracker {
    /// The driver, and the arguments to start Firecracker with.
    pub fn prepare(directory: &Path, size: Size) -> io::Result<(Self, Vec<String>)> {
        let arguments = ["--api-sock", API, "--level", "warn"].map(str::to_owned);
        let directory = File::open(directory)?;
        Ok((Self { directory, size }, arguments.into()))
    }

    /// The channel to an agent that is waiting for its session.
    pub async fn connect(&self, origin: Origin<'_>) -> io::Result<UnixStream> {
        if matches!(origin, Origin::Snapshot(_)) {
            self.restore().await?;
            return Ok(self.reach_restored_agent().await);
        }
        self.boot(origin).await?;
        Ok(self.reach_agent().await)
    }

    /// A first diff snapshot holds every page that was ever written, and leaves the rest as holes.
    pub async fn save(&self) -> io::Result<()> {
        self.request(Method::PATCH, "/vm", &VM_STATE_PAUSED).await?;
        let snapshot = SnapshotCreateParams {
            mem_file_path: MEMORY.into(),
            snapshot_path: STATE.into(),
            snapshot_type: Some(SnapshotType::Diff),
            version: None,
        };
        self.put("/snapshot/create", &snapshot).await
    }

    async fn boot(&self, origin: Origin<'_>) -> io::Result<()> {
        let machine = MachineConfiguration {
            cpu_template: None,
            smt: None,
            mem_size_mib: self.size.mebibytes.try_into().map_err(io::Error::other)?,
            track_dirty_pages: Some(matches!(origin, Origin::BootToSave(_))),
            vcpu_count: self.size.cpus.try_into().map_err(io::Error::other)?,
            huge_pages: None,
        };
        self.put("/machine-config", &machine).await?;

        let devices = processor::FIRECRACKER_KERNEL_ARGUMENTS;
        let source = BootSource {
            boot_args: Some(format!("{} {devices}", origin.kernel_arguments())),
            initrd_path: Some(INITRD.into()),
            kernel_image_path: KERNEL.into(),
        };
        self.put("/boot-source", &source).await?;

        for (name, access) in DISKS {
            self.put(&format!("/drives/{name}"), &drive(name, access)?)
                .await?;
        }
        let vsock = Vsock {
            guest_cid: GUEST_CID,
            uds_path: VSOCK.into(),
            vsock_id: None,
        };
        self.put("/vsock", &vsock).await?;

        let start = InstanceActionInfo {
            action_type: ActionType::InstanceStart,
        };
        self.put("/actions", &start).await
    }

    async fn restore(&self) -> io::Result<()> {
        let snapshot = SnapshotLoadParams {
            enable_diff_snapshots: None,
            mem_file_path: None,
            mem_backend: Some(MemoryBackend {
                backend_type: BackendType::File,
                backend_path: MEMORY.into(),
            }),
            resume_vm: Some(true),
            snapshot_path: STATE.into(),
        };
        self.put("/snapshot/load", &snapshot).await
    }

    /// A restored guest resets its connections. Older releases let a call through just before that, and
    /// it then stays silent for ever. A slow call cannot be told from such a one, so it is kept.
    async fn reach_restored_agent(&self) -> UnixStream {
        let mut calls = FuturesUnordered::new();
        let mut patience = FIRST_PATIENCE;
        loop {
            calls.push(self.reach_agent());
            if let Ok(Some(channel)) = tokio::time::timeout(patience, calls.next()).await {
                return channel;
            }
            patience *= 2;
        }
    }

    /// Calls until the agent listens.
    async fn reach_agent(&self) -> UnixStream {
        tracing::debug!("calling the agent");
        let mut pause = RETRY;
        loop {
            if let Ok(channel) = self.call_agent().await {
                return channel;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RETRY);
        }
    }

    async fn call_agent(&self) -> io::Result<UnixStream> {
        let mut channel = self.socket(VSOCK).await?;
        let request = format!("CONNECT {VSOCK_PORT}\n");
        channel.write_all(request.as_bytes()).await?;
        // "OK <port>"; a refusal closes the socket.
        while channel.read_u8().await? != b'\n' {}
        await_greeting(&mut channel).await?;
        Ok(channel)
    }

    async fn put(&self, path: &str, body: &impl Serialize) -> io::Result<()> {
        self.request(Method::PUT, path, body).await
    }

    async fn request(&self, method: Method, path: &str, body: &impl Serialize) -> io::Result<()> {
        tracing::debug!(%method, path, "calling Firecracker");
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", "application/json")
            .body(without_nulls(body)?)
            .map_err(io::Error::other)?;

        let socket = TokioIo::new(self.socket(API).await?);
        let (mut sender, connection) = http1::handshake(socket).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await;
        let response = response.map_err(io::Error::other)?;
        if response.status().is_success() {
            return Ok(());
        }

        let reply = Limited::new(response.into_body(), MAX_REPLY_BYTES);
        let reply = reply.collect().await.map_err(io::Error::other)?.to_bytes();
        let reply = String::from_utf8_lossy(&reply);
        Err(io::Error::other(format!(
            "Firecracker refused {path}: {reply}"
        )))
    }

    /// Waits until Firecracker listens at `name`. Its jail lets it make no link there.
    async fn socket(&self, name: &str) -> io::Result<UnixStream> {
        use io::ErrorKind::{ConnectionRefused, NotFound};
        let path = format!("/proc/self/fd/{}/{name}", self.directory.as_raw_fd());
        loop {
            match UnixStream::connect(&path).await {
                Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => {
                    tokio::time::sleep(RETRY).await;
                }
                connected => return connected,
            }
        }
    }
}

fn drive(name: &str, access: Access) -> io::Result<serde_json::Value> {
    let mut drive = serde_json::to_value(Drive {
        drive_id: name.to_owned(),
        partuuid: None,
        is_root_device: false,
        cache_type: None,
        is_read_only: access == Access::Read,
        path_on_host: name.into(),
        rate_limiter: None,
        io_engine: None,
        socket: None,
    })?;
    if name == LASTING_DISK {
        // The SDK's own type for this misspells it.
        drive["cache_type"] = "Writeback".into();
    }
    Ok(drive)
}

/// Firecracker refuses fields that it does not know, even empty ones.
fn without_nulls(body: &impl Serialize) -> io::Result<String> {
    let mut body = serde_json::to_value(body)?;
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    Ok(body.to_string())
}
