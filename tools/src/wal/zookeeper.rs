//! Dumps ZooKeeper's logs, in the form of our own.

use std::path::Path;

use anyhow::Result;
use zabra::proto::Zxid;
use zabra::replica::storage::LOG_DIRECTORY;
use zabra::zookeeper::{DIRECTORY, Directory, LOG_MAGIC, LogReader, ReadError, log_zxid};
use zabra_wal::{Disk, OsDisk};

use super::filter::Filter;
use crate::location::Location;
use crate::output::Output;
use crate::{Verdict, describe, warn};

pub struct Logs {
    disk: OsDisk,
    files: Vec<(Zxid, String)>,
}

impl Logs {
    /// `None` unless `path` stands for ZooKeeper's logs. Where both are, ours come first.
    pub fn find(path: &Path, from: Zxid) -> Result<Option<Self>> {
        let Location { disk, file } = Location::find(path, DIRECTORY)?;
        let files = match file {
            Some(name) => {
                let has_magic = disk.read_file(&name, 4)?.is_some_and(|start| start == LOG_MAGIC);
                let first = log_zxid(&name).or(has_magic.then_some(Zxid::ZERO));
                Vec::from_iter(first.map(|first| (first, name)))
            }
            None if path.join(LOG_DIRECTORY).is_dir() => Vec::new(),
            None => {
                let before = Zxid(from.0.saturating_sub(1));
                Directory::open(disk.clone(), disk.clone())?.logs_after(before).into()
            }
        };
        Ok((!files.is_empty()).then_some(Self { disk, files }))
    }

    /// After damage it goes on with the next file.
    pub fn print(&self, filter: &Filter, out: &mut Output) -> Result<Verdict> {
        let mut verdict = Verdict::Sound;
        for (first, name) in &self.files {
            if filter.to.is_some_and(|to| *first > to) {
                break;
            }
            if let Err(error) = self.print_file(*first, name, filter, out) {
                let damage = error.downcast::<ReadError>()?;
                if let ReadError::Disk(error) = damage {
                    return Err(error.into());
                }
                out.flush()?;
                warn(damage);
                verdict = Verdict::Damaged;
            }
        }
        Ok(verdict)
    }

    fn print_file(&self, first: Zxid, name: &str, filter: &Filter, out: &mut Output) -> Result<()> {
        let (mut log, mut scratch) = (LogReader::open(self.disk.open(name)?, first)?, Vec::new());
        while let Some(record) = log.next_record()? {
            let txn = record.as_txn(&mut scratch);
            if filter.admits(record.stamp, &txn) {
                out.line(|out| describe::transaction(out, record.stamp, &txn))?;
            }
        }
        log.finish()?;
        Ok(())
    }
}
