//! Finds the files that a path on the command line stands for.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use zabra::replica::storage::{Disks, LOG_DIRECTORY, STATE_DIRECTORY};
use zabra_wal::{Disk, OsDisk};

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
        let name = path.file_name().and_then(|name| name.to_str());
        let name = name.ok_or_else(|| anyhow!("the name of {path:?} is not UTF-8; rename it"))?;
        let disk = OsDisk::existing(path.parent().unwrap_or(path));
        Ok(Self { disk, file: Some(name.to_owned()) })
    }
}

/// Both of a server's directories.
#[derive(clap::Args)]
pub struct ServerDirectories {
    /// The server's dataDir
    data_dir: PathBuf,
    /// The server's dataLogDir, if it has one
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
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
