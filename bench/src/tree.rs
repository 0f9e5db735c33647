//! The znodes of one run: their names, their creation and their removal.
//!
//! ```text
//! /zb-XXXXXXXX               unique to the run
//!   key-NNNNNNNNNNN          read and written
//!   new-NNNNNNNNNNN          created under load
//!   list/listed-NNN…         listed by the mix
//!   lock/turn-NNNNNNNNNN     the lock's queue
//! ```

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;

use crate::args::{Plan, Workload};
use crate::client::{Call, LISTED_NODES, Pool, Session, Target, Value, listed_name};
use crate::{interrupt, meter};

/// The shape of the load that builds and removes the tree.
const CONNECTIONS: u32 = 8;
const DEPTH: usize = 128;

pub struct Tree {
    pub root: String,
    pub list: String,
    pub lock: String,
    keys: u64,
    listed: u64,
    value_size: u32,
    /// How many `new-` names have been handed out.
    claimed: AtomicU64,
}

/// Spells the paths of numbered siblings without allocating.
pub struct Numbered(Vec<u8>);

impl Numbered {
    const DIGITS: usize = 11;

    fn new(parent: &str, prefix: &str) -> Self {
        Self(format!("{parent}/{prefix}{}", "0".repeat(Self::DIGITS)).into_bytes())
    }

    #[inline]
    pub fn path(&mut self, number: u64) -> &[u8] {
        let digits = self.0.last_chunk_mut::<{ Self::DIGITS }>().expect("the path ends in digits");
        for (place, digit) in digits.iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[(number >> (4 * place)) as usize & 15];
        }
        &self.0
    }
}

impl Tree {
    pub fn new(plan: &Plan) -> Self {
        let root = format!("/zb-{:08x}", fastrand::u32(..));
        Self {
            list: format!("{root}/list"),
            lock: format!("{root}/lock"),
            root,
            keys: plan.keys.into(),
            listed: if plan.workload == Workload::Mix { LISTED_NODES } else { 0 },
            value_size: plan.value_size,
            claimed: AtomicU64::new(0),
        }
    }

    pub fn key_paths(&self) -> Numbered {
        Numbered::new(&self.root, "key-")
    }

    pub fn new_paths(&self) -> Numbered {
        Numbered::new(&self.root, "new-")
    }

    /// The number of a `new-` node that no one has created.
    pub fn claim(&self) -> u64 {
        self.claimed.fetch_add(1, Relaxed)
    }

    pub fn value(&self, key: u64) -> Value {
        Value { key, size: self.value_size }
    }

    /// Creates the root. Until this succeeds there is nothing to remove.
    pub fn plant(&self, target: &Target) -> Result<()> {
        let mut pool = Pool::open(target, 1)?;
        for path in [&self.root, &self.list, &self.lock] {
            pool.broadcast(Call::Create(path.as_bytes(), Value::EMPTY))?;
        }
        pool.close()
    }

    /// Creates what the workload reads and writes.
    pub fn populate(&self, target: &Target) -> Result<()> {
        let mut pool = Pool::open(target, CONNECTIONS)?;
        let mut paths = self.key_paths();
        let keys = (0..self.keys).take_while(|_| !interrupt::requested());
        pipeline(&mut pool, "creating keys", keys, |session, key, now| {
            session.send(Call::Create(paths.path(key), self.value(key)), now);
        })?;
        pipeline(&mut pool, "creating keys", self.listed_paths(), |session, path, now| {
            session.send(Call::Create(path.as_bytes(), Value::EMPTY), now);
        })?;
        pool.close()?;
        interrupt::check()
    }

    /// Deletes by name, because a listing of millions of children is more than servers will send.
    pub fn remove(&self, target: &Target) -> Result<()> {
        let mut pool = Pool::open(target, CONNECTIONS)?;
        let claimed = self.claimed.load(Relaxed);
        for (mut paths, count) in [(self.key_paths(), self.keys), (self.new_paths(), claimed)] {
            pipeline(&mut pool, "cleaning up", 0..count, |session, number, now| {
                session.send(Call::Discard(paths.path(number)), now);
            })?;
        }
        pipeline(&mut pool, "cleaning up", self.listed_paths(), |session, path, now| {
            session.send(Call::Discard(path.as_bytes()), now);
        })?;
        let now = Instant::now();
        for path in [&self.list, &self.lock, &self.root] {
            pool.send(0, now, |session| session.send(Call::Delete(path.as_bytes()), now))?;
        }
        pool.close()
    }

    fn listed_paths(&self) -> impl Iterator<Item = String> {
        (0..self.listed).map(|number| format!("{}/{}", self.list, listed_name(number)))
    }
}

/// Has `send` make one request for each item, and waits for all the replies.
fn pipeline<T>(
    pool: &mut Pool,
    activity: &'static str,
    mut items: impl Iterator<Item = T>,
    mut send: impl FnMut(&mut Session, T, Instant),
) -> Result<()> {
    let progress = meter::progress(activity);
    let mut top_up = |session: &mut Session, now| {
        for item in items.by_ref().take(DEPTH - session.in_flight()) {
            send(session, item, now);
            progress.inc(1);
        }
    };
    let now = Instant::now();
    for index in 0..pool.len() {
        pool.send(index, now, |session| top_up(session, now))?;
    }
    while !pool.is_idle() {
        pool.turn(|session, _, now| {
            top_up(session, now);
            Ok(())
        })?;
    }
    Ok(())
}
