//! What passes between the frontends and the replica, and the state that they share.
//!
//! Both directions carry batches over bounded lock-free queues. One rule orders watch events with
//! reads: the replica publishes its notices before it unlocks the state, and a frontend takes
//! them all after it has locked the state and before it reads.

mod delivery;
mod submission;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crossbeam::queue::ArrayQueue;
use crossbeam::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use crossbeam::utils::CachePadded;

pub use delivery::{Delivery, Notice, Receipt};
pub use submission::{Item, Route, Submission};

use crate::audit::Trail;
use crate::state::State;

slotmap::new_key_type! {
    /// A connection of one frontend, or a link of the replica. It is never reused.
    pub struct SocketId;
}

/// What a frontend or the replica wants done with one of its sockets.
#[derive(Debug)]
pub enum SocketOp {
    /// There is at most one send under way on a socket.
    Send(SocketId, Vec<u8>),
    SetReceiving(SocketId, bool),
    Close(SocketId),
}

/// When a queue is full, its sender keeps adding to the batch in hand, or holds its work back.
const QUEUED_BATCHES: usize = 256;

/// One thread's way to the exchange. Cloning it for a turn writes to no line that others read.
pub type ExchangeHandle = Arc<CachePadded<Arc<Exchange>>>;

pub struct Exchange {
    state: ShardedLock<State>,
    pub ports: Vec<Port>,
    pub audit: Option<Arc<Trail>>,
}

/// One frontend's queues.
pub struct Port {
    pub submissions: ArrayQueue<Submission>,
    pub deliveries: ArrayQueue<Delivery>,
    /// Drained deliveries on their way back, so that their buffers are used again.
    emptied: ArrayQueue<Delivery>,
    /// Whether the frontend has any watch, and so wants events. Used only under the state's lock.
    pub is_watching: CachePadded<AtomicBool>,
}

impl Port {
    /// Queues what is `staged`, which is left empty. The caller has checked that there is room.
    pub fn deliver(&self, staged: &mut Delivery) {
        let full = std::mem::replace(staged, self.emptied.pop().unwrap_or_default());
        self.deliveries.push(full).expect("room was checked");
    }

    pub fn recycle(&self, emptied: Delivery) {
        if emptied.is_worth_keeping() {
            self.emptied.push(emptied).ok();
        }
    }
}

impl Exchange {
    pub fn new(state: State, frontends: usize) -> Self {
        let port = || Port {
            submissions: ArrayQueue::new(QUEUED_BATCHES),
            deliveries: ArrayQueue::new(QUEUED_BATCHES),
            emptied: ArrayQueue::new(2),
            is_watching: CachePadded::default(),
        };
        let ports = std::iter::repeat_with(port).take(frontends).collect();
        Self { state: ShardedLock::new(state), ports, audit: None }
    }

    pub fn audited(self, audit: Option<Arc<Trail>>) -> Self {
        Self { audit, ..self }
    }

    /// Hold the guard for a bounded run of work, and never across a system call.
    pub fn read(&self) -> ShardedLockReadGuard<'_, State> {
        self.state.read().expect("a panic stops the server")
    }

    /// For the replica alone.
    pub fn write(&self) -> ShardedLockWriteGuard<'_, State> {
        self.state.write().expect("a panic stops the server")
    }
}
