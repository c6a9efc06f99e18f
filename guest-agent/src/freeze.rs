//! Makes the scratch disk a set-up layer, which the host keeps as it then is.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use doberman_protocol::{Error, Stream};
use tokio::io::AsyncWriteExt;

use crate::error::{Context, Result};
use crate::mounts::SCRATCH;
use crate::{changes, sys};

/// Not for later guests. A `.git` would be merged with the workspace's own.
const DROPPED: [&str; 7] = [
    "upper/source/.git",
    "home/.tmp",
    "output",
    // What a reboot would take from a writable root.
    "root/upper/run",
    "root/upper/var/tmp",
    // Docker would write to the layers of these, and later guests can only read them.
    "root/upper/var/lib/docker/containers",
    "root/upper/var/lib/docker/buildkit",
];

/// The workload is dead by now.
pub async fn serve(mut stream: Stream) -> std::result::Result<(), Error> {
    let frozen = freeze().map_err(|error| error.describe());
    doberman_protocol::send(&mut stream, &frozen).await?;
    Ok(stream.shutdown().await?)
}

fn freeze() -> Result<()> {
    for name in DROPPED {
        remove(&Path::new(SCRATCH).join(name)).context(format_args!("remove {name}"))?;
    }
    let disk = File::open(SCRATCH).context("open the scratch disk")?;
    nix::unistd::syncfs(&disk).context("write the layer out")?;
    if changes::is_disk_damaged() {
        return Err(nix::Error::EIO).context("write the layer out");
    }
    sys::freeze(&disk).context("freeze the layer")
}

/// Neither call follows a link.
fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(status) if status.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
