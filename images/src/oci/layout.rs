//! Imports an image from an OCI layout, an archive of one, or the archive that `docker save` writes.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use doberman_host::{Refusal, Untrusted};
use serde::Deserialize;

use super::files::Files;
use super::manifest::{Choice, Document, Index, MAX_INDEX_DEPTH, check_document_size};
use super::{Descriptor, Fetched, Manifest, parse};
use crate::progress::Progress;
use crate::{Digest, Entry, Error, Store};

const OCI_INDEX: &str = "index.json";
const DOCKER_MANIFEST: &str = "manifest.json";
const TAG_ANNOTATIONS: [&str; 2] = [
    "io.containerd.image.name",
    "org.opencontainers.image.ref.name",
];

/// The image at `path`, and its first tag. `tag` chooses among several images.
pub(crate) fn import(
    store: &Store,
    path: &Path,
    untrusted: &Untrusted,
    tag: Option<&str>,
) -> Result<(Fetched, Option<String>), Error> {
    let files = Files::open(store, path, untrusted)?;
    let is_archive = matches!(files, Files::Archive { .. });
    let layout = Layout { store, path, files };
    if layout.files.has(OCI_INDEX) {
        layout.oci(tag)
    } else if is_archive && layout.files.has(DOCKER_MANIFEST) {
        layout.docker(tag)
    } else {
        Err(Error::NotAnImage { path: path.into() })
    }
}

struct Layout<'a> {
    store: &'a Store,
    path: &'a Path,
    files: Files,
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
        let listed: Index = parse(&self.document(Path::new(OCI_INDEX))?, OCI_INDEX)?;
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
            parse(&self.document(Path::new(DOCKER_MANIFEST))?, DOCKER_MANIFEST)?,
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
        let mut file = self.files.read(name).map_err(self.unreadable(name))?;
        check_document_size(file.limit())?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)
            .map_err(self.unreadable(name))?;
        Ok(bytes)
    }

    fn copy(&self, name: &Path, described: Option<&Descriptor>) -> Result<Entry, Error> {
        let file = self.files.read(name).map_err(self.unreadable(name))?;
        let mut writer = self.store.blob_writer()?;
        writer.limit(described.map_or(file.limit(), |blob| blob.size))?;
        let progress = Progress::start(self.store.notices(), "importing", file.limit());
        writer.copy(progress.counting(file), self.unreadable(name))?;
        if let Some(blob) = described {
            writer.expect(blob.digest, &format!("blob {}", blob.digest))?;
        }
        writer.finish()
    }

    fn unreadable(&self, name: &Path) -> impl Fn(io::Error) -> Error {
        move |source| {
            if Refusal::of(&source) == Some(Refusal::Link) {
                tracing::debug!(?name, "refused a link in a layout");
                return Error::LinkInLayout {
                    path: self.path.into(),
                    name: name.into(),
                };
            }
            Error::malformed(format!("{name:?} in {:?}", self.path), source)
        }
    }
}

fn blob_path(digest: Digest) -> PathBuf {
    Path::new("blobs/sha256").join(digest.hex())
}
