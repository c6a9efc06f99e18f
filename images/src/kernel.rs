//! The guest kernel: Debian's cloud kernel, uncompressed, and the modules that the agent loads.

mod format;

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use doberman_host::Processor;

use crate::debian::Variant;
use crate::digest::Digest;
use crate::error::Error;
use crate::store::{Lease, Origin, Pin, Store};

pub(crate) const KERNEL: &str = "kernel";
pub(crate) const CONTAINER_KERNEL: &str = "_container-kernel";
const IMAGE: &str = "vmlinux";
/// The package's list of the modules that are part of the kernel itself.
const BUILT_IN: &str = "modules.builtin";
/// In load order.
const MODULES: [&str; 6] = [
    "virtio_mmio",
    "virtio_blk",
    "vsock",
    "vmw_vsock_virtio_transport_common",
    "vmw_vsock_virtio_transport",
    "overlay",
];
/// In load order: bridges, and the packet filter with what Docker and Podman ask of it.
const CONTAINER_MODULES: [&str; 29] = [
    "veth",
    "llc",
    "stp",
    "bridge",
    "tun",
    "nfnetlink",
    "libcrc32c",
    "nf_tables",
    "x_tables",
    "nft_compat",
    "nf_defrag_ipv6",
    "nf_defrag_ipv4",
    "nf_conntrack",
    "nf_nat",
    "nft_chain_nat",
    "nft_nat",
    "nft_masq",
    "nft_ct",
    "nft_fib",
    "nft_fib_ipv6",
    "nft_fib_ipv4",
    "nft_fib_inet",
    "xt_nat",
    "xt_tcpudp",
    "xt_addrtype",
    "xt_conntrack",
    "xt_MASQUERADE",
    "xt_comment",
    "nf_conntrack_netlink",
];

/// Which modules come with a kernel. Each has its own pin, since modules fit only the kernel of their own package.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Plain,
    Containers,
}

impl Flavour {
    fn pin(self) -> &'static str {
        match self {
            Self::Plain => KERNEL,
            Self::Containers => CONTAINER_KERNEL,
        }
    }

    /// Its entries' kind in the store.
    fn kind(self) -> &'static str {
        match self {
            Self::Plain => KERNEL,
            Self::Containers => "container-kernel",
        }
    }

    fn modules(self) -> Vec<&'static str> {
        match self {
            Self::Plain => MODULES.into(),
            Self::Containers => [&MODULES[..], &CONTAINER_MODULES].concat(),
        }
    }
}

/// A verified kernel, which stays in the store for as long as this value does.
#[derive(Debug)]
pub struct Kernel {
    /// The file that both VMMs boot.
    pub path: PathBuf,
    pub digest: Digest,
    /// Uncompressed modules, in load order.
    pub modules: Vec<PathBuf>,
    entry: Lease,
}

impl Store {
    /// The pinned kernel, built on first use.
    pub fn kernel(&self, flavour: Flavour) -> Result<Kernel, Error> {
        if let Some(kernel) = self.stored_kernel(flavour)? {
            return Ok(kernel);
        }
        let _lock = self.lock("the kernel")?;
        self.stored_kernel(flavour)?
            .map_or_else(|| self.build_kernel(flavour), Ok)
    }

    /// The pinned kernel, if there is one yet.
    pub fn stored_kernel(&self, flavour: Flavour) -> Result<Option<Kernel>, Error> {
        let Some(pin) = self.pin(flavour.pin())? else {
            return Ok(None);
        };
        let entry = self
            .pinned(flavour.kind(), pin.digest, flavour.pin())?
            .ok_or(Error::Incomplete { name: pin.name })?;
        Ok(Some(Kernel::new(entry, pin.digest)))
    }

    /// Pins Debian's current kernel.
    pub(crate) fn build_kernel(&self, flavour: Flavour) -> Result<Kernel, Error> {
        let what = match flavour {
            Flavour::Plain => "the kernel",
            Flavour::Containers => "the kernel for containers",
        };
        let modules = flavour.modules();
        let archive = self.kernel_package(what)?;
        let files = pick(archive, &modules)
            .map_err(|source| Error::malformed("Debian's kernel package", source))?;
        let unusable = |part: &str| Error::KernelPackage { part: part.into() };
        let image = files.get(IMAGE).and_then(|file| format::bootable(file));
        let image = image.ok_or_else(|| unusable("kernel image"))?;
        let draft = self.draft()?;
        draft.write(IMAGE, &image)?;
        let built_in = files
            .get(BUILT_IN)
            .map(|list| String::from_utf8_lossy(list));
        let built_in = built_in.unwrap_or_default();
        for (number, name) in modules.iter().enumerate() {
            if built_in.contains(&format!("/{name}.ko")) {
                continue;
            }
            let module = files.get(name).and_then(|file| format::plain_elf(file));
            let module = module.ok_or_else(|| unusable(name))?;
            draft.write(&format!("{number:02}-{name}.ko"), &module)?;
        }
        let digest = Digest::of(&image);
        let entry = draft.pin(flavour.kind(), digest, None)?;
        self.set_pin(&Pin::new(
            flavour.pin(),
            Origin::Debian,
            digest,
            vec![(flavour.kind().into(), digest)],
        ))?;
        self.note(format!("pinned {what} at {digest}"));
        Ok(Kernel::new(entry, digest))
    }

    /// A tar archive of its files, whose signature has been checked in either way.
    fn kernel_package(&self, what: &str) -> Result<File, Error> {
        let package = format!("linux-image-cloud-{}", Processor::THIS.package_name());
        match self.bootstrap(what, Variant::Extract, &[&package]) {
            Ok(archive) => archive.into_file(),
            Err(failure) => {
                let debian = self.official_debian(what, failure)?;
                self.fetch_package(&debian.disk, &package)
            }
        }
    }
}

impl Kernel {
    fn new(entry: Lease, digest: Digest) -> Self {
        let modules = entry
            .names()
            .filter(|name| *name != IMAGE)
            .map(|name| entry.file(name))
            .collect();
        Self {
            path: entry.file(IMAGE),
            digest,
            modules,
            entry,
        }
    }

    /// Writes an uncompressed initramfs: `agent` as `/init`, the modules as `/modules/NN-name.ko`,
    /// and `/dev/console`.
    pub fn write_initramfs(&self, agent: &[u8], path: &Path) -> Result<(), Error> {
        let mut archive = Cpio::default();
        archive.add("dev", 0o040_755, (0, 0), &[]);
        archive.add("dev/console", 0o020_600, (5, 1), &[]);
        archive.add("init", 0o100_755, (0, 0), agent);
        archive.add("modules", 0o040_755, (0, 0), &[]);
        for name in self.entry.names().filter(|name| *name != IMAGE) {
            archive.add(
                &format!("modules/{name}"),
                0o100_644,
                (0, 0),
                &self.entry.read(name)?,
            );
        }
        archive.add("TRAILER!!!", 0, (0, 0), &[]);
        let written = fs::write(path, archive.0)
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)));
        written.map_err(Error::file("write", path))
    }
}

/// An archive in cpio's `newc` format.
#[derive(Default)]
struct Cpio(Vec<u8>);

impl Cpio {
    fn add(&mut self, name: &str, mode: usize, (major, minor): (usize, usize), content: &[u8]) {
        let (inode, links) = (self.0.len(), 1);
        self.0.extend(b"070701");
        for field in [
            inode,
            mode,
            0,
            0,
            links,
            0,
            content.len(),
            0,
            0,
            major,
            minor,
            name.len() + 1,
            0,
        ] {
            self.0.extend(format!("{field:08x}").as_bytes());
        }
        for part in [format!("{name}\0").as_bytes(), content] {
            self.0.extend_from_slice(part);
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
    }
}

/// The compressed kernel image and modules in an archive of the unpacked package.
fn pick(archive: File, modules: &[&'static str]) -> io::Result<HashMap<&'static str, Vec<u8>>> {
    let mut files = HashMap::new();
    for entry in tar::Archive::new(archive).entries_with_seek()? {
        let mut entry = entry?;
        let name = entry
            .path()?
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let module = modules.iter().copied().find(|module| {
            name.split_once(".ko")
                .is_some_and(|(stem, _)| stem == *module)
        });
        let image = name.starts_with("vmlinuz-").then_some(IMAGE);
        let wanted = module.or(image).or((name == BUILT_IN).then_some(BUILT_IN));
        if let Some(wanted) = wanted.filter(|_| entry.header().entry_type().is_file()) {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            files.insert(wanted, bytes);
        }
    }
    Ok(files)
}
