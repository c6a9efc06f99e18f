//! Runs the asynchronous client for a caller who blocks.
//!
//! Each call gets a thread and a runtime of its own, so it works inside the caller's runtime too.

use std::io;

use tokio::runtime::{Builder, Runtime};

use super::error::SessionError;

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

pub fn wait_for<T: Send>(call: impl Future<Output = T> + Send) -> Result<T, SessionError> {
    let finished = std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().spawn_scoped(scope, || Ok(runtime()?.block_on(call)))?;
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    finished.map_err(|error: io::Error| SessionError::host(&error))
}
