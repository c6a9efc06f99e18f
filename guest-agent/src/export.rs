//! Answers the host's questions about the workload's results.
//!
//! Nothing here is a check on what leaves; the host makes those.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use doberman_protocol::export::{
    Area, Content, Found, Item, Kind, MAX_CHUNK, Page, Purpose, Request, Scope,
};
use doberman_protocol::{Error, MAX_COMMAND, MAX_REPORT, Stream, receive_within, send};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::task::coop::consume_budget;

use crate::changes::Changes;
use crate::files::{self, Directory};
use crate::moves::Moves;
use crate::put;
use crate::seals::Seals;

#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub seals: &'a Seals,
    pub changes: &'a Changes,
    pub moves: &'a Moves,
}

struct Export<'a> {
    sources: Sources<'a>,
    stream: Stream,
    /// Small answers leave together, since under emulation a write costs more than a copy does.
    unsent: Vec<u8>,
}

pub async fn serve(stream: Stream, sources: Sources<'_>) -> Result<(), Error> {
    let mut export = Export {
        sources,
        stream,
        unsent: Vec::new(),
    };
    loop {
        match receive_within(&mut export.stream, MAX_COMMAND).await {
            Ok(request) => export.answer(request).await?,
            Err(Error::Closed) => return Ok(()),
            Err(error) => return Err(error),
        }
        export.flush().await?;
    }
}

impl Export<'_> {
    async fn answer(&mut self, request: Request) -> Result<(), Error> {
        let Sources {
            seals,
            changes,
            moves,
        } = self.sources;
        match request {
            Request::List {
                area,
                directories,
                mut limit,
                purpose,
            } => {
                for (path, scope) in directories {
                    let listing = self.list(area, path.as_ref(), scope, purpose, limit);
                    let items = listing.await.ok();
                    limit -= items.as_ref().map_or(0, Vec::len);
                    self.send_pages(items).await?;
                }
            }
            Request::Inspect { area, paths } => {
                for path in paths {
                    // The host names such a file as one that cannot come back.
                    let found = files::inspect(area, path.as_ref(), seals).unwrap_or(Found {
                        kind: Kind::Special,
                        is_touched: true,
                        is_from_setup: false,
                    });
                    self.send(&found).await?;
                }
            }
            Request::Read { area, files } => {
                let mut buffer = vec![0; MAX_CHUNK];
                for (path, range) in files {
                    let file = files::open_content(area, path.as_ref(), seals);
                    let part = file.and_then(|file| part_of(file, range));
                    self.send_content(part.ok(), &mut buffer).await?;
                }
            }
            Request::Changes => self.send(&changes.take()).await?,
            Request::Trace { paths } => {
                moves.catch_up();
                for path in paths {
                    let place = moves.trace(path.as_ref(), seals);
                    self.send(&place.map(OsString::from)).await?;
                }
            }
            Request::Put {
                path,
                expected,
                new,
            } => {
                let placed = put::put(path.as_ref(), &expected, new, &mut self.stream, seals);
                let placed = placed.await?;
                self.send(&placed).await?;
            }
        }
        Ok(())
    }

    /// A directory that has gone is empty.
    async fn list(
        &self,
        area: Area,
        path: &Path,
        scope: Scope,
        purpose: Purpose,
        limit: usize,
    ) -> io::Result<Vec<Item>> {
        let Some(directory) = Directory::open(area, path)? else {
            return Ok(Vec::new());
        };
        // The watch comes first, so that no change falls between the two.
        if purpose == Purpose::Watch {
            self.sources.changes.watch(area, path, &directory)?;
        }
        let listed = match (scope, &directory.upper) {
            (Scope::All, _) => &directory.merged,
            (Scope::Touched, Some(upper)) => upper,
            (Scope::Touched, None) => return Ok(Vec::new()),
        };
        let mut names = Vec::new();
        for entry in fs::read_dir(&listed.path)? {
            if names.len() == limit {
                return Err(io::ErrorKind::QuotaExceeded.into());
            }
            names.push(entry?.file_name());
            consume_budget().await;
        }
        let mut items = Vec::new();
        for name in names {
            let kind = directory.kind_of(&name, self.sources.seals)?;
            let is_from_setup = directory.has_from_setup(&name);
            items.push(Item {
                name,
                kind,
                is_from_setup,
            });
            consume_budget().await;
        }
        Ok(items)
    }

    async fn send_pages(&mut self, items: Option<Vec<Item>>) -> Result<(), Error> {
        // In JSON a byte of a name takes up to four, and the rest of an item fewer than this.
        const ITEM_BYTES: usize = 160;
        let Some(items) = items else {
            return self.send(&Page::Cut).await;
        };
        let (mut page, mut bytes) = (Vec::new(), 0);
        for item in items {
            if bytes > MAX_REPORT / 2 {
                self.send(&Page::More(std::mem::take(&mut page))).await?;
                bytes = 0;
            }
            let target = if let Kind::Symlink(target) = &item.kind {
                target.len()
            } else {
                0
            };
            bytes += ITEM_BYTES + 4 * (item.name.len() + target);
            page.push(item);
        }
        self.send(&Page::Last(page)).await
    }

    async fn send_content(
        &mut self,
        file: Option<impl Read>,
        buffer: &mut [u8],
    ) -> Result<(), Error> {
        let Some(mut file) = file else {
            return self.send(&Content::Unavailable).await;
        };
        self.send(&Content::Bytes).await?;
        loop {
            let length = file.read(buffer)?;
            let announced = u32::try_from(length).map_err(|_| Error::Malformed)?;
            self.unsent.extend_from_slice(&announced.to_be_bytes());
            self.unsent.extend_from_slice(&buffer[..length]);
            self.flush_if_full().await?;
            if length == 0 {
                return Ok(());
            }
        }
    }

    async fn send(&mut self, answer: &impl Serialize) -> Result<(), Error> {
        send(&mut self.unsent, answer).await?;
        self.flush_if_full().await
    }

    /// The workload's streams get their turn here too.
    async fn flush_if_full(&mut self) -> Result<(), Error> {
        consume_budget().await;
        if self.unsent.len() < MAX_CHUNK {
            return Ok(());
        }
        self.flush().await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.stream.write_all(&self.unsent).await?;
        self.unsent.clear();
        Ok(self.stream.flush().await?)
    }
}

fn part_of(mut file: File, range: Range<u64>) -> io::Result<impl Read> {
    if range.start > 0 {
        file.seek(SeekFrom::Start(range.start))?;
    }
    Ok(file.take(range.end.saturating_sub(range.start)))
}
