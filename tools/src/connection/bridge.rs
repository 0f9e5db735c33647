//! A loopback port that carries this process's plain connections to a server, over TLS and logged
//! in by SASL.
//!
//! So the client library, the raw session and the HTTP client share one way in, which takes the
//! same stores and certificates as the server. The library's own TLS would refuse many of those.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use nix::sys::socket::{SockaddrIn, getpeername, getsockname};
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional_with_sizes,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;
use tokio_rustls::TlsConnector;
use zabra::proto::{ConnectResponse, OpCode, Put, Reader, ReplyHeader, put_request};
use zabra::runtime::tls::rustls;
use zabra::sasl::{LoginFailure, MAX_TOKEN_BYTES, digest_md5};

use super::tls::{Tls, server_name};

const BUFFER_BYTES: usize = 64 << 10;
const MAX_GREETING_BYTES: usize = MAX_TOKEN_BYTES + 64;

/// Not the session's runtime, whose end is known by its having no tasks.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

/// Takes connections until it is dropped.
pub struct Bridge {
    pub address: SocketAddr,
    trouble: Arc<Mutex<Option<Trouble>>>,
    task: AbortHandle,
}

#[derive(Clone)]
pub struct Destination {
    /// `HOST:PORT`.
    pub address: String,
    /// Likewise; its host is the one that the server's certificate must be for.
    pub name: String,
    pub tls: Option<Tls>,
    /// A user and a password.
    pub login: Option<(String, String)>,
    pub timeout: Duration,
}

/// A failure that trying again will not mend.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Trouble {
    #[error("TLS with {0:?} failed: {1}; check that it is a TLS port, and the --tls options")]
    Tls(String, rustls::Error),
    #[error("the SASL login at {0:?} failed: {1}; check --sasl-file or ZABRA_SASL")]
    Login(String, LoginFailure),
}

impl Bridge {
    pub fn open(destination: Destination) -> io::Result<Self> {
        let runtime = RUNTIME.as_ref().map_err(|error| io::Error::from(error.kind()))?;
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, _context) = (listener.local_addr()?, runtime.enter());
        let (listener, trouble) = (TcpListener::from_std(listener)?, Arc::default());
        let task = runtime.spawn(serve(listener, destination, Arc::clone(&trouble))).abort_handle();
        Ok(Self { address, trouble, task })
    }

    pub fn take_trouble(&self) -> Option<Trouble> {
        self.trouble.lock().ok()?.take()
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(listener: TcpListener, to: Destination, trouble: Arc<Mutex<Option<Trouble>>>) {
    while let Ok((mut local, _)) = listener.accept().await {
        if !is_from_this_process(&local) {
            continue;
        }
        let (to, trouble) = (to.clone(), trouble.clone());
        // `local` closes only once the trouble is noted, since its other end then asks for that.
        tokio::spawn(async move {
            if let Err(error) = to.carry(&mut local).await
                && let Some(cause) = error.get_ref().and_then(|cause| to.explain(cause))
                && let Ok(mut trouble) = trouble.lock()
            {
                *trouble = Some(cause);
            }
        });
    }
}

/// Anyone on this host can call a loopback port, and must not get to act as this user.
fn is_from_this_process(accepted: &TcpStream) -> bool {
    let (Ok(caller), Ok(port)) = (accepted.peer_addr(), accepted.local_addr()) else {
        return false;
    };
    let is = |found: nix::Result<SockaddrIn>, wanted| found.is_ok_and(|at| wanted == at.into());
    let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    descriptors
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .any(|fd| is(getsockname(fd), caller) && is(getpeername(fd), port))
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

impl Destination {
    async fn carry(&self, local: &mut TcpStream) -> io::Result<()> {
        local.set_nodelay(true)?;
        let mut remote = tokio::time::timeout(self.timeout, self.enter(local)).await??;
        copy_bidirectional_with_sizes(local, &mut remote, BUFFER_BYTES, BUFFER_BYTES)
            .await
            .map(drop)
    }

    async fn enter(&self, local: &mut TcpStream) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let mut remote: Box<dyn Stream> = match &self.tls {
            Some(Tls(config)) => {
                let connector = TlsConnector::from(config.clone());
                Box::new(connector.connect(server_name(&self.name)?, stream).await?)
            }
            None => Box::new(stream),
        };
        // The client hears of its session only after the login, so none of its requests is early.
        if let Some((user, password)) = &self.login {
            let response = call(&mut remote, &read_frame(local).await?).await?;
            let session: ConnectResponse =
                Reader::new(&response[4..]).read().map_err(io::Error::other)?;
            if session.timeout_ms > 0 {
                log_in(&mut remote, user, password).await?;
            }
            local.write_all(&response).await?;
        }
        Ok(remote)
    }

    fn explain(&self, cause: &(dyn std::error::Error + 'static)) -> Option<Trouble> {
        let tls = cause.downcast_ref().cloned().map(|e| Trouble::Tls(self.name.clone(), e));
        tls.or(cause.downcast_ref().cloned().map(|e| Trouble::Login(self.name.clone(), e)))
    }
}

async fn log_in(server: &mut impl Stream, user: &str, password: &str) -> io::Result<()> {
    let mut random = [0; 30];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    let challenge = exchange_tokens(server, b"").await?;
    let (client, answer) = digest_md5::Client::respond(&challenge, user, password, random)
        .map_err(io::Error::other)?;
    client.finish(&exchange_tokens(server, &answer).await?).map_err(io::Error::other)
}

async fn exchange_tokens(server: &mut impl Stream, token: &[u8]) -> io::Result<Vec<u8>> {
    let mut request = Vec::new();
    put_request(&mut request, 1, OpCode::Sasl, |out| out.put_bytes(token));
    let reply = call(server, &request).await?;
    let mut reply = Reader::new(&reply[4..]);
    let header: ReplyHeader = reply.read().map_err(io::Error::other)?;
    let failure = match (header.error, reply.read::<Option<&[u8]>>()) {
        (0, Ok(Some(token))) => return Ok(token.to_vec()),
        (0, _) if token.is_empty() => "the server has no SASL",
        _ => "the server refuses the user or the password",
    };
    Err(io::Error::other(LoginFailure::from(failure)))
}

async fn call(server: &mut impl Stream, frame: &[u8]) -> io::Result<Vec<u8>> {
    server.write_all(frame).await?;
    server.flush().await?;
    read_frame(server).await
}

/// With its length in front.
async fn read_frame(stream: &mut impl Stream) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length as usize > MAX_GREETING_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut frame = length.to_be_bytes().to_vec();
    frame.resize(4 + length as usize, 0);
    stream.read_exact(&mut frame[4..]).await.map(|_| frame)
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::process::{Command, Stdio};

    use super::*;

    #[tokio::test]
    async fn a_connection_that_another_process_holds_is_not_carried() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let caller = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, _) = listener.accept().await.unwrap();
        assert!(is_from_this_process(&accepted));

        let caller = Stdio::from(OwnedFd::from(caller));
        let mut holder = Command::new("cat").stdin(caller).spawn().unwrap();
        assert!(!is_from_this_process(&accepted));
        drop(accepted);
        holder.wait().unwrap();
    }
}
