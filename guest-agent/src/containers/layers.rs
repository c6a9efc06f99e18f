//! Where engines keep their images' layers.
//!
//! A container's own layer cannot lie on an overlay, as the rest of the root does, so these directories are on the
//! scratch disk itself. The layers that set-up has pulled are used where they lie, whatever their size.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::mounts::{SCRATCH, bind, bind_read_only};
use crate::setup_layer;
use crate::tree::{Tree, make_directory};

const DOCKER: &str = "docker";
const PODMAN: &str = "podman";
/// It has a directory for each layer, whose files are in [`CONTENT`].
const DOCKER_STORE: &str = "/var/lib/docker/overlay2";
const CONTENT: &str = "diff";
const PODMAN_STORE: &str = "/var/lib/containers/storage";
const PODMAN_SETTINGS: &str = "etc/containers/storage.conf";
/// Where engines see [`setup_layer::LAYERS`].
const OF_SETUP: &str = "/run/doberman/layers";

pub fn mount(root: &Tree) -> Result<()> {
    for (engine, store) in [(DOCKER, DOCKER_STORE), (PODMAN, PODMAN_STORE)] {
        make_directory(own(engine))?;
        bind(own(engine), root.directory(store)?)?;
    }
    if !Path::new(setup_layer::LAYERS).is_dir() {
        return Ok(());
    }
    bind_read_only(setup_layer::LAYERS, root.directory(OF_SETUP)?)?;
    show_to_docker().context("show Docker the images of set-up")?;
    show_to_podman(root)
}

fn own(engine: &str) -> PathBuf {
    Path::new(SCRATCH).join("layers").join(engine)
}

/// Copies each layer's few small records, and links to its content.
fn show_to_docker() -> io::Result<()> {
    for layer in fs::read_dir(Path::new(setup_layer::LAYERS).join(DOCKER))? {
        let layer = layer?;
        if !layer.file_type()?.is_dir() {
            continue;
        }
        let copy = own(DOCKER).join(layer.file_name());
        fs::create_dir(&copy)?;
        fs::set_permissions(&copy, layer.metadata()?.permissions())?;
        for record in fs::read_dir(layer.path())? {
            let record = record?;
            let (target, kind) = (copy.join(record.file_name()), record.file_type()?);
            if record.file_name() == CONTENT {
                let layer = Path::new(OF_SETUP).join(DOCKER).join(layer.file_name());
                symlink(layer.join(CONTENT), target)?;
            } else if kind.is_dir() {
                fs::create_dir(target)?;
            } else if kind.is_symlink() {
                symlink(fs::read_link(record.path())?, target)?;
            } else if kind.is_file() {
                fs::copy(record.path(), target)?;
            }
        }
    }
    Ok(())
}

/// Podman takes further stores that it only reads.
fn show_to_podman(root: &Tree) -> Result<()> {
    let images = Path::new(setup_layer::LAYERS)
        .join(PODMAN)
        .join("overlay-images");
    if !images.is_dir() {
        return Ok(());
    }
    let settings = format!(
        "[storage]\ndriver = 'overlay'\nrunroot = '/run/containers/storage'\ngraphroot = '{PODMAN_STORE}'\n\
         [storage.options]\nadditionalimagestores = ['{OF_SETUP}/{PODMAN}']\n"
    );
    root.write(PODMAN_SETTINGS, settings.as_bytes()).map(drop)
}
