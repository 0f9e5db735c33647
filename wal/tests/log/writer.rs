//! What the writer promises while it runs.

use zabra_wal::{Disk, Error, Log, MAX_PAYLOAD_BYTES, MemDisk, Options, Reader};

use crate::support::*;

#[test]
fn refused_arguments_change_nothing() {
    let (disk, mut log) = sealed_log([2, 4, 6, 8, 10]);
    log.release_through(6);
    let operations = disk.operations();
    assert!(matches!(log.append(10, b""), Err(Error::KeyOrder { key: 10, last: 10 })));
    let huge = vec![0; MAX_PAYLOAD_BYTES + 1];
    assert!(matches!(log.append(11, &huge), Err(Error::TooLarge { .. })));
    assert!(matches!(log.truncate_after(4), Err(Error::BeforeStart { follows: 6, .. })));
    assert!(matches!(log.truncate_after(9), Err(Error::NotABoundary { floor: 8, .. })));
    assert!(matches!(log.truncate_after(11), Err(Error::NotABoundary { floor: 10, .. })));
    assert_eq!(disk.operations(), operations);
    append(&mut log, [11]);
}

#[test]
fn a_failed_flush_is_never_retried() {
    let (disk, mut log) = sealed_log([1]);
    append(&mut log, [2]);
    disk.fail_flush_after(0);
    let message = log.sync().unwrap_err().to_string();
    assert!(message.contains(&log.segments()[0].name()), "{message}");
    let operations = disk.operations();
    for result in
        [log.sync(), log.seal(), log.append(3, b""), log.truncate_after(1), log.restart_after(0)]
    {
        assert!(matches!(result, Err(Error::Failed { cause }) if cause == message));
    }
    log.housekeeper().run().unwrap();
    assert_eq!(disk.operations(), operations);
}

#[test]
fn flush_counts() {
    let (disk, mut log) = sealed_log([]);
    log.housekeeper().run().unwrap();
    let mut flushes_of = |act: &dyn Fn(&mut Log<MemDisk>)| {
        let before = disk.flushes();
        act(&mut log);
        disk.flushes() - before
    };
    assert_eq!(flushes_of(&|log| append(log, 1..=3)), 0);
    assert_eq!(flushes_of(&|log| log.sync().unwrap()), 1);
    assert_eq!(flushes_of(&|log| log.sync().unwrap()), 0);
    assert_eq!(flushes_of(&|log| log.seal().unwrap()), 1);
    assert_eq!(flushes_of(&|log| log.seal().unwrap()), 0);
    assert_eq!(flushes_of(&|log| append(log, [4])), 1, "a switch of segment");
    assert_eq!(flushes_of(&|log| log.release_through(3)), 0);
}

#[test]
fn a_full_disk_stops_the_log_and_loses_nothing() {
    let (disk, mut log) = sealed_log(1..=2);
    disk.set_full(true);
    assert!(matches!(log.housekeeper().run(), Err(Error::Disk(error)) if error.is_full()));
    append(&mut log, [3]);
    log.sync().unwrap();
    assert!(matches!(log.append(4, &payload(4)), Err(Error::Disk(error)) if error.is_full()));
    let mut opened = open(&disk);
    assert_eq!(opened.keys, [1, 2, 3]);
    disk.set_full(false);
    append(&mut opened.log, [4]);
}

#[test]
fn segments_grow_and_are_then_recycled() {
    let options = Options { max_segment_bytes: 8192, max_spare_bytes: 16384, ..OPTIONS };
    let disk = MemDisk::new("data");
    let mut log = Log::create(disk.clone(), options, 0).unwrap();
    let run = |log: &mut Log<MemDisk>| {
        log.housekeeper().run().unwrap();
        assert!(!log.wants_housekeeping());
    };
    for key in 1..=100 {
        append(&mut log, [key]);
        run(&mut log);
    }
    let sizes: Vec<u64> = log.segments().iter().map(|segment| segment.bytes).collect();
    assert_eq!(sizes[..4], [2048, 4096, 8192, 8192]);

    log.release_through(100);
    assert!(log.wants_housekeeping());
    run(&mut log);
    let on_disk: usize = disk.list().unwrap().iter().map(|name| read(&disk, name).len()).sum();
    assert_eq!(log.bytes_on_disk(), 4 * 8192, "the newest, the next and two spares");
    assert_eq!(on_disk, 4 * 8192 + 96);

    // No file can be made on a full disk, so these segments must all be recycled ones.
    disk.set_full(true);
    append(&mut log, 101..=145);
}

#[test]
fn records_may_be_empty_or_larger_than_a_segment() {
    let (disk, mut log) = sealed_log([]);
    let payloads = [vec![], vec![1; 700_000], vec![2; 30], vec![3; 2048]];
    for (key, payload) in (1..).zip(&payloads) {
        log.housekeeper().run().unwrap();
        log.append(key, payload).unwrap();
    }
    log.sync().unwrap();
    power_cut(&disk);
    let mut reader = Reader::open(disk).unwrap();
    for payload in payloads {
        assert_eq!(reader.next().unwrap().unwrap().record.payload, payload);
    }
}

#[test]
fn an_error_from_the_visitor_ends_recovery() {
    let (disk, _) = sealed_log(1..=3);
    let operations = disk.operations();
    let opened = Log::open(disk.clone(), OPTIONS, 0, |record| match record.key {
        1 => Ok(()),
        key => anyhow::bail!("bad record {key}"),
    });
    assert_eq!(opened.err().unwrap().to_string(), "bad record 2");
    assert_eq!(disk.operations(), operations);
}

/// A change to these bytes needs a new format version.
#[test]
fn reads_and_writes_format_1() {
    let (disk, mut log) = sealed_log(1..=5);
    log.truncate_after(4).unwrap();
    append(&mut log, [9]);
    log.seal().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");
    let fixture = zabra_wal::OsDisk::existing(fixture);
    assert_eq!(disk.list().unwrap(), fixture.list().unwrap());
    for name in disk.list().unwrap() {
        assert!(read(&disk, &name) == read(&fixture, &name), "{name} differs");
    }
    assert_eq!(drain(&mut Reader::open(fixture).unwrap()).unwrap(), [1, 2, 3, 4, 9]);
}

#[test]
fn filling_stops_at_a_segment_that_the_writer_has_taken() {
    let disk = MemDisk::new("data");
    let options = Options { min_segment_bytes: 256 << 10, max_segment_bytes: 512 << 10, ..OPTIONS };
    let mut log = Log::create(disk.clone(), options, 0).unwrap();
    let housekeeper = log.housekeeper();
    housekeeper.run().unwrap();
    assert!(housekeeper.fill_step().unwrap());
    append(&mut log, 1..=1_400);
    assert_eq!(log.segments().len(), 2);
    assert!(!housekeeper.fill_step().unwrap());

    housekeeper.run().unwrap();
    let steps = std::iter::from_fn(|| housekeeper.fill_step().unwrap().then_some(())).count();
    assert_eq!(steps, 2);
    log.seal().unwrap();
    drop(log);
    power_cut(&disk);
    assert_eq!(open(&disk).keys.len(), 1_400);
}
