//! The connections that one thread drives, and the loop that waits on them.

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::{Call, Connection, Handshake, Incoming, Session, Target};
use crate::interrupt;

/// How often heartbeats and silent servers are seen to, and so the longest that a turn waits.
const TENDING_INTERVAL: Duration = Duration::from_millis(100);
/// Sessions that are asked for together. ZooKeeper's accept queue holds 50.
const HANDSHAKES: usize = 32;
const ALARM: Token = Token(usize::MAX);

pub struct Pool {
    connections: Vec<Connection>,
    poll: Poll,
    events: Events,
    /// epoll's own timeout is too coarse to pace requests with, and costs a timer for each wait.
    /// This one is exempt from timer slack too.
    alarm: OwnedFd,
    /// When the alarm rings, unless it has.
    alarm_time: Option<Instant>,
    patience: Duration,
    next_tending: Instant,
}

impl Pool {
    pub fn new(patience: Duration) -> Result<Self> {
        let poll = Poll::new()?;
        let alarm = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        poll.registry().register(&mut SourceFd(&alarm.as_raw_fd()), ALARM, Interest::READABLE)?;
        let (events, next_tending) = (Events::with_capacity(1024), Instant::now());
        let connections = Vec::new();
        Ok(Self { connections, poll, events, alarm, alarm_time: None, patience, next_tending })
    }

    /// Opens `count` sessions, spread over the servers, that see all that was written before.
    pub fn open(target: &Target, count: u32) -> Result<Self> {
        let mut pool = Self::new(target.patience)?;
        let servers: Vec<_> = target.servers.iter().cycle().take(count as usize).collect();
        for group in servers.chunks(HANDSHAKES) {
            let begun = group.iter().map(|server| Handshake::begin(target, server));
            for handshake in begun.collect::<Result<Vec<_>>>()? {
                pool.add(handshake.finish()?)?;
            }
            pool.tend()?;
        }
        pool.broadcast(Call::Sync)?;
        pool.drain()?;
        Ok(pool)
    }

    pub fn add(&mut self, mut connection: Connection) -> Result<()> {
        connection.session.index = self.connections.len();
        connection.channel.socket().set_nonblocking(true)?;
        self.poll.registry().register(
            &mut SourceFd(&connection.channel.socket().as_raw_fd()),
            Token(connection.session.index),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        self.connections.push(connection);
        Ok(())
    }

    pub fn into_connections(self) -> Vec<Connection> {
        self.connections
    }

    pub fn len(&self) -> usize {
        self.connections.len()
    }

    pub fn is_idle(&self) -> bool {
        self.connections.iter().all(|connection| connection.session.in_flight() == 0)
    }

    /// Lets `queue` add requests to one session, and sends them at once.
    pub fn send(
        &mut self,
        index: usize,
        now: Instant,
        queue: impl FnOnce(&mut Session),
    ) -> Result<()> {
        let connection = &mut self.connections[index];
        queue(&mut connection.session);
        connection.flush(now).with_context(|| connection.describe())
    }

    pub fn broadcast(&mut self, call: Call) -> Result<()> {
        let now = Instant::now();
        (0..self.len()).try_for_each(|index| self.send(index, now, |to| to.send(call, now)))
    }

    /// Ends a turn's wait at `time`, or before.
    pub fn wake_at(&mut self, time: Instant) -> Result<()> {
        if self.alarm_time.is_some_and(|set| set <= time) {
            return Ok(());
        }
        self.alarm_time = Some(time);
        // A delay of zero would disarm the timer.
        let delay = time.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let once = Itimerspec { it_interval: Timespec::default(), it_value: delay.try_into()? };
        timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once)?;
        Ok(())
    }

    /// Waits once, passes what has arrived to `handle`, and sends what that queues.
    /// Returns the time.
    #[inline]
    pub fn turn(
        &mut self,
        mut handle: impl FnMut(&mut Session, Incoming, Instant) -> Result<()>,
    ) -> Result<Instant> {
        self.wake_at(self.next_tending)?;
        match self.poll.poll(&mut self.events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => outcome?,
        }
        // Only heartbeats go by the time of a write, so an old reading of the clock will do.
        let lately = self.next_tending - TENDING_INTERVAL;
        for event in &self.events {
            let Some(connection) = self.connections.get_mut(event.token().0) else {
                self.alarm_time = None;
                continue;
            };
            let received = match event.is_readable() || event.is_error() {
                true => connection.receive(event.is_read_closed(), &mut handle),
                false => Ok(()),
            };
            received
                .and_then(|()| connection.flush(lately))
                .with_context(|| connection.describe())?;
        }
        self.tend()
    }

    /// Waits for the reply to every request in flight.
    pub fn drain(&mut self) -> Result<()> {
        while !self.is_idle() {
            self.turn(|_, _, _| Ok(()))?;
        }
        Ok(())
    }

    /// Ends every session, which also removes its ephemeral nodes.
    pub fn close(mut self) -> Result<()> {
        self.drain()?;
        self.broadcast(Call::Close)?;
        self.drain()
    }

    fn tend(&mut self) -> Result<Instant> {
        let now = Instant::now();
        if now >= self.next_tending {
            self.next_tending = now + TENDING_INTERVAL;
            interrupt::check_repeated()?;
            for connection in &mut self.connections {
                connection.tend(now, self.patience).with_context(|| connection.describe())?;
            }
        }
        Ok(now)
    }
}
