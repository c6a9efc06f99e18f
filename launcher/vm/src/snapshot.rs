//! Saved machines: an idle agent, booted with blank disks before any session data existed.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use doberman_images::{Lease, Slot, Store};

use crate::agent::AGENT_SHA256;
use crate::error::Error;
use crate::host;
use crate::machine::{Disks, KERNEL_ARGUMENTS, MEMORY, Machine, Origin, STATE};
use crate::timeout::within;
use crate::vm::Vm;

/// Changes whenever the devices that a VMM is given do.
const FORMAT: u32 = 4;
/// A restored guest remembers its disks' sizes, so they start larger than any that it will get.
const BLANK_DISK: u64 = 1 << 40;
/// The VMM may run as another user. The session's folder keeps the file private.
const READABLE_BY_ALL: u32 = 0o644;

/// The machine's snapshot, made now if there is none. `directory` is for the VM that makes it.
pub async fn snapshot(
    machine: &Machine,
    store: &Store,
    directory: &Path,
    limit: Duration,
) -> Result<Lease, Error> {
    let cache = store.cache("snapshots");
    let key = key(machine);
    tracing::debug!("looking for a snapshot, or for the right to make it");
    let draft = match cache.slot(key.as_bytes(), || ()).await? {
        Slot::Filled(entry) => {
            tracing::debug!("found a snapshot");
            return Ok(entry);
        }
        Slot::Vacant(draft) => draft,
    };

    let notices = store.notices();
    notices.note("booting once to save a snapshot; later runs start from it");
    boot_and_save(machine, draft.directory(), directory, limit).await?;
    draft.reclaim(MEMORY)?;
    draft.reclaim(STATE)?;
    tracing::debug!("storing the snapshot");
    Ok(draft.publish()?)
}

async fn boot_and_save(
    machine: &Machine,
    snapshot: &Path,
    directory: &Path,
    limit: Duration,
) -> Result<(), Error> {
    let blank = directory.with_extension("blank");
    let file = File::create(&blank)?;
    file.set_len(BLANK_DISK)?;
    file.set_permissions(Permissions::from_mode(READABLE_BY_ALL))?;
    let disks = Disks {
        base: &blank,
        delta: &blank,
        scratch: &blank,
        setup: &blank,
        home: &blank,
    };

    let origin = Origin::BootToSave(snapshot);
    let mut vm = Vm::spawn(machine, &disks, origin, directory)?;
    // The channel stays open until the end, so that the saved agent has not seen it close.
    let _channel = match within(limit, vm.connect(origin)).await {
        Ok(channel) => channel,
        Err(cause) => return Err(vm.fail(&cause).await),
    };
    let saved = within(limit, vm.save(snapshot)).await;
    vm.destroy().await?;
    Ok(saved?)
}

/// All that a snapshot depends on.
fn key(machine: &Machine) -> String {
    let Machine {
        vmm,
        kernel,
        image,
        size,
    } = machine;
    let host_kernel = host::kernel_release();
    let software = (
        FORMAT,
        AGENT_SHA256,
        KERNEL_ARGUMENTS,
        vmm.digest,
        kernel.digest,
        kernel.modules.len(),
        image.disk_digest,
    );
    format!(
        "{software:?} {size:?} {host_kernel} {}",
        host::processor_facts()
    )
}
