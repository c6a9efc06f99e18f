//! Messages between the host and the guest agent, and the channel that carries them.
//!
//! A booted agent writes [`READY`] and waits for [`GO`]; snapshots are taken in that wait, before any
//! session data exists. After `GO` the byte stream carries HTTP/2, with the agent as the client.
//! Every stream starts with an [`Open`] that says what it is for.
//!
//! The host treats all that it receives as hostile, so each message and queue has a limit here.

mod base64;
mod channel;
pub mod export;
mod framing;
mod inbox;
mod messages;
mod stream;

pub use channel::{Acceptor, MAX_STREAMS, Opener};
pub use framing::{Error, MAX_COMMAND, MAX_REPORT, receive, receive_within, send};
pub use messages::*;
pub use stream::Stream;

/// The agent has booted and holds nothing of any session.
pub const READY: [u8; 8] = *b"doberman";
/// The host's answer to [`READY`].
pub const GO: u8 = b'!';
/// The vsock port on which the agent waits for the host.
pub const VSOCK_PORT: u32 = 1;

/// The workload's user and group id.
pub const WORKLOAD_ID: u32 = 10001;
pub const HOME: &str = "/home/sandbox";
pub const SOURCE: &str = "/workspace/source";
pub const OUTPUT: &str = "/workspace/output";
/// The system's authorities. Every connection ends at the gate, so the session's is the only one needed.
pub const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// A copy that outlasts an update of the image's own certificates, while an image is being built.
pub const CERTIFICATE: &str = "/run/doberman/ca.pem";

/// The workspace as it entered, read-only. It is there only for Git LFS, whose objects link into it.
pub const ORIGINAL: &str = "/run/doberman/original";
/// A shell script that stands in for git-lfs as git's filter.
pub const LFS_FILTER: &str = "/run/doberman/lfs";
/// Only [`Runner::Saving`] may enter it. It holds the workspace again as `source`, and for each of git's
/// object formats a git directory of that name, which has none of the workspace's settings.
pub const SAVING: &str = "/run/doberman/saving";

/// The directories that the host makes on the scratch disk, all owned by the workload.
pub const SCRATCH_DIRECTORIES: [&str; 6] =
    ["upper", "work", "output", "home", "home/.tmp", "home-work"];
/// Holds the workload's `PATH` again, for login shells, which set their own.
pub const PATH_COPY: &str = "DOBERMAN_PATH";
/// The directories that the host makes on a kept home's disk, both owned by the workload. They are a stored format.
pub const KEPT_HOME_DIRECTORIES: [&str; 2] = ["home", "work"];
pub const MAX_LISTED_PROCESSES: usize = 4096;
/// The step that the agent names when it fails for a fault of the kept home.
pub const OPENING_KEPT_HOME: &str = "open the kept home";
/// What a guest with containers mounts in each of them. It holds `ca.pem`, `java` and `env`, a list of variables.
pub const CONTAINER_TRUST: &str = "/run/doberman/trust";
/// Where a container sees that. Its `/dev` is in memory, so no trace of this ends up in an image that is being built.
pub const TRUST_IN_CONTAINER: &str = "/dev/doberman";
pub const PODMAN_SOCKET: &str = "/run/podman/podman.sock";
