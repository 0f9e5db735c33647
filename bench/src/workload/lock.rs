//! The herd-free lock: each contender queues a sequential node and watches only the one ahead.
//!
//! A holder releases at once and queues again. One operation is a hand-over, from one release
//! until the next holder knows that it has the lock.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use zabra::proto::{EventType, List, Reader, WatchEvent};

use super::unasked;
use crate::args::Plan;
use crate::client::{Call, Incoming, Pool, Session, Target, Value};
use crate::meter::Meter;
use crate::report::Report;
use crate::tree::Tree;

pub fn run(plan: &Plan, target: &Target, tree: &Tree) -> Result<Report> {
    let mut pool = Pool::open(target, plan.connections)?;
    let mut lock = Lock {
        path: tree.queue.as_bytes(),
        prefix: tree.turn.as_bytes(),
        contenders: vec![Contender::default(); pool.len()],
        last_holder: Vec::new(),
        released: Instant::now(),
        meter: Meter::start(plan),
    };
    pool.broadcast(Call::Enqueue(lock.prefix))?;
    loop {
        let now = pool.turn(|session, incoming, now| lock.advance(session, incoming, now))?;
        ensure!(
            now - lock.released < target.patience,
            "no contender got the lock for {:?}",
            target.patience
        );
        if !lock.meter.goes_on(now) {
            pool.close()?;
            return Ok(Report::new(plan, &lock.meter.finish()));
        }
    }
}

struct Lock<'a> {
    path: &'a [u8],
    prefix: &'a [u8],
    contenders: Vec<Contender>,
    last_holder: Vec<u8>,
    released: Instant,
    meter: Meter,
}

#[derive(Clone, Default)]
struct Contender {
    awaits: Awaits,
    own: Vec<u8>,
    ahead: Vec<u8>,
}

#[derive(Debug, Clone, Copy, Default)]
enum Awaits {
    #[default]
    OwnNode,
    Queue,
    Watch,
    Deletion,
    Release,
}

impl Lock<'_> {
    fn advance(&mut self, session: &mut Session, incoming: Incoming, now: Instant) -> Result<()> {
        let Contender { awaits, own, ahead } = &mut self.contenders[session.index];
        let look = (Awaits::Queue, Some(Call::List(self.path)));
        let deleted = WatchEvent { kind: EventType::Deleted, path: ahead };
        let (next, call) = match (*awaits, incoming) {
            (Awaits::OwnNode, Incoming::Reply { body: Some(body), .. }) => {
                Reader::new(body).read::<&[u8]>()?.clone_into(own);
                look
            }
            (Awaits::Queue, Incoming::Reply { body: Some(body), .. }) => {
                let (parent, name) = own.split_at(self.path.len() + 1);
                let queue: List<&[u8]> = Reader::new(body).read()?;
                queue.iter().find(|&other| other == name).context("a listing lacks our node")?;
                if let Some(name) = queue.iter().filter(|&other| other < name).max() {
                    parent.clone_into(ahead);
                    ahead.extend_from_slice(name);
                    (Awaits::Watch, Some(Call::Watch(ahead, Value::EMPTY)))
                } else {
                    ensure!(*own > self.last_holder, "{} held out of turn", own.escape_ascii());
                    self.last_holder.clone_from(own);
                    self.meter.record(self.released, now);
                    self.released = now;
                    (Awaits::Release, Some(Call::Delete(own)))
                }
            }
            (Awaits::Watch, Incoming::Reply { body: Some(_), .. }) => (Awaits::Deletion, None),
            (Awaits::Watch, Incoming::Reply { body: None, .. }) => look,
            (Awaits::Deletion, Incoming::Event(event)) if event == deleted => look,
            (Awaits::Release, Incoming::Reply { .. }) => {
                (Awaits::OwnNode, Some(Call::Enqueue(self.prefix)))
            }
            (_, Incoming::Event(event)) => return Err(unasked(event)),
            (awaits, Incoming::Reply { .. }) => bail!("a stray reply while awaiting {awaits:?}"),
        };
        *awaits = next;
        if let Some(call) = call {
            session.send(call, now);
        }
        Ok(())
    }
}
