//! A kernel on hosts whose own tools cannot fetch one. `scripts/test-hosts` goes on to `base`, with the real mirror.

use std::fs;
use std::process::Command;

use doberman_host::{Notices, Processor};
use doberman_images::{Digest, Flavour, Store};

use super::ordinary_doberman;
use crate::clients::site::{Response, Site};
use crate::harness::{Ran, User, entries, shared_data, write};
use crate::images::registry::Registry;

const VARIABLE: &str = "DOBERMAN_DEBIAN_IMAGE";

/// A mirror that has the tests' own kernel, and `debian.tar`, an image that leads to it.
struct Debian {
    user: User,
    mirror: Site,
    kernel: Digest,
}

impl Debian {
    fn new() -> Self {
        let user = User::new();
        let www = user.path("www");
        let mirror = Site::plain(
            move |request| match fs::read(www.join(&request.path[1..])) {
                Ok(file) => Response::new(200, file),
                Err(_) => Response::new(404, ""),
            },
        );
        let kernel = unpin_kernel(&user);
        let debian = Self {
            user,
            mirror,
            kernel,
        };
        debian.sh("make_keys; make_mirror; make_image");
        debian
    }

    fn sh(&self, steps: &str) {
        let script = format!("{}\n{steps}", include_str!("mirror.sh"));
        let mut bash = self.user.program("bash");
        bash.args(["-euo", "pipefail", "-c", &script]);
        bash.env("ARCH", Processor::THIS.package_name());
        bash.env("MIRROR", format!("http://127.0.0.1:{}", self.mirror.port));
        Ran::of(&mut bash).success();
    }

    /// doberman with a new store, and no program at all on its `PATH`.
    fn bare(&self, image: &str, arguments: &[&str]) -> Command {
        let mut command = self.user.command(arguments);
        command.env("PATH", "/none").env(VARIABLE, image);
        command.env("XDG_DATA_HOME", self.user.path("data"));
        command
    }

    fn pull_kernel(&self, image: &str) -> Ran {
        Ran::of(&mut self.bare(image, &["image", "pull", "kernel"]))
    }

    fn pinned_kernel(&self) -> String {
        format!("kernel@{}\n", self.kernel)
    }
}

/// Writes the shared store's kernel to `kernel` as a package has it.
fn unpin_kernel(user: &User) -> Digest {
    let store = Store::open(&shared_data().join("doberman/store"), Notices::to(drop)).unwrap();
    let kernel = store.kernel(Flavour::Plain).unwrap();
    let mut image = fs::read(&kernel.path).unwrap();
    if Processor::THIS == Processor::X86_64 {
        // A boot header that gives the payload's place and length. Its unpacked size follows it.
        let mut header = vec![0; 1024];
        let length = u32::try_from(image.len() + 4).unwrap();
        header[0x1F1] = 1;
        header[0x24C..0x250].copy_from_slice(&length.to_le_bytes());
        image = [header, image, vec![0; 4]].concat();
    }
    write(&user.path("kernel/vmlinuz-6"), image);
    for module in &kernel.modules {
        let numbered = module.file_name().unwrap().to_str().unwrap();
        let name = numbered.split_once('-').unwrap().1;
        fs::copy(module, user.path("kernel").join(name)).unwrap();
    }
    kernel.digest
}

#[test]
fn with_no_tool_of_debians_the_newest_kernel_is_fetched_and_each_broken_link_is_refused() {
    let debian = Debian::new();
    let registry = Registry::start(&debian.user, None);
    let image = format!("{}/debian:slim", registry.address);
    debian.sh(&format!(
        "skopeo --insecure-policy copy -q --dest-tls-verify=false oci:layout:slim docker://{image}"
    ));

    let spoilings = [
        (
            "release $suite | sign stranger >$release",
            "no key in the image's keyring",
        ),
        (
            "sed -i s/Valid-Until/Valid-Never/ $release",
            "no key in the image's keyring",
        ),
        ("release $suite >$release", "it is not signed"),
        (
            "release $suite yesterday | sign debian >$release",
            "it expired on",
        ),
        (
            "cp www/dists/trixie/InRelease $release",
            "not the release of trixie-security",
        ),
        (
            "release $suite | sed s/SHA256/MD5Sum/ | sign debian >$release",
            "no SHA-256",
        ),
        (
            "printf x | dd of=www/dists/$suite/$index conv=notrunc",
            "wrong digest",
        ),
        (
            "printf spoilt | dd of=www/pool/$suite.deb seek=9 conv=notrunc",
            "wrong digest",
        ),
        ("echo more >>www/pool/$suite.deb", "longer than"),
        // Without its updates, the kernel would be an old one.
        ("rm $release", "404"),
    ];
    let names = "suite=trixie-security; release=www/dists/$suite/InRelease";
    for (spoiling, complaint) in spoilings {
        debian.sh(&format!(
            "{names}; cp -R sound/. www; {spoiling}; ! diff -rq sound www"
        ));
        debian.pull_kernel(&image).refuses(complaint);
        let kernels = debian.user.path("data/doberman/store/v1/pinned/kernel");
        assert_eq!(entries(&kernels).len(), 0, "{spoiling}");
    }

    debian.sh("cp -R sound/. www");
    let pulled = debian.pull_kernel(&image).success();
    assert_eq!(pulled.stdout, debian.pinned_kernel());
}

#[test]
fn a_keyring_that_is_too_old_is_passed_over_and_doctor_is_ready_only_if_that_works() {
    let debian = Debian::new();
    let doctor = |image: &str| {
        debian.user.with_own_mounts(&format!(
            "mount -t tmpfs none /etc/apt/trusted.gpg.d && mount -t tmpfs none /usr/share/keyrings &&
            cp stranger.pgp /usr/share/keyrings/debian-archive-keyring.gpg &&
            XDG_DATA_HOME=$PWD/data {VARIABLE}={image} doberman doctor --json"
        ))
    };
    let report = doctor("./absent.tar").exits(1).json();
    assert_eq!(report["ready"], false);
    let report = doctor("./debian.tar")
        .success()
        .says("mmdebstrap could not");
    assert_eq!(report.json()["pins"]["kernel"], debian.kernel.to_string());
}

#[test]
fn the_official_image_takes_no_name_from_the_user() {
    let debian = Debian::new();
    let image = |arguments: &[&str]| {
        let arguments = [&["image"], arguments].concat();
        Ran::of(&mut debian.bare("./debian.tar", &arguments)).success()
    };
    for name in ["debian", "doberman/debian", "doberman/container-kernel"] {
        image(&["import", "debian.tar", name]);
    }
    let pins = || entries(&debian.user.path("data/doberman/store/v1/pins"));
    let before = pins().into_iter().map(|pin| (fs::read(&pin).unwrap(), pin));
    let before: Vec<_> = before.collect();

    image(&["pull", "kernel"]);
    assert_eq!(pins().len(), before.len() + 2);
    for (content, pin) in before {
        assert_eq!(fs::read(pin).unwrap(), content);
    }
    image(&["rm", "_debian"]);
    assert_eq!(pins().len(), 4);
}

#[test]
fn a_workspace_cannot_supply_the_image_that_says_whom_to_trust() {
    let debian = Debian::new();
    let user = &debian.user;
    user.git(&["init", "-q"]);
    fs::copy(user.path("debian.tar"), user.path("repo/debian.tar")).unwrap();
    let mut pull = debian.bare("debian.tar", &["image", "pull", "kernel"]);
    Ran::of(pull.current_dir(user.workspace())).refuses("lies in the workspace");
    assert_eq!(debian.mirror.requests().len(), 0);

    let pulled = debian.pull_kernel("debian.tar").success();
    assert_eq!(pulled.stdout, debian.pinned_kernel());
}

#[test]
fn without_root_mmdebstrap_still_goes_through_apts_proxy() {
    let user = User::new();
    let proxy = Site::plain(|_| Response::new(403, ""));
    let setting = format!("Acquire::http::Proxy \"http://127.0.0.1:{}\";", proxy.port);
    write(&user.path("settings/proxy"), setting);
    write(&user.path("ids"), "nobody:300000:65536\n");
    let pull = format!(
        "APT_CONFIG=$PWD/settings/proxy {VARIABLE}=./absent.tar {} image pull kernel",
        ordinary_doberman(&user)
    );
    let ran = if nix::unistd::geteuid().is_root() {
        let give_ids = "mount --bind ids /etc/subuid && mount --bind ids /etc/subgid";
        user.with_own_mounts(&format!("{give_ids} && {pull}"))
    } else {
        Ran::of(user.program("bash").args(["-c", &pull]))
    };
    ran.refuses("403");
    let requests = proxy.requests();
    assert!(requests.iter().any(|it| it.path.ends_with("/InRelease")));
}
