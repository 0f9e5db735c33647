//! The znodes of one run: their names, their creation and their removal.
//!
//! ```text
//! /zb-XXXXXXXX               unique to the run
//!   key-NNNNNNNNNNN          read and written
//!   new-NNNNNNNNNNN          created under load
//!   list/listed-NNN…         listed
//!   queue/turn-NNNNNNNNNN    sequential
//! ```
//!
//! `--nesting` puts `level/level/…` before `key-` and `new-`, and `--parents` then `part-NNNN/`.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;

use crate::args::{Plan, Workload};
use crate::client::{Call, Incoming, Pool, Session, Steps, Target, Value, listed_name};
use crate::{interrupt, meter};

/// The shape of the load that builds and removes the tree.
const CONNECTIONS: u32 = 8;
const DEPTH: usize = 32;
const MAX_MULTI_STEPS: usize = 100;
const MAX_MULTI_BYTES: usize = 32 << 10;
/// What a step takes beyond its parent's path and its data, at most.
const STEP_BYTES: usize = 128;
const LISTED_BY_MIX: u32 = 100;

pub struct Tree {
    pub root: String,
    pub list: String,
    pub queue: String,
    /// What the names of the queue's nodes follow.
    pub turn: String,
    pub listed: u32,
    /// The deepest of the nested nodes.
    base: String,
    parents: u32,
    keys: u64,
    value_size: u32,
    is_sequential: bool,
    /// How many numbers have been handed out.
    claimed: AtomicU64,
}

/// Spells the paths of numbered nodes without allocating.
pub struct Numbered {
    path: Vec<u8>,
    parents: u32,
    parent_digits: Range<usize>,
}

impl Numbered {
    const DIGITS: usize = 11;

    #[inline]
    pub fn path(&mut self, number: u64) -> &[u8] {
        if self.parents > 1 {
            spell(number % u64::from(self.parents), &mut self.path[self.parent_digits.clone()]);
        }
        let digits = self.path.last_chunk_mut::<{ Self::DIGITS }>();
        spell(number, digits.expect("the path ends in digits"));
        &self.path
    }
}

#[inline(always)]
fn spell(number: u64, digits: &mut [u8]) {
    for (place, digit) in digits.iter_mut().rev().enumerate() {
        *digit = b"0123456789abcdef"[(number >> (4 * place)) as usize & 15];
    }
}

impl Tree {
    pub fn new(plan: &Plan) -> Self {
        let root = format!("/zb-{:08x}", fastrand::u32(..));
        let (keys, listed) = match plan.workload {
            Workload::Mix => (plan.keys, LISTED_BY_MIX),
            Workload::List => (0, plan.keys),
            Workload::Expiry => (0, 0),
            _ => (plan.keys, 0),
        };
        Self {
            list: format!("{root}/list"),
            queue: format!("{root}/queue"),
            turn: format!("{root}/queue/turn-"),
            base: format!("{root}{}", "/level".repeat(plan.nesting as usize)),
            root,
            listed,
            parents: plan.parents,
            keys: keys.into(),
            value_size: plan.value_size,
            is_sequential: plan.workload == Workload::Sequential,
            claimed: AtomicU64::new(0),
        }
    }

    pub fn key_paths(&self) -> Numbered {
        self.numbered("key-")
    }

    pub fn new_paths(&self) -> Numbered {
        self.numbered("new-")
    }

    /// A number that no one else has, for a node to create or a key to delete.
    pub fn claim(&self) -> u64 {
        self.claimed.fetch_add(1, Relaxed)
    }

    pub fn value(&self, key: u64) -> Value {
        Value { key, size: self.value_size }
    }

    /// Creates the root. Until this succeeds there is nothing to remove.
    pub fn plant(&self, target: &Target) -> Result<()> {
        let mut pool = Pool::open(target, 1)?;
        pool.broadcast(Call::CreateParent(self.root.as_bytes()))?;
        pool.close()
    }

    /// Creates what the workload reads and writes.
    pub fn populate(&self, target: &Target) -> Result<()> {
        let mut pool = Pool::open(target, CONNECTIONS)?;
        for path in self.inner_nodes() {
            let (call, now) = (Call::CreateParent(path.as_bytes()), Instant::now());
            pool.send(0, now, |session| session.send(call, now))?;
        }
        pool.drain()?;
        let mut bulk = Bulk { pool, digest: target.digest, activity: "creating keys" };
        let unless_interrupted = |count| (0..count).take_while(|_| !interrupt::requested());
        let mut paths = self.key_paths();
        bulk.run(unless_interrupted(self.keys), self.steps(self.value_size), |key, send| {
            send(Call::Create(paths.path(key), self.value(key)));
        })?;
        bulk.run(unless_interrupted(self.listed.into()), self.steps(0), |number, send| {
            send(Call::Create(self.listed_path(number).as_bytes(), Value::EMPTY));
        })?;
        bulk.pool.close()?;
        interrupt::check()
    }

    /// Deletes by name, because a listing of millions of children is more than servers will send.
    pub fn remove(&self, target: &Target) -> Result<()> {
        let pool = Pool::open(target, CONNECTIONS)?;
        let mut bulk = Bulk { pool, digest: target.digest, activity: "cleaning up" };
        // A multi fails whole if one of its nodes is missing, and the others then go one by one.
        for steps in [self.steps(0), 1] {
            self.discard_leaves(&mut bulk, steps)?;
            let (pool, now) = (&mut bulk.pool, Instant::now());
            for path in self.inner_nodes().iter().rev() {
                pool.send(0, now, |session| session.send(Call::Discard(path.as_bytes()), now))?;
            }
            pool.drain()?;
            let root = self.root.as_bytes();
            let call = if steps == 1 { Call::Delete(root) } else { Call::Discard(root) };
            pool.send(0, now, |session| session.send(call, now))?;
            let mut is_gone = false;
            while !pool.is_idle() {
                pool.turn(|_, incoming, _| {
                    is_gone = matches!(incoming, Incoming::Reply { body: Some(_), .. });
                    Ok(())
                })?;
            }
            if is_gone {
                break;
            }
        }
        bulk.pool.close()
    }

    fn discard_leaves(&self, bulk: &mut Bulk, steps: usize) -> Result<()> {
        let claimed = 0..self.claimed.load(Relaxed);
        let (mut keys, mut new) = (self.key_paths(), self.new_paths());
        bulk.run(0..self.keys, steps, |key, send| send(Call::Discard(keys.path(key))))?;
        bulk.run(claimed, steps, |number, send| match self.is_sequential {
            true => send(Call::Discard(format!("{}{number:010}", self.turn).as_bytes())),
            false => send(Call::Discard(new.path(number))),
        })?;
        bulk.run(0..self.listed.into(), steps, |number, send| {
            send(Call::Discard(self.listed_path(number).as_bytes()));
        })
    }

    /// Those below the root, parents first.
    fn inner_nodes(&self) -> Vec<String> {
        let levels = (self.root.len()..=self.base.len()).step_by("/level".len()).skip(1);
        let parts = (0..self.parents).filter(|_| self.parents > 1);
        [self.list.clone(), self.queue.clone()]
            .into_iter()
            .chain(levels.map(|end| self.base[..end].to_owned()))
            .chain(parts.map(|number| format!("{}/part-{number:04x}", self.base)))
            .collect()
    }

    fn numbered(&self, prefix: &str) -> Numbered {
        let parent = format!("{}{}", self.base, if self.parents > 1 { "/part-0000" } else { "" });
        Numbered {
            path: format!("{parent}/{prefix}{}", "0".repeat(Numbered::DIGITS)).into_bytes(),
            parents: self.parents,
            parent_digits: parent.len() - 4..parent.len(),
        }
    }

    fn listed_path(&self, number: u64) -> String {
        format!("{}/{}", self.list, listed_name(number as u32))
    }

    /// How many calls with values of this size go in one request.
    fn steps(&self, value_size: u32) -> usize {
        let step_bytes = self.base.len() + value_size as usize + STEP_BYTES;
        (MAX_MULTI_BYTES / step_bytes).clamp(1, MAX_MULTI_STEPS)
    }
}

/// Unmeasured work on many nodes.
struct Bulk {
    pool: Pool,
    digest: bool,
    activity: &'static str,
}

impl Bulk {
    /// Has `call` make one call for each number, sends `steps` of them in each request, and waits.
    fn run(
        &mut self,
        numbers: impl Iterator<Item = u64>,
        steps: usize,
        mut call: impl FnMut(u64, &mut dyn FnMut(Call)),
    ) -> Result<()> {
        let mut numbers = numbers.peekable();
        if numbers.peek().is_none() {
            return Ok(());
        }
        // Each server must have applied what the others were told before.
        self.pool.broadcast(Call::Sync)?;
        self.pool.drain()?;

        let progress = meter::progress(self.activity);
        let mut multi = Steps::new(self.digest);
        let mut top_up = |session: &mut Session, now| {
            while session.in_flight() < DEPTH && numbers.peek().is_some() {
                multi.clear();
                for number in numbers.by_ref().take(steps) {
                    call(number, &mut |call| match steps {
                        1 => session.send(call, now),
                        _ => multi.push(call),
                    });
                }
                if steps > 1 {
                    session.send(Call::Multi(&multi), now);
                }
                progress.inc(steps as u64);
            }
        };
        let now = Instant::now();
        for index in 0..self.pool.len() {
            self.pool.send(index, now, |session| top_up(session, now))?;
        }
        while !self.pool.is_idle() {
            self.pool.turn(|session, _, now| {
                top_up(session, now);
                Ok(())
            })?;
        }
        Ok(())
    }
}
