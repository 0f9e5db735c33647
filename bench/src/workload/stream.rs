//! The pipelined workloads: independent requests, in a closed loop or at a fixed rate.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::unasked;
use crate::args::{Plan, Workload};
use crate::client::{Call, Incoming, Pool, Session, Target};
use crate::meter::Meter;
use crate::report::Report;
use crate::tree::{Numbered, Tree};

pub fn run(plan: &Plan, target: &Target, tree: &Tree) -> Result<Report> {
    let pools: Result<Vec<_>> = (0..plan.threads).map(|_| Pool::new(target.patience)).collect();
    let mut pools = pools?;
    let connections = Pool::open(target, plan.connections)?.into_connections();
    for (number, connection) in connections.into_iter().enumerate() {
        pools[number % plan.threads as usize].add(connection)?;
    }

    let start = Instant::now();
    let mut total = Meter::start(plan);
    let failed = &AtomicBool::new(false);
    thread::scope(|scope| {
        let spawn = |(thread, pool): (u32, Pool)| {
            let stream = Stream::new(plan, tree, thread, pool.len(), start);
            let meter = total.clone();
            scope.spawn(move || {
                stream.drive(pool, meter, failed).inspect_err(|_| failed.store(true, Relaxed))
            })
        };
        for thread in (0..).zip(pools).map(spawn).collect::<Vec<_>>() {
            total.absorb(&thread.join().unwrap_or_else(|panic| resume_unwind(panic))?);
        }
        Ok(Report::new(plan, &total))
    })
}

/// One thread's share of the requests.
struct Stream<'a> {
    plan: &'a Plan,
    tree: &'a Tree,
    rng: fastrand::Rng,
    key_paths: Numbered,
    new_paths: Numbered,
    /// Requests that may still be sent.
    budget: u64,
    schedule: Option<Schedule>,
    lanes: Vec<Lane>,
}

/// What a stream remembers about one connection.
#[derive(Clone, Default)]
struct Lane {
    sent: u64,
    /// The node that the mix created last. Only the same session is sure to find it there.
    undeleted: Option<u64>,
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
            tree,
            rng: fastrand::Rng::with_seed(thread.into()),
            key_paths: tree.key_paths(),
            new_paths: tree.new_paths(),
            budget: plan.count.map_or(u64::MAX, |count| share(count).into()),
            schedule: plan.rate.map(|rate| Schedule {
                first: start + Duration::from_secs(thread.into()) / rate,
                interval_nanos: 1e9 * f64::from(plan.threads) / f64::from(rate),
            }),
            lanes: vec![Lane::default(); lanes],
        }
    }

    fn drive(mut self, mut pool: Pool, mut meter: Meter, failed: &AtomicBool) -> Result<Meter> {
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
            if !meter.goes_on(now) || failed.load(Relaxed) {
                self.budget = 0;
            }
        }
        pool.close()?;
        Ok(meter)
    }

    /// Sends what is due on a connection, as far as its depth allows.
    #[inline]
    fn top_up(&mut self, session: &mut Session, now: Instant) {
        while self.budget > 0 && session.in_flight() < self.plan.depth as usize {
            let slot =
                self.lanes[session.index].sent * self.lanes.len() as u64 + session.index as u64;
            let since = match self.schedule.map(|schedule| schedule.due(slot)) {
                Some(due) if due > now => return,
                Some(due) => due,
                None => now,
            };
            self.budget -= 1;
            self.lanes[session.index].sent += 1;
            session.send(self.next_call(session.index), since);
        }
    }

    #[inline(always)]
    fn next_call(&mut self, lane: usize) -> Call<'_> {
        let kind = match self.plan.workload {
            Workload::Mix => match self.rng.u32(..100) {
                0..45 => Workload::Get,
                45..90 => return Call::ListFixed(self.tree.list.as_bytes()),
                90..98 => Workload::Set,
                _ => match self.lanes[lane].undeleted.take() {
                    Some(number) => return Call::Delete(self.new_paths.path(number)),
                    None => Workload::Create,
                },
            },
            only => only,
        };
        if let Workload::Get | Workload::Set = kind {
            let key = self.rng.u32(..self.plan.keys).into();
            let (path, value) = (self.key_paths.path(key), self.tree.value(key));
            if kind == Workload::Get { Call::Get(path, value) } else { Call::Set(path, value) }
        } else {
            let number = self.tree.claim();
            self.lanes[lane].undeleted = Some(number);
            Call::Create(self.new_paths.path(number), self.tree.value(number))
        }
    }
}
