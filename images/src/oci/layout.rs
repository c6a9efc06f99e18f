//! Imports an image from an OCI layout, an archive of one, or the archive that `docker save` writes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::manifest::{Choice, Document, Index, MAX_INDEX_DEPTH, check_document_size};
use super::{Descriptor, Fetched, Manifest, packing, parse};
use crate::{Digest, Entry, Error, Store, network};

const TAG_ANNOTATIONS: [&str; 2] = [
    "io.containerd.image.name",
    "org.opencontainers.image.ref.name",
];

/// The image at `path`, and its first tag. `tag` chooses among several images.
pub(crate) fn import(
    store: &Store,
    path: &Path,
    tag: Option<&str>,
) -> Result<(Fetched, Option<String>), Error> {
    let mut layout = Layout {
        store,
        path,
        archive: None,
    };
    if !path.is_dir() {
        let file = packing::plain_archive(store, path, &path.to_string_lossy())?;
        let members = members(&file);
        let members = members.map_err(|_| Error::NotAnImage { path: path.into() })?;
        layout.archive = Some((file, members));
    }
    if layout.open(Path::new("index.json")).is_ok() {
        layout.oci(tag)
    } else if layout.archive.is_some() && layout.open(Path::new("manifest.json")).is_ok() {
        layout.docker(tag)
    } else {
        Err(Error::NotAnImage { path: path.into() })
    }
}

/// The offset and size of each file in an archive.
type Members = HashMap<PathBuf, (u64, u64)>;

struct Layout<'a> {
    store: &'a Store,
    path: &'a Path,
    archive: Option<(File, Members)>,
}

/// An image in the `manifest.json` of Docker before version 25.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

impl Layout<'_> {
    fn oci(&self, tag: Option<&str>) -> Result<(Fetched, Option<String>), Error> {
        let tags = |choice: &Choice| -> Vec<String> {
            TAG_ANNOTATIONS
                .iter()
                .filter_map(|key| choice.annotations.as_ref()?.get(*key).cloned())
                .collect()
        };
        let listed: Index = parse(&self.document(Path::new("index.json"))?, "index.json")?;
        let index = Index {
            manifests: self.select(listed.manifests, tags, tag)?,
        };
        let chosen = index.choose()?;
        let mut next = chosen.digest;
        for _ in 0..MAX_INDEX_DEPTH {
            let bytes = self.document(&blob_path(next))?;
            if Digest::of(&bytes) != next {
                return Err(Error::WrongDigest {
                    what: "the manifest".into(),
                    expected: next,
                    actual: Digest::of(&bytes),
                });
            }
            match Document::parse(&bytes)? {
                Document::Index(inner) => next = inner,
                Document::Manifest(manifest) => {
                    let blobs = manifest
                        .blobs()
                        .map(|blob| self.copy(&blob_path(blob.digest), Some(blob)));
                    let fetched = Fetched {
                        digest: chosen.digest,
                        _blobs: blobs.collect::<Result<_, _>>()?,
                        manifest: bytes,
                    };
                    return Ok((fetched, tags(chosen).into_iter().next()));
                }
            }
        }
        Err(super::too_deep())
    }

    fn docker(&self, tag: Option<&str>) -> Result<(Fetched, Option<String>), Error> {
        let tags = |saved: &Saved| saved.repo_tags.clone().unwrap_or_default();
        let images = self.select(
            parse(&self.document(Path::new("manifest.json"))?, "manifest.json")?,
            tags,
            tag,
        )?;
        let [saved] = &images[..] else {
            return Err(Error::WhichImage {
                path: self.path.into(),
                tags: Vec::new(),
            });
        };
        let config = self.document(&saved.config)?;
        let mut blobs = saved
            .layers
            .iter()
            .map(|layer| self.copy(layer, None))
            .collect::<Result<Vec<_>, _>>()?;
        let layers = blobs
            .iter()
            .map(Descriptor::layer)
            .collect::<Result<Vec<_>, _>>()?;
        // Here only the configuration has digests, and they are those of the uncompressed layers.
        for (layer, expected) in layers
            .iter()
            .zip(parse::<super::Config>(&config, "the configuration")?.layers())
        {
            if !layer.media_type.contains('+') && layer.digest != expected {
                return Err(Error::WrongDigest {
                    what: "a layer".into(),
                    expected,
                    actual: layer.digest,
                });
            }
        }
        blobs.push(self.store.put_blob(&config)?);
        let manifest = Manifest::encode(&config, &layers);
        Document::parse(&manifest)?;
        Ok((
            Fetched {
                digest: Digest::of(&manifest),
                manifest,
                _blobs: blobs,
            },
            tags(saved).into_iter().next(),
        ))
    }

    /// Those of `all` that have the wanted tag, or all of them if their tags agree.
    fn select<T>(
        &self,
        mut all: Vec<T>,
        tags: impl Fn(&T) -> Vec<String>,
        wanted: Option<&str>,
    ) -> Result<Vec<T>, Error> {
        let known = all.iter().flat_map(&tags).collect();
        all.retain(|image| wanted.is_none_or(|wanted| tags(image).iter().any(|tag| tag == wanted)));
        match all.first() {
            Some(first) if all.iter().all(|image| tags(image) == tags(first)) => Ok(all),
            _ => Err(Error::WhichImage {
                path: self.path.into(),
                tags: known,
            }),
        }
    }

    fn document(&self, name: &Path) -> Result<Vec<u8>, Error> {
        let mut file = self.open(name).map_err(self.unreadable(name))?;
        check_document_size(file.limit())?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)
            .map_err(self.unreadable(name))?;
        Ok(bytes)
    }

    fn copy(&self, name: &Path, described: Option<&Descriptor>) -> Result<Entry, Error> {
        let file = self.open(name).map_err(self.unreadable(name))?;
        let mut writer = self.store.blob_writer()?;
        writer.limit(described.map_or(file.limit(), |blob| blob.size))?;
        let bar = network::bar("importing", file.limit());
        writer.copy(file, &bar, self.unreadable(name))?;
        if let Some(blob) = described {
            writer.expect(blob.digest, &format!("blob {}", blob.digest))?;
        }
        writer.finish()
    }

    /// In a directory, `name` is one of ours or made from a digest, so it stays inside.
    fn open(&self, name: &Path) -> io::Result<Take<File>> {
        let Some((archive, members)) = &self.archive else {
            let path = self.path.join(name);
            let metadata = path.metadata()?;
            if !metadata.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            return Ok(File::open(path)?.take(metadata.len()));
        };
        let (offset, size) = members.get(&normal(name)).ok_or(io::ErrorKind::NotFound)?;
        let mut file = archive.try_clone()?;
        file.seek(SeekFrom::Start(*offset))?;
        Ok(file.take(*size))
    }

    fn unreadable(&self, name: &Path) -> impl Fn(io::Error) -> Error {
        move |source| {
            Error::malformed(
                format!("{:?} in {}", name.to_string_lossy(), self.path.display()),
                source,
            )
        }
    }
}

fn members(archive: &File) -> io::Result<Members> {
    let (mut members, mut links) = (Members::new(), Vec::new());
    for member in tar::Archive::new(archive).entries_with_seek()? {
        let member = member?;
        let path = normal(&member.path()?);
        match member.link_name()? {
            // Docker stores a repeated layer as a link.
            Some(target) if member.header().entry_type().is_symlink() => {
                links.push((normal(&path.join("..").join(target)), path));
            }
            Some(target) => links.push((normal(&target), path)),
            None => drop(members.insert(path, (member.raw_file_position(), member.size()))),
        }
    }
    for (target, path) in links {
        members.extend(members.get(&target).map(|range| (path, *range)));
    }
    Ok(members)
}

fn normal(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, part| {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
        normal
    })
}

fn blob_path(digest: Digest) -> PathBuf {
    Path::new("blobs/sha256").join(digest.hex())
}
