//! The driver for hosts without io_uring: edge-triggered epoll, and a system call a read or write.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};

use super::sockets::{Slot, Sockets};
use super::{Driver, Event, SENDS_PER_BURST, Token};
use crate::runtime::courtesy::Courtesy;
use crate::runtime::doorbell::Doorbell;

const EVENTS_PER_WAIT: usize = 1024;
/// No slot has this number.
const DOORBELL: mio::Token = mio::Token(usize::MAX);

pub(super) struct EpollDriver {
    poll: Poll,
    events: Events,
    sockets: Sockets<Observed>,
    /// Sockets whose send has finished or failed since the last `wait`.
    unreported: Vec<Slot>,
    courtesy: Courtesy,
    /// Keeps the registered descriptor open.
    _doorbell: Arc<Doorbell>,
}

#[derive(Default)]
struct Observed {
    /// The end of the stream has had its one edge, so a short read does not mean "no more".
    hung_up: bool,
    send_failed: bool,
}

impl EpollDriver {
    pub fn new(doorbell: Arc<Doorbell>) -> io::Result<Self> {
        let poll = Poll::new()?;
        let fd = doorbell.as_fd().as_raw_fd();
        poll.registry().register(&mut SourceFd(&fd), DOORBELL, Interest::READABLE)?;
        Ok(Self {
            poll,
            events: Events::with_capacity(EVENTS_PER_WAIT),
            sockets: Sockets::new(),
            unreported: Vec::new(),
            courtesy: Courtesy::default(),
            _doorbell: doorbell,
        })
    }

    /// Writes until the send is over or the socket is full; an edge follows a full socket.
    fn write(&mut self, slot: Slot) {
        let Some(socket) = self.sockets.slots.get_mut(slot) else { return };
        while let Some(bytes) = socket.unwritten() {
            if bytes.is_empty() || socket.kernel.send_failed {
                return self.unreported.push(slot);
            }
            match send(&socket.stream, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(length) => socket.advance_output(length),
                Err(Errno::AGAIN) => return,
                Err(_) => socket.kernel.send_failed = true,
            }
        }
    }

    fn note_readiness(&mut self) {
        for event in self.events.iter().filter(|event| event.token() != DOORBELL) {
            let slot = event.token().0;
            let Some(socket) = self.sockets.slots.get_mut(slot) else { continue };
            let hung_up = event.is_read_closed() || event.is_error();
            socket.kernel.hung_up |= hung_up;
            if (event.is_writable() || hung_up) && socket.unwritten().is_some() {
                self.sockets.writable.push_back(slot);
            }
            if event.is_readable() || hung_up {
                self.sockets.queue_read(slot);
            }
        }
    }
}

impl Driver for EpollDriver {
    fn add(&mut self, token: Token, stream: TcpStream) -> io::Result<()> {
        self.sockets.add(token, stream, |slot, stream| {
            let both = Interest::READABLE | Interest::WRITABLE;
            let source = &mut SourceFd(&stream.as_raw_fd());
            self.poll.registry().register(source, mio::Token(slot), both)
        })
    }

    fn set_receiving(&mut self, token: Token, on: bool) {
        self.sockets.set_receiving(token, on);
    }

    fn send(&mut self, token: Token, bytes: Vec<u8>) {
        self.sockets.queue_send(token, bytes);
    }

    fn close(&mut self, token: Token) {
        let Some(slot) = self.sockets.close(token) else { return };
        let fd = self.sockets.slots[slot].stream.as_raw_fd();
        // The descriptor lingers, and its edges must not be taken for those of the slot's next use.
        self.poll.registry().deregister(&mut SourceFd(&fd)).expect("`add` registered the socket");
        self.sockets.release(slot);
    }

    fn submit(&mut self) -> io::Result<()> {
        for sent in 1.. {
            let Some(slot) = self.sockets.writable.pop_front() else { break };
            self.write(slot);
            if sent % SENDS_PER_BURST == 0 {
                self.courtesy.give_way();
            }
        }
        Ok(())
    }

    fn wait(&mut self, timeout: Duration, mut on_event: impl FnMut(Event<'_>)) -> io::Result<()> {
        self.submit()?;
        let timeout = if self.unreported.is_empty() { timeout } else { Duration::ZERO };
        let timeout = self.sockets.prepare_to_block(timeout);
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Ok(()) => self.note_readiness(),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        self.submit()?;
        for slot in self.unreported.drain(..) {
            match self.sockets.slots.get_mut(slot) {
                Some(socket) if socket.kernel.send_failed => socket.fail(&mut on_event),
                Some(socket) => socket.report_if_sent(&mut on_event),
                None => {}
            }
        }
        self.sockets.read_round(&mut on_event, |_, observed| !observed.hung_up);
        Ok(())
    }
}
