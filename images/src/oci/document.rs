//! Indexes, manifests and configurations from JSON to oci-spec's types, and back.
//!
//! Those types hold a document to the whole specification, and real tools leave fields out or fill
//! them oddly. So a document is first cut down to the fields that doberman uses, in which OCI and
//! Docker agree. A digest is always taken from the original bytes.

use oci_spec::image::{ImageConfiguration, ImageIndex, ImageManifest, SCHEMA_VERSION};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::error::Error;

/// Registries allow a manifest 4 MiB; configurations with a long history can be larger.
const MAX_MEBIBYTES: u64 = 16;

pub(super) fn check_size(bytes: u64) -> Result<(), Error> {
    if bytes > MAX_MEBIBYTES << 20 {
        return Err(Error::TooLarge {
            what: "the image's manifest or configuration".into(),
            limit: format!("{MAX_MEBIBYTES} MiB"),
        });
    }
    Ok(())
}

/// Whether this lists manifests. Its `mediaType` is optional, and so cannot say.
pub(super) fn is_index(bytes: &[u8]) -> Result<bool, Error> {
    Ok(object(bytes, "the manifest")?.get("manifests").is_some())
}

pub(super) fn parse_index(bytes: &[u8]) -> Result<ImageIndex, Error> {
    const WHAT: &str = "the index";
    let given = object(bytes, WHAT)?;
    let used = json!({
        "schemaVersion": SCHEMA_VERSION,
        "manifests": each(&given["manifests"], manifest_descriptor),
    });
    typed(used, WHAT)
}

pub(crate) fn parse_manifest(bytes: &[u8]) -> Result<ImageManifest, Error> {
    const WHAT: &str = "the manifest";
    let given = object(bytes, WHAT)?;
    let used = json!({
        "schemaVersion": SCHEMA_VERSION,
        "config": blob_descriptor(&given["config"]),
        "layers": each(&given["layers"], blob_descriptor),
    });
    typed(used, WHAT)
}

pub(crate) fn parse_config(bytes: &[u8]) -> Result<ImageConfiguration, Error> {
    const WHAT: &str = "the image's configuration";
    let given = object(bytes, WHAT)?;
    let process = &given["config"];
    let if_any = |list| Some(strings(list)).filter(|strings| !strings.is_empty());
    let used = json!({
        "os": given["os"].as_str().unwrap_or("unknown"),
        "architecture": given["architecture"].as_str().unwrap_or("unknown"),
        "config": {
            "Env": strings(&process["Env"]),
            "Entrypoint": if_any(&process["Entrypoint"]),
            "Cmd": if_any(&process["Cmd"]),
            "WorkingDir": process["WorkingDir"].as_str().filter(|path| !path.is_empty()),
        },
        "rootfs": { "type": "layers", "diff_ids": strings(&given["rootfs"]["diff_ids"]) },
    });
    typed(used, WHAT)
}

/// With sorted keys and no spaces, so that equal documents have equal digests.
pub(crate) fn encode(document: &impl Serialize) -> Vec<u8> {
    let mut value = serde_json::to_value(document).expect("an OCI document's keys are strings");
    value.sort_all_objects();
    value.to_string().into_bytes()
}

/// Without its `urls`, which could send a download anywhere.
fn blob_descriptor(given: &Value) -> Value {
    json!({
        "mediaType": given["mediaType"].as_str().unwrap_or_default(),
        "digest": given["digest"].as_str().map(str::to_ascii_lowercase),
        "size": given["size"],
    })
}

fn manifest_descriptor(given: &Value) -> Value {
    let mut used = blob_descriptor(given);
    // A manifest is bounded by `check_size`, whatever is claimed for it.
    used["size"] = given["size"].as_u64().unwrap_or_default().into();
    used["annotations"] = given["annotations"].clone();
    let platform = &given["platform"];
    if !platform.is_null() {
        used["platform"] = json!({
            "os": platform["os"],
            "architecture": platform["architecture"],
            "variant": platform["variant"],
        });
    }
    used
}

/// None, which no type accepts, if `list` is not one.
fn each(list: &Value, cut_down: fn(&Value) -> Value) -> Option<Vec<Value>> {
    Some(list.as_array()?.iter().map(cut_down).collect())
}

/// Go writes an empty list as `null`.
fn strings(list: &Value) -> Vec<&str> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).collect()
}

fn object(bytes: &[u8], what: &str) -> Result<Value, Error> {
    let fields = serde_json::from_slice::<Map<String, Value>>(bytes);
    let fields = fields.map_err(|source| Error::malformed(what, source))?;
    Ok(Value::Object(fields))
}

fn typed<T: DeserializeOwned>(used: Value, what: &str) -> Result<T, Error> {
    serde_json::from_value(used).map_err(|source| Error::malformed(what, source))
}
