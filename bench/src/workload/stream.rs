//! The pipelined workloads: independent requests, in a closed loop or at a fixed rate.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::calls::Calls;
use super::{in_threads, unasked};
use crate::args::Plan;
use crate::client::{Incoming, Pool, Session, Target};
use crate::meter::Meter;
use crate::report::Report;
use crate::tree::Tree;

pub fn run(plan: &Plan, target: &Target, tree: &Tree) -> Result<Report> {
    let pools: Result<Vec<_>> = (0..plan.threads).map(|_| Pool::new(target.patience)).collect();
    let mut pools = pools?;
    let connections = Pool::open(target, plan.connections)?.into_connections();
    for (number, connection) in connections.into_iter().enumerate() {
        pools[number % plan.threads as usize].add(connection)?;
    }

    let start = Instant::now();
    let measured = in_threads(Meter::start(plan), (0..).zip(pools), |(thread, pool), meter| {
        Stream::new(plan, tree, thread, pool.len(), start).drive(pool, meter)
    })?;
    Ok(Report::new(plan, &measured))
}

/// One thread's share of the requests.
struct Stream<'a> {
    plan: &'a Plan,
    calls: Calls<'a>,
    /// Requests that may still be sent.
    budget: u64,
    schedule: Option<Schedule>,
    /// How many slots of the schedule each connection has used.
    lanes: Vec<u64>,
}

/// Evenly spaced slots, dealt to the connections in turn.
#[derive(Clone, Copy)]
struct Schedule {
    first: Instant,
    interval_nanos: f64,
}

impl Schedule {
    fn due(self, slot: u64) -> Instant {
        self.first + Duration::from_nanos((slot as f64 * self.interval_nanos) as u64)
    }
}

impl<'a> Stream<'a> {
    fn new(plan: &'a Plan, tree: &'a Tree, thread: u32, lanes: usize, start: Instant) -> Self {
        let share = |count| count / plan.threads + u32::from(thread < count % plan.threads);
        Self {
            plan,
            calls: Calls::new(plan, tree, thread.into(), lanes),
            budget: plan.count.map_or(u64::MAX, |count| share(count).into()),
            schedule: plan.rate.map(|rate| Schedule {
                first: start + Duration::from_secs(thread.into()) / rate,
                interval_nanos: 1e9 * f64::from(plan.threads) / f64::from(rate),
            }),
            lanes: vec![0; lanes],
        }
    }

    fn drive(mut self, mut pool: Pool, meter: &mut Meter) -> Result<()> {
        let lanes = pool.len() as u64;
        let mut now = Instant::now();
        for index in 0..pool.len() {
            pool.send(index, now, |session| self.top_up(session, now))?;
        }
        let mut slot = 0;
        while self.budget > 0 || !pool.is_idle() {
            if let Some(schedule) = self.schedule.filter(|_| self.budget > 0) {
                let reached =
                    ((now - schedule.first).as_nanos() as f64 / schedule.interval_nanos) as u64;
                // However many slots have passed, one visit brings a connection up to date.
                slot = reached.saturating_sub(lanes).max(slot);
                while schedule.due(slot) <= now {
                    pool.send((slot % lanes) as usize, now, |session| self.top_up(session, now))?;
                    slot += 1;
                }
                pool.wake_at(schedule.due(slot))?;
            }
            now = pool.turn(|session, incoming, now| match incoming {
                Incoming::Reply { since, .. } => {
                    meter.record(since, now);
                    self.top_up(session, now);
                    Ok(())
                }
                Incoming::Event(event) => Err(unasked(event)),
            })?;
            if !meter.goes_on(now) {
                self.budget = 0;
            }
        }
        pool.close()
    }

    /// Sends what is due on a connection, as far as its depth allows.
    #[inline]
    fn top_up(&mut self, session: &mut Session, now: Instant) {
        while self.budget > 0 && session.in_flight() < self.plan.depth as usize {
            let mut since = now;
            if let Some(schedule) = self.schedule {
                let (lane, lanes) = (session.index, self.lanes.len() as u64);
                since = schedule.due(self.lanes[lane] * lanes + lane as u64);
                if since > now {
                    return;
                }
                self.lanes[lane] += 1;
            }
            self.budget -= 1;
            session.send(self.calls.next(session.index), since);
        }
    }
}
