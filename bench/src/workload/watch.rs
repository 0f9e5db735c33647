//! Watch fan-out: the time from sending one write until the last watcher has heard of it.

use std::mem;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use zabra::proto::{EventType, WatchEvent};

use super::unasked;
use crate::args::Plan;
use crate::client::{Call, Incoming, Pool, Target};
use crate::meter::Meter;
use crate::report::Report;
use crate::tree::Tree;

pub fn run(plan: &Plan, target: &Target, tree: &Tree) -> Result<Report> {
    let mut pool = Pool::open(target, plan.connections + 1)?;
    let (writer, watchers) = (0, 1..pool.len());
    let mut paths = tree.key_paths();
    let (path, value) = (paths.path(0), tree.value(0));
    let changed = WatchEvent { kind: EventType::DataChanged, path };

    let mut meter = Meter::start(plan);
    while meter.goes_on(Instant::now()) {
        let now = Instant::now();
        for watcher in watchers.clone() {
            pool.send(watcher, now, |session| session.send(Call::Watch(path, value), now))?;
        }
        while !pool.is_idle() {
            pool.turn(|_, incoming, _| match incoming {
                Incoming::Reply { body: Some(_), .. } => Ok(()),
                Incoming::Reply { body: None, .. } => bail!("the watched node is gone"),
                Incoming::Event(event) => Err(unasked(event)),
            })?;
        }

        let mut armed: Vec<bool> = (0..pool.len()).map(|index| index != writer).collect();
        let mut waiting = watchers.len();
        let written = Instant::now();
        pool.send(writer, written, |session| session.send(Call::Set(path, value), written))?;
        while waiting > 0 || !pool.is_idle() {
            let now = pool.turn(|session, incoming, now| {
                let Incoming::Event(event) = incoming else { return Ok(()) };
                ensure!(event == changed && mem::take(&mut armed[session.index]), unasked(event));
                waiting -= 1;
                if waiting == 0 {
                    meter.record(written, now);
                }
                Ok(())
            })?;
            ensure!(
                waiting == 0 || now - written < target.patience,
                "{waiting} watchers heard nothing for {:?} after a write",
                target.patience
            );
        }
    }
    pool.close()?;
    Ok(Report::new(plan, &meter.finish()))
}
