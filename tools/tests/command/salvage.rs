//! `wal salvage`, judged by what a server recovers afterwards.

use std::fs;

use zabra::proto::Zxid;
use zabra::replica::storage::{Audit, Disks, Opened, Salvage, StorageError, recover};
use zabra::state::TxnBody;
use zabra::zab::Standing;
use zabra_wal::{Disk, MemDisk};

use crate::support::{DataDir, Writer, create, flip, options, place_of, zxid};

#[track_caller]
fn assert_holds(opened: &Opened<impl Disk>, last: u32) {
    let Opened { state, recovered, .. } = opened;
    assert_eq!((state.zxid(), state.tree().node_count()), (zxid(last), last as usize + 4));
    assert!(recovered.unapplied.is_empty() && recovered.promise.epoch > 1);
    assert_eq!(recovered.promise.standing, Standing::Sound);
}

#[track_caller]
fn assert_salvages_through(dir: &DataDir, last: u32) {
    dir.run("wal salvage --yes").expect(0, &[&format!("everything through {}", zxid(last))]);
    dir.run("wal verify").expect(0, &[]);
    assert_holds(&dir.start(false).unwrap(), last);
}

#[test]
fn without_consent_it_only_says_what_would_be_lost() {
    let dir = DataDir::filled();
    let place = dir.damage_record(25);
    let before = dir.contents();
    let report = [
        &place,
        "through 0x100000018 (2020-01-01T00:00:24.000Z): 28 nodes",
        "everything after 0x100000018, up to at least 0x100000028",
        "15 of those transactions can still be read, from 0x10000001a",
    ];
    dir.run("wal salvage").expect(1, &report);
    assert_eq!(dir.contents(), before);
}

#[test]
fn it_keeps_the_sound_prefix_and_every_old_file() {
    let dir = DataDir::filled();
    dir.damage_record(25);
    assert!(dir.start(false).is_err());
    let before = dir.contents();
    assert_salvages_through(&dir, 24);
    let after = dir.contents();
    assert!(before.values().all(|old| after.values().any(|kept| kept == old)));
}

#[test]
fn a_sound_directory_and_a_running_server_are_left_alone() {
    let dir = DataDir::filled();
    let before = dir.contents();
    dir.run("wal salvage --yes").expect(0, &["nothing to salvage"]);
    assert_eq!(dir.contents(), before);

    let dir = DataDir::filled();
    dir.damage_record(25);
    let (before, _lock) = (dir.contents(), dir.disks.log.lock().unwrap());
    dir.run("wal salvage --yes").expect(2, &["stop the server"]);
    assert_eq!(dir.contents(), before);
}

#[test]
fn damage_that_destroys_no_needed_record_loses_nothing() {
    let harms: [fn(&DataDir); 6] = [
        |dir| drop(dir.damage_record(9)),
        |dir| flip(&dir.segment_of(25), 30),
        |dir| flip(&dir.segment_of(25), 100),
        |dir| flip(&dir.snapshot_at(10), 40),
        |dir| dir.disks.log.remove("wal.manifest").unwrap(),
        |dir| dir.disks.state.remove("epoch").unwrap(),
    ];
    for harm in harms {
        let dir = DataDir::filled();
        harm(&dir);
        assert_salvages_through(&dir, 40);
    }
}

#[test]
fn a_short_segment_or_a_lost_log_ends_the_history() {
    let dir = DataDir::filled();
    let (file, offset) = place_of(&dir.disks.log, zxid(25));
    let file = fs::File::options().write(true).open(dir.disks.log.path(&file)).unwrap();
    file.set_len(offset + 45).unwrap();
    assert_salvages_through(&dir, 24);

    let dir = DataDir::filled();
    dir.disks.log.list().unwrap().iter().for_each(|name| dir.disks.log.remove(name).unwrap());
    assert_salvages_through(&dir, 10);
}

#[test]
fn a_batch_that_does_not_fit_the_tree_is_dropped_whole() {
    let (dir, mut writer) = DataDir::new();
    writer.fill_through(3);
    writer.log_only(zxid(4), &["/new", "/n1"].map(|path| TxnBody::Change(create(path, None))));
    assert_salvages_through(&dir, 3);
}

#[test]
fn truncated_history_stays_dead_and_the_epoch_passes_any_in_the_log() {
    let (dir, mut writer) = DataDir::new();
    writer.fill_through(8);
    writer.truncate_after(zxid(5));
    writer.log_only(Zxid::new(7, 0), &[TxnBody::NewLeader { config: b"" }]);
    writer.log_only(Zxid::new(9, 0), &[TxnBody::NewLeader { config: b"" }]);
    let (file, offset) = place_of(&dir.disks.log, Zxid::new(7, 0));
    flip(&dir.disks.log.path(&file), offset);
    dir.disks.state.remove("epoch").unwrap();
    dir.run("wal salvage").expect(1, &[" 1 of those transactions"]);
    assert_salvages_through(&dir, 5);
    assert_eq!(dir.start(false).unwrap().recovered.promise.epoch, 10);
}

#[test]
fn the_log_that_an_ensemble_member_set_aside_is_used() {
    let dir = DataDir::filled();
    dir.damage_record(25);
    assert_eq!(dir.start(true).unwrap().recovered.promise.standing, Standing::Damaged);
    dir.run("wal verify").expect(1, &["no peer has repaired it"]);
    assert_salvages_through(&dir, 24);
}

fn salvage(disks: &Disks<MemDisk>) -> Result<(), StorageError> {
    let options = options(false);
    let audit = Audit::take(disks, options.hasher)?;
    Salvage::plan(disks, &audit, options.hasher)?.carry_out(disks, options.log)
}

#[test]
fn a_power_cut_at_any_step_loses_no_more() {
    for (is_member, survivors) in [false, true].into_iter().flat_map(|m| [0, 1, 2].map(|s| (m, s)))
    {
        for step in 0.. {
            // One disk for both directories puts all of the steps in one order.
            let disk = MemDisk::new("data");
            let disks = Disks { state: disk.clone(), log: disk.clone() };
            Writer::new(&disks).fill_through(30);
            let (file, offset) = place_of(&disk, zxid(25));
            disk.flip_bit(&file, offset + 50, 0);
            assert_eq!(recover(&disks, &options(is_member)).is_ok(), is_member);

            disk.halt_after(step);
            let is_done = salvage(&disks).is_ok();
            // None, every other one, or all of the unflushed changes survive.
            let mut turns = [0, 1].into_iter().cycle();
            disk.crash(&mut || turns.next() < Some(survivors));
            let started = recover(&disks, &options(is_member)).ok();
            match started.filter(|opened| opened.recovered.promise.standing == Standing::Sound) {
                Some(opened) => assert_holds(&opened, 24),
                None => {
                    assert!(!is_done);
                    salvage(&disks).unwrap();
                    assert_holds(&recover(&disks, &options(false)).unwrap(), 24);
                }
            }
            if is_done {
                assert!(step > 10);
                break;
            }
        }
    }
}
