//! Counts of the rare things that happened, so that a run cannot pass by avoiding them.

use std::fmt;

listed_enum! {
    Seen:
    Turn,
    WriteAcknowledged,
    WriteAnsweredAcrossEpochs,
    WriteRefused,
    Read,
    Sync,
    WatchFired,
    WatchFiredOnRestore,
    LockTaken,
    ContainerReaped,
    SessionMoved,
    SessionExpired,
    ClientToldExpired,
    ReceivingPaused,
    Epoch,
    Rollover,
    Truncation,
    SnapshotTaken,
    SnapshotInSlices,
    SnapshotFailed,
    SnapshotInstalled,
    CatchUpFromDisk,
    Kill,
    PowerCut,
    CleanStop,
    HandOver,
    CalmFailover,
    Reconfigured,
    CommitByGroups,
    CommitWithObserver,
    StoppedByDisk,
    RecoveryCutShort,
    RecoveredDamaged,
    Wiped,
    Repaired,
    FlippedOnLink,
    ContentsCompared,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Coverage([u64; Seen::ALL.len()]);

impl Default for Coverage {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Coverage {
    pub fn count(&mut self, seen: Seen) {
        self.0[seen as usize] += 1;
    }

    pub fn of(&self, seen: Seen) -> u64 {
        self.0[seen as usize]
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

impl fmt::Debug for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(Seen::ALL.iter().zip(self.0)).finish()
    }
}
