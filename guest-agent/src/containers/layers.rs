//! Where engines keep their images' layers.
//!
//! A container's own layer cannot lie on an overlay, as the rest of the root does, so these directories are on the
//! scratch disk itself. The layers that set-up has pulled appear in them as links, whatever their size.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::error::{Context, Result};
use crate::mounts::{SCRATCH, bind, bind_read_only};
use crate::setup_layer;
use crate::tree::{Tree, make_directory};

/// Each engine's name, and its directory. Both have a directory for each layer there, whose files are in `diff`.
const STORES: [(&str, &str); 2] = [
    ("docker", "var/lib/docker/overlay2"),
    ("podman", "var/lib/containers/storage/overlay"),
];
const CONTENT: &str = "diff";
/// Where engines see [`setup_layer::LAYERS`].
const OF_SETUP: &str = "/run/doberman/layers";

pub fn mount(root: &Tree) -> Result<()> {
    let has_earlier = Path::new(setup_layer::LAYERS).is_dir();
    if has_earlier {
        bind_read_only(setup_layer::LAYERS, root.directory(OF_SETUP)?)?;
    }
    for (engine, place) in STORES {
        let own = Path::new(SCRATCH).join("layers").join(engine);
        make_directory(&own)?;
        if has_earlier {
            take_over(engine, &own).context(format_args!("show {engine} the images of set-up"))?;
        }
        bind(own, root.directory(place)?)?;
    }
    Ok(())
}

/// Copies each layer's few small records, and links to its content.
fn take_over(engine: &str, own: &Path) -> io::Result<()> {
    for layer in fs::read_dir(Path::new(setup_layer::LAYERS).join(engine))? {
        let layer = layer?;
        if !layer.file_type()?.is_dir() {
            continue;
        }
        let copy = own.join(layer.file_name());
        fs::create_dir(&copy)?;
        fs::set_permissions(&copy, layer.metadata()?.permissions())?;
        for record in fs::read_dir(layer.path())? {
            let record = record?;
            let (target, kind) = (copy.join(record.file_name()), record.file_type()?);
            if record.file_name() == CONTENT {
                let layer = Path::new(OF_SETUP).join(engine).join(layer.file_name());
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
