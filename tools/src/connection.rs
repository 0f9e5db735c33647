//! Reaching an ensemble: the global options, the session, and the runtime that it lives in.

use std::env;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use zabra_recipes::zookeeper_client::{Client, Error as ClientError};
use zabra_recipes::{Error, Session};

use crate::failure::Status;

const AUTH_VARIABLE: &str = "ZABRA_AUTH";
const MAX_AUTH_BYTES: usize = 4096;
const MAX_SECONDS: f64 = 2_000_000.0;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// After this the servers are left to expire the session.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The servers, and perhaps a chroot, as in zk1:2181,zk2:2181/app
    #[arg(long, global = true, env = "ZABRA_SERVER", value_name = "HOSTS")]
    #[arg(default_value = "127.0.0.1:2181")]
    pub server: String,
    /// How long the session outlives its connection; the servers may adjust this
    #[arg(long, global = true, env = "ZABRA_SESSION_TIMEOUT", value_name = "SECONDS")]
    #[arg(default_value = "10", value_parser = session_timeout)]
    session_timeout: Duration,
    /// How long to begin new rounds of the servers while none accepts a session
    #[arg(long, global = true, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    connect_retry: Duration,
    /// A file that holds USER:PASSWORD for digest authentication [default: $ZABRA_AUTH itself]
    #[arg(long, global = true, env = "ZABRA_AUTH_FILE", value_name = "FILE")]
    auth_file: Option<PathBuf>,
}

impl Connection {
    /// Runs `work` with a new session, and closes that afterwards.
    ///
    /// The session has its own thread, so `work` may block.
    pub fn run<T>(&self, work: impl AsyncFnOnce(Session) -> Result<T>) -> Result<T> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().context("cannot start")?;
        let result = runtime.block_on(async { work(self.connect().await?).await });
        // The client's task ends once the server has confirmed the close.
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        while runtime.metrics().num_alive_tasks() > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
        runtime.shutdown_background();
        result
    }

    pub async fn connect(&self) -> Result<Session> {
        let mut connector =
            Client::connector().with_session_timeout(self.session_timeout).with_fail_eagerly();
        if let Some(credentials) = self.credentials()? {
            connector = connector.with_auth("digest", &credentials);
        }
        let (hosts, deadline) = (&self.server, Instant::now() + self.connect_retry);
        loop {
            match Session::connect_with(connector.clone(), hosts).await {
                Ok(session) => return Ok(session),
                Err(Error::Connect(ClientError::BadArguments(cause))) => {
                    bail!("--server {hosts:?}: {cause}; write it as HOST:PORT,HOST:PORT/CHROOT")
                }
                Err(Error::Connect(ClientError::AuthFailed)) => {
                    return Err(Status::NoPermission.because(format!(
                        "{hosts:?} refused the credentials; check --auth-file or {AUTH_VARIABLE}"
                    )));
                }
                Err(_) if Instant::now() < deadline => tokio::time::sleep(RETRY_PAUSE).await,
                Err(_) => {
                    return Err(Status::Unreachable.because(format!(
                        "no server at {hosts:?} accepts a session; \
                         check --server, and that most of the ensemble is running"
                    )));
                }
            }
        }
    }

    pub fn credentials(&self) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        if let Some(path) = &self.auth_file {
            File::open(path)
                .and_then(|file| file.take(MAX_AUTH_BYTES as u64 + 1).read_to_end(&mut bytes))
                .with_context(|| format!("cannot read --auth-file {path:?}"))?;
        } else if let Some(value) = env::var_os(AUTH_VARIABLE).filter(|value| !value.is_empty()) {
            bytes = value.into_vec();
        } else {
            return Ok(None);
        }
        let fits = bytes.len() <= MAX_AUTH_BYTES;
        while bytes.pop_if(|last| matches!(last, b'\n' | b'\r')).is_some() {}
        ensure!(
            fits && bytes.contains(&b':') && !bytes.contains(&b'\n'),
            "write the credentials as USER:PASSWORD, on one line of at most {MAX_AUTH_BYTES} bytes"
        );
        Ok(Some(bytes))
    }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(format!("expected 0 to {MAX_SECONDS} seconds"))
}

fn session_timeout(text: &str) -> Result<Duration, String> {
    let timeout = seconds(text).ok().filter(|timeout| timeout.as_millis() >= 100);
    timeout.ok_or(format!("expected 0.1 to {MAX_SECONDS} seconds"))
}
