//! One socket: its handshake, its buffers and its heartbeat.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::io::Errno;
use zabra::proto::{ConnectRequest, ConnectResponse, Reader, SessionId, split_frame};

use super::{Incoming, Server, Session};

/// The longest wait for a TCP connection, and again for a session.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SESSION_TIMEOUT_MS: i32 = 30_000;
const MAX_HANDSHAKE_BYTES: usize = 64;
const MAX_REPLY_BYTES: usize = 32 << 20;
/// An inbox that a read fills is doubled up to this size, and beyond only to hold one frame.
const AMPLE_INBOX_BYTES: usize = 256 << 10;

pub struct Connection {
    pub session: Session,
    pub(super) socket: TcpStream,
    server: Server,
    grant: ConnectResponse,
    inbox: Vec<u8>,
    received: usize,
    last_sent: Instant,
    /// When the server last answered a request, or owed no answer.
    last_served: Instant,
}

/// The connection is gone, though its session may live on.
#[derive(Debug, thiserror::Error)]
#[error("the server dropped the connection; see its log, and keep values under its jute.maxbuffer")]
pub struct Dropped;

impl Connection {
    /// Connects with a new session.
    pub fn open(server: &Server) -> Result<Self> {
        let request = ConnectRequest { timeout_ms: SESSION_TIMEOUT_MS, ..Default::default() };
        Self::connect(server, request)?.with_context(|| format!("{server} granted no session"))
    }

    /// Takes this connection's session to `server`. `None` means that it has expired.
    pub fn resume(&self, server: &Server) -> Result<Option<Self>> {
        let request = ConnectRequest {
            last_zxid_seen: self.session.last_zxid,
            timeout_ms: SESSION_TIMEOUT_MS,
            session: self.grant.session,
            password: Some(self.grant.password),
            read_only: None,
        };
        Self::connect(server, request)
    }

    fn connect(server: &Server, request: ConnectRequest) -> Result<Option<Self>> {
        let mut socket = dial(server).map_err(|error| {
            let remedy = match Errno::from_io_error(&error) {
                Some(Errno::MFILE) => "raise `ulimit -n` or lower --connections",
                _ => "start a server there or correct --server",
            };
            anyhow!("cannot connect to {server}: {error}; {remedy}")
        })?;
        let grant = shake_hands(&mut socket, request).map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::WouldBlock => format!("no answer in {CONNECT_TIMEOUT:?}"),
                ErrorKind::UnexpectedEof => "it closed the connection".into(),
                _ => error.to_string(),
            };
            anyhow!(
                "no session from {server}: {cause}; check that this is a client port, that the \
                 ensemble has a leader, and that maxClientCnxns is 0 or high enough"
            )
        })?;
        socket.set_nonblocking(true)?;
        let mut session = Session::default();
        session.last_zxid = request.last_zxid_seen;
        let now = Instant::now();
        Ok((grant.session != SessionId::NONE && grant.timeout_ms > 0).then(|| Self {
            session,
            socket,
            server: server.clone(),
            grant,
            inbox: vec![0; 1024],
            received: 0,
            last_sent: now,
            last_served: now,
        }))
    }

    /// Empties the socket, handing each checked frame to `handle` with the time of its arrival.
    ///
    /// A short read shows that the socket is empty, unless the server has `hung_up`: no later
    /// event would announce that end of stream.
    #[inline]
    pub(super) fn receive(
        &mut self,
        hung_up: bool,
        handle: &mut impl FnMut(&mut Session, Incoming, Instant) -> Result<()>,
    ) -> Result<()> {
        loop {
            match self.socket.read(&mut self.inbox[self.received..]) {
                Ok(len @ 1..) => self.received += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                _ if self.session.closing && self.session.in_flight() == 0 => return Ok(()),
                _ => bail!(Dropped),
            }
            let was_full = self.received == self.inbox.len();
            let now = Instant::now();
            let mut rest = &self.inbox[..self.received];
            while let Some(frame) = split_frame(rest, MAX_REPLY_BYTES)? {
                rest = &rest[4 + frame.len()..];
                if let Some(incoming) = self.session.accept(frame)? {
                    self.last_served = now;
                    handle(&mut self.session, incoming, now)?;
                }
            }
            let partial = self.received - rest.len()..self.received;
            self.received = partial.len();
            self.inbox.copy_within(partial, 0);

            let size = self.inbox.len();
            if was_full && (size < AMPLE_INBOX_BYTES || self.received == size) {
                self.inbox.resize(2 * size, 0);
            }
            if !was_full && !hung_up {
                return Ok(());
            }
        }
    }

    /// Writes as much of the queued requests as the socket takes.
    pub(super) fn flush(&mut self, now: Instant) -> Result<()> {
        let unsent = &mut self.session.unsent;
        while !unsent.is_empty() {
            match self.socket.write(unsent) {
                Ok(len) => _ = unsent.drain(..len),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => bail!(Dropped),
            }
            self.last_sent = now;
        }
        Ok(())
    }

    /// Keeps an idle session alive, and gives up on a server that has stopped answering.
    pub(super) fn tend(&mut self, now: Instant, patience: Duration) -> Result<()> {
        if self.session.in_flight() == 0 {
            self.last_served = now;
        }
        ensure!(
            now - self.last_served < patience,
            "no reply for {patience:?}; see the server's log, or raise --timeout"
        );
        let ping_interval = Duration::from_millis(self.grant.timeout_ms as u64 / 3);
        if now - self.last_sent > ping_interval && !self.session.closing {
            self.session.ping();
        }
        self.flush(now)
    }

    /// Names the connection in an error.
    pub(super) fn describe(&self) -> String {
        format!("{}, session {}", self.server, self.grant.session)
    }
}

fn dial(server: &Server) -> io::Result<TcpStream> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in &server.addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, CONNECT_TIMEOUT));
    }
    outcome
}

fn shake_hands(socket: &mut TcpStream, request: ConnectRequest) -> io::Result<ConnectResponse> {
    let foreign = || io::Error::other("its answer is not in ZooKeeper's protocol");
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    let mut bytes = Vec::new();
    ConnectRequest { read_only: Some(false), ..request }.encode(&mut bytes);
    socket.write_all(&bytes)?;

    let mut prefix = [0; 4];
    socket.read_exact(&mut prefix)?;
    let mut frame = [0; MAX_HANDSHAKE_BYTES];
    let frame = frame.get_mut(..u32::from_be_bytes(prefix) as usize).ok_or_else(foreign)?;
    socket.read_exact(frame)?;
    Reader::new(frame).read().map_err(|_| foreign())
}
