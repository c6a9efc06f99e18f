//! The runtime on which sessions run.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::error::StartError;

const MAX_THREADS: usize = 4;

/// Polls the future on the calling thread. Call it on the main one: the kernel kills a VMM when the
/// thread that started it ends.
pub fn block_on<T>(future: impl Future<Output = miette::Result<T>>) -> miette::Result<T> {
    allow_many_descriptors();
    let cores = std::thread::available_parallelism().map_or(1, std::num::NonZero::get);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.min(MAX_THREADS))
        .enable_all()
        .build()
        .map_err(StartError::Files)?;
    let result = runtime.block_on(future);
    // A write to a stdout that nobody reads would never end.
    runtime.shutdown_background();
    result
}

/// Each of a guest's connections takes a descriptor here.
fn allow_many_descriptors() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}
