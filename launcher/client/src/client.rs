//! A running session, as another process sees it.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

use doberman_host::{Dirs, Failure, dirs};
use doberman_log::{Answer, Held};
use doberman_protocol::{MAX_COMMAND, Opener, Stream, Wiring};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::job::Job;
use crate::protocol::{Copied, Request, address};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("no running session matches \"{0}\"")]
    #[diagnostic(help(
        "`doberman ps` lists the running sessions; `doberman log ID` tells how one ended"
    ))]
    NotRunning(String),
    #[error("cannot reach session {id}")]
    #[diagnostic(help("it may be still starting, or have just ended; see `doberman ps`"))]
    Unreachable {
        id: String,
        source: doberman_protocol::Error,
    },
}

/// A running session, as another process sees it.
pub struct Client {
    pub id: String,
    directory: PathBuf,
}

impl Client {
    /// The running session whose id starts or ends with `part`.
    pub fn find(dirs: &Dirs, part: &str) -> miette::Result<Self> {
        match dirs::pick(
            crate::live(dirs)
                .into_iter()
                .map(|record| record.id)
                .collect(),
            part,
        ) {
            Ok(id) => Ok(Self::of(dirs, id)),
            Err(dirs::Error::UnknownSession(part)) => Err(Error::NotRunning(part).into()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn of(dirs: &Dirs, id: String) -> Self {
        Self {
            directory: dirs.runs().join(&id),
            id,
        }
    }

    pub async fn exec(&self, argv: Vec<OsString>, wiring: Wiring) -> miette::Result<Job> {
        let open = async {
            let (opener, control) = self.open(&Request::Exec { argv, wiring }).await?;
            Ok(Job {
                control,
                stdin: opener.open(&()).await?,
                stdout: opener.open(&()).await?,
                stderr: opener.open(&()).await?,
            })
        };
        Ok(open.await.map_err(|source| Error::Unreachable {
            id: self.id.clone(),
            source,
        })?)
    }

    pub async fn copy(&self, paths: Vec<OsString>, destination: PathBuf) -> miette::Result<Copied> {
        self.ask(&Request::Copy {
            paths,
            destination: destination.into(),
        })
        .await
    }

    pub async fn held(&self) -> miette::Result<Vec<Held>> {
        self.ask(&Request::Held).await
    }

    pub async fn answer(&self, id: String, answer: Answer) -> miette::Result<Held> {
        self.ask(&Request::Answer { id, answer }).await
    }

    /// Returns when the session has been cleaned up.
    pub async fn stop<Outcome: DeserializeOwned>(&self) -> miette::Result<Outcome> {
        self.ask(&Request::Stop).await
    }

    async fn ask<T: DeserializeOwned>(&self, request: &Request) -> miette::Result<T> {
        let ask = async {
            doberman_protocol::receive_within(&mut self.open(request).await?.1, MAX_COMMAND).await
        };
        let answer: Result<T, Failure> = ask.await.map_err(|source| Error::Unreachable {
            id: self.id.clone(),
            source,
        })?;
        Ok(answer?)
    }

    async fn open(&self, request: &Request) -> Result<(Opener, Stream), doberman_protocol::Error> {
        let directory = File::open(&self.directory)?;
        let (opener, driver) =
            Opener::over(UnixStream::connect(address(&directory)).await?).await?;
        tokio::spawn(driver);
        let stream = opener.open(request).await?;
        Ok((opener, stream))
    }
}
