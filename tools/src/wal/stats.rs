//! `zabractl wal stats`.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use foldhash::HashMap;
use zabra::proto::{Reader, SessionId, Zxid};
use zabra::state::Txn;
use zabra::zab::Batch;

use super::source::{Item, Source};
use crate::describe::{Operation, for_each_path, is_failure};
use crate::output::time_text;
use crate::{Verdict, warn};

/// The most paths, and the most sessions, that are counted at once.
const MAX_KEYS: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// A dataDir or dataLogDir, the wal directory in it, or one segment
    #[arg(value_name = "DIR_OR_FILE")]
    path: PathBuf,
    /// How many of the busiest paths and sessions to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
}

pub fn run(Arguments { path, top }: &Arguments) -> Result<Verdict> {
    let mut source = Source::open(path, Zxid::ZERO)?;
    let mut stats = Stats::default();
    while let Some(item) = source.next()? {
        match item {
            Item::Batch(batch) => stats.add(&source.file, &batch)?,
            Item::Notice(notice) => warn(notice),
        }
    }
    stats.print(&mut io::stdout().lock(), *top)?;
    Ok(source.verdict)
}

#[derive(Default)]
struct Stats {
    segments: Vec<Segment>,
    /// The earliest and the latest.
    times: Option<(i64, i64)>,
    operations: BTreeMap<Operation, Tally>,
    /// How many batches there are of each number of transactions.
    batch_sizes: BTreeMap<u64, u64>,
    largest_batch_bytes: usize,
    paths: Busiest<Vec<u8>>,
    sessions: Busiest<SessionId>,
}

struct Segment {
    name: String,
    first: Zxid,
    last: Zxid,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    count: u64,
    failed: u64,
    bytes: usize,
}

impl Stats {
    fn add(&mut self, file: &str, batch: &Batch) -> Result<()> {
        let Batch { first, last, unix_ms, .. } = *batch;
        let segment = self.segments.pop_if(|segment| segment.name == file);
        let new = || Segment { name: file.to_owned(), first, last, tally: Tally::default() };
        let mut segment = Segment { last, ..segment.unwrap_or_else(new) };
        let (earliest, latest) = self.times.unwrap_or((unix_ms, unix_ms));
        self.times = Some((earliest.min(unix_ms), latest.max(unix_ms)));
        *self.batch_sizes.entry(last.0 - first.0 + 1).or_default() += 1;
        self.largest_batch_bytes = self.largest_batch_bytes.max(batch.bytes().len());

        let mut reader = Reader::new(batch.payload());
        for _ in batch.zxids() {
            let start = reader.clone();
            let Txn { header, body } = reader.read()?;
            let operation = self.operations.entry(Operation::of(&body)).or_default();
            for tally in [operation, &mut segment.tally] {
                tally.count += 1;
                tally.failed += u64::from(is_failure(&body));
                tally.bytes += reader.since(&start).len();
            }
            for_each_path(&body, |_, path| self.paths.add(path));
            if header.session != SessionId::NONE {
                self.sessions.add(&header.session);
            }
        }
        self.segments.push(segment);
        Ok(())
    }

    fn print(&self, out: &mut impl Write, top: usize) -> io::Result<()> {
        let (Some(oldest), Some(newest), Some((earliest, latest))) =
            (self.segments.first(), self.segments.last(), self.times)
        else {
            return writeln!(out, "transactions  0");
        };
        let count: u64 = self.operations.values().map(|tally| tally.count).sum();
        let bytes: usize = self.operations.values().map(|tally| tally.bytes).sum();
        let batches: u64 = self.batch_sizes.values().sum();
        let [median, p99, most] = [50, 99, 100].map(|percent| {
            let mut seen = 0;
            let reached = self.batch_sizes.iter().find(|(_, count)| {
                seen += *count;
                seen * 100 >= batches * percent
            });
            reached.map_or(0, |(size, _)| *size)
        });
        writeln!(out, "transactions  {count}, in {bytes} bytes")?;
        writeln!(out, "zxids         {} to {}", oldest.first, newest.last)?;
        writeln!(out, "times         {} to {}", time_text(earliest), time_text(latest))?;
        writeln!(
            out,
            "batches       {batches}, the largest of {} bytes",
            self.largest_batch_bytes
        )?;
        writeln!(out, "per batch     median {median}, p99 {p99}, max {most} transactions")?;

        let heading = format!("{:>10} {:>10} {:>13}", "count", "failed", "bytes");
        writeln!(out, "\n{heading}  segment")?;
        for Segment { name, first, last, tally } in &self.segments {
            writeln!(out, "{tally}  {} {first} to {last}", name.escape_debug())?;
        }
        writeln!(out, "\n{heading}  operation")?;
        for (operation, tally) in &self.operations {
            writeln!(out, "{tally}  {}", operation.name())?;
        }
        let path_text = |path: &Vec<u8>| String::from_utf8_lossy(path).escape_debug().to_string();
        self.paths.print(out, "path", top, path_text)?;
        self.sessions.print(out, "session", top, SessionId::to_string)
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:>10} {:>10} {:>13}", self.count, self.failed, self.bytes)
    }
}

/// Counts keys in bounded memory, by forgetting the rarer half whenever the table is full.
#[derive(Default)]
struct Busiest<K> {
    counts: HashMap<K, u64>,
    /// The most by which a count may be too low.
    shortfall: u64,
}

impl<K: Hash + Ord> Busiest<K> {
    fn add<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
    {
        if let Some(count) = self.counts.get_mut(key) {
            *count += 1;
            return;
        }
        if self.counts.len() == MAX_KEYS {
            let mut counts: Vec<_> = self.counts.values().copied().collect();
            let median = *counts.select_nth_unstable(MAX_KEYS / 2).1;
            self.counts.retain(|_, count| *count > median);
            self.shortfall += median;
        }
        self.counts.insert(key.to_owned(), 1);
    }

    fn print(
        &self,
        out: &mut impl Write,
        heading: &str,
        top: usize,
        text: impl Fn(&K) -> String,
    ) -> io::Result<()> {
        writeln!(out, "\n{:>10}  {heading}", "count")?;
        let mut rows: Vec<_> =
            self.counts.iter().map(|(key, count)| (Reverse(count), key)).collect();
        rows.sort_unstable();
        for (Reverse(count), key) in rows.into_iter().take(top) {
            writeln!(out, "{count:>10}  {}", text(key))?;
        }
        if self.shortfall > 0 {
            writeln!(out, "(counts may be up to {} too low)", self.shortfall)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_key_outlasts_a_flood_of_rare_ones() {
        let mut busiest = Busiest::default();
        for key in [0, 0].into_iter().chain(0..=MAX_KEYS) {
            busiest.add(&key);
        }
        assert_eq!((busiest.counts.len(), busiest.counts[&0], busiest.shortfall), (2, 3, 1));
    }
}
