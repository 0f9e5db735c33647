//! A reader beside a writer.

use zabra_wal::{Disk, Error, MemDisk, Reader};

use crate::support::*;

#[test]
fn opens_only_at_a_boundary() {
    assert!(matches!(Reader::open(MemDisk::new("data")), Err(Error::NoLog { .. })));
    let (disk, mut log) = sealed_log((1..=8).map(|index| 2 * index));
    log.release_through(7);
    log.housekeeper().run().unwrap();
    let after = |key| drain(&mut Reader::open_after(disk.clone(), key)?);
    assert!(matches!(after(4), Err(Error::BeforeStart { key: 4, follows: 6 })));
    assert_eq!(after(6).unwrap(), [8, 10, 12, 14, 16]);
    assert_eq!(after(12).unwrap(), [14, 16]);
    assert_eq!(after(16).unwrap(), []);
    for (key, below) in [(7, 6), (11, 10), (13, 12), (99, 16)] {
        assert!(matches!(after(key), Err(Error::NotABoundary { floor, .. }) if floor == below));
    }
}

#[test]
fn follows_appends_across_segments() {
    let (disk, mut log) = sealed_log([]);
    let mut reader = Reader::open(disk).unwrap();
    for key in 1..=10 {
        assert_eq!(reader.next().unwrap(), None);
        append(&mut log, [key]);
        let entry = reader.next().unwrap().unwrap();
        assert_eq!((entry.record.key, entry.record.previous), (key, key - 1));
        assert_eq!(entry.file, log.segments().last().unwrap().name());
        assert_eq!(entry.offset, 128 + (key - 1) % 3 * 512);
    }
    assert_eq!(reader.segments(), log.segments());
}

#[test]
fn waits_for_a_record_that_is_being_written() {
    let (disk, mut log) = sealed_log([1]);
    append(&mut log, [2]);
    let (name, offset) = place(&disk, 2);
    disk.flip_bit(&name, offset + 100, 0);
    let mut reader = Reader::open(disk.clone()).unwrap();
    assert_eq!(drain(&mut reader).unwrap(), [1]);
    assert_eq!(reader.torn_tail().unwrap().offset, offset);
    disk.flip_bit(&name, offset + 100, 0);
    log.seal().unwrap();
    assert_eq!(drain(&mut reader).unwrap(), [2]);
    assert_eq!(reader.torn_tail(), None);
}

#[test]
fn notices_a_truncation() {
    let (disk, mut log) = sealed_log(1..=8);
    let mut behind = Reader::open_after(disk.clone(), 0).unwrap();
    let mut ahead = Reader::open_after(disk, 7).unwrap();
    assert_eq!(drain(&mut ahead).unwrap(), [8]);
    log.truncate_after(4).unwrap();
    append(&mut log, [20]);
    assert_eq!(drain(&mut behind).unwrap(), [1, 2, 3, 4, 20]);
    for _ in 0..2 {
        assert!(matches!(ahead.next(), Err(Error::NotABoundary { key: 8, floor: 4 })));
    }
}

#[test]
fn a_recycled_segment_is_not_damage() {
    let (disk, mut log) = sealed_log(1..=4);
    let mut whole = Reader::open(disk.clone()).unwrap();
    let mut single = Reader::open_segment(disk, &log.segments()[0].name()).unwrap();
    log.release_through(3);
    log.housekeeper().run().unwrap();
    append(&mut log, 5..=7);
    assert!(matches!(whole.next(), Err(Error::BeforeStart { key: 0, follows: 3 })));
    assert!(matches!(single.next(), Err(Error::Recycled { .. })));
}

#[test]
fn reads_one_segment_under_any_name() {
    let (disk, log) = sealed_log(1..=7);
    disk.rename(&log.segments()[1].name(), "copy").unwrap();
    let mut reader = Reader::open_segment(disk, "copy").unwrap();
    assert_eq!(reader.follows(), 3);
    assert_eq!(drain(&mut reader).unwrap(), [4, 5, 6]);
}
