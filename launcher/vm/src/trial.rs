//! Boots a guest that has no image and no session, as proof that a VMM works here.

use std::path::Path;

use doberman_images::{Kernel, disk};

use crate::error::Error;
use crate::machine::{Disks, Origin, Parts, Size};
use crate::timeout::{boot_timeout, within};
use crate::vm::Vm;
use crate::vmm::Vmm;

const SIZE: Size = Size {
    cpus: 1,
    mebibytes: 256,
};

/// Succeeds once the agent has mounted a disk and greeted. `directory` is empty, and the caller's to remove.
pub async fn trial_boot(vmm: &Vmm, kernel: &Kernel, directory: &Path) -> Result<(), Error> {
    let empty = directory.join("empty");
    let written = disk::Tree::default().write(&empty);
    written.map_err(doberman_images::Error::from)?;
    let writable = directory.join("writable");
    std::fs::copy(&empty, &writable)?;
    let parts = Parts {
        vmm,
        kernel,
        image: &empty,
        size: SIZE,
    };
    let disks = Disks {
        base: &empty,
        delta: &empty,
        scratch: &writable,
        setup: &empty,
        home: &writable,
    };
    let mut vm = Vm::of_parts(parts, &disks, Origin::Boot, &directory.join("vm"))?;
    if let Err(cause) = within(boot_timeout()?, vm.connect(Origin::Boot)).await {
        return Err(vm.fail(&cause).await);
    }
    vm.destroy().await?;
    Ok(())
}
