//! A client that sends exactly what it is told to: it never pings, reconnects or validates.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use zabra::proto::{
    Acl, ConnectRequest, ConnectResponse, Create, CreateMode, Decode, EVENT_XID, ErrorCode,
    EventType, NodeRead, OpCode, Reader, ReplyHeader, Step, WatchEvent, put_request,
};

use super::{SESSION_TIMEOUT, Server, eventually};

pub struct Raw {
    stream: BufReader<TcpStream>,
    pub session: ConnectResponse,
    /// Those that came before the replies read so far.
    events: Vec<(EventType, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub header: ReplyHeader,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn error(&self) -> Option<ErrorCode> {
        let code = self.header.error;
        (code != 0).then(|| ErrorCode::from_code(code).expect("a known error"))
    }

    /// The start of a successful reply's body.
    #[track_caller]
    pub fn value<'a, T: Decode<'a>>(&'a self) -> T {
        assert_eq!(self.error(), None);
        Reader::new(&self.body).read().unwrap()
    }
}

impl Raw {
    #[track_caller]
    pub fn open(server: &Server) -> Self {
        Self::open_for(server, SESSION_TIMEOUT)
    }

    #[track_caller]
    pub fn open_for(server: &Server, timeout: Duration) -> Self {
        let request =
            ConnectRequest { timeout_ms: timeout.as_millis() as i32, ..Default::default() };
        eventually("a session opens", || Self::greet(server, request))
    }

    /// The server's answer, in `session`, is all zeros if the session has expired.
    #[track_caller]
    pub fn resume(server: &Server, session: ConnectResponse) -> Self {
        eventually("the handshake is answered", || Self::greet(server, Self::resumption(session)))
    }

    pub fn resumption(session: ConnectResponse) -> ConnectRequest {
        let ConnectResponse { timeout_ms, session, password, .. } = session;
        ConnectRequest { timeout_ms, session, password: Some(password), ..Default::default() }
    }

    /// `None` if the server hangs up instead of answering.
    pub fn greet(server: &Server, request: ConnectRequest) -> Option<Self> {
        let mut raw = Self::begin_greeting(server, request)?;
        raw.finish_greeting().then_some(raw)
    }

    pub fn begin_greeting(server: &Server, request: ConnectRequest) -> Option<Self> {
        let mut frame = Vec::new();
        request.encode(&mut frame);
        let mut raw = Self::over(server.dial().ok()?);
        raw.send_bytes(&frame);
        Some(raw)
    }

    pub fn finish_greeting(&mut self) -> bool {
        let frame = self.next_frame();
        frame.map(|frame| self.session = Reader::new(&frame).read().unwrap()).is_some()
    }

    /// Without a handshake.
    pub fn over(stream: TcpStream) -> Self {
        Self { stream: BufReader::new(stream), session: Default::default(), events: Vec::new() }
    }

    /// A connection that the server has closed shows at the next read.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream.get_mut().write_all(bytes).ok();
    }

    pub fn send_as(&mut self, xid: i32, opcode: OpCode, body: impl FnOnce(&mut Vec<u8>)) {
        let mut frame = Vec::new();
        put_request(&mut frame, xid, opcode, body);
        self.send_bytes(&frame);
    }

    pub fn send(&mut self, opcode: OpCode, body: impl FnOnce(&mut Vec<u8>)) {
        self.send_as(1, opcode, body);
    }

    #[track_caller]
    pub fn call(&mut self, opcode: OpCode, body: impl FnOnce(&mut Vec<u8>)) -> Reply {
        self.send(opcode, body);
        self.reply()
    }

    #[track_caller]
    pub fn write(&mut self, step: Step<'_>) -> Reply {
        self.call(step.opcode(), |out| step.encode(out))
    }

    #[track_caller]
    pub fn make(&mut self, path: &str, mode: CreateMode) -> Reply {
        let reply = self.write(Step::Create(create(path, mode)));
        assert_eq!(reply.error(), None);
        reply
    }

    #[track_caller]
    pub fn read(&mut self, opcode: OpCode, path: &str, watch: bool) -> Reply {
        self.call(opcode, |out| NodeRead { path: path.as_bytes(), watch }.encode(out))
    }

    #[track_caller]
    pub fn ping(&mut self) {
        assert_eq!(self.call(OpCode::Ping, |_| {}).error(), None);
    }

    /// All events not yet taken, up to the latest write anywhere in the ensemble.
    #[track_caller]
    pub fn take_events(&mut self) -> Vec<(EventType, String)> {
        assert_eq!(self.call(OpCode::Sync, |out| out.extend(b"\0\0\0\x01/")).error(), None);
        std::mem::take(&mut self.events)
    }

    pub fn event_count(&self) -> usize {
        self.events.len()
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.next_reply().expect("the server closed the connection")
    }

    /// `None` once the server has closed the connection.
    #[track_caller]
    pub fn next_reply(&mut self) -> Option<Reply> {
        loop {
            let frame = self.next_frame()?;
            let mut reader = Reader::new(&frame);
            let header: ReplyHeader = reader.read().unwrap();
            if header.xid != EVENT_XID {
                return Some(Reply { header, body: reader.rest().to_vec() });
            }
            let WatchEvent { kind, path } = reader.read().unwrap();
            self.events.push((kind, String::from_utf8_lossy(path).into()));
        }
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.next_frame(), None, "the server answered");
    }

    #[track_caller]
    fn next_frame(&mut self) -> Option<Vec<u8>> {
        let mut prefix = [0; 4];
        let frame = self.stream.read_exact(&mut prefix).and_then(|()| {
            let mut frame = vec![0; u32::from_be_bytes(prefix) as usize];
            self.stream.read_exact(&mut frame).map(|()| frame)
        });
        let is_silent = frame.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        assert!(!is_silent, "the server neither answers nor closes the connection");
        frame.ok()
    }
}

pub fn create(path: &str, mode: CreateMode) -> Create<'_> {
    Create {
        opcode: OpCode::Create2,
        path: Some(path.as_bytes()),
        data: None,
        acl: Some(Acl::OPEN),
        flags: mode as i32,
        ttl_ms: -1,
    }
}

pub fn set_data<'a>(path: &'a str, data: &'a [u8]) -> Step<'a> {
    Step::SetData { path: Some(path.as_bytes()), data: Some(data), version: -1 }
}
