//! Times one durable append against what the file system and the device can do, and then a replay.
//!
//! `cargo run --release -p zabra-wal --example append_cost -- DIRECTORY`

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};
use zabra_wal::{Error, Flushing, Log, Options, OsDisk};

const SIZES: [usize; 4] = [200, 4 << 10, 64 << 10, 256 << 10];
/// The methods take turns, so that a change in the device's mood falls on all alike.
const TURNS: usize = 20;
const APPENDS_PER_TURN: usize = 100;
const BLOCK: usize = 4096;
const DIRECT_FILE_BYTES: usize = 16 << 20;

type Append<'a> = Box<dyn FnMut(&[u8]) -> Result<()> + 'a>;

fn main() -> Result<()> {
    let parent = std::env::args_os().nth(1).context("name a directory on the disk to measure")?;
    println!("{:>8}  {:<22} {:>9} {:>9} {:>9}", "bytes", "method", "p50 µs", "p99 µs", "CPU µs");
    for size in SIZES {
        compare(tempfile::tempdir_in(&parent)?.path(), size)?;
    }
    for size in [200, 64 << 10] {
        replay(tempfile::tempdir_in(&parent)?.path(), size)?;
    }
    Ok(())
}

fn compare(directory: &Path, size: usize) -> Result<()> {
    let buffer = vec![0xa5; size + 2 * BLOCK];
    let aligned = &buffer[buffer.as_ptr().align_offset(BLOCK)..];
    let payload = &aligned[..size];
    let blocks = &aligned[..size.next_multiple_of(BLOCK)];
    let mut methods = [
        ("zabra-wal", payload, log(directory)?),
        ("write + fdatasync", payload, growing_file(directory)?),
        ("O_DIRECT + O_DSYNC", blocks, direct(directory)?),
    ]
    .map(|method| (method, Vec::new(), Duration::ZERO));

    for _ in 0..TURNS {
        for ((_, bytes, append), times, cpu) in &mut methods {
            let cpu_before = process_cpu_time()?;
            for _ in 0..APPENDS_PER_TURN {
                let start = Instant::now();
                append(bytes)?;
                times.push(start.elapsed());
            }
            *cpu += process_cpu_time()? - cpu_before;
        }
    }
    for ((name, ..), mut times, cpu) in methods {
        times.sort();
        let [p50, p99] = [50, 99].map(|rank| times[times.len() * rank / 100].as_micros());
        let cpu = cpu.as_micros() / times.len() as u128;
        println!("{size:>8}  {name:<22} {p50:>9} {p99:>9} {cpu:>9}");
    }
    Ok(())
}

/// Includes the housekeeper's thread.
fn process_cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// The log as a server runs it: a housekeeper beside it, and old records released.
fn log(directory: &Path) -> Result<Append<'static>> {
    let mut log = Log::create(OsDisk::new(directory, Flushing::Durable)?, Options::new(1), 0)?;
    let housekeeper = log.housekeeper();
    let keep_house = move || {
        housekeeper.run()?;
        while housekeeper.fill_step()? {}
        Ok::<(), Error>(())
    };
    keep_house()?;
    let (wake, woken) = mpsc::sync_channel(1);
    let worker = thread::spawn(move || woken.iter().try_for_each(|()| keep_house()));
    Ok(Box::new(move |payload| {
        let key = log.last_key() + 1;
        log.append(key, payload)?;
        log.sync()?;
        log.release_through(key);
        if log.wants_housekeeping() {
            anyhow::ensure!(wake.try_send(()).is_ok() || !worker.is_finished(), "no housekeeper");
        }
        Ok(())
    }))
}

fn growing_file(directory: &Path) -> Result<Append<'static>> {
    let mut file = File::create(directory.join("growing"))?;
    Ok(Box::new(move |payload| {
        file.write_all(payload)?;
        Ok(file.sync_data()?)
    }))
}

/// Whole blocks over a file that was written before: the device's limit.
fn direct(directory: &Path) -> Result<Append<'static>> {
    let path = directory.join("direct");
    std::fs::write(&path, vec![0; DIRECT_FILE_BYTES])?;
    let flags = (OFlags::DIRECT | OFlags::DSYNC).bits() as i32;
    let file = File::options().write(true).custom_flags(flags).open(path)?;
    file.sync_all()?;
    let mut offset = 0;
    Ok(Box::new(move |blocks| {
        file.write_all_at(blocks, offset as u64)?;
        offset = (offset + blocks.len()) % DIRECT_FILE_BYTES;
        Ok(())
    }))
}

/// Opens a log of 256 MiB of payloads that the page cache holds.
fn replay(directory: &Path, size: usize) -> Result<()> {
    let disk = OsDisk::new(directory, Flushing::Durable)?;
    let mut log = Log::create(disk.clone(), Options::new(1), 0)?;
    let payload = vec![0xa5; size];
    let count = (256 << 20) / size as u64;
    for key in 1..=count {
        log.append(key, &payload)?;
        log.housekeeper().run()?;
    }
    log.seal()?;
    drop(log);
    for after in [0, count] {
        let (start, mut visited) = (Instant::now(), 0);
        Log::open(disk.clone(), Options::new(1), after, |_| {
            visited += 1;
            Ok::<(), Error>(())
        })?;
        println!(
            "open, visiting {visited} of {count} records of {size} B: {:.1?}",
            start.elapsed()
        );
    }
    Ok(())
}
