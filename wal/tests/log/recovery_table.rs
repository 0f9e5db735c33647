//! One test for each row of the recovery table in `docs/log-format.md`, in its order.

use xxhash_rust::xxh3::xxh3_64;
use zabra_wal::{Damage, DamageKind, Disk, Error, Log, MemDisk, Reader, Recovery, TornTail};

use crate::support::*;

/// Recovery and a reader both report this damage, and nothing on the disk changes.
#[track_caller]
fn assert_damage(disk: &MemDisk, name: &str, offset: u64, kind: DamageKind) {
    let expected = Damage { path: disk.path(name), offset, kind };
    let operations = disk.operations();
    let read = Reader::open(disk.clone()).and_then(|mut reader| drain(&mut reader));
    for error in [try_open(disk, 0).err(), read.err()] {
        match error {
            Some(Error::Damage(damage)) => assert_eq!(damage, expected),
            other => panic!("expected {expected:?}, got {other:?}"),
        }
    }
    assert_eq!(disk.operations(), operations);
}

/// Runs `act` halted after 0, 1, 2... disk operations, until it completes, and has `check` judge
/// the disk each time, with and without what was unflushed.
fn interrupt(
    build: impl Fn() -> (MemDisk, Log<MemDisk>),
    act: impl Fn(&MemDisk, &mut Log<MemDisk>) -> Result<(), Error>,
    check: impl Fn(&MemDisk, bool),
) {
    for keep in [false, true] {
        for operations in 0.. {
            let (disk, mut log) = build();
            disk.halt_after(operations);
            let completed = act(&disk, &mut log).is_ok();
            disk.crash(&mut || keep);
            check(&disk, completed);
            if completed {
                break;
            }
        }
    }
}

#[test]
fn no_log() {
    for operations in 0.. {
        let disk = MemDisk::new("data");
        disk.replace_file("epoch", b"1").unwrap();
        disk.halt_after(operations);
        let created = Log::create(disk.clone(), OPTIONS, 9).is_ok();
        disk.crash(&mut || true);
        match try_open(&disk, 0).unwrap() {
            None => assert!(!created),
            Some(opened) => assert_eq!((opened.recovery.follows, opened.keys), (9, vec![])),
        }
        assert_eq!(read(&disk, "epoch"), b"1");
        if created {
            break;
        }
    }
}

#[test]
fn clean_end() {
    let (disk, _) = sealed_log(1..=7);
    power_cut(&disk);
    let names = disk.list().unwrap();
    let opened = try_open(&disk, 4).unwrap().unwrap();
    assert_eq!(opened.recovery, Recovery { follows: 0, last_key: 7, torn_tail: None });
    assert_eq!(opened.keys, [5, 6, 7]);
    assert_eq!(disk.list().unwrap(), names);
}

#[test]
fn whole_records_that_may_be_only_in_the_cache() {
    let (disk, mut log) = sealed_log([1]);
    append(&mut log, [2, 3]);
    disk.fail_flush_after(0);
    log.sync().unwrap_err();
    disk.kill();
    assert_eq!(open(&disk).keys, [1, 2, 3]);
    power_cut(&disk);
    assert_eq!(open(&disk).keys, [1, 2, 3]);

    let (name, offset) = place(&disk, 3);
    disk.flip_bit(&name, offset, 0);
    assert_damage(&disk, &name, offset, DamageKind::Checksum);
}

#[test]
fn torn_last_record() {
    let (disk, mut log) = sealed_log([1]);
    append(&mut log, [2]);
    let (name, offset) = place(&disk, 2);
    let mut sectors = [true, false].into_iter();
    disk.crash(&mut || sectors.next().unwrap());
    let opened = open(&disk);
    assert_eq!(opened.keys, [1]);
    assert_eq!(opened.recovery.torn_tail, Some(TornTail { path: disk.path(&name), offset }));
    assert_eq!(open(&disk).recovery.torn_tail, None);
}

#[test]
fn whole_record_after_a_hole_in_an_unflushed_batch() {
    let (disk, mut log) = sealed_log([1]);
    append(&mut log, [2, 3]);
    let mut sectors = [false, true, true].into_iter();
    disk.crash(&mut || sectors.next().unwrap());
    let mut opened = open(&disk);
    assert_eq!(opened.keys, [1]);
    assert!(opened.recovery.torn_tail.is_some());

    // In the same place, this record would end just where the abandoned record 3 begins.
    append(&mut opened.log, [2]);
    opened.log.sync().unwrap();
    power_cut(&disk);
    assert_eq!(open(&disk).keys, [1, 2]);
}

#[test]
fn frames_from_an_earlier_use_of_the_file() {
    let (disk, mut log) = sealed_log(1..=4);
    log.release_through(3);
    log.housekeeper().run().unwrap();
    log.restart_after(0).unwrap();
    let recycled = read(&disk, &log.segments()[0].name());
    assert!(recycled.windows(472).any(|bytes| bytes == payload(2)));
    append(&mut log, [1]);
    log.sync().unwrap();
    power_cut(&disk);
    let opened = open(&disk);
    assert_eq!((opened.keys, opened.recovery.torn_tail), (vec![1], None));
}

#[test]
fn frames_inside_a_payload() {
    // Another log's seal, placed at the very offset that it has there.
    let other = MemDisk::new("other");
    let mut log = Log::create(other.clone(), zabra_wal::Options { salt: 8, ..OPTIONS }, 0).unwrap();
    append(&mut log, [1, 2]);
    log.seal().unwrap();
    let image = read(&other, &log.segments()[0].name());

    let (disk, mut log) = sealed_log([]);
    log.append(1, &image[128 + 40..1500]).unwrap();
    let mut sectors = [false, true, true].into_iter();
    disk.crash(&mut || sectors.next().unwrap());
    let opened = open(&disk);
    assert_eq!((opened.keys, opened.recovery.torn_tail), (vec![], None));
}

#[test]
fn link_to_a_segment_without_a_start() {
    let (disk, mut log) = sealed_log(1..=3);
    log.housekeeper().run().unwrap();
    disk.fail_flush_after(0);
    log.append(4, &payload(4)).unwrap_err();
    disk.kill();
    let mut opened = open(&disk);
    assert_eq!(opened.log.segments().len(), 2);
    append(&mut opened.log, [4]);
    opened.log.sync().unwrap();
    power_cut(&disk);
    assert_eq!(open(&disk).keys, [1, 2, 3, 4]);
}

#[test]
fn interrupted_truncation() {
    interrupt(
        || sealed_log(1..=8),
        |_, log| log.truncate_after(2),
        |disk, completed| {
            let keys = open(disk).keys;
            assert!(keys == [1, 2] || (!completed && keys == Vec::from_iter(1..=8)), "{keys:?}");
        },
    );
}

#[test]
fn interrupted_replacement_or_release() {
    let old_or_empty = |disk: &MemDisk, completed: bool| {
        let Opened { recovery, keys, .. } = open(disk);
        let found = (recovery.follows, keys);
        assert!(found == (2, vec![]) || (!completed && found == (0, vec![1, 2, 3, 4])));
    };
    let build = || sealed_log(1..=4);
    interrupt(build, |_, log| log.restart_after(2), old_or_empty);
    interrupt(build, |disk, _| Log::create(disk.clone(), OPTIONS, 2).map(drop), old_or_empty);
    interrupt(
        build,
        |_, log| {
            log.release_through(3);
            log.housekeeper().run()
        },
        |disk, completed| {
            let keys = open(disk).keys;
            assert!(keys == [4] || (!completed && keys == [1, 2, 3, 4]), "{keys:?}");
        },
    );
}

#[test]
fn bad_frame_below_a_later_durable_mark() {
    for sealed in [false, true] {
        let (disk, mut log) = sealed_log([1]);
        append(&mut log, [2]);
        log.sync().unwrap();
        if sealed {
            log.seal().unwrap();
        } else {
            append(&mut log, [3]);
        }
        let (name, offset) = place(&disk, 2);
        for byte in 0..512 {
            disk.flip_bit(&name, offset + byte, byte as u8 % 8);
            assert_damage(&disk, &name, offset, DamageKind::Checksum);
            disk.flip_bit(&name, offset + byte, byte as u8 % 8);
        }
        overwrite(&disk, &name, 96, &[0; 416]);
        assert_damage(&disk, &name, 96, DamageKind::Checksum);
    }
}

#[test]
fn bad_frame_in_a_closed_segment() {
    let (disk, _) = sealed_log(1..=7);
    let (name, record) = place(&disk, 6);
    let (start, link) = (96, record + 512);
    for offset in [start, record, link] {
        disk.flip_bit(&name, offset + 9, 1);
        assert_damage(&disk, &name, offset, DamageKind::Checksum);
        disk.flip_bit(&name, offset + 9, 1);
    }
    disk.flip_bit(&name, record, 1);
    assert_eq!(try_open(&disk, 6).unwrap().unwrap().keys, [7], "earlier records are not read");
}

#[test]
fn bad_header() {
    let (disk, _) = sealed_log(1..=7);
    for name in disk.list().unwrap() {
        for byte in 0..96 {
            disk.flip_bit(&name, byte, 1);
            assert_damage(&disk, &name, 0, DamageKind::Header);
            disk.flip_bit(&name, byte, 1);
        }
    }
}

#[test]
fn missing_segment() {
    for (count, index) in [(7, 0), (7, 1), (7, 2), (1, 0)] {
        let (disk, log) = sealed_log(1..=count);
        let name = log.segments()[index].name();
        disk.remove(&name).unwrap();
        assert_damage(&disk, &name, 0, DamageKind::Missing);
        assert!(matches!(try_open(&disk, count), Err(Error::Damage(_))));
    }
}

#[test]
fn missing_manifest() {
    let (disk, _) = sealed_log([1]);
    disk.remove(MANIFEST).unwrap();
    assert_damage(&disk, MANIFEST, 0, DamageKind::Missing);
}

#[test]
fn segment_of_the_wrong_length() {
    for index in 0..3 {
        let (disk, log) = sealed_log(1..=7);
        let name = log.segments()[index].name();
        disk.shorten(&name, 1024);
        assert_damage(&disk, &name, 1024, DamageKind::WrongLength { expected: 2048 });
        disk.shorten(&name, 0);
        assert_damage(&disk, &name, 0, DamageKind::Header);
    }
}

#[test]
fn segment_from_elsewhere() {
    let (disk, log) = sealed_log(1..=7);
    let [first, second, _] = log.segments() else { panic!("three segments") };
    overwrite(&disk, &second.name(), 0, &read(&disk, &first.name()));
    assert_damage(&disk, &second.name(), 0, DamageKind::Foreign);

    // A copy of this log that went another way.
    let (fork, _) = sealed_log([1, 2, 5, 6]);
    overwrite(&disk, &second.name(), 0, &read(&fork, &second.name()));
    assert_damage(&disk, &second.name(), 96, DamageKind::Discontinuity);
}

#[test]
fn unknown_version() {
    for index in 0..2 {
        let (disk, _) = sealed_log([1]);
        let name = disk.list().unwrap().remove(index);
        let mut body = read(&disk, &name)[..88].to_vec();
        body[8] = 2;
        body.extend(xxh3_64(&body).to_le_bytes());
        overwrite(&disk, &name, 0, &body);
        let error = try_open(&disk, 0).err();
        assert!(
            matches!(error, Some(Error::UnknownVersion { path, found: 2 }) if path == disk.path(&name))
        );
    }
}

#[test]
fn a_damaged_log_stays_damaged_until_a_new_one_replaces_it() {
    for count in [1, 7] {
        interrupt(
            || {
                let (disk, log) = sealed_log(1..=count);
                disk.remove(&log.segments().last().unwrap().name()).unwrap();
                disk.sync().unwrap();
                (disk, log)
            },
            |disk, _| Log::create(disk.clone(), OPTIONS, 20).map(drop),
            |disk, completed| match try_open(disk, 0) {
                Ok(opened) => assert_eq!(opened.unwrap().recovery.follows, 20),
                Err(error) => assert!(matches!(error, Error::Damage(_)) && !completed),
            },
        );
    }
}
