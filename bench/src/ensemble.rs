//! A throw-away ensemble on loopback, whose servers are this program run again.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;

use crate::client::Server;
use crate::interrupt;

/// As the first argument, makes this program a Zabra server.
pub const SERVE: &str = "serve-for-bench";

const SIZE: usize = 3;
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// `TMPFS_MAGIC` and `RAMFS_MAGIC`: file systems on which a flush costs nothing.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// Dropping it kills the servers, and then removes their files.
pub struct Ensemble {
    members: Vec<Member>,
    directory: TempDir,
}

struct Member {
    process: Child,
    address: SocketAddr,
    log: PathBuf,
}

/// Runs one server with `zabra`'s arguments.
pub fn serve(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    // Only a parent that is killed outright depends on this.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    zabra::runtime::main(args)
}

impl Ensemble {
    /// Returns once every server serves.
    pub fn start() -> Result<Self> {
        let mut ensemble = Self { members: Vec::new(), directory: directory_on_disk()? };
        let addresses = free_addresses(3 * SIZE)?;
        let (clients, peers) = addresses.split_at(SIZE);
        let membership: String = (1..)
            .zip(peers.chunks(2))
            .map(|(id, pair)| format!("server.{id}={}:{}\n", pair[0], pair[1].port()))
            .collect();
        for (id, &address) in (1..).zip(clients) {
            let home = ensemble.directory.path().join(id.to_string());
            ensemble.members.push(Member::start(&home, id, address, &membership)?);
        }

        let deadline = Instant::now() + START_TIMEOUT;
        while !ensemble.members.iter().all(|member| member.is_serving().unwrap_or(false)) {
            interrupt::check()?;
            ensemble.check_alive()?;
            ensure!(Instant::now() < deadline, "no leader was elected in {START_TIMEOUT:?}");
            thread::sleep(Duration::from_millis(20));
        }
        Ok(ensemble)
    }

    pub fn servers(&self) -> Result<Vec<Server>> {
        let named = self.members.iter().map(|member| member.address.to_string().parse());
        named.collect::<Result<_, String>>().map_err(Error::msg)
    }

    /// Fails with the last words of a server that has exited.
    pub fn check_alive(&mut self) -> Result<()> {
        for Member { process, address, log } in &mut self.members {
            if let Some(status) = process.try_wait()? {
                let log = fs::read_to_string(log).unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(5)..].join("\n");
                bail!("the server on {address} ended ({status}): {tail}");
            }
        }
        Ok(())
    }
}

impl Member {
    fn start(home: &Path, id: u32, address: SocketAddr, membership: &str) -> io::Result<Self> {
        let (host, port) = (address.ip(), address.port());
        let config = format!(
            "dataDir=data\nclientPortAddress={host}\nclientPort={port}\nmaxClientCnxns=0\n{membership}"
        );
        fs::create_dir_all(home.join("data"))?;
        fs::write(home.join("data/myid"), format!("{id}\n"))?;
        fs::write(home.join("zoo.cfg"), config)?;
        let log = home.join("output.txt");
        let output = File::create(&log)?;
        let process = Command::new(env::current_exe()?)
            .args([SERVE, "zoo.cfg"])
            .current_dir(home)
            // Ctrl-C must reach only the parent, which ends the run in order.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()?;
        Ok(Self { process, address, log })
    }

    fn is_serving(&self) -> io::Result<bool> {
        let mut socket = TcpStream::connect(self.address)?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        socket.write_all(b"srvr")?;
        let mut status = String::new();
        socket.read_to_string(&mut status)?;
        Ok(status.lines().any(|line| line.starts_with("Mode:")))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn directory_on_disk() -> Result<TempDir> {
    let on_disk = |parent: &PathBuf| {
        rustix::fs::statfs(parent).is_ok_and(|fs| !IN_MEMORY.contains(&(fs.f_type as u32)))
    };
    [env::temp_dir(), "/var/tmp".into(), ".".into()]
        .into_iter()
        .filter(on_disk)
        .find_map(|parent| TempDir::with_prefix_in("zabra-bench-", parent).ok())
        .context("there is no writable directory on a disk; point TMPDIR at one")
}

/// Holds every port until all are chosen, so that they differ.
fn free_addresses(count: usize) -> io::Result<Vec<SocketAddr>> {
    let listeners = (0..count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    listeners.collect::<io::Result<Vec<_>>>()?.iter().map(TcpListener::local_addr).collect()
}
