//! Every fact about a processor that the agent depends on.

pub use this::*;

#[cfg(target_arch = "x86_64")]
mod this {
    pub const SECCOMP_ARCHITECTURE: seccompiler::TargetArch = seccompiler::TargetArch::x86_64;
    /// The calls of this processor alone that no workload may make: ports, and segments.
    pub const FORBIDDEN_CALLS: &[i64] = &[libc::SYS_ioperm, libc::SYS_iopl, libc::SYS_modify_ldt];
    /// Where Debian keeps its libraries.
    pub const LIBRARIES: &str = "/lib/x86_64-linux-gnu";
    /// glibc's and musl's.
    pub const LOADERS: [&str; 2] = ["ld-linux-x86-64.so.2", "ld-musl-x86_64.so.1"];
}

#[cfg(target_arch = "aarch64")]
mod this {
    pub const SECCOMP_ARCHITECTURE: seccompiler::TargetArch = seccompiler::TargetArch::aarch64;
    pub const FORBIDDEN_CALLS: &[i64] = &[];
    pub const LIBRARIES: &str = "/lib/aarch64-linux-gnu";
    pub const LOADERS: [&str; 2] = ["ld-linux-aarch64.so.1", "ld-musl-aarch64.so.1"];
}
