//! How other threads reach an event loop, off the hot path.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use super::clients::Permit;
use super::doorbell::Doorbell;
use super::tls::Socket;
use crate::config::ServerId;
use crate::frontend::Frontend;
use crate::replica::Replica;
use crate::replica::storage::FileResult;

/// A loop that has failed leaves its letters unread.
const PATIENCE: Duration = Duration::from_secs(10);

/// Runs on a loop's thread. Only the first loop has the replica.
type Errand = Box<dyn FnOnce(&mut Frontend, Option<&mut Replica>) + Send>;

/// Each kind is bounded at its source: by the connection limit, or by the jobs handed out.
pub(super) enum Letter {
    Client(Socket, SocketAddr, Permit),
    Peer {
        stream: TcpStream,
        address: SocketAddr,
        dialled: Option<ServerId>,
    },
    /// A peer's socket that is past TLS. None if this server called, and the handshake failed.
    Greeted {
        socket: Option<Socket>,
        address: SocketAddr,
        dialled: Option<ServerId>,
    },
    File(FileResult),
    Errand(Errand),
    Exit,
}

#[derive(Clone)]
pub(super) struct Mailbox {
    /// Not flume's, whose receiver takes a lock each time that the loop looks for a letter.
    pub letters: crossbeam::channel::Sender<Letter>,
    pub doorbell: Arc<Doorbell>,
}

impl Mailbox {
    /// A letter to a loop that has ended is dropped.
    pub fn post(&self, letter: Letter) {
        if self.letters.send(letter).is_ok() {
            self.doorbell.ring();
        }
    }

    /// Runs `errand` on the loop, and waits for its result. `None` if the loop has ended.
    pub fn ask<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Frontend, Option<&mut Replica>) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = flume::bounded(1);
        self.post(Letter::Errand(Box::new(move |frontend, replica| {
            sender.send(errand(frontend, replica)).ok();
        })));
        result.recv_timeout(PATIENCE).ok()
    }
}
