//! Counts requests to stop. The first ends the load; the second abandons the clean-up too.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

static RECEIVED: AtomicU32 = AtomicU32::new(0);
/// The load is to end, and what it has measured counts.
static LOAD_ENDED: AtomicBool = AtomicBool::new(false);

pub fn install() -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || {
        for _ in &mut signals {
            RECEIVED.fetch_add(1, Relaxed);
        }
    });
    Ok(())
}

/// Lets a script time the load: its first line starts it, and its second ends it.
pub fn wait_for_cue() -> Result<()> {
    writeln!(io::stdout(), "ready")?;
    let cue = thread::spawn(|| io::stdin().read_line(&mut String::new()));
    while !cue.is_finished() {
        check()?;
        thread::sleep(Duration::from_millis(1));
    }
    thread::spawn(|| {
        if let Ok(1..) = io::stdin().read_line(&mut String::new()) {
            end_load();
        }
    });
    Ok(())
}

pub fn end_load() {
    LOAD_ENDED.store(true, Relaxed);
}

pub fn ends_load() -> bool {
    LOAD_ENDED.load(Relaxed) || requested()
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
