//! Saved machines: an idle agent, booted with blank disks before any session data existed.

use std::fs::{File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::time::Duration;

use doberman_images::{Entry, Store};

use crate::agent::AGENT_SHA256;
use crate::error::Error;
use crate::host;
use crate::machine::{Disks, KERNEL_ARGUMENTS, MEMORY, Machine, Origin, STATE};
use crate::timeout::within;
use crate::vm::{Driver, Vm};

/// Changes whenever the devices that a VMM is given do.
const FORMAT: u32 = 2;
/// A restored guest remembers its disks' sizes, so they start larger than any that it will get.
const BLANK_DISK: u64 = 1 << 40;
const LOCK_RETRY: Duration = Duration::from_millis(50);

/// The machine's snapshot, made now if there is none. `directory` is for the VM that makes it.
pub async fn snapshot(
    machine: &Machine,
    store: &Store,
    directory: &Path,
    limit: Duration,
) -> Result<Entry, Error> {
    let (cache, key) = (store.cache("snapshots"), key(machine));
    let draft = loop {
        let draft = match cache.get(key.as_bytes())? {
            Some(entry) => return Ok(entry),
            None => cache.try_draft(key.as_bytes())?,
        };
        match draft {
            Some(draft) => break draft,
            None => tokio::time::sleep(LOCK_RETRY).await,
        }
    };
    if let Some(entry) = cache.get(key.as_bytes())? {
        return Ok(entry);
    }

    store
        .notices()
        .note("booting once to save a snapshot; later runs start from it");
    let blank = directory.with_extension("blank");
    let file = File::create(&blank)?;
    file.set_len(BLANK_DISK)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    let origin = Origin::BootToSave(draft.directory());
    let mut vm = Vm::spawn(
        machine,
        &Disks {
            base: &blank,
            delta: &blank,
            scratch: &blank,
        },
        origin,
        directory,
    )?;
    let channel = match within(limit, vm.connect(origin)).await {
        Ok(channel) => channel,
        Err(cause) => return Err(vm.fail(&cause).await),
    };
    let saved = match &mut vm.driver {
        Driver::Qemu(qemu) => within(limit, qemu.save(draft.directory())).await,
        Driver::Firecracker(firecracker) => within(limit, firecracker.save()).await,
    };
    vm.destroy().await?;
    drop(channel);
    saved?;
    // They were the VMM's to write; a later VMM may get the same user id.
    for name in [MEMORY, STATE] {
        chown(
            draft.file(name),
            Some(nix::unistd::Uid::effective().as_raw()),
            None,
        )?;
    }
    Ok(draft.publish()?)
}

fn key(machine: &Machine) -> String {
    let Machine {
        vmm,
        kernel,
        image,
        size,
    } = machine;
    let host_kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let software = (
        FORMAT,
        AGENT_SHA256,
        KERNEL_ARGUMENTS,
        vmm.digest,
        kernel.digest,
        image.disk_digest,
    );
    format!("{software:?} {size:?} {host_kernel} {}", host::processor())
}
