//! What can be done to a server's disks.

use zabra_wal::{Disk, DiskFile, MemDisk};

use super::Server;
use crate::world::{Env, Seen};

/// More operations than any run makes.
const NEVER: u64 = u64::MAX / 2;

impl Server {
    fn both_disks(&self) -> [&MemDisk; 2] {
        [&self.disks.state, &self.disks.log]
    }

    /// Each disk does so many more changes or flushes, and then fails all, which ends the process
    /// in the middle of a job or of its recovery.
    pub fn halt_disks_after(&mut self, state_operations: Option<u64>, log_operations: Option<u64>) {
        self.is_disk_failing = true;
        self.disks.state.halt_after(state_operations.unwrap_or(NEVER));
        self.disks.log.halt_after(log_operations.unwrap_or(NEVER));
    }

    pub fn fail_a_flush(&mut self, env: &mut Env) {
        self.is_disk_failing = true;
        env.dice.pick(&self.both_disks()).fail_flush_after(env.dice.within(0..=5));
    }

    pub fn fail_log_flush_after(&mut self, flushes: u64) {
        self.is_disk_failing = true;
        self.disks.log.fail_flush_after(flushes);
    }

    pub fn fill_disks(&mut self, state: bool, log: bool) {
        self.is_disk_full = state || log;
        self.disks.state.set_full(state);
        self.disks.log.set_full(log);
    }

    pub fn mend_disks(&mut self) {
        self.fill_disks(false, false);
        for disk in self.both_disks() {
            disk.halt_after(NEVER);
            disk.fail_flush_after(NEVER);
        }
    }

    /// Call after any change to the files behind the server's back.
    pub fn note_damage(&mut self) {
        (self.is_lost, self.has_unseen_damage) = (true, true);
        if let Some(process) = &mut self.process {
            process.files.may_be_spoiled = true;
        }
    }

    /// The server must be down.
    pub fn wipe(&mut self, state: bool, log: bool, env: &mut Env) {
        tracing::info!("server {} is wiped: state {state}, log {log}", self.number);
        for (disk, is_wiped) in self.both_disks().into_iter().zip([state, log]) {
            if is_wiped {
                disk.wipe();
            }
        }
        env.coverage.count(Seen::Wiped);
        self.note_damage();
    }

    /// Flips a bit in one file, or shortens or removes it.
    pub fn spoil_a_file(&mut self, env: &mut Env) {
        let disk = env.dice.pick(&self.both_disks());
        let mut names = disk.list().expect("a list cannot fail");
        // Until a later record or a seal vouches for it, a spoiled record looks like a torn one.
        if !self.process.as_ref().map_or(self.was_sealed, |process| process.is_sealed()) {
            names.retain(|name| !name.ends_with(".seg"));
        }
        if names.is_empty() {
            return;
        }
        let name = env.dice.pick(&names);
        let size = disk.open(&name).and_then(|file| file.size()).expect("it was listed");
        let offset = env.dice.within(0..=size.saturating_sub(1));
        match env.dice.below(4) {
            0 if !self.is_running() && !self.is_disk_failing => {
                tracing::info!("server {} loses {name}", self.number);
                disk.remove(&name).and_then(|()| disk.sync()).expect("the disk works");
            }
            1 if !self.is_running() => {
                tracing::info!("server {} has {name} cut at {offset}", self.number);
                disk.shorten(&name, offset);
            }
            _ if size > 0 => {
                tracing::info!("server {} has a bit flipped in {name} at {offset}", self.number);
                disk.flip_bit(&name, offset, env.dice.below(8) as u8);
            }
            _ => return,
        }
        self.note_damage();
    }
}
