//! A command in the guest.

use doberman_protocol::Stream;

/// The streams of a running command.
pub struct Job {
    /// `JobCommand`s out, `JobEvent`s in.
    pub control: Stream,
    pub stdin: Stream,
    pub stdout: Stream,
    pub stderr: Stream,
}
