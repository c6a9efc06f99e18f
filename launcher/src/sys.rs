//! System calls that have no safe wrapper. All of this crate's `unsafe` is here.
#![expect(unsafe_code, reason = "the one module that may")]

use std::os::fd::{AsFd, AsRawFd};

use doberman_protocol::WindowSize;
use nix::errno::Errno;

pub fn window_size(terminal: impl AsFd) -> Option<WindowSize> {
    let mut size = libc::winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request writes one such structure.
    Errno::result(unsafe {
        libc::ioctl(
            terminal.as_fd().as_raw_fd(),
            libc::TIOCGWINSZ,
            &raw mut size,
        )
    })
    .ok()?;
    Some(WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// Makes glibc return what the gate has freed. It would otherwise keep the peak of each thread, and
/// come to serve blocks of up to 32 MiB from memory that it keeps.
#[cfg(target_env = "gnu")]
pub fn limit_allocator_retention() {
    const KEPT_BYTES: libc::c_int = 4 << 20;
    fn trim() {
        // SAFETY: it takes no pointer, and locks each arena itself.
        unsafe { libc::malloc_trim(0) };
    }
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it takes no pointer, and no other thread runs yet.
        unsafe { libc::mallopt(threshold, KEPT_BYTES) };
    }
    doberman_gate::on_memory_freed(trim);
}

/// Whether this program was linked with all of its libraries, and so was started without a loader.
pub fn is_static() -> bool {
    // SAFETY: it takes a number.
    unsafe { libc::getauxval(libc::AT_BASE) == 0 }
}

/// Has a static glibc look names up with its own code alone. It would otherwise load the modules that the host's
/// `nsswitch.conf` names, which are built for another glibc, and can crash it.
#[cfg(target_env = "gnu")]
pub fn keep_to_built_in_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    if !is_static() {
        return;
    }
    for (database, services) in [
        (c"hosts", c"files dns"),
        (c"passwd", c"files"),
        (c"group", c"files"),
    ] {
        // SAFETY: it reads two strings, and no other thread runs yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
