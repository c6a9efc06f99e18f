//! Set-up layers: the scratch disk of an earlier guest, beneath this one's workspace and home.
//!
//! The layer is the lowest of the overlay, so it hides no file of the workspace and changes none.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::mounts::{READ_ONLY, mount};

const DEVICE: &str = "/dev/vde";
/// What set-up wrote in the workspace, in the home, on a writable root, and as containers' layers.
pub const TREE: &str = "/setup/upper";
pub const HOME: &str = "/setup/home";
pub const ROOT: &str = "/setup/root/upper";
pub const LAYERS: &str = "/setup/layers";

pub fn attach() -> Result<()> {
    mount("ext4", DEVICE, "/setup", READ_ONLY, "")
}

/// Where the layer has a path of the workspace, if there is a layer.
pub fn place_of(path: &Path) -> PathBuf {
    Path::new(TREE).join("source").join(path)
}
