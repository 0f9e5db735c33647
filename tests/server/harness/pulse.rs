//! A bystander's session, which must be answered throughout whatever else goes on.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use zabra::proto::CreateMode;

use super::{Raw, Server};

const INTERVAL: Duration = Duration::from_millis(5);

pub struct Pulse {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Duration>,
}

impl Pulse {
    #[track_caller]
    pub fn start(server: &Server) -> Self {
        let mut raw = Raw::open(server);
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut worst = Duration::ZERO;
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let sent = Instant::now();
                raw.ping();
                worst = worst.max(sent.elapsed());
            }
            raw.make("/pulse-", CreateMode::PersistentSequential);
            worst
        });
        Self { stop, thread }
    }

    /// Fails unless the session kept its connection and can still write.
    #[track_caller]
    pub fn finish(self, server: &Server) {
        drop(self.stop);
        let worst = self.thread.join().expect("the bystander was not served");
        let peak = server.peak_memory_bytes() >> 20;
        println!("worst ping {worst:.1?}, peak resident memory {peak} MiB");
    }
}
