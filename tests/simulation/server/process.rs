//! A running server: the production parts, put together as `runtime::server` does it.

use std::sync::Arc;
use std::time::Duration;

use zabra::clock::{Now, Uptime};
use zabra::frontend::Frontend;
use zabra::message::Exchange;
use zabra::proto::Zxid;
use zabra::replica::storage::{Opened, StorageError};
use zabra::replica::{Replica, Start};
use zabra::zab::Standing;
use zabra_wal::MemDisk;

use super::loops::Loop;
use super::workers::{Dialer, FileThread, LogThread};
use crate::world::Env;
use crate::world::agenda::{Actor, Thread, Time};

/// A clock that starts with its process, and runs a little fast or slow.
pub struct Clock {
    started: Time,
    rate_per_mille: u64,
    unix_ms_at_start: i64,
}

impl Clock {
    pub fn read(&self, now: Time) -> Now {
        let nanos = (now - self.started).as_nanos() as u64 * self.rate_per_mille / 1000;
        let unix_ms = self.unix_ms_at_start + (nanos / 1_000_000) as i64;
        Now { uptime: Duration::from_nanos(nanos), unix_ms }
    }

    /// When it will first read `uptime`.
    pub fn time_of(&self, uptime: Uptime) -> Time {
        let nanos = (uptime.as_nanos() as u64 * 1000).div_ceil(self.rate_per_mille);
        self.started + Duration::from_nanos(nanos)
    }
}

pub struct Process {
    pub number: usize,
    pub clock: Clock,
    pub exchange: Arc<Exchange>,
    pub replica: Replica,
    pub loops: Vec<Loop>,
    pub log: LogThread,
    pub files: FileThread,
    pub dialers: Vec<Dialer>,
    /// The count of durable log operations that the replica was last told.
    pub told_flushed: u64,
    pub applied: Zxid,
    pub started_as: Standing,
}

impl Process {
    pub fn start(
        number: usize,
        opened: Opened<MemDisk>,
        state_disk: MemDisk,
        env: &mut Env,
    ) -> Self {
        let Opened { state, recovered, replayed_bytes, log_writer, file_worker } = opened;
        recovered.unapplied.iter().for_each(|batch| env.oracle.on_flushed(number, batch.last));
        // An import is no part of the history until something commits on top of it.
        if !state.is_imported() {
            env.on_applied(number, state.zxid());
            env.compare_contents(number, &state);
        }

        let drift = env.shape.drift_per_mille;
        let clock = Clock {
            started: env.agenda.now,
            rate_per_mille: env.dice.within(1000 - drift..=1000 + drift),
            unix_ms_at_start: env.dice.within(1_000_000..=2_000_000) as i64,
        };
        let now = clock.read(env.agenda.now);
        let (applied, started_as) = (state.zxid(), recovered.promise.standing);
        let exchange = Arc::new(Exchange::new(state, env.shape.loops));
        let (settings, frontend_settings) = env.shape.settings(number);
        let (secret, seed) = (b"shared by the ensemble".to_vec(), env.dice.bytes());
        let start = Start { settings, recovered, replayed_bytes, secret, seed };
        let frontend = |port| {
            Frontend::new(frontend_settings.clone(), exchange.clone(), port, env.dice.bytes(), now)
        };
        let process = Self {
            number,
            clock,
            replica: Replica::new(start, exchange.clone(), now),
            loops: (0..env.shape.loops).map(frontend).map(Loop::new).collect(),
            exchange,
            log: LogThread::new(log_writer),
            files: FileThread::new(file_worker, state_disk),
            dialers: (0..env.shape.servers()).map(|_| Dialer::default()).collect(),
            told_flushed: 0,
            applied,
            started_as,
        };
        env.network.listeners[number].loops = env.shape.loops as u8;
        process.ring(Thread::Log, env);
        process.ring_loops(env);
        process
    }

    pub fn actor(&self, thread: Thread) -> Actor {
        Actor::Server(self.number, thread)
    }

    pub fn ring(&self, thread: Thread, env: &mut Env) {
        env.ring(self.actor(thread));
    }

    fn ring_loops(&self, env: &mut Env) {
        (0..self.loops.len() as u8).for_each(|index| self.ring(Thread::Loop(index), env));
    }

    /// Whether its disk says that it is sound, and holds history to show for it.
    pub fn is_sound(&self) -> bool {
        let zab = self.replica.zab();
        zab.promise().standing == Standing::Sound
            && zab.durable() > Zxid::ZERO
            && self.log.unflushed_promises == 0
    }

    pub fn is_sealed(&self) -> bool {
        self.log.writer.is_sealed()
    }

    pub fn stop_frontends(&mut self, env: &mut Env) {
        self.loops.iter_mut().for_each(|it| it.frontend.stop());
        self.ring_loops(env);
    }

    pub fn has_sessions(&self) -> bool {
        self.loops.iter().any(|it| it.frontend.has_sessions())
    }

    /// The last steps of a clean stop.
    pub fn shut_down(&mut self, env: &mut Env) -> Result<(), StorageError> {
        self.replica.retire();
        self.turn(0, env);
        while self.log.is_busy() {
            self.write_log(env)?;
        }
        self.log.writer.seal()
    }
}
