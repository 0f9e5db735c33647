//! The servers' and clients' log lines, stamped with simulated time.

use std::cell::Cell;
use std::fmt;

use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use super::agenda::{Actor, Time};

thread_local! {
    static SPEAKER: Cell<(Time, Option<Actor>)> = const { Cell::new((Time::ZERO, None)) };
}

pub fn set_speaker(now: Time, actor: Option<Actor>) {
    SPEAKER.set((now, actor));
}

struct Stamp;

impl FormatTime for Stamp {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        let (now, actor) = SPEAKER.get();
        let speaker = match actor {
            Some(Actor::Server(server, _)) => format!("server {server}"),
            Some(Actor::Client(client)) => format!("client {client}"),
            Some(Actor::Wire(_)) | None => "world".into(),
        };
        write!(out, "{:10.6} {speaker:9}", now.as_secs_f64())
    }
}

/// Prints this thread's lines until the guard is dropped.
pub fn show(level: tracing::Level) -> DefaultGuard {
    let format = tracing_subscriber::fmt().with_timer(Stamp).with_target(false).with_ansi(false);
    tracing::subscriber::set_default(format.with_max_level(level).with_test_writer().finish())
}
