//! Root filesystems from Debian stable, through `mmdebstrap`, which checks Debian's signatures.

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};

use crate::store::BlobWriter;
use crate::{Error, Store};

/// The guest agent is tested against this release's kernel, so `stable` is not followed by name.
const SUITE: &str = "trixie";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// How much of mmdebstrap's output an error shows.
const LOG_LINES: usize = 12;
const LOG_COLUMNS: usize = 300;
const NEEDS_NAMESPACES: &str = "to install packages without root, allow user namespaces, install uidmap, \
    and give your user a line in /etc/subuid and /etc/subgid";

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
    /// Installed where this user may, and otherwise unpacked into something that runs.
    InstallOrUnpack,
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
            return Err(Error::NoBootstrap {
                missing: "debian-archive-keyring",
                what: what.into(),
            });
        }
        self.note(format!(
            "building {what} from Debian {SUITE}, which takes a minute or more"
        ));
        // Both files may hold logins, which a command line would show to every user.
        let settings = self.draft()?;
        settings.write("apt.conf", host_options().as_bytes())?;
        let sources = sources(&output(
            "apt-get",
            &["indextargets", "--format", "$(LABEL) $(REPO_URI)"],
        ));
        settings.write("sources", sources.as_bytes())?;
        let run = |mut command: Command| {
            command.args([
                "--architectures=amd64",
                "--format=tar",
                "--keyring",
                KEYRING,
            ]);
            command
                .arg("--aptopt")
                .arg(settings.file("apt.conf"))
                .arg("--include")
                .arg(packages.join(","));
            // A second `-` reads sources from stdin; without it mmdebstrap uses its default mirror.
            command.args([SUITE, "-"]).stdin(Stdio::null());
            if !sources.is_empty() {
                let path = settings.file("sources");
                command
                    .arg("-")
                    .stdin(File::open(&path).map_err(Error::file("read", &path))?);
            }
            self.run_bootstrap(what, command.current_dir("/"))
        };

        let mut command = Command::new("mmdebstrap");
        // Left to choose, it would try fakechroot, which fails unless the host has the same glibc.
        command.arg(if nix::unistd::geteuid().is_root() {
            "--mode=root"
        } else {
            "--mode=unshare"
        });
        match variant {
            Variant::Extract => command.arg("--variant=extract"),
            _ => command
                .args(["--variant=apt", "--customize-hook", FORGET_HOST])
                .args(SLIM),
        };
        match run(command) {
            Err(Error::Bootstrap {
                hint: NEEDS_NAMESPACES,
                ..
            }) if variant != Variant::Install => {}
            result => return result,
        }

        let mut command = Command::new("fakeroot");
        command.args(["mmdebstrap", "--mode=chrootless", "--variant=extract"]);
        if variant == Variant::InstallOrUnpack {
            self.note(format!(
                "{what} is only unpacked, so apt will not work in it; {NEEDS_NAMESPACES}"
            ));
            command.args(["--include=?essential", "--include=mawk"]);
            command.args(["--extract-hook", STAND_IN, "--extract-hook", FORGET_HOST]);
        }
        run(command)
    }

    fn run_bootstrap(&self, what: &str, command: &mut Command) -> Result<BlobWriter, Error> {
        let failed = Error::file("run", Path::new("mmdebstrap"));
        let mut archive = self.blob_writer()?;
        let mut child = match command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let missing = if command.get_program() == "fakeroot" {
                    "fakeroot"
                } else {
                    "mmdebstrap"
                };
                return Err(Error::NoBootstrap {
                    missing,
                    what: what.into(),
                });
            }
            child => child.map_err(&failed)?,
        };
        let (stdout, stderr) = child
            .stdout
            .take()
            .zip(child.stderr.take())
            .expect("both are piped");
        let (copied, log) = std::thread::scope(|scope| {
            let log = scope.spawn(|| self.follow(what, stderr));
            (
                archive.copy(stdout, &ProgressBar::hidden(), &failed),
                log.join().unwrap_or_default(),
            )
        });
        let status = child.wait().map_err(&failed)?;
        copied?;
        if !status.success() {
            return Err(Error::Bootstrap {
                what: what.into(),
                hint: hint(&log),
                log,
            });
        }
        Ok(archive)
    }

    /// Shows mmdebstrap's steps, and returns the end of its output.
    fn follow(&self, what: &str, log: impl Read) -> String {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(120));
        let mut last = VecDeque::new();
        for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
            let line = without_logins(&String::from_utf8_lossy(&line));
            if let Some(step) = line
                .strip_prefix("I: ")
                .and_then(|step| step.strip_suffix("..."))
            {
                if spinner.is_hidden() {
                    self.note(format!("{what}: {step}"));
                }
                spinner.set_message(format!("{what}: {}", step.escape_debug()));
            }
            if last.len() == LOG_LINES {
                last.pop_front();
            }
            last.push_back(line.chars().take(LOG_COLUMNS).collect::<String>());
        }
        Vec::from(last).join("\n")
    }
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
fn host_options() -> String {
    let dump = output(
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
fn output(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .output();
    output
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default()
}

fn without_logins(line: &str) -> String {
    let words = line.split(' ').map(
        |word| match (word.split_once("://"), word.rsplit_once('@')) {
            (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
            _ => word.to_owned(),
        },
    );
    words.collect::<Vec<_>>().join(" ")
}

fn hint(log: &str) -> &'static str {
    let mentions = |words: &[&str]| words.iter().any(|word| log.contains(word));
    if mentions(&["No space left"]) {
        "free some space in TMPDIR, or point TMPDIR at a larger disk"
    } else if mentions(&["Unable to locate package", "no installation candidate"]) {
        "check the packages' names against Debian stable"
    } else if mentions(&["NO_PUBKEY", "is not signed"]) {
        "upgrade the debian-archive-keyring package"
    } else if mentions(&["unshare", "subuid", "subgid", "uidmap", "gidmap"]) {
        NEEDS_NAMESPACES
    } else {
        "check that this machine can reach a Debian mirror, then try again"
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

    #[test]
    fn a_mirrors_login_stays_out_of_errors() {
        assert_eq!(
            without_logins("E: no http://me:p@ss@a.test/x here"),
            "E: no http://a.test/x here"
        );
    }
}
