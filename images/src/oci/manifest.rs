//! The parts of indexes, manifests and configs that matter here. OCI's and Docker's agree in them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::store::BLOB;
use crate::{Digest, Entry, Error};

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
/// Registries allow a manifest 4 MiB; configurations with a long history can be larger.
pub(super) const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
pub(super) const MAX_INDEX_DEPTH: usize = 4;
/// Each layer is held open while the disk is written. Docker stops at 127.
const MAX_LAYERS: usize = 256;
const CONFIG_TYPE: &str = "application/vnd.oci.image.config.v1+json";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

/// A list of manifests, or of further indexes.
#[derive(Debug, Deserialize)]
pub(super) struct Index {
    pub manifests: Vec<Choice>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Choice {
    pub digest: Digest,
    platform: Option<Platform>,
    pub annotations: Option<std::collections::BTreeMap<String, String>>,
}

#[derive(Debug, Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

/// What a digest or tag leads to.
pub(super) enum Document {
    Manifest(Manifest),
    /// An index, and its entry for this platform.
    Index(Digest),
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        if parse::<Value>(bytes, "the manifest")?
            .get("manifests")
            .is_some()
        {
            return parse::<Index>(bytes, "the index")?
                .choose()
                .map(|choice| Self::Index(choice.digest));
        }
        let manifest: Manifest = parse(bytes, "the manifest")?;
        if manifest.layers.len() > MAX_LAYERS {
            return Err(Error::malformed(
                "the manifest",
                format!("it has more than {MAX_LAYERS} layers"),
            ));
        }
        check_document_size(manifest.config.size)?;
        Ok(Self::Manifest(manifest))
    }
}

impl Index {
    /// The entry for linux/amd64 that asks least of the CPU.
    pub fn choose(&self) -> Result<&Choice, Error> {
        let name = |platform: &Platform| format!("{}/{}", platform.os, platform.architecture);
        let usable = self
            .manifests
            .iter()
            .filter(|choice| choice.platform.iter().all(|it| name(it) == "linux/amd64"));
        let best = usable.min_by_key(|choice| {
            (
                choice.platform.is_none(),
                choice.platform.as_ref().map(|it| &it.variant),
            )
        });
        best.ok_or_else(|| {
            let found: Vec<_> = self
                .manifests
                .iter()
                .filter_map(|choice| choice.platform.as_ref().map(name))
                .collect();
            Error::Platform {
                found: if found.is_empty() {
                    "nothing".into()
                } else {
                    found.join(", ").escape_debug().collect()
                },
            }
        })
    }
}

pub(super) fn check_document_size(size: u64) -> Result<(), Error> {
    if size > MAX_DOCUMENT_BYTES {
        let what = "the image's manifest or configuration".into();
        return Err(Error::TooLarge {
            what,
            limit: format!("{} MiB", MAX_DOCUMENT_BYTES >> 20),
        });
    }
    Ok(())
}

/// An image's configuration, kept whole so that a derived image loses none of it.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Config(serde_json::Map<String, Value>);

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|source| Error::malformed(what, source))
}

impl Descriptor {
    /// Describes a stored layer, whatever its compression.
    pub fn layer(blob: &Entry) -> Result<Self, Error> {
        let path = blob.file(BLOB);
        let file = std::fs::File::open(&path).map_err(Error::file("read", &path))?;
        let size = file.metadata().map_err(Error::file("read", &path))?.len();
        let media_type = format!(
            "application/vnd.oci.image.layer.v1.tar{}",
            super::packing::Packing::of(&file).suffix()
        );
        Ok(Self {
            media_type,
            digest: blob.digest(BLOB)?,
            size,
        })
    }
}

impl Manifest {
    pub fn encode(config: &[u8], layers: &[Descriptor]) -> Vec<u8> {
        let config = Descriptor {
            media_type: CONFIG_TYPE.into(),
            digest: Digest::of(config),
            size: config.len() as u64,
        };
        json!({ "schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers })
            .to_string()
            .into()
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        [&self.config].into_iter().chain(&self.layers)
    }
}

impl Config {
    /// The configuration of an image with no layers yet.
    pub fn new(env: &[&str]) -> Self {
        let fields = [
            ("architecture", json!("amd64")),
            ("os", json!("linux")),
            ("config", json!({ "Env": env })),
        ];
        Self(
            fields
                .into_iter()
                .map(|(name, value)| (name.into(), value))
                .collect(),
        )
    }

    pub fn check_platform(&self) -> Result<(), Error> {
        let field = |name| {
            self.0
                .get(name)
                .and_then(Value::as_str)
                .unwrap_or("unknown")
        };
        match (field("os"), field("architecture")) {
            ("linux", "amd64") => Ok(()),
            (os, architecture) => Err(Error::Platform {
                found: format!("{os}/{architecture}").escape_debug().collect(),
            }),
        }
    }

    pub fn env(&self) -> Vec<(String, String)> {
        let variables = self
            .0
            .get("config")
            .and_then(|config| config["Env"].as_array());
        let pairs = variables
            .into_iter()
            .flatten()
            .filter_map(|variable| variable.as_str()?.split_once('='));
        let pairs = pairs.filter(|(name, value)| {
            !name.is_empty() && !name.contains('\0') && !value.contains('\0')
        });
        pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    pub fn set_env(&mut self, changes: &[(String, String)]) {
        let mut env = self.env();
        for change in changes {
            env.retain(|(name, _)| *name != change.0);
            env.push(change.clone());
        }
        let mut config = self
            .0
            .get("config")
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        config.insert(
            "Env".into(),
            env.iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect(),
        );
        self.0.insert("config".into(), config.into());
    }

    /// The digests of the uncompressed layers.
    pub fn layers(&self) -> Vec<Digest> {
        self.0
            .get("rootfs")
            .and_then(|rootfs| Vec::deserialize(&rootfs["diff_ids"]).ok())
            .unwrap_or_default()
    }

    /// Records one more uncompressed layer.
    pub fn add_layer(&mut self, digest: Digest) {
        let layers = [self.layers(), vec![digest]].concat();
        self.0.insert(
            "rootfs".into(),
            json!({ "type": "layers", "diff_ids": layers }),
        );
        if let Some(Value::Array(history)) = self.0.get_mut("history") {
            history.push(json!({ "created_by": "doberman image build" }));
        }
    }

    pub fn encode(self) -> Vec<u8> {
        Value::Object(self.0).to_string().into()
    }
}
