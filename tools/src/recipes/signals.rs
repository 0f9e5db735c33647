//! The signals that are passed on to a running command, and otherwise end `zabractl` in order.

use std::future::poll_fn;
use std::task::Poll;
use std::{fmt, fs, io};

use anyhow::Result;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub const FORWARDED: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

pub struct Signals(Vec<(Signal, unix::Signal)>);

/// Unwinds like an error, so that the session is closed, but is not reported as one.
#[derive(Clone, Copy, Debug)]
pub struct Caught(pub Signal);

impl Signals {
    /// Leaves alone those that are ignored, as under `nohup`, so that commands inherit that.
    pub fn catch() -> io::Result<Self> {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
        let wanted = FORWARDED.into_iter().filter(|it| ignored >> (it.as_raw() - 1) & 1 == 0);
        let listen = |it: Signal| Ok((it, unix::signal(SignalKind::from_raw(it.as_raw()))?));
        wanted.map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let caught = (self.0.iter_mut()).find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Runs `work`, but fails with [`Caught`] on a signal that asks for the end.
    pub async fn unless_caught<T, E>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T>
    where
        E: Into<anyhow::Error>,
    {
        let caught = async {
            loop {
                if let Some(caught) = Caught::new(self.next().await) {
                    return caught;
                }
            }
        };
        tokio::select! {
            biased;
            caught = caught => Err(anyhow::Error::msg(caught)),
            result = work => result.map_err(E::into),
        }
    }
}

impl Caught {
    /// The user's signals mean something only to a command, and must not end its standby.
    pub fn new(signal: Signal) -> Option<Self> {
        (signal != Signal::USR1 && signal != Signal::USR2).then_some(Self(signal))
    }

    pub fn status(self) -> u8 {
        status_of(self.0.as_raw())
    }
}

/// As a shell reports a process that a signal ended.
pub fn status_of(signal: i32) -> u8 {
    128 + signal as u8
}

impl fmt::Display for Caught {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "caught signal {}", self.0.as_raw())
    }
}
