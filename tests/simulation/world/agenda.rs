//! Simulated time, and who acts next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

/// Since the start of the run. No server or client reads it unaltered but for its own timers.
pub type Time = Duration;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

pub const MAX_LOOPS: usize = 3;

/// Whatever would be a thread, or a wire. Each has one alarm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Actor {
    Server(usize, Thread),
    Client(usize),
    /// Carries what was written to this socket.
    Wire(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thread {
    /// Starts the process, and sees a clean stop through.
    Supervisor,
    Log,
    Housekeeper,
    Files,
    Dialer,
    Loop(u8),
}

impl Thread {
    pub fn of_process() -> impl Iterator<Item = Self> {
        let loops = (0..MAX_LOOPS as u8).map(Self::Loop);
        [Self::Log, Self::Housekeeper, Self::Files, Self::Dialer].into_iter().chain(loops)
    }
}

#[derive(Clone, Copy, Default)]
struct Alarm {
    at: Option<Time>,
    is_held: bool,
}

#[derive(Default)]
pub struct Agenda {
    pub now: Time,
    queue: BinaryHeap<Reverse<(Time, Actor)>>,
    alarms: [Vec<Alarm>; 3],
}

impl Agenda {
    fn alarm(&mut self, actor: Actor) -> &mut Alarm {
        let (kind, index) = match actor {
            Actor::Server(server, thread) => {
                let offset = match thread {
                    Thread::Supervisor => 0,
                    Thread::Log => 1,
                    Thread::Housekeeper => 2,
                    Thread::Files => 3,
                    Thread::Dialer => 4,
                    Thread::Loop(index) => 5 + usize::from(index),
                };
                (0, server * (5 + MAX_LOOPS) + offset)
            }
            Actor::Client(client) => (1, client),
            Actor::Wire(socket) => (2, socket),
        };
        let alarms = &mut self.alarms[kind];
        if alarms.len() <= index {
            alarms.resize(index + 1, Alarm::default());
        }
        &mut alarms[index]
    }

    /// Has the actor run at `at`, unless it will run sooner anyway.
    pub fn wake_at(&mut self, actor: Actor, at: Time) {
        let at = at.max(self.now);
        let alarm = self.alarm(actor);
        if alarm.at.is_none_or(|set| at < set) {
            alarm.at = Some(at);
            self.queue.push(Reverse((at, actor)));
        }
    }

    pub fn wake_in(&mut self, actor: Actor, delay: Duration) {
        self.wake_at(actor, self.now + delay);
    }

    pub fn cancel(&mut self, actor: Actor) {
        *self.alarm(actor) = Alarm::default();
    }

    /// Keeps the actor from running until it is released.
    pub fn hold(&mut self, actor: Actor) {
        self.alarm(actor).is_held = true;
    }

    pub fn release(&mut self, actor: Actor) {
        if std::mem::take(&mut self.alarm(actor).is_held) {
            self.wake_at(actor, self.now);
        }
    }

    /// Moves time on to the next alarm, or to `limit` if none rings before.
    pub fn next(&mut self, limit: Time) -> Option<Actor> {
        while let Some(&Reverse((at, actor))) = self.queue.peek()
            && at <= limit
        {
            self.queue.pop();
            let alarm = self.alarm(actor);
            if alarm.at.take_if(|set| *set == at).is_some() && !alarm.is_held {
                self.now = at;
                return Some(actor);
            }
        }
        self.now = limit;
        None
    }
}
