//! A session on a real terminal, under a real shell with job control.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};

use crate::harness::{BINARY, Ran, User, eventually};

struct Terminal {
    master: File,
    peer: File,
    shell: Child,
    unread: String,
}

impl Terminal {
    /// An interactive bash on a terminal of 0 by 0, with the binary in `$D`.
    fn open(user: &User) -> Self {
        let pty = openpty(
            &Winsize {
                ws_row: 0,
                ws_col: 0,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
            None,
        )
        .unwrap();
        let peer = File::from(pty.slave);
        let end = || peer.try_clone().unwrap();
        let mut command = user.program("setsid");
        command
            .args(["--ctty", "bash", "--norc", "--noediting", "-i"])
            .env("D", BINARY)
            .env("PS1", "host> ")
            .env("HISTFILE", "");
        let shell = command
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        let mut terminal = Self {
            master: pty.master.into(),
            peer,
            shell,
            unread: String::new(),
        };
        terminal.expect("host> ");
        terminal
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn expect(&mut self, text: &str) -> &mut Self {
        while !self.unread.contains(text) {
            let ready = poll(
                &mut [PollFd::new(
                    std::os::fd::AsFd::as_fd(&self.master),
                    PollFlags::POLLIN,
                )],
                u16::MAX,
            )
            .unwrap();
            assert!(
                ready > 0,
                "{text:?} never came; the screen has {:?}",
                self.unread
            );
            let mut buffer = [0; 4096];
            let length = self.master.read(&mut buffer).unwrap();
            self.unread
                .push_str(&String::from_utf8_lossy(&buffer[..length]));
        }
        self.unread = self.unread.split_once(text).unwrap().1.to_owned();
        self
    }

    fn stty(&self, user: &User, arguments: &[&str]) -> String {
        Ran::of(
            user.program("stty")
                .args(arguments)
                .stdin(self.peer.try_clone().unwrap()),
        )
        .success()
        .stdout
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn a_shell_gets_a_real_terminal() {
    let user = User::new();
    let mut terminal = Terminal::open(&user);
    terminal.press("$D run repo; echo status=$?\n").expect("$ ");
    terminal
        .press("tty; stty size; printf '\\e[31m%s\\n' red\n")
        .expect("/dev/pts/0")
        .expect("24 80")
        .expect("\u{1b}[31mred");

    terminal
        .press("bash -c 'trap \"stty size; exit\" WINCH; echo $((6*7)); while sleep 0.1; do :; done'\n")
        .expect("42");
    terminal.stty(&user, &["rows", "50", "cols", "80"]);
    terminal.expect("50 ").expect("$ ");

    // Ctrl-C and Ctrl-Z go to the guest's foreground job, not to doberman.
    let sleeper = "sh -c 'echo $((7*8)); exec sleep 600'\n";
    terminal
        .press(sleeper)
        .expect("56")
        .press("\x03")
        .expect("$ ")
        .press("echo got=$?\n")
        .expect("got=130");
    terminal
        .press(sleeper)
        .expect("56")
        .press("\x1a")
        .expect("Stopped")
        .expect("$ ");

    // Bash refuses to exit while it counts a job as stopped, and its `wait` passes over such a job.
    terminal
        .press("kill -9 %1; while jobs %1; do sleep 0.1; done; echo reaped$((2+2))\n")
        .expect("reaped4")
        .expect("$ ");
    terminal.press("exit 5\n").expect("status=5");
}

#[test]
fn a_command_is_suspended_and_resumed_like_a_local_one_and_the_terminal_is_restored() {
    let user = User::new();
    let mut terminal = Terminal::open(&user);
    let cooked = terminal.stty(&user, &["-g"]);
    terminal.press("$D run repo -- bash -c 'kill -STOP $$; trap \"echo back$((1+1))\" CONT; echo $((6*7)); while :; do sleep 0.1; done'\n");
    // The stop that the user did not ask for left doberman running.
    terminal.expect("42");
    assert_ne!(terminal.stty(&user, &["-g"]), cooked);
    terminal.press("\x1a").expect("Stopped").expect("host> ");
    terminal
        .press("fg\n")
        .expect("back2")
        .press("\x03")
        .expect("status 130")
        .expect("host> ");
    assert_eq!(terminal.stty(&user, &["-g"]), cooked);
    assert_eq!(user.leftovers().len(), 0);
}

#[test]
fn work_is_saved_before_a_suspension_and_survives_the_terminals_end() {
    let user = User::new();
    let mut terminal = Terminal::open(&user);
    terminal.press("$D run -p test repo -- bash -c 'echo edit > file; echo $((6*7)); read'\n");
    terminal.expect("42").press("\x1a").expect("Stopped");
    let patch = user.doberman(&["diff"]).success().stdout;
    assert!(patch.ends_with("+edit\n"), "{patch}");

    terminal.press("kill -KILL %1\n");
    eventually("cleanup", || user.leftovers().is_empty());
    user.doberman(&["apply"]).success().says("changed 1 file");
}

#[test]
fn the_timeout_stands_still_while_a_command_is_suspended() {
    let user = User::new();
    let mut terminal = Terminal::open(&user);
    terminal.press("$D run --timeout 10s repo -- bash -c 'echo $((6*7)); read; echo $REPLY$((7*8)); sleep 600'\n");
    terminal
        .expect("42")
        .press("\x1a")
        .expect("Stopped")
        .expect("host> ");
    std::thread::sleep(std::time::Duration::from_secs(11));
    terminal.press("fg\n").expect("sleep 600");
    terminal.press("back\n").expect("back56");
    // Then it runs on, and what was left of it ends the session.
    terminal.expect("timed out with status 124");
}

#[test]
fn a_command_whose_output_is_piped_still_reads_from_a_terminal() {
    let user = User::new();
    user.write("file", "needle");
    let mut terminal = Terminal::open(&user);
    terminal.press("$D run repo -- sh -c 'rg needle; tr a-z A-Z; echo over' | cat\n");
    terminal
        .expect("file:needle")
        .press("typed\n")
        .press("\x04")
        .expect("TYPED")
        .expect("over")
        .expect("status 0");
}
