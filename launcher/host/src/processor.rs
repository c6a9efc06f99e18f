//! The processors that doberman runs on, and what each is called. A guest has the same one as its host.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    X86_64,
    Arm64,
}

impl Processor {
    #[cfg(target_arch = "x86_64")]
    pub const THIS: Self = Self::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const THIS: Self = Self::Arm64;

    /// In the manual and in messages.
    pub const fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86-64",
            Self::Arm64 => "arm64",
        }
    }

    /// As `uname -m`, QEMU and Firecracker's releases have it.
    pub const fn linux_name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// As Debian's packages and OCI images have it.
    pub const fn package_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The program that emulates a machine with it.
    pub const fn qemu(self) -> &'static str {
        match self {
            Self::X86_64 => "qemu-system-x86_64",
            Self::Arm64 => "qemu-system-aarch64",
        }
    }
}
