//! One server: its directory, its process and its log.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;
use zookeeper_client::Client;

use super::{PATIENCE, connect, eventually, wait_until};

/// A long quorum timeout keeps a busy machine from causing elections.
const COMMON_SETTINGS: &str = "dataDir=data\ntickTime=2000\nminSessionTimeout=1000\n\
    quorum.timeoutMs=5000\nmaxClientCnxns=0\n4lw.commands.whitelist=*";
const SHOWN_LOG_LINES: usize = 60;

/// An address that stays free while its server is down: the host is this process's own part of
/// 127/8, and the port is below those that the kernel hands out.
pub fn free_address() -> SocketAddr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let pid = std::process::id();
    let host = Ipv4Addr::from_bits(0x7f40_0000 + pid);
    loop {
        let port = 10_000 + (pid % 20 * 1_000 + TAKEN.fetch_add(1, Relaxed)) % 20_000;
        let address = SocketAddr::from((host, port as u16));
        // Never listening, it does not hold the port even if another thread forks meanwhile.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        probe.set_reuse_address(true).unwrap();
        if probe.bind(&address.into()).is_ok() {
            return address;
        }
    }
}

/// Dropping it kills the process, shows its log if the test is failing, and removes its files.
pub struct Server {
    pub address: SocketAddr,
    pub http_address: SocketAddr,
    pub arguments: Vec<String>,
    pub environment: Vec<(&'static str, OsString)>,
    pub open_file_limit: Option<u64>,
    home: TempDir,
    process: Option<Child>,
    /// Where the latest run's log begins.
    log_start: usize,
}

impl Server {
    /// Not yet started. `settings` are lines of `zoo.cfg`, and overrule the usual ones.
    pub fn new(settings: &str) -> Self {
        let server = Self {
            address: free_address(),
            http_address: free_address(),
            arguments: vec!["zoo.cfg".into()],
            environment: Vec::new(),
            open_file_limit: None,
            home: TempDir::with_prefix("zabra-test-").unwrap(),
            process: None,
            log_start: 0,
        };
        let (host, port) = (server.address.ip(), server.address.port());
        server.configure(&format!("clientPortAddress={host}\nclientPort={port}"));
        let http_port = server.http_address.port();
        server.configure(&format!("admin.serverAddress={host}\nadmin.serverPort={http_port}"));
        server.configure(COMMON_SETTINGS);
        server.configure(settings);
        server
    }

    pub fn standalone(settings: &str) -> Self {
        let mut server = Self::new(settings);
        server.start();
        server
    }

    /// Adds lines to `zoo.cfg`.
    pub fn configure(&self, settings: &str) {
        writeln!(self.append_to("zoo.cfg"), "{settings}").unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write_file(&self, name: &str, contents: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn append_to(&self, name: &str) -> File {
        File::options().create(true).append(true).open(self.path(name)).unwrap()
    }

    /// Oldest first.
    pub fn segments(&self) -> Vec<PathBuf> {
        self.files("data/wal", "wal-", ".seg")
    }

    /// Oldest first.
    pub fn snapshots(&self) -> Vec<PathBuf> {
        self.files("data/state", "snapshot-", ".snap")
    }

    fn files(&self, directory: &str, prefix: &str, suffix: &str) -> Vec<PathBuf> {
        let names = fs::read_dir(self.path(directory)).unwrap();
        let mut paths: Vec<_> = names
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| name.starts_with(prefix) && name.ends_with(suffix))
            .map(|name| self.path(directory).join(name))
            .collect();
        paths.sort();
        paths
    }

    /// Removes all data but `myid`.
    pub fn wipe(&self) {
        for directory in ["data/wal", "data/state"] {
            fs::remove_dir_all(self.path(directory)).unwrap();
        }
    }

    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "it is already running");
        let log = self.append_to("output.txt");
        self.log_start = log.metadata().unwrap().len() as usize;
        let mut command = Command::new(env!("CARGO_BIN_EXE_zabra"));
        command.args(&self.arguments).envs(self.environment.clone()).current_dir(&self.home);
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        confine(&mut command, self.open_file_limit);
        self.process = Some(command.spawn().unwrap());
    }

    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_serving();
    }

    #[track_caller]
    pub fn wait_until_serving(&mut self) {
        wait_until("the server serves", || {
            assert_eq!(self.child().try_wait().unwrap(), None, "the server has ended");
            self.mode().is_some()
        });
    }

    /// It exits with `status`, and its last line has all of `phrases`.
    #[track_caller]
    pub fn assert_refuses_to_start(&mut self, status: i32, phrases: &[&str]) {
        self.spawn();
        assert_eq!(self.wait_for_exit().code(), Some(status));
        let log = self.log();
        let last = log.lines().last().unwrap();
        assert!(phrases.iter().all(|phrase| last.contains(phrase)), "expected {phrases:?}");
    }

    fn child(&mut self) -> &mut Child {
        self.process.as_mut().expect("it is running")
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().expect("it is running"))
    }

    pub fn signal(&self, signal: Signal) {
        process::kill_process(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status = eventually("the server exits", || self.child().try_wait().unwrap());
        self.process = None;
        status
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        let signal = std::os::unix::process::ExitStatusExt::signal(&self.wait_for_exit());
        assert_eq!(signal, Some(Signal::KILL.as_raw()), "the server had already ended");
    }

    #[track_caller]
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait_for_exit().code(), Some(0));
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        connect([self])
    }

    pub fn dial(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect_timeout(&self.address, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// The answer to a four-letter word; empty if there is none.
    pub fn word(&self, word: &str) -> String {
        let ask = |mut stream: TcpStream| {
            stream.write_all(word.as_bytes())?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).map(|_| answer)
        };
        self.dial().and_then(ask).unwrap_or_default()
    }

    /// `None` unless it serves clients.
    pub fn mode(&self) -> Option<String> {
        value_after(&self.word("srvr"), "Mode: ").map(String::from)
    }

    #[track_caller]
    pub fn metric(&self, key: &str) -> u64 {
        let prefix = format!("zk_{key}\t");
        eventually(key, || value_after(&self.word("mntr"), &prefix)?.parse().ok())
    }

    pub fn peak_memory_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kib = value_after(&status, "VmHWM:").unwrap().trim_end_matches("kB").trim();
        kib.parse::<usize>().unwrap() << 10
    }

    /// Of the latest run.
    pub fn log(&self) -> String {
        self.whole_log().split_off(self.log_start)
    }

    fn whole_log(&self) -> String {
        fs::read_to_string(self.path("output.txt")).unwrap_or_default()
    }

    /// Returns the first line that has `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        let line = || self.log().lines().find(|line| line.contains(text)).map(String::from);
        eventually(&format!("the log says {text:?}"), line)
    }
}

fn value_after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(prefix))
}

/// Makes the child die with the test's thread, even if the test is killed outright.
#[allow(unsafe_code)]
fn confine(command: &mut Command, open_file_limit: Option<u64>) {
    let prepare = move || {
        if let limit @ Some(_) = open_file_limit {
            process::setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })?;
        }
        Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: between fork and exec this makes only system calls, with no lock and no allocation.
    unsafe { command.pre_exec(prepare) };
}

impl Drop for Server {
    fn drop(&mut self) {
        let ended = self.process.take().and_then(|mut child| {
            let ended = child.try_wait().ok()?;
            child.kill().and_then(|()| child.wait()).ok();
            ended
        });
        if ended.is_some() || std::thread::panicking() {
            let log = self.whole_log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..].join("\n");
            eprintln!("--- the server on {}\n{tail}", self.address);
            assert!(std::thread::panicking(), "the server ended by itself: {ended:?}");
        }
    }
}
