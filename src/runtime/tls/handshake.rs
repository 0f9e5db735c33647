//! Handshakes, and the check of a host's name that follows them, on threads of their own.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustls::pki_types::{ServerName, UnixTime};
use rustls::{CommonState, Connection};
use tokio::net::{TcpStream, lookup_host};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, server};

use super::context::Context;
use super::names::{Hosts, rfc2253};
use super::trust::{check_dates, parse};
use crate::config::Transport;
use crate::runtime::failure::Failure;
use crate::runtime::spawn;

/// The first byte of a TLS handshake. No plain protocol on these ports begins with it.
const HANDSHAKE_RECORD: u8 = 0x16;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(1);
/// Threads that wait for DNS. They end when idle.
const RESOLVERS: usize = 4;
pub(super) const MAX_RESOLVED_NAMES: usize = 16;

/// A finished handshake.
pub(in crate::runtime) struct Secured {
    pub connection: Connection,
    /// Of the other end's certificate, if it showed one.
    pub subject: Option<String>,
}

pub(in crate::runtime) enum Accepted {
    Plain(TcpStream),
    Tls(Box<server::TlsStream<TcpStream>>, Option<String>),
}

/// A socket as a loop takes it.
pub(in crate::runtime) struct Socket {
    pub stream: std::net::TcpStream,
    pub tls: Option<Box<Secured>>,
}

impl From<std::net::TcpStream> for Socket {
    fn from(stream: std::net::TcpStream) -> Self {
        Self { stream, tls: None }
    }
}

/// Who may be at the other end, besides the holder of a certificate for its very address.
pub(super) enum Expected<'a> {
    /// The host that this server has just resolved and called.
    Called(&'a [String]),
    /// One of these hosts, if it resolves to the address.
    Among(&'a [String]),
    /// Any host that resolves to the address.
    Anyone,
}

/// Threads for the handshakes of one kind of port.
#[derive(Clone)]
pub(in crate::runtime) struct Handshakes {
    pub(super) context: Arc<Context>,
    runtime: Handle,
    complained: Arc<Mutex<Option<Instant>>>,
}

impl Handshakes {
    /// Threads with some `niceness` give way to the loops when processors are short.
    pub fn start(context: Arc<Context>, threads: usize, niceness: i32) -> Result<Self, Failure> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .worker_threads(threads)
            .max_blocking_threads(RESOLVERS)
            .thread_name("zabra-tls")
            // On Linux this concerns the calling thread alone.
            .on_thread_start(move || _ = rustix::process::nice(niceness))
            .build()?;
        let handle = runtime.handle().clone();
        spawn("zabra-tls", move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Self { context, runtime: handle, complained: Arc::default() })
    }

    /// Calls `then` if the client passes.
    pub fn accept_client(
        &self,
        stream: std::net::TcpStream,
        address: SocketAddr,
        transport: Transport,
        then: impl FnOnce(Socket) + Send + 'static,
    ) {
        let context = self.context.clone();
        let handshake =
            async move { accept(&context, adopt(stream)?, transport).await?.into_socket() };
        self.run(address, handshake, |socket| socket.map_or((), then));
    }

    pub(super) fn run(
        &self,
        address: SocketAddr,
        handshake: impl Future<Output = io::Result<Socket>> + Send + 'static,
        then: impl FnOnce(Option<Socket>) + Send + 'static,
    ) -> AbortHandle {
        let this = self.clone();
        let task = async move {
            then(handshake.await.inspect_err(|error| this.complain(address, error)).ok());
        };
        self.runtime.spawn(task).abort_handle()
    }

    fn complain(&self, address: SocketAddr, error: &io::Error) {
        // Health checks connect and hang up.
        if error.kind() == io::ErrorKind::NotConnected {
            return;
        }
        let mut complained = self.complained.lock().expect("a panic stops the server");
        if complained.is_none_or(|at| at.elapsed() > COMPLAINT_INTERVAL) {
            *complained = Some(Instant::now());
            let (users, error) = (self.context.users, error.to_string());
            let error = error.replace(char::is_control, " ");
            tracing::warn!("TLS for {users}: closing the connection with {address}: {error}");
        }
    }
}

pub(super) fn adopt(stream: std::net::TcpStream) -> io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    stream.try_into()
}

impl Accepted {
    pub(super) fn into_socket(self) -> io::Result<Socket> {
        match self {
            Self::Plain(stream) => Ok(stream.into_std()?.into()),
            Self::Tls(stream, subject) => {
                let (stream, connection) = stream.into_inner();
                ready(stream, connection.into(), subject)
            }
        }
    }
}

fn ready(stream: TcpStream, connection: Connection, subject: Option<String>) -> io::Result<Socket> {
    Ok(Socket { stream: stream.into_std()?, tls: Some(Box::new(Secured { connection, subject })) })
}

/// Greets a caller that is no peer.
pub(in crate::runtime) async fn accept(
    context: &Context,
    stream: TcpStream,
    transport: Transport,
) -> io::Result<Accepted> {
    accept_from(context, stream, transport, Expected::Among(&[])).await
}

pub(super) async fn accept_from(
    context: &Context,
    stream: TcpStream,
    transport: Transport,
    expected: Expected<'_>,
) -> io::Result<Accepted> {
    let greet = async {
        let mut first = [0];
        if stream.peek(&mut first).await.unwrap_or(0) == 0 {
            return Err(io::ErrorKind::NotConnected.into());
        }
        match (first, transport) {
            ([HANDSHAKE_RECORD], _) => {}
            (_, Transport::Tls) => return Err(io::Error::other("it does not speak TLS")),
            _ => return Ok(Accepted::Plain(stream)),
        }
        let address = stream.peer_addr()?.ip();
        let stream = TlsAcceptor::from(context.configs().server).accept(stream).await?;
        let expected = context.profile.verifies_callers.then_some(expected);
        let subject = identify(context, stream.get_ref().1, address, expected).await?;
        Ok(Accepted::Tls(Box::new(stream), subject))
    };
    in_time(context, greet).await
}

/// `hosts` are the names under which the server at the other end is listed.
pub(super) async fn connect(
    context: &Context,
    stream: TcpStream,
    hosts: &[String],
) -> io::Result<Socket> {
    let greet = async {
        let address = stream.peer_addr()?.ip();
        let name = hosts.first().and_then(|host| ServerName::try_from(host.clone()).ok());
        let connector = TlsConnector::from(context.configs().client);
        let stream = connector.connect(name.unwrap_or(address.into()), stream).await?;
        let (stream, connection) = stream.into_inner();
        let expected = context.profile.verifies_servers.then_some(Expected::Called(hosts));
        let subject = identify(context, &connection, address, expected).await?;
        ready(stream, connection.into(), subject)
    };
    in_time(context, greet).await
}

async fn in_time<T>(context: &Context, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| Err(io::Error::other("its handshake took too long"));
    timeout(context.profile.handshake_timeout, work).await.unwrap_or_else(late)
}

/// The subject of the other end's certificate, once that proves to be for an `expected` host.
///
/// Names are only ever resolved forwards, since the owner of an address writes its reverse name.
async fn identify(
    context: &Context,
    connection: &CommonState,
    address: IpAddr,
    expected: Option<Expected<'_>>,
) -> io::Result<Option<String>> {
    let Some([leaf, ..]) = connection.peer_certificates() else { return Ok(None) };
    let invalid = |cause| io::Error::other(rustls::Error::InvalidCertificate(cause));
    let leaf = parse(leaf).map_err(invalid)?;
    // A resumed session has skipped this check.
    check_dates(&leaf, UnixTime::now()).map_err(invalid)?;
    let (subject, hosts) = (rfc2253(leaf.subject()), Hosts::of(&leaf));
    let listed = match expected {
        None => return Ok(Some(subject)),
        _ if hosts.has_address(address) => return Ok(Some(subject)),
        Some(Expected::Called(called)) if called.iter().any(|host| hosts.has(host)) => {
            return Ok(Some(subject));
        }
        Some(Expected::Among(listed)) => listed,
        Some(Expected::Called(_) | Expected::Anyone) => &[],
    };
    let mut names: Vec<_> = listed.iter().filter(|host| hosts.has(host)).collect();
    if context.profile.resolves_names || matches!(expected, Some(Expected::Anyone)) {
        names.extend(hosts.names.iter().filter(|n| !n.contains('*')).take(MAX_RESOLVED_NAMES));
    }
    for name in names {
        let mut found = lookup_host((name.as_str(), 0)).await.into_iter().flatten();
        if found.any(|found| found.ip().to_canonical() == address.to_canonical()) {
            return Ok(Some(subject));
        }
    }
    Err(io::Error::other(format!(
        "its certificate is for {}, which is not that host; put its address in the certificate, or \
         for a peer the name on its server line",
        hosts.list()
    )))
}
