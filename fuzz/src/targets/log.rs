//! The log: a damaged directory is read or refused, and so is a sound log of senseless batches.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zabra::config::Config;
use zabra::proto::{SessionId, Zxid};
use zabra::replica::storage::{Audit, Salvage};
use zabra::zab::Batch;
use zabra_wal::{Disk, Error, Log, MemDisk, Reader, Record, Remains};

use super::clients::Clients;
use super::input::Input;
use super::server::{Exit, LOG_OPTIONS, Server, empty_disks, hasher, open, standalone_config};
use super::txns;

/// The layout, from `docs/log-format.md`.
const HEADER_BYTES: usize = 96;
const HEAD_BYTES: usize = 32;

/// The key, the key before and the checksum of each record that was ever appended.
type Written = BTreeSet<(u64, u64, u64)>;

pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    if input.flag() {
        replay_batches(input).ok();
    } else {
        read_damaged(input);
    }
}

/// Adds batches to the log of a server that has run once, and perhaps damage, and starts it again.
fn replay_batches(input: &mut Input<'_>) -> Result<(), Exit> {
    let (config, disks) = (standalone_config(), empty_disks());
    Server::start(config.clone(), disks.clone(), false)?.settle().expect("a first start");
    let (mut log, _) = Log::open(disks.log.clone(), LOG_OPTIONS, 0, |_| Ok::<_, Error>(()))?
        .expect("the server made a log");
    for _ in 0..input.below(8) {
        let bytes = txns::batch(input, Zxid(log.last_key()), 1, SessionId(9));
        let last = Batch::decode(bytes.clone().into()).map_or(!0, |batch| batch.last.0);
        log.append(if input.rarely() { input.near(last) } else { last }, &bytes)?;
    }
    log.seal()?;
    drop(log);
    for _ in 0..input.pick(&[0, 0, 1, 2]) {
        let disk = input.pick(&[&disks.log, &disks.log, &disks.state]);
        damage(input, disk);
    }
    if input.rarely() {
        // A member of an ensemble sets a damaged log aside.
        open(&Config { standalone: false, ..config.clone() }, &disks)?;
    }
    if input.flag() {
        let salvage = Salvage::plan(&disks, &Audit::take(&disks, hasher())?, hasher())?;
        salvage.carry_out(&disks, LOG_OPTIONS)?;
        let state = open(&config, &disks).expect("a server starts after a salvage").state;
        assert_eq!((state.zxid(), state.digest()), (salvage.kept.zxid(), salvage.kept.digest()));
    }
    Clients::default().play(&mut Server::start(config, disks, false)?, input)
}

fn read_damaged(input: &mut Input<'_>) {
    let disk = MemDisk::new("wal");
    let written = write(input, &disk).expect("the disk is sound");
    if input.flag() {
        disk.crash(&mut || input.flag());
    }
    let mut is_forged = false;
    for _ in 0..input.below(6) {
        is_forged |= damage(input, &disk);
    }
    let check = |record: Record<'_>| {
        let found = (record.key, record.previous, xxh3_64(record.payload));
        assert!(record.key > record.previous);
        assert!(is_forged || written.contains(&found), "{record:?} was never written");
    };
    let drain = |reader: Result<Reader<MemDisk>, Error>| {
        let mut reader = reader?;
        while let Some(entry) = reader.next()? {
            check(entry.record);
        }
        Ok::<_, Error>(reader.last_key())
    };
    let after = input.near(0);
    drain(Reader::open(disk.clone())).ok();
    drain(Reader::open_after(disk.clone(), after)).ok();
    for name in disk.list().unwrap() {
        drain(Reader::open_segment(disk.clone(), &name)).ok();
    }
    if let Ok(mut remains) = Remains::open(disk.clone(), "") {
        while let Ok(Some(entry)) = remains.next() {
            check(entry.record);
        }
    }

    let opened = Log::open(disk.clone(), LOG_OPTIONS, after, |record| {
        check(record);
        Ok::<_, Error>(())
    });
    let Ok(Some((mut log, _))) = opened else { return };
    let Some(key) = log.last_key().checked_add(1) else { return };
    let appended = log.append(key, &[1; 900]).and_then(|()| log.seal());
    if appended.and_then(|()| log.housekeeper().run()).is_ok() {
        drop(log);
        disk.crash(&mut || false);
        let reopened = Log::open(disk, LOG_OPTIONS, after, |_| Ok::<_, Error>(()));
        let last_key = reopened.map(|opened| opened.map(|(log, _)| log.last_key()));
        let is_kept = matches!(last_key, Ok(Some(last)) if last == key);
        assert!(is_kept || is_forged, "a log that opened has lost a new record: {last_key:?}");
    }
}

fn write(input: &mut Input<'_>, disk: &MemDisk) -> Result<Written, Error> {
    let mut log = Log::create(disk.clone(), LOG_OPTIONS, 0)?;
    let mut written = Written::new();
    for _ in 0..input.below(32) {
        let (follows, last) = (log.follows(), log.last_key());
        let held = follows + input.below((last - follows) as usize + 1) as u64;
        match input.below(12) {
            0..6 => {
                let payload = vec![written.len() as u8; input.below(256) * 5];
                log.append(last + 1, &payload)?;
                written.insert((last + 1, last, xxh3_64(&payload)));
            }
            6 => log.sync()?,
            7 => log.seal()?,
            8 => log.truncate_after(held)?,
            9 => log.restart_after(input.byte().into())?,
            10 => log.release_through(held),
            _ => log.housekeeper().run()?,
        }
    }
    Ok(written)
}

/// Returns whether checksums were made to fit.
fn damage(input: &mut Input<'_>, disk: &MemDisk) -> bool {
    let names = disk.list().unwrap();
    let Some(name) = names.get(input.below(names.len())) else { return false };
    let mut bytes = disk.read_file(name, usize::MAX).unwrap().expect("it is listed");
    let (kind, mut target) = (input.below(8), name.clone());
    match kind {
        0 => input.mangle(&mut bytes),
        1 => {
            let sector = input.below(bytes.len() / 512);
            bytes.chunks_mut(512).skip(sector).take(1).for_each(|sector| sector.fill(0));
        }
        2 => target = format!("wal-{:016x}.seg", input.near(2)),
        3 => target = names[input.below(names.len())].clone(),
        4 => {
            disk.remove(name).and_then(|()| disk.sync()).unwrap();
            return false;
        }
        5 => forge_header(input, &mut bytes),
        _ => forge_head(input, &mut bytes),
    }
    disk.replace_file(&target, &bytes).unwrap();
    kind >= 5
}

/// Changes one of the eight-byte words, as a whole or in one half.
fn alter_word(input: &mut Input<'_>, bytes: &mut [u8]) {
    let words = bytes.as_chunks_mut().0;
    let word = &mut words[input.below(words.len())];
    let (old, turn) = (u64::from_le_bytes(*word), input.pick(&[0, 32]));
    let kept = input.pick(&[0, !0 << 32]);
    let (old, new) = (old.rotate_left(turn), input.near(old.rotate_left(turn)));
    *word = (old & kept | new & !kept).rotate_right(turn).to_le_bytes();
}

fn forge_header(input: &mut Input<'_>, file: &mut [u8]) {
    let Some(header) = file.get_mut(..HEADER_BYTES) else { return };
    let (fields, checksum) = header.split_at_mut(HEADER_BYTES - 8);
    alter_word(input, &mut fields[..64]);
    checksum.copy_from_slice(&xxh3_64(fields).to_le_bytes());
}

/// Puts an altered copy of one head in the place of that or another, with its payload's checksum.
fn forge_head(input: &mut Input<'_>, file: &mut [u8]) {
    let Some(heads) = file.len().checked_sub(HEADER_BYTES + HEAD_BYTES) else { return };
    let offset = |index| HEADER_BYTES + index * HEAD_BYTES;
    let from = offset(input.below(heads / HEAD_BYTES + 1));
    let at = if input.flag() { offset(input.below(heads / HEAD_BYTES + 1)) } else { from };
    file.copy_within(from..from + HEAD_BYTES, at);
    let number = file[24..32].to_vec();
    let (head, rest) = file[at..].split_at_mut(HEAD_BYTES);
    alter_word(input, &mut head[8..]);
    let covered = [&number[..], &(at as u64).to_le_bytes(), &head[8..]].concat();
    let checksum = xxh3_64_with_seed(&covered, LOG_OPTIONS.salt);
    head[..8].copy_from_slice(&checksum.to_le_bytes());
    let length = u32::from_le_bytes(head.as_chunks().0[2]) as usize;
    if let Some(payload) = rest.get(8..8 + length) {
        let checksum = xxh3_64_with_seed(payload, checksum);
        rest[..8].copy_from_slice(&checksum.to_le_bytes());
    }
}
