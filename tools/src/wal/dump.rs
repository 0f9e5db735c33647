//! `zabractl wal dump`.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zabra::replica::txns_of;

use super::filter::Filter;
use super::source::{Item, Source};
use super::zookeeper::Logs;
use crate::output::{Output, Style};
use crate::{Verdict, describe, warn};

const FOLLOW_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

#[derive(clap::Args)]
pub struct Arguments {
    /// A dataDir or dataLogDir, the wal or version-2 directory in it, or one file of either
    #[arg(value_name = "DIR_OR_FILE")]
    path: PathBuf,
    /// Wait for new transactions at the end of the log
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(arguments: &Arguments) -> Result<Verdict> {
    let Arguments { path, follow, style, filter } = arguments;
    let from = filter.from.unwrap_or_default();
    ensure!(filter.to.is_none_or(|to| from <= to), "--from is above --to; swap them");
    let mut out = Output::new(*style);
    if let Some(logs) = Logs::find(path, from)? {
        ensure!(!follow, "--follow does not work on ZooKeeper's logs; leave it out");
        let printed = logs.print(filter, &mut out);
        out.flush()?;
        return printed;
    }
    let mut source = Source::open(path, from)?;
    ensure!(
        !(*follow && source.is_one_segment()),
        "--follow needs a whole log; name its directory"
    );
    let printed = print(&mut source, &mut out, arguments);
    out.flush()?;
    printed.map(|()| source.verdict)
}

fn print(source: &mut Source, out: &mut Output, arguments: &Arguments) -> Result<()> {
    let Arguments { follow, filter, .. } = arguments;
    loop {
        match source.next()? {
            Some(Item::Batch(batch)) => {
                for (stamp, txn) in txns_of(&batch).flatten() {
                    if filter.admits(stamp, &txn) {
                        out.line(|out| describe::transaction(out, stamp, &txn))?;
                    }
                }
                if filter.to.is_some_and(|to| batch.last >= to) {
                    return Ok(());
                }
            }
            Some(Item::Notice(notice)) => {
                out.flush()?;
                warn(notice);
            }
            None if *follow && source.verdict == Verdict::Sound => {
                out.flush()?;
                wait_while_read()?;
            }
            None => return Ok(()),
        }
    }
}

/// Pauses, and notices a closed pipe even though the log is idle.
fn wait_while_read() -> io::Result<()> {
    match poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], Some(&FOLLOW_INTERVAL)) {
        Ok(0) | Err(rustix::io::Errno::INTR) => Ok(()),
        Ok(_) => Err(io::ErrorKind::BrokenPipe.into()),
        Err(error) => Err(error.into()),
    }
}
