//! One server: its files and its process.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Addresses, POLL, SERVE};

const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const TEXT_BYTES: u64 = 4096;

/// Dropping it kills the server.
pub struct Member {
    pub id: u32,
    pub addresses: Addresses,
    program: PathBuf,
    directory: PathBuf,
    settings: String,
    process: Option<Child>,
}

impl Member {
    pub(crate) fn new(
        program: &Path,
        directory: &Path,
        id: u32,
        addresses: Addresses,
        shared_settings: &str,
    ) -> Self {
        let Addresses { client, http, .. } = addresses;
        let settings = format!(
            "dataDir={id}\nclientPortAddress={}\nclientPort={}\nmaxClientCnxns=0\n\
             admin.serverAddress={}\nadmin.serverPort={}\n{shared_settings}\n",
            client.ip(),
            client.port(),
            http.ip(),
            http.port(),
        );
        let (program, directory) = (program.to_owned(), directory.to_owned());
        Self { id, addresses, program, directory, settings, process: None }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.join(self.id.to_string())
    }

    /// What the server has printed, in all of its runs.
    pub fn log_file(&self) -> PathBuf {
        self.data_dir().with_extension("log")
    }

    /// Starts the process, and does not wait for it to serve. It dies with the calling thread.
    pub fn spawn(&mut self) -> Result<()> {
        let Self { id, directory, .. } = &*self;
        let spawn = || {
            let config = format!("{id}.cfg");
            fs::create_dir_all(self.data_dir())?;
            fs::write(self.data_dir().join("myid"), format!("{id}\n"))?;
            fs::write(directory.join(&config), &self.settings)?;
            let output = File::options().create(true).append(true).open(self.log_file())?;
            Command::new(&self.program)
                .args([SERVE, &config])
                .current_dir(directory)
                // Ctrl-C must reach only the parent, which ends the servers in order.
                .process_group(0)
                .stdin(Stdio::null())
                .stdout(output.try_clone()?)
                .stderr(output)
                .spawn()
        };
        let process = spawn().with_context(|| format!("cannot start server {id} in {directory:?}"));
        self.process = Some(process?);
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Whether it was started, and has not been seen to end.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_serving(&self) -> bool {
        self.mode().is_some()
    }

    /// Such as `leader`; `None` unless it serves clients.
    pub fn mode(&self) -> Option<String> {
        let mut socket = TcpStream::connect_timeout(&self.addresses.client, ANSWER_TIMEOUT).ok()?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT)).ok()?;
        socket.write_all(b"srvr").ok()?;
        let answer = io::read_to_string(socket.take(TEXT_BYTES)).ok()?;
        answer.lines().find_map(|line| line.strip_prefix("Mode: ")).map(String::from)
    }

    /// Fails, once, with the last words of a server that has ended by itself.
    pub fn check_alive(&mut self) -> Result<()> {
        let Some(process) = &mut self.process else { return Ok(()) };
        let Some(status) = process.try_wait()? else { return Ok(()) };
        self.process = None;
        let words = last_line(&self.log_file()).unwrap_or_default();
        bail!("server {} ended ({status}); its last words: {words}", self.id)
    }

    /// Asks the server to stop, and kills it if it does not.
    pub fn stop(&mut self) {
        if let Some(process) = &mut self.process {
            kill_process(Pid::from_child(process), Signal::TERM).ok();
            let deadline = Instant::now() + STOP_TIMEOUT;
            while matches!(process.try_wait(), Ok(None)) && Instant::now() < deadline {
                thread::sleep(POLL);
            }
        }
        self.kill();
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
    }
}

fn last_line(path: &Path) -> io::Result<String> {
    let (mut file, mut tail) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TEXT_BYTES)))?;
    file.read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).lines().last().unwrap_or_default().to_owned())
}
