//! One server's `version-2` directories: which files they hold, and the state that those make.

use std::fmt;
use std::path::PathBuf;

use zabra_wal::{Disk, DiskError};

use super::replay::Replay;
use super::snapshot::{LOST_ACL, Snapshot};
use super::{LogReader, Options, ReadError};
use crate::proto::Zxid;
use crate::state::State;

pub(super) const CURRENT_EPOCH: &str = "currentEpoch";
pub(super) const ACCEPTED_EPOCH: &str = "acceptedEpoch";

/// Zxids and file names, oldest first.
type Files = Vec<(Zxid, String)>;

pub struct Directory<D> {
    snapshot_disk: D,
    log_disk: D,
    snapshots: Files,
    logs: Files,
    /// A file of one kind in the other's directory.
    misplaced: Option<PathBuf>,
}

/// How far ZooKeeper's files reach.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub zxid: Zxid,
    /// The zxid in the newest log's name, and the offset at which its records end.
    pub log: Zxid,
    pub offset: u64,
}

pub struct Loaded {
    /// Its zxid is no less than the start of the current epoch, which ZooKeeper's election puts first.
    pub state: State,
    /// No new leader may have this epoch or an earlier one.
    pub accepted_epoch: u32,
    pub position: Position,
    pub snapshot: Option<PathBuf>,
    pub transactions: u64,
    pub digests_checked: u64,
    /// What was wrong and could be overcome.
    pub warnings: Vec<String>,
}

impl fmt::Display for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { state, transactions, digests_checked, .. } = self;
        let (nodes, sessions) = (state.tree().node_count(), state.sessions().iter().len());
        write!(
            f,
            "{nodes} nodes and {sessions} sessions, up to {}, with {transactions} transactions \
             replayed and {digests_checked} digests checked",
            state.zxid()
        )
    }
}

/// The zxid in a snapshot's file name.
pub fn snapshot_zxid(name: &str) -> Option<Zxid> {
    let bare = name.strip_suffix(".gz").or(name.strip_suffix(".snappy")).unwrap_or(name);
    named_zxid(bare.strip_prefix("snapshot.")?)
}

/// The zxid in a log's file name.
pub fn log_zxid(name: &str) -> Option<Zxid> {
    named_zxid(name.strip_prefix("log.")?)
}

fn named_zxid(digits: &str) -> Option<Zxid> {
    i64::from_str_radix(digits, 16).ok()?.try_into().ok().map(Zxid)
}

fn list(disk: &impl Disk) -> Result<Vec<String>, DiskError> {
    match disk.list() {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        Err(error) if error.cause.kind() == std::io::ErrorKind::NotADirectory => Ok(Vec::new()),
        names => names,
    }
}

fn select(names: &[String], zxid_of: fn(&str) -> Option<Zxid>) -> Files {
    let mut files: Files = names.iter().filter_map(|n| Some((zxid_of(n)?, n.clone()))).collect();
    files.sort_unstable();
    files
}

impl<D: Disk> Directory<D> {
    /// The two may be one directory, and need not exist. Nothing is ever written to them.
    pub fn open(snapshot_disk: D, log_disk: D) -> Result<Self, DiskError> {
        let (beside_snapshots, beside_logs) = (list(&snapshot_disk)?, list(&log_disk)?);
        let snapshots = select(&beside_snapshots, snapshot_zxid);
        let logs = select(&beside_logs, log_zxid);
        let stray = |disk: &D, found: Files, known: &Files| {
            found.iter().rfind(|file| known.binary_search(file).is_err()).map(|f| disk.path(&f.1))
        };
        let misplaced = stray(&snapshot_disk, select(&beside_snapshots, log_zxid), &logs)
            .or_else(|| stray(&log_disk, select(&beside_logs, snapshot_zxid), &snapshots));
        Ok(Self { snapshot_disk, log_disk, snapshots, logs, misplaced })
    }

    pub fn is_empty(&self) -> bool {
        self.snapshots.is_empty() && self.logs.is_empty() && self.misplaced.is_none()
    }

    /// Where the snapshots are.
    pub fn path(&self) -> PathBuf {
        self.snapshot_disk.directory()
    }

    /// Oldest first.
    pub fn snapshots(&self) -> &[(Zxid, String)] {
        &self.snapshots
    }

    /// The logs that may hold transactions after `zxid`, oldest first.
    pub fn logs_after(&self, zxid: Zxid) -> &[(Zxid, String)] {
        &self.logs[self.logs.partition_point(|(first, _)| *first <= zxid).saturating_sub(1)..]
    }

    pub fn load(&self, options: &Options) -> Result<Loaded, ReadError> {
        if let Some(path) = &self.misplaced {
            return Err(ReadError::Misplaced(path.clone()));
        }
        let current_epoch = self.epoch(CURRENT_EPOCH)?;
        let accepted_epoch = self.epoch(ACCEPTED_EPOCH)?;
        let mut damaged = Vec::new();
        let (mut replay, snapshot) = self.begin(options, &mut damaged)?;
        let mut warnings = Vec::new();
        let position = self.replay_logs(&mut replay, &mut warnings);

        // Where an older snapshot and the logs cannot stand in for a damaged one, that is the cause.
        let mut skipped = self.snapshots.iter().rev().take(damaged.len());
        if matches!(position, Ok(_) | Err(ReadError::Gap { .. } | ReadError::Digest { .. }))
            && let Some(index) = skipped.position(|(zxid, _)| !replay.covers(*zxid, options))
        {
            return Err(damaged.swap_remove(index));
        }
        let newest = self.snapshots.last().map_or(Zxid::ZERO, |(zxid, _)| *zxid);
        let position = Position { zxid: replay.last.max(newest), ..position? };
        if let Some(path) = snapshot.clone().filter(|_| replay.last < replay.horizon) {
            let (needed, logs, reached) = (replay.horizon, self.log_disk.directory(), replay.last);
            return Err(ReadError::ShortLog { path, needed, logs, reached });
        }
        replay.check_settled()?;
        warnings.extend(damaged.iter().map(|error| format!("{error}; older files replace it")));

        let Replay { mut database, last, transactions, digests_checked, lost_acls, .. } = replay;
        database.add_system_nodes();
        if let Some(version) = options.config_version {
            database.clear_config(version);
        }
        let zxid = last.max(Zxid::new(current_epoch, 0));
        let state = database.into_state(zxid).into_imported(last);
        self.check_nodes(&state, &lost_acls, &mut warnings)?;
        Ok(Loaded {
            state,
            accepted_epoch: accepted_epoch.max(zxid.epoch()),
            position,
            snapshot,
            transactions,
            digests_checked: if options.check_digests { digests_checked } else { 0 },
            warnings,
        })
    }

    /// A file that shows a transaction beyond `position`, if there is one.
    pub fn moved_on(&self, position: Position) -> Result<Option<PathBuf>, DiskError> {
        if let Some((_, name)) = self.snapshots.last().filter(|(zxid, _)| *zxid > position.zxid) {
            return Ok(Some(self.snapshot_disk.path(name)));
        }
        for (first, name) in self.logs.iter().filter(|(first, _)| *first >= position.log) {
            let file = self.log_disk.open(name)?;
            let log = if *first == position.log && position.offset > 0 {
                LogReader::resume(file, position.offset, position.zxid)
            } else {
                LogReader::open(file, *first)
            };
            let has_more = log.and_then(|mut log| {
                while let Some(record) = log.next_record()? {
                    if record.stamp.zxid > position.zxid {
                        return Ok(true);
                    }
                }
                Ok(false)
            });
            match has_more {
                Err(ReadError::Disk(error)) => return Err(error),
                Ok(false) => {}
                Err(_) if *first <= position.zxid => {}
                Ok(true) | Err(_) => return Ok(Some(self.log_disk.path(name))),
            }
        }
        Ok(None)
    }

    /// Loads the newest sound snapshot. Returns its path too.
    fn begin(
        &self,
        options: &Options,
        damaged: &mut Vec<ReadError>,
    ) -> Result<(Replay, Option<PathBuf>), ReadError> {
        for (zxid, name) in self.snapshots.iter().rev() {
            let path = self.snapshot_disk.path(name);
            tracing::info!("reading {path:?}");
            match Snapshot::read(self.snapshot_disk.open(name)?, options) {
                Err(error @ ReadError::Damaged { .. }) => damaged.push(error),
                snapshot => {
                    let replay = Replay::from_snapshot(snapshot?, path.clone(), *zxid)?;
                    return Ok((replay, Some(path)));
                }
            }
        }
        match self.logs.first() {
            Some(_) if options.trust_empty_snapshot => {
                Ok((Replay::from_nothing(self.path(), options), None))
            }
            _ if !damaged.is_empty() => Err(damaged.swap_remove(0)),
            first => Err(ReadError::NoSnapshot(
                first.map_or_else(|| self.path(), |(_, name)| self.log_disk.path(name)),
            )),
        }
    }

    fn replay_logs(
        &self,
        replay: &mut Replay,
        warnings: &mut Vec<String>,
    ) -> Result<Position, ReadError> {
        let mut position = Position::default();
        for (first, name) in self.logs_after(replay.last) {
            let mut log = LogReader::open(self.log_disk.open(name)?, *first)?;
            let path = log.path().to_owned();
            tracing::info!("reading {path:?}");
            replay.read(&mut log)?;
            let offset = log.offset();
            position = Position { zxid: replay.last, log: *first, offset };
            if log.finish()? {
                warnings.push(format!(
                    "{path:?} has part of a record at offset {offset}, as a crash leaves it; it is \
                     dropped"
                ));
            }
        }
        if self.logs.is_empty() && replay.last.counter() > 0 {
            let directory = self.log_disk.directory();
            warnings
                .push(format!("{directory:?} has no log; if ZooKeeper had one, set dataLogDir"));
        }
        Ok(position)
    }

    fn check_nodes(
        &self,
        state: &State,
        lost_acls: &[Vec<u8>],
        warnings: &mut Vec<String>,
    ) -> Result<(), ReadError> {
        let (tree, text) = (state.tree(), |path: &[u8]| String::from_utf8_lossy(path).into_owned());
        let mut ephemerals = tree.ephemeral_owners().flat_map(|owner| tree.ephemerals(owner));
        if let Some(node) = ephemerals.find(|node| node.children().len() > 0) {
            return Err(ReadError::EphemeralParent { path: self.path(), node: text(&node.path()) });
        }
        let is_lost = |path: &&Vec<u8>| tree.find(path).is_some_and(|n| n.acl().list() == LOST_ACL);
        warnings.extend(lost_acls.iter().filter(is_lost).map(|path| {
            format!(
                "ZooKeeper has lost the ACL of {:?}; only a super user can reach it",
                text(path)
            )
        }));
        Ok(())
    }

    /// Zero if there is no such file, as on a standalone server.
    fn epoch(&self, name: &str) -> Result<u32, ReadError> {
        let Some(bytes) = self.snapshot_disk.read_file(name, 64)? else { return Ok(0) };
        let text = String::from_utf8_lossy(&bytes);
        let epoch = text.trim_start_matches('\u{feff}').trim().parse().ok();
        epoch.filter(|&epoch| epoch < i32::MAX as u32).ok_or_else(|| ReadError::Damaged {
            path: self.snapshot_disk.path(name),
            offset: 0,
            problem: "it does not hold an epoch",
        })
    }
}
