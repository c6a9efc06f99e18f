//! What every download shares: a runtime, deadlines and a limit.

use std::time::Duration;

use crate::error::Error;
use crate::progress::Progress;
use crate::store::{BlobWriter, Store};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest silence in the middle of a response.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_mins(1);
pub(crate) const USER_AGENT: &str = concat!("doberman/", env!("CARGO_PKG_VERSION"));

impl Store {
    /// The whole of a file, which the caller has yet to check. `label` names it beside its progress.
    pub(crate) fn download(
        &self,
        url: &str,
        label: &'static str,
        max_bytes: u64,
    ) -> Result<BlobWriter, Error> {
        let shown = without_logins(url);
        tracing::debug!(url = ?shown, "downloading");
        let failed = |source: reqwest::Error| Error::download(&shown, source.without_url());
        block_on(async || {
            let mut response = get(url).await.map_err(failed)?;
            let size = response.content_length().unwrap_or(0);
            let progress = Progress::start(self.notices(), label, size);
            let mut writer = self.blob_writer()?;
            while let Some(chunk) = response.chunk().await.map_err(failed)? {
                writer.write(&chunk)?;
                progress.advance(chunk.len() as u64);
                if writer.size() > max_bytes {
                    let excess =
                        format!("it is longer than the {max_bytes} bytes that it may have");
                    return Err(Error::download(&shown, excess));
                }
            }
            Ok(writer)
        })
    }
}

async fn get(url: &str) -> reqwest::Result<reqwest::Response> {
    let client = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .build()?;
    client.get(url).send().await?.error_for_status()
}

pub(crate) fn without_logins(line: &str) -> String {
    let words = line.split(' ').map(
        |word| match (word.split_once("://"), word.rsplit_once('@')) {
            (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
            _ => word.to_owned(),
        },
    );
    words.collect::<Vec<_>>().join(" ")
}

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

#[cfg(test)]
mod tests {
    #[test]
    fn a_mirrors_login_stays_out_of_errors() {
        assert_eq!(
            super::without_logins("E: no http://me:p@ss@a.test/x here"),
            "E: no http://a.test/x here"
        );
    }
}
