//! Encrypts and decrypts between a loop and its driver.
//!
//! Nothing queues here. Each send becomes one send of ciphertext, and each record is passed on as
//! soon as it is whole, so the back-pressure of those above works as it does on a plain socket.

use std::io::{self, BufRead, Write};
use std::mem;
use std::net::TcpStream;
use std::time::Duration;

use foldhash::HashMap;
use rustls::Connection;

use crate::runtime::driver::{AnyDriver, Driver, Event, Token};

/// Plaintext is encrypted this much at a time, so that it is still in the cache when it is copied.
const SLICE_BYTES: usize = 64 << 10;
const RECORD_BYTES: usize = 16 << 10;
/// More than any suite adds to a record.
const RECORD_OVERHEAD: usize = 32;
const MAX_SPARE_BYTES: usize = 2 << 20;

pub(in crate::runtime) struct SecureDriver {
    driver: AnyDriver,
    sessions: HashMap<Token, Box<Session>>,
    /// The last send's plaintext buffer, which takes the next one's ciphertext.
    spare: Vec<u8>,
    /// Sockets that get one `wait` for their last alert to leave.
    closing: Vec<Token>,
}

struct Session {
    connection: Connection,
    state: State,
    is_sending: bool,
    is_client: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Ended,
    /// Failed or closed: there are no more events.
    Silenced,
}

impl SecureDriver {
    pub fn new(driver: AnyDriver) -> Self {
        Self { driver, sessions: HashMap::default(), spare: Vec::new(), closing: Vec::new() }
    }

    /// Has a socket that was just added speak TLS, and reports what came with the handshake.
    pub fn secure(
        &mut self,
        token: Token,
        mut connection: Connection,
        is_client: bool,
        mut on_event: impl FnMut(Event<'_>),
    ) {
        connection.set_buffer_limit(None);
        let mut session =
            Box::new(Session { connection, state: State::Open, is_sending: false, is_client });
        session.receive(token, &[], &mut on_event);
        self.sessions.insert(token, session);
    }
}

impl Session {
    fn receive(&mut self, token: Token, mut bytes: &[u8], on_event: &mut impl FnMut(Event<'_>)) {
        while self.state == State::Open {
            let Ok(progress) = self.connection.process_new_packets() else {
                return self.fail(token, on_event);
            };
            let mut reader = self.connection.reader();
            while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
                let length = plaintext.len();
                on_event(Event::Received(token, plaintext));
                reader.consume(length);
            }
            if progress.peer_has_closed() {
                self.end(token, on_event);
            } else if bytes.is_empty() {
                return;
            } else if self.connection.read_tls(&mut bytes).is_err() {
                self.fail(token, on_event);
            }
        }
    }

    /// With or without the closing alert: frames have lengths, so a cut cannot go unnoticed.
    fn end(&mut self, token: Token, on_event: &mut impl FnMut(Event<'_>)) {
        if self.state == State::Open {
            self.state = State::Ended;
            on_event(Event::Ended(token));
        }
    }

    fn fail(&mut self, token: Token, on_event: &mut impl FnMut(Event<'_>)) {
        if mem::replace(&mut self.state, State::Silenced) != State::Silenced {
            on_event(Event::Failed(token));
        }
    }

    fn on_event(&mut self, event: Event<'_>, on_event: &mut impl FnMut(Event<'_>)) {
        match event {
            Event::Received(token, bytes) => self.receive(token, bytes, on_event),
            Event::Ended(token) => self.end(token, on_event),
            Event::Failed(token) => self.fail(token, on_event),
            Event::Sent(..) => {
                self.is_sending = false;
                if self.state != State::Silenced {
                    on_event(event);
                }
            }
        }
    }

    fn take_output(&mut self, out: &mut Vec<u8>) {
        while self.connection.wants_write() {
            self.connection.write_tls(out).expect("a Vec takes any write");
        }
    }
}

/// Where the last of these frames begins, or 0 if they are not frames.
///
/// kazoo and the C client read one frame each time that their socket is readable, and do not look
/// for more in a record that they have already decrypted. So the last frame gets its own record,
/// which keeps the socket readable until they reach it.
fn last_frame(bytes: &[u8]) -> usize {
    let mut start = 0;
    while let Some(length) = bytes.get(start..).and_then(<[u8]>::first_chunk) {
        let end = start + 4 + u32::from_be_bytes(*length) as usize;
        if end == bytes.len() {
            return start;
        }
        start = end;
    }
    0
}

impl Driver for SecureDriver {
    fn add(&mut self, token: Token, stream: TcpStream) -> io::Result<()> {
        self.driver.add(token, stream)
    }

    fn set_receiving(&mut self, token: Token, on: bool) {
        self.driver.set_receiving(token, on);
    }

    fn send(&mut self, token: Token, mut bytes: Vec<u8>) {
        let Some(session) = self.sessions.get_mut(&token) else {
            return self.driver.send(token, bytes);
        };
        if session.state == State::Silenced {
            return;
        }
        let mut ciphertext = mem::take(&mut self.spare);
        ciphertext.reserve(bytes.len() + (bytes.len() / RECORD_BYTES + 2) * RECORD_OVERHEAD);
        let (most, last) = bytes.split_at(if session.is_client { last_frame(&bytes) } else { 0 });
        for slice in most.chunks(SLICE_BYTES).chain(last.chunks(SLICE_BYTES)) {
            // This fails only once the keys are used up. The alert that says so ends the stream.
            session.connection.writer().write_all(slice).ok();
            session.take_output(&mut ciphertext);
        }
        session.is_sending = true;
        self.driver.send(token, ciphertext);
        if bytes.capacity() <= MAX_SPARE_BYTES {
            bytes.clear();
            self.spare = bytes;
        }
    }

    fn close(&mut self, token: Token) {
        match self.sessions.get_mut(&token) {
            Some(session) if !session.is_sending => {
                let mut alert = Vec::new();
                session.connection.send_close_notify();
                session.take_output(&mut alert);
                (session.state, session.is_sending) = (State::Silenced, true);
                self.driver.send(token, alert);
                self.closing.push(token);
            }
            _ => {
                self.sessions.remove(&token);
                self.driver.close(token);
            }
        }
    }

    fn submit(&mut self) -> io::Result<()> {
        self.driver.submit()
    }

    fn wait(&mut self, timeout: Duration, mut on_event: impl FnMut(Event<'_>)) -> io::Result<()> {
        let timeout = if self.closing.is_empty() { timeout } else { Duration::ZERO };
        self.driver.wait(timeout, |event| {
            let (Event::Received(token, _)
            | Event::Sent(token, _)
            | Event::Ended(token)
            | Event::Failed(token)) = event;
            match self.sessions.get_mut(&token) {
                Some(session) => session.on_event(event, &mut on_event),
                None => on_event(event),
            }
        })?;
        for token in self.closing.drain(..) {
            self.sessions.remove(&token);
            self.driver.close(token);
        }
        Ok(())
    }
}
