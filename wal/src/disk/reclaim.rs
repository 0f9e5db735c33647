//! Frees removed files a little at a time. Where the file system discards what it frees, dropping
//! a large file at once holds up every flush on the device, for about a tenth of a second a GiB.
#![allow(unsafe_code)]

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use rustix::fs::statvfs;

use super::{Disk, DiskError, OsDisk};

const STEP_BYTES: u64 = 1 << 20;
/// With less free, whoever removes a file may need its room at once.
const AMPLE_ROOM_BYTES: u64 = 256 << 20;
/// Each holds a descriptor and its room on the disk.
const MAX_WAITING: usize = 16;
/// From `<asm-generic/fcntl.h>`; the libc crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// See [`OsDisk::reclaim_gradually`].
#[derive(Debug)]
pub struct Reclaimer {
    disk: OsDisk,
    removed: Receiver<File>,
}

impl Reclaimer {
    pub(super) fn new(disk: OsDisk) -> (SyncSender<File>, Self) {
        let (sender, removed) = sync_channel(MAX_WAITING);
        (sender, Self { disk, removed })
    }

    /// Calls `pause` after each step. Returns when every clone of the disk has been dropped, or
    /// when a flush of the directory fails, after which the disk is not to be trusted.
    pub fn run(self, mut pause: impl FnMut()) -> Result<(), DiskError> {
        for file in self.removed {
            // A power cut must not bring the name back on a shortened file.
            self.disk.sync()?;
            // Closing it frees whatever is left.
            let _ = shrink(&file, &mut pause);
        }
        Ok(())
    }
}

/// Opens a file that is better freed in steps. It then keeps its room when its name is removed.
pub(super) fn hold(path: &Path) -> Option<File> {
    let bytes = fs::symlink_metadata(path).ok().filter(Metadata::is_file)?.len();
    let room = statvfs(path).ok().map(|space| space.f_bavail * space.f_frsize)?;
    (bytes > STEP_BYTES && room > bytes + AMPLE_ROOM_BYTES)
        .then(|| File::options().write(true).open(path).ok())?
}

fn shrink(file: &File, pause: &mut impl FnMut()) -> io::Result<()> {
    let metadata = file.metadata()?;
    if metadata.nlink() == 0 && has_no_other_user(file) {
        for step in (0..metadata.len().div_ceil(STEP_BYTES)).rev() {
            file.set_len(step * STEP_BYTES)?;
            pause();
        }
    }
    Ok(())
}

/// Linux grants a write lease only if the file is open or mapped nowhere else, in any process.
/// Whoever opens it meanwhile would raise `SIGIO`, so a signal that is ignored takes its place.
fn has_no_other_user(file: &File) -> bool {
    // SAFETY: the descriptor is open, and these commands take a plain integer.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    set(F_SETSIG, libc::SIGURG) == 0
        && set(libc::F_SETLEASE, libc::F_WRLCK) == 0
        && set(libc::F_SETLEASE, libc::F_UNLCK) == 0
}
