//! Commands on a terminal, and `caged connect`.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::user::{Background, User, eventually, read_until, signal};

/// A command on a terminal of 30 rows by 100 columns.
struct Window {
    keyboard: File,
    terminal: OwnedFd,
    modes: LocalModes,
    command: Background,
}

impl Window {
    fn open(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let terminal = pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        set_size(&terminal, 30, 100);
        let modes = tcgetattr(&terminal).unwrap().local_modes;
        let stream = || terminal.try_clone().unwrap();
        let command = Background::start(command.stdin(stream()).stdout(stream()).stderr(stream()));
        Self { keyboard, terminal, modes, command }
    }

    /// Returns once the shell, or its scrollback, shows a prompt.
    fn connect(user: &User, flags: &[&str]) -> Self {
        let mut window = Self::open(user.caged(&[&["connect", "box"], flags].concat()));
        window.expect("Ctrl-] detaches");
        window.expect("# ");
        window
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        read_until(&mut self.keyboard, text)
    }

    fn resize(&self, rows: u16, cols: u16) {
        set_size(&self.terminal, rows, cols);
        signal(&self.command.0, Signal::WINCH);
    }

    /// Waits for the command, which must leave the terminal as it found it.
    fn exit_code(mut self) -> Option<i32> {
        let status = self.command.0.wait().unwrap();
        assert_eq!(tcgetattr(&self.terminal).unwrap().local_modes, self.modes);
        status.code()
    }
}

fn set_size(terminal: &OwnedFd, ws_row: u16, ws_col: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

#[test]
fn on_a_terminal_the_command_gets_one_and_ours_is_restored() {
    let user = User::new();
    let script = "trap 'stty size' WINCH; stty size; while :; do read _; done";
    let mut window = Window::open(user.sh(&[], script));
    window.expect("30 100\r\n");
    window.resize(40, 120);
    window.expect("40 120\r\n");
    window.press("\x03");
    assert_eq!(window.exit_code(), Some(130));
}

#[test]
fn job_control_and_resizing_work_as_in_a_local_terminal() {
    let user = User::with_box(&[]);
    let is_sleeping = || user.exec("cat /proc/[0-9]*/stat || true").contains("(sleep) S");
    let mut window = Window::connect(&user, &[]);
    window.press("sleep 99\r");
    eventually(is_sleeping);
    window.press("\x1a");
    window.expect("Stopped");
    window.press("fg\r");
    eventually(is_sleeping);
    window.press("\x03");
    window.expect("^C");
    window.expect("# ");
    window.press("echo code $? é\r");
    window.expect("code 130 é");

    window.resize(40, 120);
    window.press("until [ \"$(stty size)\" != '30 100' ]; do sleep 0.1; done; stty size; exit 7\r");
    window.expect("40 120");
    assert_eq!(window.exit_code(), Some(7));
}

#[test]
fn a_shell_outlasts_its_connections_and_shows_what_was_missed() {
    let user = User::with_box(&[]);
    let mut window = Window::connect(&user, &[]);
    window.press("until [ -e stop ]; do echo tick $((n += 1)); echo $n >> n; sleep 0.1; done\r");
    window.expect("tick 1\r");
    window.press("\x1d");
    window.expect("`caged connect box` returns");
    assert_eq!(window.exit_code(), Some(0));

    // This one is cut off, as by a network that fails.
    Window::connect(&user, &[]).expect("tick 2\r");
    let missed = user.exec("wc -l < n").trim().parse::<u32>().unwrap() + 2;
    user.exec(&format!("until grep -qx {missed} n; do sleep 0.1; done; touch stop"));

    let mut window = Window::connect(&user, &[]);
    assert!(window.expect(&format!("tick {missed}\r")).contains("tick 1\r"));
    window.press("echo kept $((n > 2))\r");
    window.expect("kept 1");

    let mut other = Window::connect(&user, &["--session", "other"]);
    other.press("echo fresh $((n))\r");
    other.expect("fresh 0");
    user.stdout(&["destroy", "box"]);
    assert_ne!(other.exit_code(), Some(0));
}

#[test]
fn connect_without_a_terminal_points_to_exec() {
    assert!(User::new().error(&["connect"]).contains("caged exec"));
}
