//! The host's Linux distribution, so that a hint names its own package manager.

use crate::processor::Processor;

/// The first of these that exists counts.
const DESCRIPTIONS: [&str; 2] = ["/etc/os-release", "/usr/lib/os-release"];

/// What doberman may ask the user to install.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Package {
    Qemu,
    Git,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Manager {
    Apt,
    Dnf,
    Pacman,
    Zypper,
    Apk,
    Nix,
}

/// The text of `os-release`, which may be empty.
#[derive(Debug)]
pub struct Distribution(String);

impl Distribution {
    pub fn of_host() -> Self {
        let mut texts = DESCRIPTIONS.iter().map(std::fs::read_to_string);
        Self(texts.find_map(Result::ok).unwrap_or_default())
    }

    pub fn name(&self) -> Option<&str> {
        self.field("PRETTY_NAME")
    }

    /// A hint that says how to install `package` here.
    pub fn how_to_install(&self, package: Package) -> String {
        let Some(manager) = self.manager() else {
            return "install it with this distribution's package manager".to_owned();
        };
        let name = match package {
            Package::Qemu => manager.qemu(Processor::THIS),
            Package::Git => "git",
        };
        format!("install it with `{} {name}`", manager.command())
    }

    fn manager(&self) -> Option<Manager> {
        let kin = ["ID", "ID_LIKE"].map(|name| self.field(name).unwrap_or_default());
        let mut ids = kin.iter().flat_map(|ids| ids.split_whitespace());
        ids.find_map(Manager::of_distribution)
    }

    fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
        Some(value.trim().trim_matches(['"', '\'']))
    }
}

impl Manager {
    fn of_distribution(id: &str) -> Option<Self> {
        match id {
            "debian" | "ubuntu" => Some(Self::Apt),
            "fedora" | "rhel" => Some(Self::Dnf),
            "arch" => Some(Self::Pacman),
            "suse" | "opensuse" => Some(Self::Zypper),
            "alpine" => Some(Self::Apk),
            "nixos" => Some(Self::Nix),
            _ => None,
        }
    }

    fn command(self) -> &'static str {
        match self {
            Self::Apt => "sudo apt-get install",
            Self::Dnf => "sudo dnf install",
            Self::Pacman => "sudo pacman -S",
            Self::Zypper => "sudo zypper install",
            Self::Apk => "apk add",
            Self::Nix => "nix-shell -p",
        }
    }

    fn qemu(self, processor: Processor) -> &'static str {
        use Processor::{Arm64, X86_64};
        match (self, processor) {
            (Self::Apt | Self::Pacman, X86_64) => "qemu-system-x86",
            (Self::Apt, Arm64) => "qemu-system-arm",
            (Self::Dnf, X86_64) => "qemu-system-x86-core",
            (Self::Dnf, Arm64) => "qemu-system-aarch64-core",
            (Self::Zypper, X86_64) => "qemu-x86",
            (Self::Zypper, Arm64) => "qemu-arm",
            (Self::Pacman, Arm64) | (Self::Apk, _) => processor.qemu(),
            (Self::Nix, _) => "qemu",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derivative_gets_the_manager_of_its_nearest_kin() {
        let cases = [
            ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"", "apt-get install"),
            ("ID=\"rocky\"\r\nID_LIKE='rhel centos'\r\n", "dnf install"),
            ("ID_LIKE=arch\nID=manjaro", "pacman -S git"),
            ("VERSION_ID=arch\nID=nixos", "nix-shell -p git"),
            ("ID=gentoo", "this distribution's package manager"),
            ("", "this distribution's package manager"),
        ];
        for (description, expected) in cases {
            let hint = Distribution(description.to_owned()).how_to_install(Package::Git);
            assert!(hint.contains(expected), "{description}: {hint}");
        }
    }
}
