//! `backup` and `restore`, on directories that no server runs on.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use tempfile::TempDir;
use zabra::proto::{Acl, Password, Zxid};
use zabra::replica::storage::{Backup, Disks, LogJob, Opened, Until, back_up, recover, restore};
use zabra::state::{State, TxnBody};
use zabra::tree::Lifetime;
use zabra::zab::Standing;
use zabra_wal::{Disk, MemDisk, OsDisk};

use crate::support::{DataDir, Ran, SESSION, Writer, create, create_as, flip, options, run, zxid};

/// A place for a backup and for what is restored from it.
struct Shelf(TempDir);

impl Shelf {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("backup")
    }

    /// With no server named, none is asked what it has committed.
    fn back_up(&self, dir: &DataDir, options: &str) -> Ran {
        dir.run(&format!("backup {} {options} --server= --data-dir", self.file().display()))
    }

    fn restore_into(&self, target: &Path, options: &str) -> Ran {
        run(&format!("restore {options} {}", self.file().display()), target)
    }

    #[track_caller]
    fn restored(&self, options: &str) -> Opened<OsDisk> {
        let target = tempfile::tempdir_in(&self.0).unwrap().keep();
        self.restore_into(&target, options).expect(0, &["Restored"]);
        run("wal verify", &target).expect(0, &[]);
        let [state, log] = ["state", "wal"].map(|name| OsDisk::existing(target.join(name)));
        recover(&Disks { state, log }, &crate::support::options(false)).unwrap()
    }
}

#[track_caller]
fn assert_holds(state: &State, last: u32) {
    assert_eq!(state.tree().node_count(), last as usize + 4);
    assert!(state.tree().find(format!("/n{last}").as_bytes()).is_some());
}

#[test]
fn a_backup_is_private_and_holds_only_what_is_known_to_be_committed() {
    let (dir, shelf) = (DataDir::filled(), Shelf::new());
    let before = dir.contents();
    shelf.back_up(&dir, "").expect(0, &["covers 0x0 to 0x100000027", "left out", "(1)"]);
    assert_eq!(dir.contents(), before);
    assert_eq!(shelf.file().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let Opened { state, recovered, .. } = shelf.restored("");
    assert_holds(&state, 39);
    assert!(state.zxid().is_restored() && recovered.promise.epoch > 1_000_000);
    assert_eq!(recovered.promise.standing, Standing::Blank);

    shelf.back_up(&dir, "").expect(2, &["exists", "--force"]);
    let good = fs::read(shelf.file()).unwrap();
    dir.damage_record(25);
    shelf.back_up(&dir, "--force").expect(2, &["damaged"]);
    assert_eq!(fs::read(shelf.file()).unwrap(), good);
    assert!(OsDisk::existing(&shelf.0).list().unwrap().iter().all(|name| !name.ends_with(".tmp")));
}

#[test]
fn it_restores_to_any_zxid_or_time_that_it_covers() {
    let ((dir, mut writer), shelf) = (DataDir::new(), Shelf::new());
    writer.fill_through(20);
    writer.snapshot();
    writer.run(LogJob::Release(zxid(20)));
    writer.fill_through(30);
    writer.append(&["/n31", "/n32", "/n33"].map(|path| TxnBody::Change(create(path, None))));
    writer.snapshot();
    writer.run(LogJob::Release(zxid(20)));
    shelf.back_up(&dir, "").expect(0, &["covers 0x100000014 to 0x100000021"]);

    for counter in [20, 25, 32, 33] {
        assert_holds(&shelf.restored(&format!("--to-zxid {}", zxid(counter))).state, counter);
    }
    assert_holds(&shelf.restored("--to-time 2020-01-01T00:00:27.5Z").state, 27);
    let target = shelf.0.path().join("never");
    for beyond in [
        "--to-zxid 0x100000013",
        "--to-zxid 0x100000022",
        "--to-time 2020-01-01T00:00:20Z",
        "--to-time 2999-01-01T00:00:00Z",
    ] {
        shelf.restore_into(&target, beyond).expect(2, &["does not reach", "0x100000014"]);
    }
    assert!(!target.exists());
}

#[test]
fn sessions_and_their_ephemerals_are_dropped_alike_by_every_restore() {
    let ((dir, mut writer), shelf) = (DataDir::new(), Shelf::new());
    writer.fill_through(3);
    writer.append(&[TxnBody::OpenSession { timeout_ms: 9000, password: Password([7; 16]) }]);
    let ephemeral = |path| create_as(path, None, Acl::OPEN, Lifetime::Ephemeral(SESSION));
    writer.append(&["/a", "/n1/b", "/n1/c"].map(|path| TxnBody::Change(ephemeral(path))));
    writer.snapshot();
    shelf.back_up(&dir, "").expect(0, &["10 nodes"]);
    let first = shelf.restored("").state;
    assert_holds(&first, 3);
    assert_eq!(first.sessions().iter().len(), 0);

    fs::copy(dir.snapshot_at(7), shelf.file()).unwrap();
    let second = shelf.restored("").state;
    assert_eq!((first.zxid(), first.digest()), (second.zxid(), second.digest()));
}

#[test]
fn restore_refuses_a_directory_that_has_data_or_is_in_use() {
    let (dir, shelf) = (DataDir::filled(), Shelf::new());
    shelf.back_up(&dir, "").expect(0, &[]);
    let (before, other) = (dir.contents(), shelf.0.path().join("other"));
    let both = format!("restore {} {}", shelf.file().display(), other.display());
    dir.run(&both).expect(2, &["is not empty"]);
    assert!(OsDisk::existing(other.join("state")).list().unwrap().is_empty());
    let _lock = dir.disks.state.lock().unwrap();
    dir.run(&both).expect(2, &["is in use"]);
    assert_eq!(dir.contents(), before);
}

#[test]
fn any_flipped_bit_or_lost_end_is_noticed() {
    let (dir, shelf) = (DataDir::filled(), Shelf::new());
    shelf.back_up(&dir, "").expect(0, &[]);
    run("restore", &shelf.file()).expect(0, &["is sound"]);
    let (good, disk) = (fs::read(shelf.file()).unwrap(), OsDisk::existing(&shelf.0));
    let is_refused = || Backup::read(&disk, "backup", options(false).hasher, Until::End).is_err();
    for offset in 0..good.len() {
        fs::write(shelf.file(), &good[..offset]).unwrap();
        assert!(is_refused(), "cut at {offset}");
        fs::write(shelf.file(), &good).unwrap();
        flip(&shelf.file(), offset as u64);
        assert!(is_refused(), "flipped at {offset}");
    }
    run("restore", &shelf.file()).expect(2, &["cannot use the backup", "damaged"]);
}

#[test]
fn backups_are_exact_beside_purging_and_recycling() {
    let ((dir, mut writer), shelf) = (DataDir::new(), Shelf::new());
    writer.fill_through(5);
    let (disk, is_done) = (OsDisk::existing(&shelf.0), AtomicBool::new(false));
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut latest = Zxid::ZERO;
            while !is_done.load(Relaxed) {
                let copied = back_up(&dir.disks, Zxid::ZERO, 0, (&disk, "backup")).unwrap();
                let read = Backup::read(&disk, "backup", options(false).hasher, Until::End);
                assert_holds(&read.unwrap().state, copied.last.counter());
                assert!(std::mem::replace(&mut latest, copied.last) <= copied.last);
            }
        });
        for counter in (50..3000).step_by(25).take_while(|_| !reader.is_finished()) {
            writer.fill_through(counter);
            writer.snapshot();
            writer.run(LogJob::Release(zxid(counter - 50)));
        }
        is_done.store(true, Relaxed);
    });
}

#[test]
fn after_a_power_cut_a_server_has_all_of_a_restore_or_no_part_of_it() {
    let source = MemDisk::new("source");
    let sources = Disks { state: source.clone(), log: source };
    Writer::new(&sources).fill_through(10);
    let shelf = MemDisk::new("shelf");
    back_up(&sources, zxid(10), 0, (&shelf, "backup")).unwrap();
    let backup = Backup::read(&shelf, "backup", options(false).hasher, Until::End).unwrap();
    let state = backup.state.into_origin();

    for (is_member, survivors) in [false, true].into_iter().flat_map(|m| [0, 1, 2].map(|s| (m, s)))
    {
        for step in 0.. {
            let disk = MemDisk::new("data");
            let disks = Disks { state: disk.clone(), log: disk.clone() };
            disk.halt_after(step);
            let is_done = restore(&disks, &state, 500, options(false).log).is_ok();
            let mut turns = [0, 1].into_iter().cycle();
            disk.crash(&mut || turns.next() < Some(survivors));
            let started = recover(&disks, &options(is_member)).ok();
            match started.filter(|opened| opened.recovered.promise.standing != Standing::Damaged) {
                Some(opened) if opened.recovered.promise.epoch == 500 => {
                    assert_holds(&opened.state, 10);
                }
                untouched => {
                    assert!(!is_done && untouched.is_none_or(|o| o.state.zxid() == Zxid::ZERO));
                }
            }
            if is_done {
                assert!(step > 10);
                break;
            }
        }
    }
}
