//! A throw-away ensemble on loopback, whose servers are this program run again.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use tempfile::TempDir;
use zabra_launcher::{Addresses, Ensemble};

use crate::client::Server;
use crate::interrupt;

const SIZE: u16 = 3;
/// `TMPFS_MAGIC` and `RAMFS_MAGIC`: file systems on which a flush costs nothing.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// Dropping it kills the servers, and then removes their files.
pub struct ThrowAway {
    pub ensemble: Ensemble,
    _directory: TempDir,
}

impl ThrowAway {
    /// Returns once every server serves.
    pub fn start() -> Result<Self> {
        let (directory, addresses) = (directory_on_disk()?, Addresses::private(SIZE)?);
        let mut ensemble = Ensemble::new(&env::current_exe()?, directory.path(), &addresses, "");
        ensemble.start(interrupt::check)?;
        Ok(Self { ensemble, _directory: directory })
    }

    pub fn servers(&self) -> Result<Vec<Server>> {
        let named = self.ensemble.members.iter().map(|m| m.addresses.client.to_string().parse());
        named.collect::<Result<_, String>>().map_err(Error::msg)
    }
}

fn directory_on_disk() -> Result<TempDir> {
    let on_disk = |parent: &PathBuf| {
        rustix::fs::statfs(parent).is_ok_and(|fs| !IN_MEMORY.contains(&(fs.f_type as u32)))
    };
    [env::temp_dir(), "/var/tmp".into(), ".".into()]
        .into_iter()
        .filter(on_disk)
        .find_map(|parent| TempDir::with_prefix_in("zabra-bench-", parent).ok())
        .context("there is no writable directory on a disk; point TMPDIR at one")
}
