//! The other end of an export stream, which claims whatever a test wants.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::{Directory, Untrusted};
use doberman_profiles::Profile;
use doberman_protocol::export::{Area, Content, Item, Kind, MAX_CHUNK, Page, Request, Scope};
use doberman_protocol::{receive_within, send};
use doberman_secrets::Index;
use tokio::io::{AsyncWriteExt, DuplexStream};

use crate::capture::Capture;
use crate::capture::tests::Host;
use crate::export::{Exported, Exporter};

const PAGE_ITEMS: usize = 100;

pub trait Claims {
    fn list(&self, area: Area, directory: &Path) -> Vec<Item>;
    fn open(&self, area: Area, file: &Path) -> impl Read;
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
        };
        children
            .into_iter()
            .flatten()
            .flatten()
            .map(describe)
            .collect()
    }

    fn open(&self, area: Area, file: &Path) -> impl Read {
        File::open(self.path(area, file)).unwrap()
    }
}

pub fn item(name: &str, kind: Kind) -> Item {
    Item {
        name: name.into(),
        kind,
    }
}

pub fn file(size: u64) -> Kind {
    Kind::File {
        mode: 0o644,
        size,
        sealed: None,
    }
}

pub async fn serve(mut stream: DuplexStream, claims: &impl Claims) {
    while let Ok(request) = receive_within(&mut stream, usize::MAX).await {
        match request {
            Request::List {
                area, directories, ..
            } => {
                for (directory, _) in directories {
                    send_listing(&mut stream, claims.list(area, directory.as_ref())).await;
                }
            }
            Request::Read { area, files } => {
                for (file, size) in files {
                    send_content(&mut stream, claims.open(area, file.as_ref()).take(size)).await;
                }
            }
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
        Self {
            profile: Profile::parse(profile, Path::new("/")).unwrap(),
            workspace: host.capture(profile),
            output: untrusted.create_directory(&host.path(output)).unwrap(),
            log: folder.join(doberman_host::dirs::LOG),
            folder,
            secrets: Arc::new(Index::new([])),
        }
    }

    pub fn exporter(&self) -> Exporter<'_> {
        Exporter {
            profile: &self.profile,
            workspace: &self.workspace,
            secrets: Arc::clone(&self.secrets),
            output: &self.output,
            log: &self.log,
            session: self.folder.clone(),
        }
    }

    pub async fn collect(&self, claims: &impl Claims) -> Exported {
        let (near, far) = tokio::io::duplex(MAX_CHUNK);
        let exporter = self.exporter();
        let collecting = exporter.collect(near, async |_, _, _| false);
        tokio::join!(collecting, serve(far, claims)).0.unwrap()
    }
}
