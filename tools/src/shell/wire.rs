//! A second session that speaks the protocol directly, for `export` and `import`.
//!
//! The client library reads null data as empty, and cannot write it.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use zabra::proto::{
    ConnectRequest, ConnectResponse, ErrorCode, OpCode, Put, Reader, ReplyHeader, put_request,
};
use zabra_recipes::zookeeper_client::Error as ClientError;

use super::Shell;
use crate::failure::Status;

const DEFAULT_PORT: u16 = 2181;
const AUTH_XID: i32 = -4;

pub struct Wire<'a> {
    shell: &'a Shell<'a>,
    link: Option<Link>,
}

#[derive(Default)]
pub struct Requests {
    frames: Vec<u8>,
    count: usize,
}

/// The body, or the server's refusal.
pub type Reply = Result<Vec<u8>, ClientError>;

struct Link {
    stream: TcpStream,
    /// It sends no pings, so after a pause it is replaced before the server might expire it.
    max_pause: Duration,
    last_use: Instant,
}

impl Requests {
    pub fn push(&mut self, opcode: OpCode, body: impl FnOnce(&mut Vec<u8>)) {
        let xid = if opcode == OpCode::Auth { AUTH_XID } else { 1 };
        put_request(&mut self.frames, xid, opcode, body);
        self.count += 1;
    }
}

impl<'a> Wire<'a> {
    pub fn new(shell: &'a Shell<'a>) -> Self {
        Self { shell, link: None }
    }

    /// Sends all the requests at once. After a failure, the next call opens a new session.
    pub fn exchange(&mut self, requests: &Requests) -> Result<Vec<Reply>> {
        let recent = self.link.take().filter(|link| link.last_use.elapsed() < link.max_pause);
        let mut link = recent.map_or_else(|| self.open(), Ok)?;
        let replies = link.exchange(requests).map_err(|_| {
            let remedy = "check the servers, and that every node fits their jute.maxbuffer";
            Status::Unreachable.because(format!("the connection was lost; {remedy}"))
        })?;
        self.link = Some(link);
        Ok(replies)
    }

    fn open(&self) -> Result<Link> {
        let Shell { connection, client, identities, .. } = self.shell;
        let mut greeting = Requests::default();
        let digest = connection.credentials()?;
        let added = identities.iter().map(|(scheme, secret)| (&**scheme, secret.as_bytes()));
        for (scheme, secret) in digest.iter().map(|secret| ("digest", &**secret)).chain(added) {
            greeting.push(OpCode::Auth, |out| {
                out.put_i32(0);
                out.put_bytes(scheme.as_bytes());
                out.put_bytes(secret);
            });
        }
        // This server may be behind the one that the shell's own session has.
        greeting.push(OpCode::Sync, |out| out.put_bytes(b"/"));

        let servers = connection.connect_string()?;
        let hosts = servers.split(',').map(|host| {
            let host = host.trim().trim_start_matches("tcp://");
            host.split_once('/').map_or(host, |(host, _chroot)| host)
        });
        let resolve = |host: &str| {
            host.to_socket_addrs().or_else(|_| (host, DEFAULT_PORT).to_socket_addrs()).ok()
        };
        let timeout = client.session_timeout();
        let greet = |address| {
            let mut link = Link::open(TcpStream::connect_timeout(&address, timeout / 4)?, timeout)?;
            link.exchange(&greeting).map(|_| link)
        };
        hosts.filter_map(resolve).flatten().find_map(|address| greet(address).ok()).ok_or_else(
            || {
                let remedy = "check that most of the ensemble is running, and its maxClientCnxns";
                Status::Unreachable.because(format!("no server accepts a second session; {remedy}"))
            },
        )
    }
}

impl Link {
    fn open(mut stream: TcpStream, timeout: Duration) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        let mut frame = Vec::new();
        let timeout_ms = timeout.as_millis() as i32;
        ConnectRequest { timeout_ms, ..Default::default() }.encode(&mut frame);
        stream.write_all(&frame)?;
        let session: ConnectResponse = Reader::new(&read_frame(&mut stream)?).read()?;
        let max_pause = Duration::from_millis(session.timeout_ms.try_into()?) / 3;
        Ok(Self { stream, max_pause, last_use: Instant::now() })
    }

    fn exchange(&mut self, requests: &Requests) -> Result<Vec<Reply>> {
        self.last_use = Instant::now();
        let mut stream = &self.stream;
        thread::scope(|scope| {
            // A server stops reading while its replies go unread. A failed write shows as a
            // missing reply.
            scope.spawn(move || stream.write_all(&requests.frames));
            let mut reader = BufReader::with_capacity(256 << 10, stream);
            let replies: Result<_> = (0..requests.count).map(|_| read_reply(&mut reader)).collect();
            replies.inspect_err(|_| _ = stream.shutdown(Shutdown::Both))
        })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut farewell = Requests::default();
        farewell.push(OpCode::CloseSession, |_| {});
        // Failing that, the session expires.
        self.exchange(&farewell).ok();
    }
}

fn read_reply(reader: &mut impl Read) -> Result<Reply> {
    let mut frame = read_frame(reader)?;
    let mut body = Reader::new(&frame);
    let header: ReplyHeader = body.read().context("a reply is too short")?;
    frame.drain(..frame.len() - body.rest().len());
    Ok(if header.error == 0 { Ok(frame) } else { Err(refusal(header.error)) })
}

fn read_frame(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut prefix = [0; 4];
    reader.read_exact(&mut prefix)?;
    let mut frame = vec![0; u32::from_be_bytes(prefix) as usize];
    reader.read_exact(&mut frame).map(|()| frame)
}

fn refusal(code: i32) -> ClientError {
    match ErrorCode::from_code(code) {
        Some(ErrorCode::NoNode) => ClientError::NoNode,
        Some(ErrorCode::NoAuth) => ClientError::NoAuth,
        Some(ErrorCode::NodeExists) => ClientError::NodeExists,
        Some(ErrorCode::NoChildrenForEphemerals) => ClientError::NoChildrenForEphemerals,
        Some(ErrorCode::InvalidAcl) => ClientError::InvalidAcl,
        Some(ErrorCode::SessionExpired) => ClientError::SessionExpired,
        _ => ClientError::UnexpectedErrorCode(code),
    }
}
