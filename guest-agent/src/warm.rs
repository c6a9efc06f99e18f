//! Reads what nearly every session needs of the image, so that a snapshot already has it in memory.
//!
//! Files are only read. Nothing of the image runs before a session does.

use std::io;

use crate::mounts::ROOT;
use crate::processor;
use crate::tree::Tree;

const LIBRARIES: [&str; 3] = [processor::LIBRARIES, "/lib64", "/lib"];
const COMMON_LIBRARIES: [&str; 6] = [
    processor::LOADERS[0],
    processor::LOADERS[1],
    "libc.so.6",
    "libm.so.6",
    "libtinfo.so.6",
    "libselinux.so.1",
];
const COMMON_FILES: [&str; 3] = ["/etc/ld.so.cache", "/bin/sh", "/bin/bash"];
/// Looking these up, found or not, saves the session's own set-up a trip to the disk.
const COMMON_DIRECTORIES: [&str; 9] = [
    "/etc",
    "/etc/ssl",
    "/etc/ssl/certs",
    "/run",
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/usr/lib/locale/C.utf8",
];

/// Whether the host has said that it will save this boot.
pub fn is_wanted() -> bool {
    std::env::var_os("DOBERMAN_SNAPSHOT").is_some()
}

pub fn read_ahead() {
    let root = Tree::at(ROOT);
    let libraries = LIBRARIES
        .iter()
        .flat_map(|directory| COMMON_LIBRARIES.map(|name| format!("{directory}/{name}")));
    for path in libraries
        .chain(COMMON_FILES.map(str::to_owned))
        .filter_map(|path| root.resolve(path).ok())
    {
        if path.is_file() {
            let _ =
                std::fs::File::open(path).and_then(|mut file| io::copy(&mut file, &mut io::sink()));
        }
    }
    for directory in COMMON_DIRECTORIES
        .iter()
        .filter_map(|path| root.resolve(path).ok())
    {
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            let _ = entry.metadata();
        }
    }
}
