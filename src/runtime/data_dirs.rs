//! The data directories: making them, keeping a second server out, and recovering from our files
//! or importing ZooKeeper's.

use std::io::ErrorKind;
use std::path::Path;

use zabra_wal::{DirectoryLock, Disk, DiskError, Flushing, OsDisk};

use super::failure::Failure;
use super::random;
use super::server::Ending;
use super::workers::start_reclaimer;
use crate::config::Config;
use crate::proto::Zxid;
use crate::replica::storage::{
    self, Course, Disks, LOG_DIRECTORY, Opened, RecoveryOptions, STATE_DIRECTORY, Takeover,
    TakeoverError,
};
use crate::tree::PathHasher;
use crate::zab::Standing;
use crate::zookeeper::{self, Directory, Loaded};

/// ZooKeeper's marker, with which an operator says that an empty directory is meant to be empty.
const INITIALIZE: &str = "initialize";
/// Enough for a log segment or two.
const NEEDED_ROOM_BYTES: u64 = 4 << 20;
const FETCH_BYTES: usize = 1 << 20;

pub(super) struct DataDirs {
    pub disks: Disks<OsDisk>,
    _locks: [DirectoryLock; 2],
}

impl From<DiskError> for Failure {
    fn from(error: DiskError) -> Self {
        Self::Recovery(error.into())
    }
}

impl From<TakeoverError> for Failure {
    fn from(error: TakeoverError) -> Self {
        match error {
            TakeoverError::Storage(error) => Self::Recovery(error),
            error => Self::Takeover(error),
        }
    }
}

impl DataDirs {
    pub fn lock(config: &Config, ending: &Ending) -> Result<Self, Failure> {
        check_presence(config)?;
        let flushing = if config.force_sync { Flushing::Durable } else { Flushing::Skipped };
        let open = |path: &Path| {
            let mut disk = OsDisk::new(path, flushing)?;
            start_reclaimer(&mut disk, ending.clone())?;
            match disk.lock() {
                Err(error) if error.cause.kind() == ErrorKind::WouldBlock => {
                    Err(Failure::Locked(path.to_owned()))
                }
                lock => Ok((disk, lock?)),
            }
        };
        let (state, state_lock) = open(&config.data_dir.join(STATE_DIRECTORY))?;
        let (log, log_lock) = open(&config.data_log_dir.join(LOG_DIRECTORY))?;
        Ok(Self { disks: Disks { state, log }, _locks: [state_lock, log_lock] })
    }

    /// A file system that does not say how much room it has is taken to have enough.
    pub fn has_room(&self) -> bool {
        [&self.disks.state, &self.disks.log].into_iter().all(|disk| {
            let space = rustix::fs::statvfs(disk.directory()).ok().filter(|s| s.f_blocks > 0);
            space.is_none_or(|space| space.f_bavail * space.f_frsize >= NEEDED_ROOM_BYTES)
        })
    }

    pub fn recover(&self, config: &Config) -> Result<Opened<OsDisk>, Failure> {
        let homes = [&config.data_dir, &config.data_log_dir];
        let options = RecoveryOptions {
            hasher: PathHasher::new(random()),
            log: zabra_wal::Options::new(u64::from_ne_bytes(random())),
            retained_snapshots: config.retained_snapshots,
            fetch_bytes: FETCH_BYTES,
            can_repair: config.membership.is_quorum(|id| id != config.id),
            dynamic: (config.reconfig.is_enabled && !config.standalone)
                .then_some((config.id, config.membership.version)),
            is_new: homes.iter().any(|home| home.join(INITIALIZE).exists()),
        };
        let takeover = takeover(config, &self.disks)?;
        let mut opened = match takeover.course()? {
            Course::Recover => {
                takeover.abandon_unfinished()?;
                storage::recover(&self.disks, &options).map_err(|error| {
                    if error.is_damage() {
                        Failure::Damage(error)
                    } else {
                        Failure::Recovery(error)
                    }
                })?
            }
            course => import(&takeover, course, config, &options)?,
        };
        if !config.create_database && !config.standalone {
            withhold_vote_if_empty(&mut opened);
        }
        for home in homes.iter().filter(|home| home.join(INITIALIZE).exists()) {
            OsDisk::existing(home).remove(INITIALIZE)?;
        }
        Ok(opened)
    }
}

/// Does what a start would do with ZooKeeper's files, but in memory. Has data if it would import.
pub(super) fn survey(config: &Config) -> Result<(Course, Option<Loaded>), Failure> {
    check_presence(config)?;
    let disks = Disks {
        state: OsDisk::existing(config.data_dir.join(STATE_DIRECTORY)),
        log: OsDisk::existing(config.data_log_dir.join(LOG_DIRECTORY)),
    };
    let takeover = takeover(config, &disks)?;
    let (course, hasher) = (takeover.course()?, PathHasher::new(random()));
    let load = || takeover.theirs.load(&zookeeper::Options::new(config, hasher));
    Ok((course, (course != Course::Recover).then(load).transpose().map_err(TakeoverError::from)?))
}

/// As in ZooKeeper, the directory itself is not enough: it may be a bare mount point.
fn check_presence(config: &Config) -> Result<(), Failure> {
    let homes = [(&config.data_dir, STATE_DIRECTORY), (&config.data_log_dir, LOG_DIRECTORY)];
    for (home, ours) in homes.into_iter().filter(|_| !config.create_directories) {
        if !home.join(ours).is_dir() && !home.join(zookeeper::DIRECTORY).is_dir() {
            return Err(Failure::MissingDirectory(home.join(ours)));
        }
    }
    Ok(())
}

fn takeover<'a>(config: &Config, ours: &'a Disks<OsDisk>) -> Result<Takeover<'a, OsDisk>, Failure> {
    let theirs = |home: &Path| OsDisk::existing(home.join(zookeeper::DIRECTORY));
    let theirs = Directory::open(theirs(&config.data_dir), theirs(&config.data_log_dir))?;
    Ok(Takeover { home: OsDisk::existing(&config.data_dir), ours, theirs })
}

fn import(
    takeover: &Takeover<'_, OsDisk>,
    course: Course,
    config: &Config,
    options: &RecoveryOptions,
) -> Result<Opened<OsDisk>, TakeoverError> {
    tracing::info!("importing ZooKeeper's data from {:?}", takeover.theirs.path());
    if course == Course::ImportAgain && !options.is_new {
        tracing::warn!(
            "it was imported before, and what Zabra wrote since is gone from this server. In an \
             ensemble it votes only once a leader has filled it, or when every voter is present"
        );
    }
    let loaded = takeover.theirs.load(&zookeeper::Options::new(config, options.hasher))?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!("read {loaded}; writing it in Zabra's format");
    let opened = takeover.install(loaded, course, options)?;
    tracing::info!("imported ZooKeeper's data; its files are untouched");
    Ok(opened)
}

/// Such a server has the rights of one that lost its data, which may well be what happened.
fn withhold_vote_if_empty(Opened { state, recovered, .. }: &mut Opened<OsDisk>) {
    let is_empty = state.zxid() == Zxid::ZERO && recovered.unapplied.is_empty();
    if is_empty && recovered.promise.standing == Standing::Blank {
        tracing::warn!(
            "this server is empty and db.autocreate is false, so it will not vote until a leader \
             has filled it; to begin a new ensemble, create the file {INITIALIZE:?} in dataDir"
        );
        recovered.promise.standing = Standing::Damaged;
    }
}
