//! Many watches: every connection watches every key, and then a writer sets each key once.
//!
//! One operation is one event, timed from the sending of its write.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use zabra::proto::{EventType, WatchEvent};

use super::unasked;
use crate::args::{Plan, Workload};
use crate::client::{Call, Incoming, Pool, Session, Target};
use crate::interrupt;
use crate::meter::Meter;
use crate::report::Report;
use crate::tree::Tree;

const WRITER: usize = 0;

pub fn run(plan: &Plan, target: &Target, tree: &Tree) -> Result<Report> {
    let mut pool = Pool::open(target, plan.connections + 1)?;
    let began = Instant::now();
    let watches_each = watch_all(plan, tree, &mut pool)?;
    let watches = f64::from(plan.connections) * watches_each as f64;
    let watches_set_per_second = watches / began.elapsed().as_secs_f64();
    let meter = write_all(plan, target, tree, &mut pool)?;
    pool.close()?;
    Ok(Report::new(plan, &meter.finish()).with_watches_set(watches_set_per_second))
}

/// Returns how many watches each connection has set.
fn watch_all(plan: &Plan, tree: &Tree, pool: &mut Pool) -> Result<u64> {
    let is_recursive = plan.workload == Workload::Recursive;
    let watches = if is_recursive { 1 } else { plan.keys.into() };
    let (mut paths, mut sent) = (tree.key_paths(), vec![0; pool.len()]);
    let mut top_up = |session: &mut Session, now| {
        let key = &mut sent[session.index];
        while *key < watches && session.in_flight() < plan.depth as usize {
            let call = match is_recursive {
                true => Call::WatchTree(tree.root.as_bytes()),
                false => Call::Watch(paths.path(*key), tree.value(*key)),
            };
            session.send(call, now);
            *key += 1;
        }
    };
    let now = Instant::now();
    for watcher in WRITER + 1..pool.len() {
        pool.send(watcher, now, |session| top_up(session, now))?;
    }
    while !pool.is_idle() {
        interrupt::check()?;
        pool.turn(|session, incoming, now| match incoming {
            Incoming::Reply { body: Some(_), .. } => {
                top_up(session, now);
                Ok(())
            }
            Incoming::Reply { body: None, .. } => bail!("a watched node is gone"),
            Incoming::Event(event) => Err(unasked(event)),
        })?;
    }
    Ok(watches)
}

/// The keys are set in order on one connection, so each watcher must hear of them in order.
fn write_all(plan: &Plan, target: &Target, tree: &Tree, pool: &mut Pool) -> Result<Meter> {
    let keys = plan.keys as usize;
    let (mut written_paths, mut heard_paths) = (tree.key_paths(), tree.key_paths());
    let mut top_up = |writer: &mut Session, written: &mut Vec<Instant>, now| {
        while written.len() < keys && writer.in_flight() < plan.depth as usize {
            let key = written.len() as u64;
            writer.send(Call::Set(written_paths.path(key), tree.value(key)), now);
            written.push(now);
        }
    };
    let (mut written, mut heard) = (Vec::with_capacity(keys), vec![0; pool.len()]);
    let mut waiting = keys * plan.connections as usize;
    let mut meter = Meter::start(plan);
    let mut last_event = Instant::now();
    pool.send(WRITER, last_event, |writer| top_up(writer, &mut written, last_event))?;
    while waiting > 0 {
        interrupt::check()?;
        let now = pool.turn(|session, incoming, now| {
            let Incoming::Event(event) = incoming else {
                top_up(session, &mut written, now);
                return Ok(());
            };
            let key = heard[session.index];
            let path = heard_paths.path(key as u64);
            let is_due = session.index != WRITER && key < written.len();
            let changed = WatchEvent { kind: EventType::DataChanged, path };
            ensure!(is_due && event == changed, unasked(event));
            meter.record(written[key], now);
            heard[session.index] += 1;
            (waiting, last_event) = (waiting - 1, now);
            Ok(())
        })?;
        ensure!(now - last_event < target.patience, "{waiting} events did not arrive");
    }
    Ok(meter)
}
