//! The egress gate: routing, taint, credentials and the log.
//!
//! The gate knows no VM. It serves byte streams, each of them hostile, and is told when a secret
//! is read. Start at [`Gate`].
//!
//! | Module | Job |
//! |---|---|
//! | `policy` | Rules and taint as plain values: no socket, no clock |
//! | `judge` | Turns policy into logged verdicts, and alone makes a `Permit` |
//! | `proxy` | Speaks to the guest, and scans what it sends |
//! | `upstream` | Resolves and dials, given a `Permit` |
//! | `credentials` | Swaps real values in, and scrubs their echoes |

#![forbid(unsafe_code)]

mod authority;
mod credentials;
mod gate;
mod judge;
mod policy;
mod proxy;
mod upstream;

use std::sync::Arc;

pub use credentials::{CredentialValue, MAX_VALUE_BYTES};
pub use gate::{Config, Gate, StartError};
pub use policy::AnswerError;
pub use policy::address::is_public;

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds without CMake"
)]
fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
