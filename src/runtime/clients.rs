//! Admits client connections within the limits, and deals them out to the loops.

use std::collections::HashMap;
use std::net::{IpAddr, TcpListener};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::mailbox::{Letter, Mailbox};
use super::net::accept_forever;
use super::tls::Handshakes;
use crate::config::Transport;

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct ConnectionLimits {
    pub per_address: Option<u32>,
    pub total: Option<u32>,
    /// Leaves descriptors for the log, snapshots and peers, whatever clients do.
    pub by_descriptors: u64,
}

#[derive(Default)]
struct Counts {
    by_address: HashMap<IpAddr, u32>,
    total: u32,
}

/// The connections of one port.
#[derive(Clone, Default)]
pub(super) struct Census {
    counts: Arc<Mutex<Counts>>,
    /// Those of its sibling too, since descriptors belong to the process.
    descriptors: Arc<AtomicU64>,
}

/// What becomes of the callers of one client port.
#[derive(Clone)]
pub(super) struct ClientPort {
    pub census: Census,
    pub limits: ConnectionLimits,
    pub loops: Vec<Mailbox>,
    /// `None` on a plain port.
    pub tls: Option<(Handshakes, Transport)>,
}

/// Counts a connection until it is dropped.
pub(super) struct Permit {
    census: Census,
    address: IpAddr,
}

impl Census {
    /// For another port, which has limits of its own.
    pub fn sibling(&self) -> Self {
        Self { counts: Arc::default(), descriptors: self.descriptors.clone() }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().expect("a panic stops the server")
    }

    /// The error names the limit that was reached.
    pub fn admit(&self, address: IpAddr, limits: ConnectionLimits) -> Result<Permit, &'static str> {
        let mut counts = self.counts();
        let from_there = counts.by_address.get(&address).copied().unwrap_or(0);
        if limits.per_address.is_some_and(|limit| from_there >= limit) {
            return Err("maxClientCnxns");
        }
        if limits.total.is_some_and(|limit| counts.total >= limit) {
            return Err("maxCnxns");
        }
        if self.descriptors.load(Relaxed) >= limits.by_descriptors {
            return Err("the limit on open files");
        }
        counts.by_address.insert(address, from_there + 1);
        counts.total += 1;
        self.descriptors.fetch_add(1, Relaxed);
        Ok(Permit { census: self.clone(), address })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.census.counts();
        counts.total -= 1;
        self.census.descriptors.fetch_sub(1, Relaxed);
        if let Some(count @ 2..) = counts.by_address.remove(&self.address) {
            counts.by_address.insert(self.address, count - 1);
        }
    }
}

pub(super) fn accept_clients(listener: &TcpListener, port: &ClientPort) {
    let ClientPort { census, limits, loops, tls } = port;
    let mut turns = loops.iter().cycle();
    let mut complained: Option<Instant> = None;
    accept_forever(listener, |stream, address| match census.admit(address.ip(), *limits) {
        Ok(permit) => {
            let mailbox = turns.next().expect("there is a loop").clone();
            let hand_over = move |socket| mailbox.post(Letter::Client(socket, address, permit));
            match tls {
                Some((tls, transport)) => tls.accept_client(stream, address, *transport, hand_over),
                None => hand_over(stream.into()),
            }
        }
        Err(limit) if complained.is_none_or(|at| at.elapsed() > COMPLAINT_INTERVAL) => {
            complained = Some(Instant::now());
            tracing::warn!("refusing a connection from {address}: {limit} is reached");
        }
        Err(_) => {}
    });
}
