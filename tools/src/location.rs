//! Finds the files that a path on the command line stands for, and claims directories.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use zabra::replica::storage::{Disks, LOG_DIRECTORY, STATE_DIRECTORY};
use zabra_wal::{DirectoryLock, Disk, Flushing, OsDisk};

/// One of a server's directories, or one file.
pub struct Location {
    pub disk: OsDisk,
    pub file: Option<String>,
}

impl Location {
    /// A directory that has `subdirectory` stands for that.
    pub fn find(path: &Path, subdirectory: &str) -> Result<Self> {
        let metadata = path
            .metadata()
            .map_err(|cause| anyhow!("cannot read {path:?}: {cause}; check the path"))?;
        if metadata.is_dir() {
            let inner = path.join(subdirectory);
            let directory = if inner.is_dir() { &inner } else { path };
            return Ok(Self { disk: OsDisk::existing(directory), file: None });
        }
        ensure!(metadata.is_file(), "{path:?} is not a regular file; name a file or a directory");
        let (disk, name) = directory_and_name(path)?;
        Ok(Self { disk, file: Some(name) })
    }
}

pub fn directory_and_name(file: &Path) -> Result<(OsDisk, String)> {
    let name = file.file_name().and_then(|name| name.to_str());
    let name = name.ok_or_else(|| anyhow!("{file:?} has no name in UTF-8; give it one"))?;
    let parent = file.parent().filter(|parent| *parent != Path::new(""));
    Ok((OsDisk::existing(parent.unwrap_or(Path::new("."))), name.to_owned()))
}

/// Locks a server's directory in order to write there.
pub fn take(disk: &OsDisk) -> Result<DirectoryLock> {
    let directory = disk.directory();
    let lock = match disk.lock() {
        Err(error) if error.cause.kind() == ErrorKind::WouldBlock => {
            bail!("{directory:?} is in use; stop the server first")
        }
        lock => lock?,
    };
    check_owner(&directory)?;
    Ok(lock)
}

/// Makes, locks and returns an empty directory.
pub fn claim(parent: &Path, name: &str) -> Result<(OsDisk, DirectoryLock)> {
    if parent.exists() {
        check_owner(parent)?;
    }
    let disk = OsDisk::new(parent.join(name), Flushing::Durable)?;
    let (lock, directory) = (take(&disk)?, disk.directory());
    ensure!(disk.list()?.is_empty(), "{directory:?} is not empty; move it away first");
    Ok((disk, lock))
}

/// New files are private to their maker, so a server could not read another user's.
pub fn check_owner(directory: &Path) -> Result<()> {
    let owner = directory.metadata()?.uid();
    ensure!(
        owner == rustix::process::geteuid().as_raw(),
        "{directory:?} belongs to user {owner}; run this as that user"
    );
    Ok(())
}

/// Both of a server's directories.
#[derive(clap::Args)]
pub struct ServerDirectories {
    /// The server's dataDir
    pub data_dir: PathBuf,
    /// The server's dataLogDir, if it has one
    #[arg(long, value_name = "DIR")]
    pub log_dir: Option<PathBuf>,
}

impl ServerDirectories {
    /// A wrong path must not pass for lost data, so both directories have to exist.
    pub fn find(&self) -> Result<Disks<OsDisk>> {
        let data_dir = &self.data_dir;
        let state = Location::find(data_dir, STATE_DIRECTORY)?.disk;
        ensure!(
            state.directory() == data_dir.join(STATE_DIRECTORY),
            "{data_dir:?} has no directory {STATE_DIRECTORY:?}; name the server's dataDir"
        );
        let log_dir = self.log_dir.as_ref().unwrap_or(data_dir);
        match Location::find(log_dir, LOG_DIRECTORY)? {
            Location { disk: log, file: None } if log.directory().ends_with(LOG_DIRECTORY) => {
                Ok(Disks { state, log })
            }
            _ => bail!(
                "{log_dir:?} has no directory {LOG_DIRECTORY:?}; name the server's dataLogDir \
                 with --log-dir, or if the log is gone for good, create that directory"
            ),
        }
    }
}
