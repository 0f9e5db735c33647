//! Sessions that come and go: opened and closed in turn, or all abandoned at once.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use zabra::proto::{Reader, Stat};

use super::{in_threads, unasked};
use crate::args::Plan;
use crate::client::{Call, Handshake, Incoming, Pool, Target};
use crate::interrupt;
use crate::meter::Meter;
use crate::report::Report;
use crate::tree::Tree;

const POLL_PAUSE: Duration = Duration::from_millis(1);

/// One operation connects, gets a session and closes it.
pub fn churn(plan: &Plan, target: &Target) -> Result<Report> {
    let servers = target.servers.iter().cycle().take(plan.connections as usize);
    let measured = in_threads(Meter::start(plan), servers, |server, meter| {
        let mut now = Instant::now();
        while meter.goes_on(now) {
            let began = now;
            Handshake::begin(target, server)?.finish()?.end(target.patience)?;
            now = Instant::now();
            meter.record(began, now);
        }
        Ok(())
    })?;
    Ok(Report::new(plan, &measured))
}

/// One operation is the removal of an ephemeral node, timed from when the timeout had passed.
pub fn expiry(plan: &Plan, target: &Target, tree: &Tree) -> Result<Report> {
    let mut owners = Pool::open(target, plan.connections)?;
    for _ in 0..plan.keys {
        owners.broadcast(Call::Enqueue(tree.turn.as_bytes()))?;
        owners.drain()?;
    }
    let last_heard = Instant::now();
    owners.broadcast(Call::Sync)?;
    owners.drain()?;
    let timeout = owners.into_connections().iter().map(|owner| owner.session_timeout()).min();
    let due = last_heard + timeout.unwrap_or_default();

    let mut observer = Pool::open(target, 1)?;
    let mut meter = Meter::opening_at(due, plan);
    let mut left = u64::from(plan.connections) * u64::from(plan.keys);
    while left > 0 {
        interrupt::check()?;
        thread::sleep(POLL_PAUSE);
        let (children, now) = (count_children(&mut observer, &tree.queue)?, Instant::now());
        ensure!(children == left || now >= due, "a session expired {:?} early", due - now);
        ensure!(now - due < target.patience, "{left} ephemerals outlived their sessions");
        for _ in children..left {
            meter.record(due, now);
        }
        left = children;
    }
    observer.close()?;
    Ok(Report::new(plan, &meter.finish()))
}

fn count_children(observer: &mut Pool, path: &str) -> Result<u64> {
    observer.broadcast(Call::Exists(path.as_bytes()))?;
    let mut stat: Option<Stat> = None;
    while !observer.is_idle() {
        observer.turn(|_, incoming, _| match incoming {
            Incoming::Reply { body, .. } => {
                stat = Some(Reader::new(body.unwrap_or_default()).read()?);
                Ok(())
            }
            Incoming::Event(event) => Err(unasked(event)),
        })?;
    }
    Ok(stat.context("no reply to exists")?.num_children.try_into()?)
}
