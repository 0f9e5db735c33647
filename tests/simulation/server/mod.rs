//! One machine: its disks, and the life and death of the server process on it.

mod damage;
mod loops;
mod process;
mod workers;

use std::time::Duration;

use zabra::proto::Zxid;
use zabra::replica::Replica;
use zabra::replica::storage::{self, Disks, Opened, RecoveryOptions, StorageError};
use zabra::tree::PathHasher;
use zabra::zab::Standing;
use zabra_wal::MemDisk;

use crate::world::agenda::{Actor, Thread, Time, ms};
use crate::world::network::Host;
use crate::world::shape::id_of;
use crate::world::{Env, Seen};
use process::Process;

/// How long a clean stop waits for the answers to requests that it has taken.
const DRAIN_TIME: Duration = ms(1000);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Death {
    /// The page cache survives, and the kernel closes the sockets.
    Kill,
    /// Any part of what was not flushed survives, and the peers are told nothing.
    PowerCut,
}

pub struct Server {
    pub number: usize,
    pub disks: Disks<MemDisk>,
    process: Option<Process>,
    /// It cannot be counted on for what it acknowledged: it is new, wiped or damaged.
    pub is_lost: bool,
    /// Files were spoiled, and no recovery has looked at them since.
    has_unseen_damage: bool,
    /// A disk is set to fail, which excuses an error from it.
    is_disk_failing: bool,
    is_disk_full: bool,
    was_sealed: bool,
    /// While it is stopping: when it gives up waiting for its clients' requests.
    stops_by: Option<Time>,
    /// How long it stays down when it ends of its own accord.
    pub restart_delay: Duration,
}

impl Server {
    pub fn new(number: usize) -> Self {
        Self {
            number,
            disks: Disks { state: MemDisk::new("state"), log: MemDisk::new("wal") },
            process: None,
            is_lost: true,
            has_unseen_damage: false,
            is_disk_failing: false,
            is_disk_full: false,
            was_sealed: true,
            stops_by: None,
            restart_delay: ms(200),
        }
    }

    pub fn actor(&self, thread: Thread) -> Actor {
        Actor::Server(self.number, thread)
    }

    pub fn replica(&self) -> Option<&Replica> {
        self.process.as_ref().map(|process| &process.replica)
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn serves(&self) -> bool {
        let is_synced = |replica: &Replica| replica.zab().synced_spell().is_some();
        self.stops_by.is_none() && self.replica().is_some_and(|it| it.is_serving() && is_synced(it))
    }

    pub fn led_epoch(&self) -> Option<u32> {
        let zab = self.replica()?.zab();
        (zab.leader() == Some(id_of(self.number))).then(|| zab.promise().epoch)
    }

    pub fn applied(&self) -> Option<Zxid> {
        self.process.as_ref().map(|process| process.applied)
    }

    pub fn compare_contents(&self, env: &mut Env) {
        if let Some(process) = &self.process {
            env.compare_contents(self.number, &process.exchange.read());
            let (own, number) = (&**process.replica.zab().membership(), self.number);
            let is_right = !env.shape.is_dynamic || *own == env.oracle.membership;
            assert!(is_right, "unequal replica: server {number} goes by {own:?}");
        }
    }

    pub fn run(&mut self, thread: Thread, env: &mut Env) {
        let result = match (thread, &mut self.process) {
            (Thread::Supervisor, _) => return self.supervise(env),
            (_, None) => return,
            (Thread::Log, Some(process)) => process.write_log(env),
            (Thread::Housekeeper, Some(process)) => process.keep_house(env),
            (Thread::Files, Some(process)) => return process.run_file_job(env),
            (Thread::Dialer, Some(process)) => return process.dial(env),
            (Thread::Loop(index), Some(process)) => {
                process.turn(index.into(), env);
                if self.is_lost && !self.has_unseen_damage && process.is_sound() {
                    self.is_lost = false;
                    if process.started_as == Standing::Damaged {
                        env.coverage.count(Seen::Repaired);
                    }
                }
                return;
            }
        };
        if let Err(error) = result {
            env.coverage.count(Seen::StoppedByDisk);
            self.fail(&error, env);
        }
    }

    fn supervise(&mut self, env: &mut Env) {
        match (&mut self.process, self.stops_by) {
            (None, _) => self.start(env),
            (Some(_), None) => {}
            (Some(process), Some(limit)) if env.agenda.now < limit && process.has_sessions() => {
                env.agenda.wake_in(self.actor(Thread::Supervisor), ms(5));
            }
            (Some(process), Some(_)) => match process.shut_down(env) {
                Ok(()) => {
                    env.coverage.count(Seen::CleanStop);
                    self.end_process(Death::Kill, env);
                    env.agenda.wake_in(self.actor(Thread::Supervisor), self.restart_delay);
                }
                Err(error) => self.fail(&error, env),
            },
        }
    }

    pub fn recover(&self, env: &mut Env) -> Result<Opened<MemDisk>, StorageError> {
        let log = env.log_options();
        let Env { shape, dice, .. } = env;
        let options = RecoveryOptions {
            hasher: PathHasher::new(dice.bytes()),
            log,
            retained_snapshots: shape.retained_snapshots,
            fetch_bytes: shape.fetch_bytes,
            can_repair: shape.file(self.number).is_quorum(|id| id != id_of(self.number)),
            dynamic: shape
                .is_dynamic
                .then(|| (id_of(self.number), shape.file(self.number).version)),
            is_new: false,
        };
        storage::recover(&self.disks, &options)
    }

    fn start(&mut self, env: &mut Env) {
        if !std::mem::replace(&mut env.network.listeners[self.number].has_power, true) {
            env.retransmit();
        }
        // A recovery that is cut short may leave records that nothing vouches for.
        self.was_sealed = false;
        let opened = match self.recover(env) {
            Ok(opened) => opened,
            Err(error) => {
                env.coverage.count(Seen::RecoveryCutShort);
                return self.fail(&error, env);
            }
        };
        let promise = opened.recovered.promise;
        let last = opened.recovered.unapplied.back().map_or(opened.state.zxid(), |it| it.last);
        tracing::info!("started at {}, with a log to {last} and {promise:?}", opened.state.zxid());
        assert!(
            self.is_lost || promise.standing == Standing::Sound,
            "false damage: server {} takes its sound files for {:?}",
            self.number,
            promise.standing
        );
        if promise.standing == Standing::Damaged {
            env.coverage.count(Seen::RecoveredDamaged);
        }
        self.has_unseen_damage = false;
        self.process = Some(Process::start(self.number, opened, self.disks.state.clone(), env));
    }

    /// The process ends on a storage error, as the real one does.
    fn fail(&mut self, error: &StorageError, env: &mut Env) {
        tracing::error!("{error}");
        let is_excused = match error {
            _ if error.is_damage() => self.has_unseen_damage && self.is_running(),
            _ if error.is_disk_full() => self.is_disk_full,
            _ => self.is_disk_failing || self.has_unseen_damage && self.is_running(),
        };
        assert!(is_excused, "server stopped: server {} says: {error}", self.number);
        let death = env.dice.pick(&[Death::Kill, Death::PowerCut]);
        self.die(death, env);
        self.was_sealed = false;
        env.agenda.wake_in(self.actor(Thread::Supervisor), self.restart_delay);
    }

    /// As on SIGTERM.
    pub fn stop(&mut self, env: &mut Env) {
        if let Some(process) = &mut self.process
            && self.stops_by.is_none()
        {
            tracing::info!("server {} is asked to stop", self.number);
            self.stops_by = Some(env.agenda.now + DRAIN_TIME);
            env.network.listeners[self.number].closings += 1;
            process.stop_frontends(env);
            env.ring(self.actor(Thread::Supervisor));
        }
    }

    /// As an operator asks for it. The leader may decline.
    pub fn hand_over(&mut self, successor: Option<usize>, env: &mut Env) {
        if let Some(process) = &mut self.process {
            process.replica.set_time(process.clock.read(env.agenda.now));
            if process.replica.hand_over(successor.map(id_of)).is_ok() {
                env.coverage.count(Seen::HandOver);
            }
            process.ring(Thread::Loop(0), env);
        }
    }

    /// The server stays down until its supervisor is woken.
    pub fn die(&mut self, death: Death, env: &mut Env) {
        tracing::info!("server {} dies: {death:?}", self.number);
        env.coverage.count(if death == Death::Kill { Seen::Kill } else { Seen::PowerCut });
        self.end_process(death, env);
    }

    fn end_process(&mut self, death: Death, env: &mut Env) {
        if let Some(process) = self.process.take() {
            self.was_sealed = process.is_sealed();
        }
        (self.stops_by, self.is_disk_failing) = (None, false);
        for thread in Thread::of_process().chain([Thread::Supervisor]) {
            env.agenda.cancel(self.actor(thread));
        }
        let listener = &mut env.network.listeners[self.number];
        listener.backlog.clear();
        listener.loops = 0;
        listener.closings += 1;
        listener.has_power &= death == Death::Kill;
        for socket in env.network.open_sockets(Host::Server(self.number)) {
            if death == Death::Kill { env.close(socket) } else { env.vanish(socket) }
        }
        let kept_of_four = env.dice.pick(&[0, 0, 1, 2, 3, 4]);
        for disk in [&self.disks.state, &self.disks.log] {
            match death {
                Death::Kill => disk.kill(),
                Death::PowerCut => disk.crash(&mut || env.dice.below(4) < kept_of_four),
            }
        }
    }

    /// As on SIGSTOP.
    pub fn pause(&self, env: &mut Env) {
        Thread::of_process().for_each(|thread| env.agenda.hold(self.actor(thread)));
    }

    pub fn resume(&self, env: &mut Env) {
        Thread::of_process().for_each(|thread| env.agenda.release(self.actor(thread)));
    }

    pub fn heal(&mut self, env: &mut Env) {
        self.mend_disks();
        self.resume(env);
        self.restart_delay = ms(10);
        if self.has_unseen_damage {
            self.stop(env);
        }
        env.ring(self.actor(Thread::Supervisor));
    }
}
