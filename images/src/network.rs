//! What every download shares: a runtime and deadlines.

use std::time::Duration;

use crate::error::Error;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest silence in the middle of a response.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_mins(1);
pub(crate) const USER_AGENT: &str = concat!("doberman/", env!("CARGO_PKG_VERSION"));

/// Runs a download on a thread and runtime of its own, so the caller may be inside another runtime.
pub(crate) fn block_on<T: Send>(
    work: impl AsyncFnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    // This fails only when a provider is already installed.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds without CMake"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime
            .map_err(|source| Error::download("anything", source))?
            .block_on(work())
    };
    std::thread::scope(|scope| {
        scope
            .spawn(run)
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
