//! Reaching an ensemble: the global options, the session, and the runtime that it lives in.

mod bridge;
mod tls;

use std::env;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use zabra_recipes::zookeeper_client::{Client, Error as ClientError};
use zabra_recipes::{Error, Session};

use crate::failure::Status;
pub use bridge::{Bridge, Destination};
pub use tls::Tls;
use tls::TlsOptions;

const AUTH_VARIABLE: &str = "ZABRA_AUTH";
const SASL_VARIABLE: &str = "ZABRA_SASL";
const DEFAULT_PORT: u16 = 2181;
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
    /// A file that holds USER:PASSWORD for SASL DIGEST-MD5 [default: $ZABRA_SASL itself]
    #[arg(long, global = true, env = "ZABRA_SASL_FILE", value_name = "FILE")]
    sasl_file: Option<PathBuf>,
    #[command(flatten)]
    pub tls: TlsOptions,
    /// One for each server, if sessions need TLS or SASL.
    #[arg(skip)]
    bridges: OnceLock<Vec<Bridge>>,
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
        let connect_string = self.connect_string()?;
        loop {
            match Session::connect_with(connector.clone(), &connect_string).await {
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
                    let mut bridges = self.bridges.get().into_iter().flatten();
                    if let Some(trouble) = bridges.find_map(Bridge::take_trouble) {
                        return Err(Status::NoPermission.because(trouble.to_string()));
                    }
                    return Err(Status::Unreachable.because(format!(
                        "no server at {hosts:?} accepts a session; \
                         check --server, whether its port has TLS, and that most of the \
                         ensemble is running"
                    )));
                }
            }
        }
    }

    /// Where a plain client finds the servers: `--server` itself, or a bridge to each of its hosts.
    pub fn connect_string(&self) -> Result<String> {
        let (hosts, chroot) =
            self.server.split_at(self.server.find('/').unwrap_or(self.server.len()));
        if self.bridges.get().is_none() {
            let (tls, login) = (self.tls.load()?, self.login()?);
            if tls.is_none() && login.is_none() {
                return Ok(self.server.clone());
            }
            let open = |host: &str| {
                let address = match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
                    Some((name, port)) if !name.is_empty() && port.parse::<u16>().is_ok() => {
                        host.into()
                    }
                    None if !host.is_empty() => format!("{host}:{DEFAULT_PORT}"),
                    _ => {
                        bail!("--server {:?}: write it as HOST:PORT,HOST:PORT/CHROOT", self.server)
                    }
                };
                let (name, tls, login) = (address.clone(), tls.clone(), login.clone());
                let timeout = self.session_timeout;
                Bridge::open(Destination { address, name, tls, login, timeout })
                    .context("cannot open a loopback port")
            };
            let bridges = hosts.split(',').map(str::trim).map(open).collect::<Result<_>>()?;
            self.bridges.get_or_init(|| bridges);
        }
        let ports =
            self.bridges.get().into_iter().flatten().map(|bridge| bridge.address.to_string());
        Ok(Vec::from_iter(ports).join(",") + chroot)
    }

    pub fn credentials(&self) -> Result<Option<Vec<u8>>> {
        read_credentials("--auth-file", self.auth_file.as_deref(), AUTH_VARIABLE)
    }

    fn login(&self) -> Result<Option<(String, String)>> {
        let line = read_credentials("--sasl-file", self.sasl_file.as_deref(), SASL_VARIABLE)?;
        let line = line.map(String::from_utf8).transpose().ok();
        let line = line.context("write the SASL user and password in UTF-8")?;
        let parts = line.as_ref().and_then(|line| line.split_once(':'));
        Ok(parts.map(|(user, password)| (user.trim().into(), password.into())))
    }
}

fn read_credentials(option: &str, file: Option<&Path>, variable: &str) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    if let Some(path) = file {
        File::open(path)
            .and_then(|file| file.take(MAX_AUTH_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {option} {path:?}"))?;
    } else if let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) {
        bytes = value.into_vec();
    } else {
        return Ok(None);
    }
    let fits = bytes.len() <= MAX_AUTH_BYTES;
    while bytes.pop_if(|last| matches!(last, b'\n' | b'\r')).is_some() {}
    let mut line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    while let [b'\n' | b'\r', rest @ ..] = line {
        line = rest;
    }
    ensure!(
        fits && line.contains(&b':') && !line.contains(&b'\n'),
        "write the credentials as USER:PASSWORD, on one line of at most {MAX_AUTH_BYTES} bytes"
    );
    Ok(Some(line.to_vec()))
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(format!("expected 0 to {MAX_SECONDS} seconds"))
}

fn session_timeout(text: &str) -> Result<Duration, String> {
    let timeout = seconds(text).ok().filter(|timeout| timeout.as_millis() >= 100);
    timeout.ok_or(format!("expected 0.1 to {MAX_SECONDS} seconds"))
}
