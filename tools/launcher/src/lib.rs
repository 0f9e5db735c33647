//! An ensemble on loopback. Its servers are child processes, each a program that begins with
//! [`serve_if_asked`], so no `zabra` has to be installed beside that program.
//!
//! In the ensemble's directory, server N has its `dataDir` in `N`, its settings in `N.cfg` and its
//! output in `N.log`.

mod addresses;
mod member;

use std::env;
use std::path::Path;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

pub use addresses::Addresses;
use anyhow::{Result, ensure};
pub use member::Member;
use rustix::process::{Signal, set_parent_process_death_signal};

/// As the first argument, makes a program a server.
const SERVE: &str = "serve-for-launcher";
const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// Call first in `main`. In a process that a [`Member`] started, this runs the server to its end.
pub fn serve_if_asked() -> Option<ExitCode> {
    env::args_os().nth(1).filter(|first| first == SERVE)?;
    // Only a parent that is killed outright depends on this.
    set_parent_process_death_signal(Some(Signal::KILL)).ok();
    Some(zabra::runtime::main(env::args_os().take(1).chain(env::args_os().skip(2))))
}

/// Dropping it kills the servers, and leaves their files.
pub struct Ensemble {
    /// Server N is at index N - 1.
    pub members: Vec<Member>,
}

impl Ensemble {
    /// Starts nothing yet. `settings` are more lines of `zoo.cfg`.
    pub fn new(program: &Path, directory: &Path, addresses: &[Addresses], settings: &str) -> Self {
        // The line must name an election port, though nothing listens there.
        let line = |(id, own): (u32, &Addresses)| {
            format!("server.{id}={}:{id};{}\n", own.peer, own.client)
        };
        let settings = (1..).zip(addresses).map(line).collect::<String>() + settings;
        let member = |(id, &own)| Member::new(program, directory, id, own, &settings);
        Self { members: (1..).zip(addresses).map(member).collect() }
    }

    /// Starts the servers that are down, and returns once all serve or `keep_waiting` fails.
    pub fn start(&mut self, keep_waiting: impl Fn() -> Result<()>) -> Result<()> {
        for member in self.members.iter_mut().filter(|member| !member.is_running()) {
            member.spawn()?;
        }
        let deadline = Instant::now() + START_TIMEOUT;
        while !self.members.iter().all(Member::is_serving) {
            keep_waiting()?;
            self.check_alive()?;
            ensure!(Instant::now() < deadline, "no leader was elected in {START_TIMEOUT:?}");
            thread::sleep(POLL);
        }
        self.check_alive()
    }

    /// Fails with the last words of a server that has ended by itself since the last call.
    pub fn check_alive(&mut self) -> Result<()> {
        self.members.iter_mut().try_for_each(Member::check_alive)
    }

    /// Stops every server in good order.
    pub fn stop(&mut self) {
        self.members.iter_mut().for_each(Member::stop);
    }

    /// The client addresses, joined by commas.
    pub fn connect_string(&self) -> String {
        let addresses = self.members.iter().map(|member| member.addresses.client.to_string());
        addresses.collect::<Vec<_>>().join(",")
    }
}
