//! The shell on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::support::Site;

struct Terminal {
    screen: File,
    unread: String,
    shell: Child,
}

impl Terminal {
    fn open(site: &Site) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let screen = File::from(openpt(flags).unwrap());
        unlockpt(&screen).unwrap();
        let end = || ioctl_tiocgptpeer(&screen, flags).unwrap();
        let mut command = site.command("");
        command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end());
        let mut terminal = Self { shell: command.spawn().unwrap(), screen, unread: String::new() };
        terminal.until("zabra /> ");
        terminal
    }

    /// Types a line, and returns all up to the next prompt.
    fn enter(&mut self, keys: &str) -> String {
        write!(self.screen, "{keys}\r").unwrap();
        self.until("\n") + &self.until("zabra /> ")
    }

    fn until(&mut self, text: &str) -> String {
        loop {
            if let Some(start) = self.unread.find(text) {
                return self.unread.drain(..start + text.len()).collect();
            }
            let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
            let ready = poll(&mut [PollFd::new(&self.screen, PollFlags::IN)], Some(&patience));
            assert_eq!(ready, Ok(1), "no {text:?} in {:?}", self.unread);
            let mut bytes = [0; 4096];
            let size = self.screen.read(&mut bytes).unwrap();
            self.unread += &String::from_utf8_lossy(&bytes[..size]);
        }
    }
}

#[test]
fn paths_complete_data_is_escaped_and_history_has_no_password() {
    let site = Site::new();
    site.feed("create -p '/my app/config' -f -", b"red\x1b[31m\xff").ok();
    let mut terminal = Terminal::open(&site);
    assert!(terminal.enter("get /m\tc\t").contains(r"red\u{1b}[31m\xff"));
    terminal.enter("addauth digest ann:secret");
    assert!(terminal.enter("adauth digest ann:secret").contains("not understood"));
    // Refused credentials end a session.
    terminal.enter("addauth nothing ann:secret");
    let identities = terminal.enter("who\t");
    assert!(
        identities.contains("new session") && identities.contains("digest ann"),
        "{identities}"
    );
    terminal.screen.write_all(b"\x04").unwrap();
    assert!(terminal.shell.wait().unwrap().success());
    let history = String::from_utf8(site.read_file(".local/state/zabra/history")).unwrap();
    assert!(history.contains("app/config") && !history.contains("secret"), "{history}");
}
