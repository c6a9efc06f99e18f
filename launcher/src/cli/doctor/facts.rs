//! What a bug report needs to say of this machine. It names variables, and never gives their values.

use doberman_host::{Distribution, Processor};
use doberman_images::{BASE, DEV, Store};
use doberman_vm::{AGENT_SHA256, Vmm, host};
use serde_json::{Value, json};

/// Beside doberman's own, these change how it reaches the network.
const NETWORK_VARIABLES: [&str; 6] = [
    "ALL_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

pub fn of_doberman() -> Value {
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "static": crate::sys::is_static(),
        "agent": format!("sha256:{AGENT_SHA256}"),
    })
}

pub fn of_host() -> Value {
    let memory = nix::sys::sysinfo::sysinfo().map(|machine| machine.ram_total());
    json!({
        "distribution": Distribution::of_host().name(),
        "kernel": host::kernel_release(),
        "processor": Processor::THIS.name(),
        "cpuinfo": host::processor_facts().lines().collect::<Vec<_>>(),
        "cores": std::thread::available_parallelism().ok(),
        "memory": memory.ok(),
        "landlock_abi": host::landlock_version(),
        "is_root": nix::unistd::geteuid().is_root(),
        "variables": variables(),
    })
}

pub fn of_vmm(vmm: &Vmm) -> Value {
    json!({
        "name": vmm.kind,
        "program": vmm.program.to_string_lossy(),
        "version": vmm.version,
        "digest": vmm.digest,
    })
}

pub fn of_pins(store: &Store) -> Value {
    let digest = |name| store.listed(name).ok().map(|pinned| pinned.digest);
    json!({ "kernel": digest("kernel"), BASE: digest(BASE), DEV: digest(DEV) })
}

fn variables() -> Vec<String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let matters = |name: &String| {
        name.starts_with("DOBERMAN_") || NETWORK_VARIABLES.contains(&&*name.to_uppercase())
    };
    let mut names: Vec<_> = names.filter(matters).collect();
    names.sort();
    names
}
