//! `zabractl restore`: the point, the epoch and the directories. The storage layer does the work.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use zabra::proto::Zxid;
use zabra::replica::storage::{
    Backup, Coverage, Disks, LOG_DIRECTORY, Point, STATE_DIRECTORY, Until, restore,
};
use zabra_wal::{Disk, Options};

use crate::location::{claim, directory_and_name};
use crate::output::time_text;
use crate::wal::filter::{id, unix_ms};
use crate::{Verdict, path_hasher, random};

/// 2024-01-01T00:00:00Z. An epoch for each second since then lasts until 2091.
const EPOCH_ZERO_UNIX_SECONDS: i64 = 1_704_067_200;
/// Clients take a zxid for a signed number, and elections need room below that.
const LAST_EPOCH: i64 = (1 << 31) - (1 << 24);
/// How far a backup's epoch may be ahead of a right clock, just after an earlier restore.
const CLOCK_SLACK: i64 = 60;

#[derive(clap::Args)]
pub struct Arguments {
    /// A backup, or a snapshot
    file: PathBuf,
    /// The dataDir of each server to restore. Without any, the backup is only checked
    #[arg(value_name = "DATA_DIR")]
    data_dirs: Vec<PathBuf>,
    /// The server's dataLogDir, if it has one
    #[arg(long, value_name = "DIR", requires = "data_dirs")]
    log_dir: Option<PathBuf>,
    /// The last zxid to keep, such as 0x100000001
    #[arg(long, value_name = "ZXID", value_parser = |text: &str| id(text).map(Zxid))]
    to_zxid: Option<Zxid>,
    /// The latest time to keep: RFC 3339, or an age such as 90s, 10m or 2d
    #[arg(long, value_name = "TIME", value_parser = unix_ms, conflicts_with = "to_zxid")]
    to_time: Option<i64>,
    /// An epoch above any that clients have seen [default: the seconds since 2024 began]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=LAST_EPOCH))]
    epoch: Option<u32>,
}

pub fn run(arguments: &Arguments) -> Result<Verdict> {
    let Arguments { file, data_dirs, log_dir, to_zxid, to_time, epoch } = arguments;
    ensure!(log_dir.is_none() || data_dirs.len() == 1, "--log-dir goes with one DATA_DIR only");
    ensure!(file.is_file(), "there is no file {file:?}; name one that `zabractl backup` wrote");
    let until = to_zxid.map(Until::Zxid).or(to_time.map(Until::UnixMs)).unwrap_or(Until::End);
    let (disk, name) = directory_and_name(file)?;
    let mut out = io::stdout();
    if data_dirs.is_empty() {
        let (coverage, _) = Backup::check(&disk, &name, path_hasher(), until)?;
        let (span, point) = (span(coverage), point_reached(coverage, until)?);
        writeln!(out, "{file:?} is sound. {span}. To restore it to {point}, name a DATA_DIR.")?;
        return Ok(Verdict::Sound);
    }

    let backup = Backup::read(&disk, &name, path_hasher(), until)?;
    let point = point_reached(backup.coverage, until)?;
    let epoch = choose_epoch(*epoch, backup.coverage.last.epoch(), Timestamp::now().as_second())?;
    let ephemerals = backup.state.tree().ephemeral_count();
    let state = backup.state.into_origin();
    // Every directory is claimed before any is written.
    let claim_both = |data_dir: &PathBuf| -> Result<_> {
        let (state, state_lock) = claim(data_dir, STATE_DIRECTORY)?;
        let (log, log_lock) = claim(log_dir.as_ref().unwrap_or(data_dir), LOG_DIRECTORY)?;
        Ok((Disks { state, log }, [state_lock, log_lock]))
    };
    for (disks, _locks) in &data_dirs.iter().map(claim_both).collect::<Result<Vec<_>>>()? {
        restore(disks, &state, epoch, Options::new(u64::from_ne_bytes(random()))).with_context(
            || {
                let (state, log) = (disks.state.directory(), disks.log.directory());
                format!("the restore is unfinished; empty {state:?} and {log:?}, and run it again")
            },
        )?;
    }
    let nodes = state.tree().node_count();
    writeln!(out, "Restored to {point}: {nodes} nodes, without {ephemerals} ephemerals.")?;
    writeln!(out, "The new history begins at {}, after epoch {epoch}.", state.zxid())?;
    writeln!(out, "The ensemble serves once every voter is restored to this point and started.")?;
    Ok(Verdict::Sound)
}

/// What a backup can be restored to, as a sentence without its stop.
pub fn span(backup: Coverage) -> String {
    let (first, last) = (backup.first, backup.last);
    match (backup.first_unix_ms, backup.taken_unix_ms) {
        (Some(from), Some(to)) => format!(
            "It covers {first} to {last}, and {} to {}",
            time_text(from),
            time_text(to.max(from))
        ),
        _ => format!("It covers only {last}"),
    }
}

/// Names the point, or refuses one that the backup does not reach.
fn point_reached(backup: Coverage, until: Until) -> Result<String> {
    let is_within = match until {
        Until::End => true,
        Until::Zxid(zxid) => (backup.first..=backup.last).contains(&zxid),
        Until::UnixMs(time) => {
            backup.reached.unix_ms.is_some() && backup.taken_unix_ms.is_some_and(|end| time <= end)
        }
    };
    ensure!(
        is_within,
        "the backup does not reach that point. {}; choose within that, or use another backup",
        span(backup)
    );
    let Point { zxid, unix_ms } = backup.reached;
    Ok(unix_ms.map_or(zxid.to_string(), |time| format!("{zxid} ({})", time_text(time))))
}

/// Nobody knows how many elections followed the backup, or which epoch an earlier restore took.
/// But they come more slowly than seconds do, so the clock is ahead of them all.
fn choose_epoch(given: Option<u32>, backed_up: u32, unix_seconds: i64) -> Result<u32> {
    let (clock, least) = (unix_seconds - EPOCH_ZERO_UNIX_SECONDS, i64::from(backed_up) + 1);
    match given {
        Some(epoch) if epoch > backed_up => Ok(epoch),
        Some(_) => bail!("the backup reaches epoch {backed_up}; give an --epoch well above that"),
        None if (least - CLOCK_SLACK..=LAST_EPOCH).contains(&clock) => Ok(clock.max(least) as u32),
        None => bail!(
            "this host's clock gives no epoch above the backup's, {backed_up}; set the clock, or \
             give an --epoch above any that clients have seen"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_epoch_follows_the_clock_and_stays_above_the_backups() {
        let at = |backed_up, clock| choose_epoch(None, backed_up, EPOCH_ZERO_UNIX_SECONDS + clock);
        assert_eq!(at(7, 90_000_000).unwrap(), 90_000_000);
        assert_eq!(at(90_000_001, 90_000_000).unwrap(), 90_000_002);
        assert_eq!(at(90_000_001, 90_000_500).unwrap(), 90_000_500);
        for (backed_up, clock) in [(7, -EPOCH_ZERO_UNIX_SECONDS), (7, 1 << 31), (5000, 1000)] {
            assert!(at(backed_up, clock).is_err());
        }
        assert_eq!(choose_epoch(Some(8), 7, 0).unwrap(), 8);
        assert!(choose_epoch(Some(7), 7, 0).is_err());
    }
}
