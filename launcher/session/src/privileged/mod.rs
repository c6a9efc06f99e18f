//! The files that make root's tools and containers work in a guest. They are a convenience: no promise rests on them.

use std::fmt::Write as _;

use doberman_protocol::{CONTAINER_TRUST, File, Mode, Placement, TRUST_IN_CONTAINER};

use crate::environment::{CERTIFICATE_VARIABLES, java_store};

/// Without an init system, packages start their services only if this lets them. The guest starts Docker itself.
const SERVICE_POLICY: &str = "#!/bin/sh\ncase \" $* \" in *' docker '*) exit 101; esac\n";
/// The session's variables say where the gate's certificate and the registries are, so they must outlast `sudo`.
const SUDO_SETTINGS: &str =
    "Defaults !env_reset, !secure_path, always_set_home\nsandbox ALL=(ALL:ALL) NOPASSWD: ALL\n";
/// There is no systemd.
const PODMAN_SETTINGS: &str = "\
[containers]
log_driver = \"k8s-file\"
[engine]
cgroup_manager = \"cgroupfs\"
events_logger = \"file\"
[engine.runtimes]
crun = [\"/usr/local/sbin/crun\"]
runc = [\"/usr/local/sbin/runc\"]
";

/// `pem` is the session's certificate.
pub fn files(mode: Mode, pem: &str) -> Vec<File> {
    let mut files = Files::default();
    if mode.is_privileged() {
        // `update-ca-certificates` makes the system's list anew, from this directory too.
        files.add("/usr/local/share/ca-certificates/doberman.crt", pem);
    }
    if let Mode::Privileged { is_root: true, .. } = mode {
        files.add("/etc/sudoers.d/doberman", SUDO_SETTINGS);
        files.place("/usr/sbin/policy-rc.d", SERVICE_POLICY, Placement::Program);
        let sudo = include_str!("sudo.sh");
        files.place("/usr/bin/sudo", sudo, Placement::MissingProgram);
    }
    if mode.has_containers() {
        files.add(
            "/etc/containers/containers.conf.d/doberman.conf",
            PODMAN_SETTINGS,
        );
        files.add_container_trust(pem);
    }
    files.0
}

#[derive(Default)]
struct Files(Vec<File>);

impl Files {
    fn add(&mut self, path: &str, content: impl Into<Vec<u8>>) {
        self.place(path, content, Placement::Always);
    }

    fn place(&mut self, path: &str, content: impl Into<Vec<u8>>, placement: Placement) {
        self.0.push(File {
            path: path.to_owned(),
            content: content.into(),
            placement,
        });
    }

    /// Only variables point at these. A mount over a container's own list would break the package that updates it.
    fn add_container_trust(&mut self, pem: &str) {
        let mut add = |name: &str, content: Vec<u8>| {
            self.add(&format!("{CONTAINER_TRUST}/{name}"), content);
            format!("{TRUST_IN_CONTAINER}/{name}")
        };
        let certificate = add("ca.pem", pem.into());
        let java = add("java", java_store(pem));
        let apt = add(
            "apt",
            format!("Acquire::https::CAInfo \"{certificate}\";\n").into(),
        );
        let wget = add("wget", format!("ca_certificate = {certificate}\n").into());

        let mut variables = format!(
            "APT_CONFIG={apt}\nSYSTEM_WGETRC={wget}\nJAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore={java}\n"
        );
        for name in CERTIFICATE_VARIABLES {
            let _ = writeln!(variables, "{name}={certificate}");
        }
        add("env", variables.into());
    }
}
