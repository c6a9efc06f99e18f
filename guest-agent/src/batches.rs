//! A thread that takes a kernel's events in batches, which costs far less than taking each as it comes.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Calls `take` a `pause` after each time that `queue` has something to read.
pub fn repeat(
    pause: Duration,
    queue: impl AsFd + Send + 'static,
    take: impl Fn() + Send + 'static,
) {
    std::thread::spawn(move || {
        loop {
            let mut wanted = [PollFd::new(queue.as_fd(), PollFlags::POLLIN)];
            let _ = poll(&mut wanted, PollTimeout::NONE);
            std::thread::sleep(pause);
            take();
        }
    });
}
