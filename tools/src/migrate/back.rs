//! `zabractl migrate back`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use zabra::replica::storage::Audit;
use zabra::state::Session;
use zabra::zookeeper::{DIRECTORY, password_of, write_directory};
use zabra_wal::Disk;

use crate::location::{ServerDirectories, claim, take};
use crate::{Verdict, path_hasher};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: ServerDirectories,
    /// The dataDir of each ZooKeeper server; DATA_DIR itself may be one. Without any, this only
    /// says how far the data reaches
    #[arg(value_name = "ZOOKEEPER_DATA_DIR")]
    targets: Vec<PathBuf>,
}

pub fn run(Arguments { source, targets }: &Arguments) -> Result<Verdict> {
    let (disks, data_dir) = (source.find()?, &source.data_dir);
    let _locks = [take(&disks.state)?, take(&disks.log)?];
    // The whole log counts: its end may have been acknowledged before this server learned so.
    let (audit, state) = Audit::take_with_state(&disks, path_hasher())?;
    if !audit.is_sound() {
        bail!("{data_dir:?} is damaged; use another server's, or see `zabractl wal verify`");
    }
    let state = state.ok_or_else(|| anyhow!("{data_dir:?} holds no data; use another server's"))?;
    let (zxid, nodes, mut out) = (state.zxid(), state.tree().node_count(), io::stdout());
    if targets.is_empty() {
        writeln!(out, "{data_dir:?} reaches {zxid}, with {nodes} nodes. Nothing was written.")?;
        return Ok(Verdict::Sound);
    }

    let claimed = targets.iter().map(|target| claim(target, DIRECTORY));
    for (disk, _lock) in claimed.collect::<Result<Vec<_>>>()? {
        let directory = disk.directory();
        write_directory(&disk, &state, audit.promise.map_or(0, |promise| promise.epoch))
            .with_context(|| {
                format!("{directory:?} is unfinished; empty it, and run this again")
            })?;
        writeln!(out, "Wrote {nodes} nodes, up to {zxid}, to {directory:?}.")?;
    }
    let (kept, lost): (Vec<&Session>, Vec<&Session>) =
        state.sessions().iter().partition(|session| session.password == password_of(session.id));
    let ephemerals: usize = lost.iter().map(|it| state.tree().ephemerals(it.id).len()).sum();
    writeln!(out, "Sessions that began on ZooKeeper, and can be resumed: {}.", kept.len())?;
    writeln!(
        out,
        "Sessions that began on Zabra, and will expire: {}, with {ephemerals} ephemerals.",
        lost.len()
    )?;
    writeln!(out, "Give every server this same data, and move old logs out of its dataLogDir.")?;
    Ok(Verdict::Sound)
}
