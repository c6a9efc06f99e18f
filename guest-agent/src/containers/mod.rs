//! What Docker, Podman and programs' own sandboxes need of a guest. The engines themselves come from the image.
//!
//! Every address is local to the guest, so a container on a bridge reaches the resolver and the relay with no NAT.

pub mod engines;
mod layers;
pub mod runtime;

use std::fs;

use serde_json::{Map, Value, json};

use crate::dns::Names;
use crate::error::Result;
use crate::mounts::make_device;
use crate::root_disk::WRITABLE_ROOT;
use crate::tree::Tree;
use crate::{network, procfs};

const KERNEL_SETTINGS: [(&str, &str); 3] = [
    ("user/max_user_namespaces", "16384"),
    // Docker warns unless the first is on. The second keeps its networks apart, as its firewall rules would have.
    ("net/ipv4/ip_forward", "1"),
    ("net/ipv4/conf/default/forwarding", "0"),
];
/// Each with its directory in `/dev`, and its numbers.
const DEVICES: [(&str, &str, u64, u64); 2] = [("", "fuse", 10, 229), ("net", "tun", 10, 200)];
/// A container's names for the machine that its engine runs on.
const OWN_NAMES: [&str; 2] = ["host.docker.internal", "host.containers.internal"];
const DOCKER_SETTINGS: &str = "etc/docker/daemon.json";

/// Must come before the workload has a mount namespace of its own.
pub fn prepare(names: &Names) -> Result<()> {
    procfs::set_all(&KERNEL_SETTINGS)?;
    network::make_outside_foreign()?;
    let root = Tree::at(WRITABLE_ROOT);
    for (directory, name, major, minor) in DEVICES {
        let path = root.directory(format!("dev/{directory}"))?.join(name);
        make_device(&path, major, minor)?;
    }
    for name in OWN_NAMES {
        names.add_own(name);
    }
    layers::mount(&root)?;
    runtime::install(&root)?;
    configure_docker(&root)
}

/// Keeps whatever else the image has set.
fn configure_docker(root: &Tree) -> Result<()> {
    let written = fs::read(root.resolve(DOCKER_SETTINGS)?).unwrap_or_default();
    let mut settings: Map<String, Value> = serde_json::from_slice(&written).unwrap_or_default();
    // It gets its socket from the agent.
    settings.remove("hosts");
    for (name, value) in [
        ("storage-driver", json!("overlay2")),
        // Nothing needs its firewall rules, and each of them costs a program's start.
        ("iptables", json!(false)),
        ("ip6tables", json!(false)),
    ] {
        settings.insert(name.to_owned(), value);
    }
    let text = Value::from(settings).to_string();
    root.write(DOCKER_SETTINGS, text.as_bytes()).map(drop)
}
