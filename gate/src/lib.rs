//! The egress gate: routing, taint, credentials and the log.
//!
//! The gate knows no VM. It serves byte streams, each of them hostile, and is told when a secret
//! is read. Start at [`Gate`].
//!
//! | Module | Job |
//! |---|---|
//! | `policy` | Rules and taint as plain values: no socket, no clock |
//! | `api` | What a model call may ask of its provider, also as plain values |
//! | `git` | Git's and Git LFS's protocols, likewise |
//! | `judge` | Turns policy into logged verdicts, and alone makes a `Permit` |
//! | `proxy` | Speaks to the guest, and scans what it sends |
//! | `tool_result` | Redacts what an MCP tool returns to a model |
//! | `upstream` | Resolves and dials, given a `Permit` |
//! | `credentials` | Swaps real values in, and scrubs their echoes |
//! | `memory` | One budget for all that a guest can make the gate hold |
//! | `socket` | Charges the libraries' buffers to that budget |
//! | `payload` | The bodies that the gate sends |

#![forbid(unsafe_code)]

mod api;
mod authority;
mod credentials;
mod crypto;
mod gate;
mod git;
mod judge;
mod memory;
mod payload;
mod policy;
mod proxy;
mod socket;
mod tool_result;
mod upstream;

pub use credentials::{CredentialValue, MAX_VALUE_BYTES};
pub use gate::{Config, Gate, StartError};
pub use judge::{KeptTaint, TaintKeeper};
pub use memory::on_memory_freed;
pub use policy::AnswerError;
pub use policy::address::is_public;
pub use proxy::GuestPort;
pub use tool_result::Withheld;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
