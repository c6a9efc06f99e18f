//! The other end of an export stream, which claims whatever a test wants.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::{Directory, Untrusted, dirs};
use doberman_profiles::Profile;
use doberman_protocol::export::{
    Area, Changes, Content, Found, Item, Kind, MAX_CHUNK, Page, Request, Scope,
};
use doberman_protocol::{receive_within, send};
use doberman_secrets::Index;
use tokio::io::{AsyncWriteExt, DuplexStream};

use crate::capture::Capture;
use crate::capture::tests::Host;
use crate::export::save::{CommitSaver, GitCall, Left, Pace, Saver, Saving};
use crate::export::saved::{Progress, Record, SessionFolder, Work};
use crate::export::{Copier, Delivery, Error, ExportStream, Exported, Tracked, finish_results};

const PAGE_ITEMS: usize = 100;

pub trait Claims {
    fn list(&self, area: Area, directory: &Path) -> Vec<Item>;
    fn open(&self, area: Area, file: &Path, offset: u64) -> impl Read;

    fn inspect(&self, area: Area, path: &Path) -> Kind {
        let mut siblings = self.list(area, path.parent().unwrap()).into_iter();
        let item = siblings.find(|item| item.name == path.file_name().unwrap());
        item.map_or(Kind::Gone, |item| item.kind)
    }
}

/// Claims what the directories `source` and `output` in this one hold.
pub struct Folder(pub PathBuf);

impl Folder {
    fn path(&self, area: Area, path: &Path) -> PathBuf {
        match area {
            Area::Source => self.0.join("source").join(path),
            Area::Output => self.0.join("output").join(path),
        }
    }
}

impl Claims for Folder {
    fn list(&self, area: Area, directory: &Path) -> Vec<Item> {
        let children = fs::read_dir(self.path(area, directory));
        let describe = |child: fs::DirEntry| Item {
            name: child.file_name(),
            kind: match child.metadata().unwrap() {
                status if status.is_dir() => Kind::Directory(Scope::All),
                status => file(status.len()),
            },
            is_from_setup: false,
        };
        children
            .into_iter()
            .flatten()
            .flatten()
            .map(describe)
            .collect()
    }

    fn open(&self, area: Area, file: &Path, offset: u64) -> impl Read {
        let mut file = File::open(self.path(area, file)).unwrap();
        file.seek(SeekFrom::Start(offset)).unwrap();
        file
    }
}

pub fn item(name: &str, kind: Kind) -> Item {
    Item {
        name: name.into(),
        kind,
        is_from_setup: false,
    }
}

pub fn file(size: u64) -> Kind {
    Kind::File {
        mode: 0o644,
        size,
        stamp: 0,
        sealed: None,
    }
}

pub async fn serve(mut stream: DuplexStream, claims: &impl Claims) {
    while let Some(request) = next_request(&mut stream).await {
        match request {
            Request::List {
                area,
                directories,
                mut limit,
                ..
            } => {
                for (directory, _) in directories {
                    let items = claims.list(area, directory.as_ref());
                    if let Some(left) = limit.checked_sub(items.len()) {
                        limit = left;
                        send_listing(&mut stream, items).await;
                    } else {
                        send(&mut stream, &Page::Cut).await.unwrap();
                    }
                }
            }
            Request::Inspect { area, paths } => {
                for path in paths {
                    let found = Found {
                        kind: claims.inspect(area, path.as_ref()),
                        is_touched: true,
                        is_from_setup: false,
                    };
                    send(&mut stream, &found).await.unwrap();
                }
            }
            Request::Read { area, files } => {
                for (file, range) in files {
                    let Kind::File { size, .. } = claims.inspect(area, file.as_ref()) else {
                        panic!("only files are read");
                    };
                    let mut content = claims.open(area, file.as_ref(), range.start);
                    let length = range.end.min(size) - range.start;
                    send_content(&mut stream, content.by_ref().take(length)).await;
                }
            }
            other => panic!("unexpected {other:?}"),
        }
    }
}

/// Answers for a guest in which nothing changes any more, and nothing was moved.
pub async fn next_request(stream: &mut DuplexStream) -> Option<Request> {
    loop {
        match receive_within(stream, usize::MAX).await.ok()? {
            Request::Changes => send(stream, &Changes::default()).await.ok()?,
            Request::Trace { paths } => {
                for _ in paths {
                    send(stream, &None::<()>).await.ok()?;
                }
            }
            request => return Some(request),
        }
    }
}

async fn send_listing(stream: &mut DuplexStream, mut items: Vec<Item>) {
    while items.len() > PAGE_ITEMS {
        let page = items.split_off(items.len() - PAGE_ITEMS);
        send(stream, &Page::More(page)).await.unwrap();
    }
    send(stream, &Page::Last(items)).await.unwrap();
}

async fn send_content(stream: &mut DuplexStream, mut content: impl Read) {
    send(stream, &Content::Bytes).await.unwrap();
    let mut chunk = vec![0; MAX_CHUNK];
    loop {
        let length = content.read(&mut chunk).unwrap();
        stream.write_u32(length.try_into().unwrap()).await.unwrap();
        stream.write_all(&chunk[..length]).await.unwrap();
        if length == 0 {
            return;
        }
    }
}

/// What a session holds when its workload has stopped.
pub struct Session {
    profile: Profile,
    workspace: Capture,
    output: Directory,
    folder: PathBuf,
    log: PathBuf,
    pub secrets: Arc<Index>,
}

impl Session {
    /// `output` is in the host's scratch folder.
    pub fn new(host: &Host, output: &str, profile: &str) -> Self {
        let folder = host.path("session");
        fs::create_dir_all(&folder).unwrap();
        let untrusted = Untrusted::around(&host.path("repo")).unwrap();
        let session = Self {
            profile: Profile::parse(profile, Path::new("/")).unwrap(),
            workspace: host.capture(profile),
            output: untrusted.create_directory(&host.path(output)).unwrap(),
            log: folder.join(dirs::LOG),
            folder,
            secrets: Arc::new(Index::new([])),
        };
        symlink(session.output.path(), session.folder.join(dirs::OUTPUT)).unwrap();
        let record = Record {
            workspace: session.workspace.directory.clone(),
            output: session.output.path().to_owned(),
            commit: None,
            is_read_only: !session.profile.workspace.writable,
            progress: Progress::Saving,
            patch_sha256: String::new(),
            withheld: 0,
        };
        record.write(&session.open_folder()).unwrap();
        session
    }

    fn open_folder(&self) -> SessionFolder {
        SessionFolder::open(&self.folder).unwrap()
    }

    pub fn copier(&self) -> Copier<'_> {
        Copier {
            profile: &self.profile,
            workspace: &self.workspace,
            secrets: Arc::clone(&self.secrets),
            output: &self.output,
            log: &self.log,
            session: self.folder.clone(),
        }
    }

    /// Saves all that the peer has, and delivers it.
    pub async fn export(
        &self,
        stream: DuplexStream,
        git: impl AsyncFn(GitCall) -> bool,
    ) -> Result<Exported, Error> {
        let secrets = Arc::clone(&self.secrets);
        let saving = Saving::new(&self.profile, &self.workspace, secrets, self.open_folder());
        let mut stream = ExportStream::new(stream);
        let mut saver = Saver::new(&saving);
        while saver.round(&mut stream, Pace::Urgent).await? != Left::Nothing {}
        drop(saver);
        CommitSaver::new(&saving).save(&git).await?;

        let mut work = Work::open(&self.folder)?.unwrap();
        let mut report = finish_results(&mut work, Progress::Complete)?;
        let delivery = Delivery {
            work: &work,
            output: &self.output,
            log: &self.log,
            tracked: &Tracked::in_output(&self.workspace, &self.output),
        };
        delivery.copy(&mut report)?;
        Ok(report)
    }

    pub async fn collect(&self, claims: &impl Claims) -> Exported {
        let (near, far) = tokio::io::duplex(MAX_CHUNK);
        let collecting = self.export(near, async |_| false);
        tokio::join!(collecting, serve(far, claims)).0.unwrap()
    }
}
