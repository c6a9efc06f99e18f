//! Root filesystems from Debian stable, through the host's `mmdebstrap`, which checks Debian's signatures.

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use doberman_host::{Notice, Processor, Programs};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{KEYRING, SUITE};
use crate::error::Error;
use crate::network::without_logins;
use crate::store::{BlobWriter, Store};

/// How much of mmdebstrap's output an error shows.
const LOG_LINES: usize = 12;
const LOG_COLUMNS: usize = 300;
const NEEDS_NAMESPACES: &str = "to install packages without root, allow user namespaces, install uidmap, \
    and give your user a line in /etc/subuid and /etc/subgid";
const NEEDS_KEYRING: &str = "upgrade the debian-archive-keyring package";
const NEEDS_MIRROR: &str = "check that this machine can reach a Debian mirror, then try again";

/// Removes what mmdebstrap copied from the host: its name, its resolver, and apt's proxy and logins.
const FORGET_HOST: &str = r#"cd "$1/etc" && rm -f hostname resolv.conf apt/apt.conf.d/99mmdebstrap &&
    find apt -name '*.list' -exec sed -i -e 's,://[^/ ]*@,://,' {} +"#;
/// What `base`'s programs need of the install scripts, where those cannot run.
const STAND_IN: &str = r#"cd "$1" && for name in passwd group; do cp usr/share/base-passwd/$name.master etc/$name; done &&
    ln -s mawk usr/bin/awk && ln -s which.debianutils usr/bin/which"#;
/// A guest has no use for manuals and translations. Licences stay.
const SLIM: [&str; 5] = [
    "--dpkgopt=path-exclude=/usr/share/man/*/*.gz",
    "--dpkgopt=path-exclude=/usr/share/info/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*/LC_MESSAGES/*.mo",
    "--dpkgopt=path-exclude=/usr/share/doc/*/*.gz",
    "--dpkgopt=force-unsafe-io",
];

/// How far packages are taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    /// Only unpacked.
    Extract,
    /// Installed, together with the essential packages and apt.
    Install,
    /// Unpacked into something that runs, but has no apt. This needs no user namespace.
    UnpackToRun,
}

impl Store {
    /// A tar archive of a root filesystem with `packages`. `what` names it to the user.
    pub(crate) fn bootstrap(
        &self,
        what: &str,
        variant: Variant,
        packages: &[&str],
    ) -> Result<BlobWriter, Error> {
        if !Path::new(KEYRING).exists() {
            return Err(not_installed("debian-archive-keyring", what));
        }
        let mmdebstrap = self.host_command("mmdebstrap", what)?;
        let mmdebstrap_path = mmdebstrap.get_program().to_owned();
        self.note(format!(
            "building {what} from Debian {SUITE}, which takes a minute or more"
        ));
        let settings_failed = |source| Error::file("configure", Path::new("mmdebstrap"))(source);
        let settings = AptSettings::of_host(self.programs()).map_err(settings_failed)?;

        if variant != Variant::UnpackToRun {
            let mut command = in_chroot(mmdebstrap, variant);
            settings
                .complete(&mut command, packages)
                .map_err(settings_failed)?;
            let built = self.run_bootstrap(what, command);
            if variant == Variant::Install || !built.as_ref().is_err_and(lacks_namespaces) {
                return built;
            }
        }

        let mut command = self.host_command("fakeroot", what)?;
        command.arg(mmdebstrap_path);
        command.args(["--mode=chrootless", "--variant=extract"]);
        if variant == Variant::UnpackToRun {
            self.note(format!(
                "{what} is only unpacked, so apt will not work in it; {NEEDS_NAMESPACES}"
            ));
            command.args(["--include=?essential", "--include=mawk"]);
            command.args(["--extract-hook", STAND_IN, "--extract-hook", FORGET_HOST]);
        }
        settings
            .complete(&mut command, packages)
            .map_err(settings_failed)?;
        self.run_bootstrap(what, command)
    }

    /// Neither it nor the apt and dpkg tools that it starts come from the workspace.
    fn host_command(&self, program: &'static str, what: &str) -> Result<Command, Error> {
        let command = self.programs().command(program);
        command.map_err(|_| not_installed(program, what))
    }

    fn run_bootstrap(&self, what: &str, mut command: Command) -> Result<BlobWriter, Error> {
        let failed = Error::file("run", Path::new("mmdebstrap"));
        let mut archive = self.blob_writer()?;
        tracing::debug!(program = ?command.get_program(), what, "bootstrapping");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(&failed)?;
        let stdout = child.stdout.take().expect("it is piped");
        let stderr = child.stderr.take().expect("it is piped");
        let (copied, log) = std::thread::scope(|scope| {
            let log = scope.spawn(|| self.follow(what, stderr));
            let copied = archive.copy(stdout, &failed);
            (copied, log.join().unwrap_or_default())
        });
        let status = child.wait().map_err(&failed)?;
        tracing::debug!(%status, what, "the bootstrap has ended");
        copied?;
        if !status.success() {
            let hint = hint(&log);
            return Err(Error::Bootstrap {
                what: what.into(),
                log,
                hint,
            });
        }
        Ok(archive)
    }

    /// Tells of mmdebstrap's steps, and returns the end of its output.
    fn follow(&self, what: &str, log: impl Read) -> String {
        let mut last = VecDeque::new();
        for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
            let line = without_logins(&String::from_utf8_lossy(&line));
            if let Some(step) = line
                .strip_prefix("I: ")
                .and_then(|step| step.strip_suffix("..."))
            {
                self.notices().send(Notice::Step(format!("{what}: {step}")));
            }
            if last.len() == LOG_LINES {
                last.pop_front();
            }
            last.push_back(line.chars().take(LOG_COLUMNS).collect::<String>());
        }
        self.notices().send(Notice::Finished);
        Vec::from(last).join("\n")
    }
}

/// Whether a bootstrap failed for a reason that Debian's image would not share.
pub(crate) fn is_fault_of_host(failure: &Error) -> bool {
    match failure {
        Error::NoBootstrap { .. } => true,
        Error::Bootstrap { hint, .. } => {
            [NEEDS_NAMESPACES, NEEDS_KEYRING, NEEDS_MIRROR].contains(hint)
        }
        _ => false,
    }
}

pub(crate) fn lacks_namespaces(failure: &Error) -> bool {
    matches!(failure, Error::Bootstrap { hint, .. } if *hint == NEEDS_NAMESPACES)
}

fn not_installed(missing: &'static str, what: &str) -> Error {
    Error::NoBootstrap {
        missing,
        what: what.into(),
    }
}

fn in_chroot(mut mmdebstrap: Command, variant: Variant) -> Command {
    // Left to choose, it would try fakechroot, which fails unless the host has the same glibc.
    if nix::unistd::geteuid().is_root() {
        mmdebstrap.arg("--mode=root");
    } else {
        mmdebstrap.arg("--mode=unshare");
    }
    if variant == Variant::Extract {
        mmdebstrap.arg("--variant=extract");
    } else {
        mmdebstrap.args(["--variant=apt", "--customize-hook", FORGET_HOST]);
        mmdebstrap.args(SLIM);
    }
    mmdebstrap
}

/// How the host's apt reaches Debian. This may hold logins, which a command line would show to every user.
/// Without root, mmdebstrap reads them as another user, who cannot enter our folders. So they are files in memory.
struct AptSettings {
    /// Every program that is started meanwhile inherits this.
    options: File,
    sources: String,
}

impl AptSettings {
    fn of_host(programs: &Programs) -> io::Result<Self> {
        let question = ["indextargets", "--format", "$(LABEL) $(REPO_URI)"];
        Ok(Self {
            sources: sources(&output(programs, "apt-get", &question)),
            options: in_memory(&host_options(programs), MFdFlags::empty())?,
        })
    }

    /// Adds mmdebstrap's last arguments, and its stdin.
    fn complete(&self, command: &mut Command, packages: &[&str]) -> io::Result<()> {
        command.args(["--architectures", Processor::THIS.package_name()]);
        command.args(["--format=tar", "--keyring", KEYRING]);
        let options = format!("/proc/self/fd/{}", self.options.as_raw_fd());
        command.arg("--aptopt").arg(options);
        command.arg("--include").arg(packages.join(","));
        // The archive goes to stdout.
        command.args([SUITE, "-"]);
        if self.sources.is_empty() {
            // mmdebstrap then uses its default mirror.
            command.stdin(Stdio::null());
            return Ok(());
        }
        let sources = in_memory(&self.sources, MFdFlags::MFD_CLOEXEC)?;
        command.arg("-").stdin(sources);
        Ok(())
    }
}

fn in_memory(text: &str, flags: MFdFlags) -> io::Result<File> {
    let file = File::from(memfd_create(c"apt", flags)?);
    file.write_all_at(text.as_bytes(), 0)?;
    Ok(file)
}

/// apt sources for the Debian mirrors among the host's own, from lines of `LABEL URI`.
fn sources(targets: &str) -> String {
    let mirror = |wanted| {
        let mirrors = targets.lines().filter_map(|line| line.split_once(' '));
        mirrors
            .filter(|(_, uri)| uri.starts_with("http"))
            .find(|(label, _)| *label == wanted)
            .map(|(_, uri)| uri)
    };
    let Some(main) = mirror("Debian") else {
        return String::new();
    };
    let mut sources = format!("deb {main} {SUITE} main\n");
    if let Some(security) = mirror("Debian-Security") {
        let _ = writeln!(sources, "deb {security} {SUITE}-security main");
    }
    sources
}

/// What the host's apt needs to reach its mirrors: proxies, certificates and logins.
fn host_options(programs: &Programs) -> String {
    let dump = output(
        programs,
        "apt-config",
        &[
            "dump",
            "--no-empty",
            "Acquire::http",
            "Acquire::https",
            "Acquire::Retries",
        ],
    );
    format!(
        "{dump}Dir::Etc::netrc \"/etc/apt/auth.conf\";\nDir::Etc::netrcparts \"/etc/apt/auth.conf.d\";\n"
    )
}

/// A program's output; none if the host lacks it.
fn output(programs: &Programs, program: &str, arguments: &[&str]) -> String {
    let Ok(mut command) = programs.command(program) else {
        return String::new();
    };
    tracing::debug!(program, "asking the host's apt");
    match command.args(arguments).stdin(Stdio::null()).output() {
        Ok(output) => String::from_utf8_lossy(&output.stdout).into_owned(),
        Err(_) => String::new(),
    }
}

fn hint(log: &str) -> &'static str {
    let mentions = |words: &[&str]| words.iter().any(|word| log.contains(word));
    if mentions(&["No space left"]) {
        "free some space in TMPDIR, or point TMPDIR at a larger disk"
    } else if mentions(&["Unable to locate package", "no installation candidate"]) {
        "check the packages' names against Debian stable"
    } else if mentions(&["NO_PUBKEY", "is not signed"]) {
        NEEDS_KEYRING
    } else if mentions(&["unshare", "subuid", "subgid", "uidmap", "gidmap"]) {
        NEEDS_NAMESPACES
    } else {
        NEEDS_MIRROR
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_debian_mirrors_are_used_and_no_others() {
        let debian = "Vendor https://a.test/\nDebian cdrom://x/\nDebian http://b.test/d/\nDebian-Security http://c.test/\n";
        assert_eq!(
            sources(debian),
            "deb http://b.test/d/ trixie main\ndeb http://c.test/ trixie-security main\n"
        );
        assert_eq!(
            sources("Ubuntu http://a.test/\nDebian Backports http://b.test/\n"),
            ""
        );
    }
}
