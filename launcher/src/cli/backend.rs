//! The values of `--backend`.

use doberman_vm::Backend;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum BackendFlag {
    /// Firecracker where KVM works, otherwise QEMU
    #[default]
    Auto,
    /// Hardware virtualization
    Firecracker,
    /// Software emulation
    Qemu,
}

impl From<BackendFlag> for Backend {
    fn from(flag: BackendFlag) -> Self {
        match flag {
            BackendFlag::Auto => Self::Auto,
            BackendFlag::Firecracker => Self::Firecracker,
            BackendFlag::Qemu => Self::Qemu,
        }
    }
}
