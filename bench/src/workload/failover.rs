//! The failover probe: one client writes without pause while someone else breaks the ensemble.
//!
//! The run outlasts its duration until a write is acknowledged, so a gap is never cut short.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use zabra::proto::{Reader, Stat};

use super::unasked;
use crate::args::Plan;
use crate::client::{Call, Dropped, Incoming, Pool, Target};
use crate::interrupt;
use crate::meter::Meter;
use crate::report::{Outage, Report};
use crate::tree::Tree;

/// Far shorter than real clients pause, so that the gap is the server's alone.
const RECONNECT_PAUSE: Duration = Duration::from_millis(2);

pub fn run(plan: &Plan, target: &Target, tree: &Tree) -> Result<Report> {
    let mut pool = Pool::open(target, 1)?;
    let mut paths = tree.key_paths();
    let write = Call::Set(paths.path(0), tree.value(0));
    let mut meter = Meter::start(plan);
    let mut acknowledged = Instant::now();
    let (mut version, mut in_doubt, mut dropped_connections) = (0, 0, 0);

    while meter.goes_on(acknowledged) {
        match write_once(&mut pool, write) {
            Ok((stat, now)) => {
                // A write that lost its connection may still have been applied.
                ensure!(
                    (1..=1 + in_doubt).contains(&stat.version.wrapping_sub(version)),
                    "version {} followed the acknowledged {version}: a write was lost or repeated",
                    stat.version
                );
                meter.record(acknowledged, now);
                (version, in_doubt, acknowledged) = (stat.version, 0, now);
            }
            Err(error) if error.is::<Dropped>() => {
                in_doubt += 1;
                dropped_connections += 1;
                pool = reconnect(pool, target, acknowledged + target.patience)?;
            }
            Err(error) => return Err(error),
        }
    }
    pool.close()?;
    let measured = meter.finish();
    let longest_gap_us = measured.nanos.max() as f64 / 1e3;
    Ok(Report::new(plan, &measured).with_outage(Outage { longest_gap_us, dropped_connections }))
}

fn write_once(pool: &mut Pool, write: Call) -> Result<(Stat, Instant)> {
    pool.broadcast(write)?;
    let mut answer = None;
    loop {
        let turn = pool.turn(|_, incoming, now| match incoming {
            Incoming::Reply { body, .. } => {
                answer = Some((Reader::new(body.unwrap_or_default()).read()?, now));
                Ok(())
            }
            Incoming::Event(event) => Err(unasked(event)),
        });
        // If the connection ended behind the answer, the next write finds that out.
        match answer {
            Some(answer) if turn.as_ref().err().is_none_or(|error| error.is::<Dropped>()) => {
                return Ok(answer);
            }
            _ => turn?,
        };
    }
}

/// Tries the servers in turn until one takes the session back.
fn reconnect(broken: Pool, target: &Target, deadline: Instant) -> Result<Pool> {
    let lost = broken.into_connections().remove(0);
    for server in target.servers.iter().cycle().take_while(|_| Instant::now() < deadline) {
        interrupt::check()?;
        if let Ok(resumed) = lost.resume(target, server) {
            let mut pool = Pool::new(target.patience)?;
            pool.add(resumed.context("the session expired during the outage")?)?;
            return Ok(pool);
        }
        thread::sleep(RECONNECT_PAUSE);
    }
    bail!("no write was acknowledged for {:?}; raise --timeout to wait on", target.patience)
}
