//! `zabractl wal verify`.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use zabra::replica::storage::{Audit, Disks, LogSummary, StorageError};
use zabra_wal::{Error, OsDisk, TornTail};

use crate::location::ServerDirectories;
use crate::{Verdict, path_hasher};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    directories: ServerDirectories,
}

pub fn run(arguments: &Arguments) -> Result<Verdict> {
    let audit = audit(&arguments.directories.find()?)?;
    // The status is the answer, so a closed pipe must not change it.
    match report(&audit, &mut io::stdout()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if audit.is_sound() { Verdict::Sound } else { Verdict::Damaged }),
    }
}

pub fn audit(disks: &Disks<OsDisk>) -> Result<Audit> {
    Audit::take(disks, path_hasher()).map_err(|error| match error {
        StorageError::Log(Error::BeforeStart { .. } | Error::NotABoundary { .. }) => {
            anyhow!("the server purged or truncated its log while it was being read; try again")
        }
        error => error.into(),
    })
}

pub fn report_damage(audit: &Audit, out: &mut impl Write) -> io::Result<()> {
    if audit.awaits_repair() {
        writeln!(
            out,
            "damage    a start found damage and set the log aside; no peer has repaired it"
        )?;
    }
    audit.damage.iter().try_for_each(|damage| writeln!(out, "damage    {damage}"))
}

fn report(audit: &Audit, out: &mut impl Write) -> io::Result<()> {
    if let Some(promise) = audit.promise {
        writeln!(out, "epoch     {}", promise.epoch)?;
    }
    for (zxid, nodes) in &audit.snapshots {
        writeln!(out, "snapshot  {zxid}, {nodes} nodes")?;
    }
    if let Some(LogSummary { follows, last, transactions, torn_tail }) = &audit.log {
        writeln!(out, "log       {transactions} transactions, after {follows} through {last}")?;
        if let Some(TornTail { path, offset }) = torn_tail {
            writeln!(
                out,
                "note      an unfinished write in {path:?} at offset {offset} is not damage"
            )?;
        }
    }
    if let Some((zxid, nodes)) = audit.replayed {
        writeln!(out, "replay    reaches {zxid}, {nodes} nodes")?;
    }
    report_damage(audit, out)?;
    writeln!(out, "{}", if audit.is_sound() { "sound" } else { "damaged" })
}
