//! A home on a disk that outlives the session.
//!
//! The disk holds only what workloads wrote. doberman's own files for this session, and the set-up layer, lie
//! beneath it and may differ each time. It has a journal and is written out every second, so a kill loses no more.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use doberman_protocol::{
    Error, KEPT_HOME_DIRECTORIES, OPENING_KEPT_HOME, Placement, Setup, Stream, WORKLOAD_ID,
};
use tokio::io::AsyncWriteExt;

use crate::error::{Context, Result};
use crate::mounts::{PLAIN, bind, mount};
use crate::setup_layer;

const DEVICE: &str = "/dev/vdf";
const DISK: &str = "/kept";
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// Without these, an overlay may be given other lower layers than it had before.
const UNBOUND: &str = "redirect_dir=off,metacopy=off,index=off,xino=off";
const OPAQUE: &str = "trusted.overlay.opaque";
/// `TMPDIR`, which stays on the scratch disk.
const TEMPORARY: &str = ".tmp";

/// The first failure to write the disk out. The kernel reports each only once.
static FAILURE: OnceLock<String> = OnceLock::new();

/// Mounts the home at `target`. `own` is the directory with this session's files.
pub fn attach(setup: &Setup, own: &str, target: &str) -> Result<()> {
    let options = "noinit_itable,no_prefetch_block_bitmaps";
    mount("ext4", DEVICE, DISK, PLAIN, options).context(OPENING_KEPT_HOME)?;
    let [upper, work] = KEPT_HOME_DIRECTORIES.map(|name| format!("{DISK}/{name}"));
    hand_over(upper.as_ref(), setup.mode.user()).context(OPENING_KEPT_HOME)?;
    for file in &setup.files {
        if matches!(file.placement, Placement::Home | Placement::HomeProgram) {
            uncover(upper.as_ref(), file.path.as_ref()).context(OPENING_KEPT_HOME)?;
        }
    }

    let mut lower = vec![own];
    lower.extend(setup.has_setup_layer.then_some(setup_layer::HOME));
    let lower = lower.join(":");
    let options = format!("lowerdir={lower},upperdir={upper},workdir={work},{UNBOUND}");
    mount("overlay", "overlay", target, PLAIN, &options).context(OPENING_KEPT_HOME)?;
    bind(
        format!("{own}/{TEMPORARY}"),
        format!("{target}/{TEMPORARY}"),
    )?;

    std::thread::spawn(|| {
        loop {
            std::thread::sleep(SYNC_INTERVAL);
            sync();
        }
    });
    Ok(())
}

/// A home goes back and forth between root and the sandbox's user. Its top says whose it is, and so changes last.
fn hand_over(top: &Path, user: u32) -> io::Result<()> {
    if top.symlink_metadata()?.uid() == user {
        return Ok(());
    }
    let mut directories = vec![top.to_owned()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let status = entry.metadata()?;
            if [0, WORKLOAD_ID].contains(&status.uid()) {
                // Root may have made a file immutable, which must not cost the whole home.
                let _ = lchown(entry.path(), Some(user), Some(user));
            }
            if status.is_dir() {
                directories.push(entry.path());
            }
        }
    }
    lchown(top, Some(user), Some(user))
}

/// Removes whatever of an earlier session would hide this session's file at `path`. It follows no link.
fn uncover(upper: &Path, path: &Path) -> io::Result<()> {
    let whole = upper.join(path);
    let mut place = PathBuf::from(upper);
    for name in path {
        place.push(name);
        let Ok(status) = place.symlink_metadata() else {
            break;
        };
        // That is how the overlay marks a name as deleted.
        let is_whiteout = status.file_type().is_char_device();
        if status.is_dir() {
            // It is there only if the directory was deleted and made again.
            let _ = xattr::remove(&place, OPAQUE);
        } else if is_whiteout || place == whole {
            return fs::remove_file(&place);
        } else {
            break;
        }
    }
    Ok(())
}

fn sync() {
    let synced = File::open(DISK).and_then(|disk| Ok(nix::unistd::syncfs(disk)?));
    if let Err(error) = synced {
        let _ = FAILURE.set(error.to_string());
    }
}

pub async fn serve(mut stream: Stream) -> std::result::Result<(), Error> {
    let _ = tokio::task::spawn_blocking(sync).await;
    let answer = FAILURE.get().map_or(Ok(()), Err);
    doberman_protocol::send(&mut stream, &answer).await?;
    Ok(stream.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn an_earlier_copy_of_a_sessions_file_goes_and_no_link_is_followed() {
        let root = tempfile::tempdir().unwrap();
        let (upper, outside) = (root.path().join("upper"), root.path().join("outside"));
        for directory in [&upper, &outside] {
            fs::create_dir(directory).unwrap();
            fs::write(directory.join("settings"), "").unwrap();
        }
        symlink(&outside, upper.join("link")).unwrap();
        for path in ["link/settings", "settings", "missing/settings"] {
            uncover(&upper, path.as_ref()).unwrap();
        }
        assert!(outside.join("settings").exists() && upper.join("link").exists());
        assert!(!upper.join("settings").exists());
    }
}
