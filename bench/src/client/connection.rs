//! One socket: its handshake, its buffers and its heartbeat.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rustix::io::Errno;
use rustix::net::sockopt::set_socket_linger;
use zabra::proto::{ConnectRequest, ConnectResponse, Reader, SessionId, split_frame};

use super::channel::{CONNECT_TIMEOUT, Channel};
use super::{Call, Incoming, Server, Session, Target};

const MAX_HANDSHAKE_BYTES: usize = 64;
const MAX_REPLY_BYTES: usize = 1 << 30;
/// An inbox that a read fills is doubled up to this size, and beyond only to hold one frame.
const AMPLE_INBOX_BYTES: usize = 256 << 10;

/// Its socket blocks until it joins a pool.
pub struct Connection {
    pub session: Session,
    pub(super) channel: Channel,
    server: Server,
    grant: ConnectResponse,
    inbox: Vec<u8>,
    received: usize,
    /// How much of the session's `unsent` has been sent after all.
    sent: usize,
    last_sent: Instant,
    /// When the server last answered a request, or owed no answer.
    last_served: Instant,
}

/// The connection is gone, though its session may live on.
#[derive(Debug, thiserror::Error)]
#[error("the server dropped the connection; see its log, and keep values under its jute.maxbuffer")]
pub struct Dropped;

/// A request for a session, whose answer has not been read.
pub struct Handshake {
    channel: Channel,
    server: Server,
    session: Session,
}

impl Handshake {
    /// Asks for a new session.
    pub fn begin(target: &Target, server: &Server) -> Result<Self> {
        Self::send(target, server, ConnectRequest::default())
    }

    pub fn finish(self) -> Result<Connection> {
        let server = self.server.clone();
        self.receive()?.with_context(|| format!("{server} granted no session"))
    }

    fn send(target: &Target, server: &Server, request: ConnectRequest) -> Result<Self> {
        let mut channel = Channel::dial(server, target.tls.is_some()).map_err(|error| {
            let remedy = match Errno::from_io_error(&error) {
                Some(Errno::MFILE) => "raise `ulimit -n` or lower --connections",
                _ => "start a server there or correct --server",
            };
            anyhow!("cannot connect to {server}: {error}; {remedy}")
        })?;
        if let Some(config) = &target.tls {
            channel.secure(server, config).with_context(|| {
                format!("no TLS with {server}; check its secureClientPort, and --tls-ca")
            })?;
        }
        let timeout_ms = target.session_timeout.as_millis() as i32;
        let mut bytes = Vec::new();
        ConnectRequest { read_only: Some(false), timeout_ms, ..request }.encode(&mut bytes);
        let sent = channel.write_all(&bytes).and_then(|()| channel.flush());
        sent.map_err(|error| no_session(server, error))?;
        let mut session = Session::default();
        session.last_zxid = request.last_zxid_seen;
        if target.digest {
            session.log_in();
        }
        Ok(Self { channel, server: server.clone(), session })
    }

    /// `None` means that the session has expired.
    fn receive(self) -> Result<Option<Connection>> {
        let Self { mut channel, server, session } = self;
        let grant = read_grant(&mut channel).map_err(|error| no_session(&server, error))?;
        let now = Instant::now();
        Ok((grant.session != SessionId::NONE && grant.timeout_ms > 0).then(|| Connection {
            session,
            channel,
            server,
            grant,
            inbox: vec![0; 1024],
            received: 0,
            sent: 0,
            last_sent: now,
            last_served: now,
        }))
    }
}

impl Connection {
    /// Takes this connection's session to `server`. `None` means that it has expired.
    pub fn resume(&self, target: &Target, server: &Server) -> Result<Option<Self>> {
        let request = ConnectRequest {
            last_zxid_seen: self.session.last_zxid,
            session: self.grant.session,
            password: Some(self.grant.password),
            ..Default::default()
        };
        Handshake::send(target, server, request)?.receive()
    }

    pub fn session_timeout(&self) -> Duration {
        Duration::from_millis(self.grant.timeout_ms as u64)
    }

    /// Closes the session of a connection that is in no pool.
    pub fn end(mut self, patience: Duration) -> Result<()> {
        self.session.send(Call::Close, self.last_sent);
        while self.session.in_flight() > 0 {
            self.tend(Instant::now(), patience)?;
            self.receive(false, &mut |_, _, _| Ok(()))?;
        }
        // A reset leaves no port in TIME_WAIT, of which a quick run would use up all.
        Ok(set_socket_linger(self.channel.socket(), Some(Duration::ZERO))?)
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
            match self.channel.read(&mut self.inbox[self.received..]) {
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
            if partial.start > 0 {
                self.inbox.copy_within(partial, 0);
            }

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
        while self.sent < unsent.len() {
            match self.channel.write(&unsent[self.sent..]) {
                Ok(len) => self.sent += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => bail!(Dropped),
            }
            self.last_sent = now;
        }
        // Moving the rest forward after each write would copy a long queue many times over.
        if self.sent >= unsent.len() - self.sent {
            unsent.drain(..self.sent);
            self.sent = 0;
        }
        match self.channel.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => bail!(Dropped),
            _ => Ok(()),
        }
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
        if now - self.last_sent > self.session_timeout() / 3 && !self.session.closing {
            self.session.ping();
        }
        self.flush(now)
    }

    /// Names the connection in an error.
    pub(super) fn describe(&self) -> String {
        format!("{}, session {}", self.server, self.grant.session)
    }
}

fn read_grant(channel: &mut Channel) -> io::Result<ConnectResponse> {
    let foreign = || io::Error::other("its answer is not in ZooKeeper's protocol");
    let mut prefix = [0; 4];
    channel.read_exact(&mut prefix)?;
    let mut frame = [0; MAX_HANDSHAKE_BYTES];
    let frame = frame.get_mut(..u32::from_be_bytes(prefix) as usize).ok_or_else(foreign)?;
    channel.read_exact(frame)?;
    Reader::new(frame).read().map_err(|_| foreign())
}

fn no_session(server: &Server, error: io::Error) -> Error {
    let cause = match error.kind() {
        ErrorKind::WouldBlock => format!("no answer in {CONNECT_TIMEOUT:?}"),
        ErrorKind::UnexpectedEof => "it closed the connection".into(),
        _ => error.to_string(),
    };
    anyhow!(
        "no session from {server}: {cause}; check that this is a client port, that the ensemble \
         has a leader, and that maxClientCnxns is 0 or high enough"
    )
}
