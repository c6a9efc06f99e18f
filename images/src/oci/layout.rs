//! Imports an image from an OCI layout, an archive of one, or the archive that `docker save` writes.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use doberman_host::{Refusal, Untrusted};
use oci_spec::image::{Descriptor, MediaType};
use serde::Deserialize;

use super::files::Files;
use super::manifest::{self, MAX_INDEX_DEPTH, Target};
use super::{Fetched, document};
use crate::digest::Digest;
use crate::error::Error;
use crate::progress::Progress;
use crate::store::{BlobWriter, Lease, Store};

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
        let index = document::parse_index(&self.document(Path::new(OCI_INDEX))?)?;
        let tagged = self.select(index.manifests().clone(), annotated_tags, tag)?;
        let chosen = manifest::choose(&tagged)?;
        let fetched = self.follow(manifest::digest(chosen)?)?;
        Ok((fetched, annotated_tags(chosen).into_iter().next()))
    }

    /// Copies the image that `digest` leads to, through any indexes.
    fn follow(&self, digest: Digest) -> Result<Fetched, Error> {
        let mut next = digest;
        for _ in 0..MAX_INDEX_DEPTH {
            let bytes = self.document(&blob_path(next))?;
            Error::check_digest("the manifest", next, Digest::of(&bytes))?;
            match Target::parse(&bytes)? {
                Target::Index { chosen } => next = chosen,
                Target::Manifest(found) => {
                    let blobs = manifest::blobs(&found).map(|blob| self.copy_blob(blob));
                    return Ok(Fetched {
                        digest,
                        manifest: bytes,
                        _blobs: blobs.collect::<Result<_, _>>()?,
                    });
                }
            }
        }
        Err(manifest::too_deep())
    }

    fn docker(&self, tag: Option<&str>) -> Result<(Fetched, Option<String>), Error> {
        let listed = serde_json::from_slice(&self.document(Path::new(DOCKER_MANIFEST))?);
        let listed = listed.map_err(|source| Error::malformed(DOCKER_MANIFEST, source))?;
        let images = self.select(listed, Saved::tags, tag)?;
        let [saved] = &images[..] else {
            return Err(Error::WhichImage {
                path: self.path.into(),
                tags: Vec::new(),
            });
        };
        let config = self.document(&saved.config)?;
        let mut blobs = Vec::new();
        let mut layers = Vec::new();
        for name in &saved.layers {
            let blob = self.copy(name, None)?.finish()?;
            layers.push(manifest::describe_layer(&blob)?);
            blobs.push(blob);
        }
        check_plain_layers(&layers, &config)?;
        blobs.push(self.store.put_blob(&config)?);

        let made = manifest::new(&config, layers);
        manifest::check_limits(&made)?;
        let bytes = document::encode(&made);
        let fetched = Fetched {
            digest: Digest::of(&bytes),
            manifest: bytes,
            _blobs: blobs,
        };
        Ok((fetched, saved.tags().into_iter().next()))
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
        document::check_size(file.limit())?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)
            .map_err(self.unreadable(name))?;
        Ok(bytes)
    }

    fn copy_blob(&self, blob: &Descriptor) -> Result<Lease, Error> {
        let digest = manifest::digest(blob)?;
        let writer = self.copy(&blob_path(digest), Some(blob.size()))?;
        writer.expect(digest, &format!("blob {digest}"))?;
        writer.finish()
    }

    fn copy(&self, name: &Path, stated_size: Option<u64>) -> Result<BlobWriter, Error> {
        let file = self.files.read(name).map_err(self.unreadable(name))?;
        let mut writer = self.store.blob_writer()?;
        writer.limit(stated_size.unwrap_or(file.limit()))?;
        let progress = Progress::start(self.store.notices(), "importing", file.limit());
        writer.copy(progress.counting(file), self.unreadable(name))?;
        Ok(writer)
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

impl Saved {
    fn tags(&self) -> Vec<String> {
        self.repo_tags.clone().unwrap_or_default()
    }
}

fn annotated_tags(manifest: &Descriptor) -> Vec<String> {
    let Some(annotations) = manifest.annotations() else {
        return Vec::new();
    };
    let tags = TAG_ANNOTATIONS
        .iter()
        .filter_map(|key| annotations.get(*key));
    tags.cloned().collect()
}

/// In Docker's archive only the configuration has digests, and they are those of uncompressed layers.
fn check_plain_layers(layers: &[Descriptor], config: &[u8]) -> Result<(), Error> {
    let config = document::parse_config(config)?;
    for (layer, expected) in layers.iter().zip(config.rootfs().diff_ids()) {
        if *layer.media_type() == MediaType::ImageLayer {
            Error::check_digest("a layer", expected.parse()?, manifest::digest(layer)?)?;
        }
    }
    Ok(())
}

fn blob_path(digest: Digest) -> PathBuf {
    Path::new("blobs/sha256").join(digest.hex())
}
