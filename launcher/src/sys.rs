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
