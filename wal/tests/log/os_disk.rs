//! The log on real files.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use zabra_wal::{DirectWriter, Disk, DiskFile, Flushing, Log, Options, OsDisk, Reader};

use crate::support::*;

fn new_disk(flushing: Flushing) -> (tempfile::TempDir, OsDisk) {
    let root = tempfile::tempdir().unwrap();
    let disk = OsDisk::new(root.path().join("a/b"), flushing).unwrap();
    (root, disk)
}

#[test]
fn survives_reopening_in_private_files() {
    let (_root, disk) = new_disk(Flushing::Durable);
    let mut log = Log::create(disk.clone(), OPTIONS, 0).unwrap();
    append(&mut log, 1..=8);
    log.truncate_after(5).unwrap();
    log.release_through(3);
    log.housekeeper().run().unwrap();
    append(&mut log, 10..=13);
    log.sync().unwrap();
    drop(log);
    assert_eq!(open(&disk).keys, [4, 5, 10, 11, 12, 13]);
    for name in disk.list().unwrap().iter().map(String::as_str).chain([".", ".."]) {
        assert_eq!(fs::metadata(disk.path(name)).unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn pages_unmapped_before_their_flush_are_kept() {
    let (_root, disk) = new_disk(Flushing::Durable);
    let mut log = Log::create(disk.clone(), Options::new(1), 0).unwrap();
    let payload: Vec<u8> = (0..3_500_000u32).map(|index| (index % 251) as u8).collect();
    log.append(1, &payload).unwrap();
    log.sync().unwrap();
    assert!(Reader::open(disk).unwrap().next().unwrap().unwrap().record.payload == payload);
}

#[test]
fn a_segment_shortened_in_use_is_named() {
    for before_the_append in [true, false] {
        let (_root, disk) = new_disk(Flushing::Durable);
        let mut log = Log::create(disk.clone(), OPTIONS, 0).unwrap();
        let name = log.segments()[0].name();
        if !before_the_append {
            append(&mut log, [1]);
        }
        fs::File::create(disk.path(&name)).unwrap();
        let result = if before_the_append { log.append(1, b"") } else { log.sync() };
        let message = result.unwrap_err().to_string();
        assert!(message.contains(&name) && message.contains("shortened"), "{message}");
    }
}

#[test]
fn the_directory_has_one_owner() {
    let (_root, disk) = new_disk(Flushing::Skipped);
    let lock = disk.lock().unwrap();
    assert_eq!(disk.lock().unwrap_err().cause.kind(), ErrorKind::WouldBlock);
    drop(lock);
    disk.lock().unwrap();
}

#[test]
fn plain_files() {
    let (_root, disk) = new_disk(Flushing::Durable);
    assert_eq!(disk.read_file("epoch", 8).unwrap(), None);
    disk.replace_file("epoch", b"123").unwrap();
    assert_eq!(disk.read_file("epoch", 2).unwrap().unwrap(), b"12");
    write!(disk.create("epoch").unwrap().cursor(), "{}", disk.list().unwrap().len()).unwrap();
    let mut text = String::new();
    disk.open("epoch").unwrap().cursor().read_to_string(&mut text).unwrap();
    assert_eq!(text, "1");
    let message = disk.remove("absent").unwrap_err().to_string();
    assert!(message.starts_with(&format!("cannot remove {:?}: ", disk.path("absent"))));
}

#[test]
fn writer_housekeeper_and_reader_run_at_once() {
    const RECORDS: u64 = 3000;
    let (_root, disk) = new_disk(Flushing::Skipped);
    let options = Options { max_segment_bytes: 16384, max_spare_bytes: 65536, ..OPTIONS };
    let mut log = Log::create(disk.clone(), options, 0).unwrap();
    let housekeeper = log.housekeeper();
    let mut reader = Reader::open(disk.clone()).unwrap();
    let read_through = &AtomicU64::new(0);
    thread::scope(|scope| {
        let (wake, woken) = std::sync::mpsc::channel();
        scope.spawn(move || {
            for () in woken {
                housekeeper.run().unwrap();
                housekeeper.fill_step().unwrap();
            }
        });
        let writer = scope.spawn(move || {
            for key in 1..=RECORDS {
                if key % 100 == 0 {
                    log.truncate_after(key - 2).unwrap();
                    append(&mut log, [key - 1]);
                }
                append(&mut log, [key]);
                log.sync().unwrap();
                log.release_through(read_through.load(SeqCst).min(key - 1));
                if log.wants_housekeeping() {
                    wake.send(()).unwrap();
                }
                thread::yield_now();
            }
        });
        while reader.last_key() < RECORDS {
            let finished = writer.is_finished();
            let last = reader.last_key();
            match reader.next() {
                Ok(Some(entry)) => {
                    assert_eq!(entry.record.payload, payload(last + 1));
                    read_through.store(last, SeqCst);
                }
                // Its last record has been cut off and is about to come back.
                Err(zabra_wal::Error::NotABoundary { key, .. }) if key % 100 == 99 && !finished => {
                }
                Ok(None) => assert!(!finished),
                Err(error) => panic!("{error}"),
            }
        }
    });
    assert_eq!(open(&disk).recovery.last_key, RECORDS);
}

#[test]
fn records_of_every_size_read_back_while_the_log_is_written_and_after() {
    let (_root, disk) = new_disk(Flushing::Durable);
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let payload_of = |key: u64, len: usize| -> Vec<u8> {
        (key as usize..).take(len).map(|n| (n % 251) as u8).collect()
    };
    let mut log = Log::create(disk.clone(), Options::new(1), 0).unwrap();
    let mut lengths = Vec::new();
    for round in 0..12 {
        let mut reader = Reader::open(disk.clone()).unwrap();
        while reader.next().unwrap().is_some() {}
        for _ in 0..20 {
            let longest = [100, 8_000, 70_000, 700_000][random.random_range(0..4)];
            lengths.push(random.random_range(0..longest));
            let payload = payload_of(lengths.len() as u64, lengths[lengths.len() - 1]);
            log.append(lengths.len() as u64, &payload).unwrap();
            log.sync().unwrap();
            assert!(reader.next().unwrap().unwrap().record.payload == payload);
        }
        lengths.truncate(lengths.len() - round % 3);
        log.truncate_after(lengths.len() as u64).unwrap();
        log.housekeeper().run().unwrap();
        drop(log);
        let mut count = 0;
        let opened = Log::open(disk.clone(), Options::new(1), 0, |record| {
            assert!(record.payload == payload_of(record.key, lengths[count]));
            count += 1;
            Ok::<(), zabra_wal::Error>(())
        });
        log = opened.unwrap().unwrap().0;
        assert_eq!(count, lengths.len());
    }
}

#[test]
fn a_direct_writer_leaves_exactly_what_it_was_given() {
    let (_root, disk) = new_disk(Flushing::Durable);
    let mut random = ChaCha8Rng::seed_from_u64(0);
    for len in [0, 1, 4096, 512 << 10, (512 << 10) + 1, 1_300_000] {
        let bytes: Vec<u8> = (0..len).map(|_| random.random()).collect();
        let mut writer = DirectWriter::new(disk.create("file").unwrap());
        bytes.chunks(100_003).for_each(|piece| writer.append(piece).unwrap());
        assert_eq!(writer.finish().unwrap(), len);
        assert!(fs::read(disk.path("file")).unwrap() == bytes, "{len} bytes");
    }
}

#[test]
fn a_write_that_cannot_be_direct_goes_through_the_cache() {
    let (_root, disk) = new_disk(Flushing::Durable);
    disk.create("file").unwrap().write_uncached_at(1, b"odd").unwrap();
    assert_eq!(fs::read(disk.path("file")).unwrap(), b"\0odd");
}

#[test]
fn a_removed_file_shrinks_in_steps_unless_somebody_still_has_it() {
    let bytes = vec![7; 3 << 20];
    let steps_to_reclaim = |keep: &dyn Fn(&OsDisk) -> Option<fs::File>| {
        let (_root, mut disk) = new_disk(Flushing::Skipped);
        let reclaimer = disk.reclaim_gradually();
        disk.replace_file("old", &bytes).unwrap();
        let (kept, link) = (keep(&disk), disk.path("link"));
        disk.remove("old").unwrap();
        assert!(!disk.path("old").exists());
        drop(disk);
        let mut steps = 0;
        reclaimer.run(|| steps += 1).unwrap();
        if let Some(file) = kept.or(fs::File::open(link).ok()) {
            assert_eq!(file.metadata().unwrap().len(), bytes.len() as u64);
        }
        steps
    };
    assert_eq!(steps_to_reclaim(&|_| None), 3);
    assert_eq!(steps_to_reclaim(&|disk| Some(fs::File::open(disk.path("old")).unwrap())), 0);
    let link = |disk: &OsDisk| {
        fs::hard_link(disk.path("old"), disk.path("link")).unwrap();
        None
    };
    assert_eq!(steps_to_reclaim(&link), 0);
}
