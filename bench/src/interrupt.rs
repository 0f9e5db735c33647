//! Counts requests to stop. The first ends the load; the second abandons the clean-up too.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

static RECEIVED: AtomicU32 = AtomicU32::new(0);

pub fn install() -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || {
        for _ in &mut signals {
            RECEIVED.fetch_add(1, Relaxed);
        }
    });
    Ok(())
}

pub fn requested() -> bool {
    RECEIVED.load(Relaxed) > 0
}

pub fn check() -> Result<()> {
    ensure!(!requested(), "interrupted");
    Ok(())
}

pub fn check_repeated() -> Result<()> {
    ensure!(RECEIVED.load(Relaxed) < 2, "interrupted twice");
    Ok(())
}
