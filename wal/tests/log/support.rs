//! Small logs of known shape.

use zabra_wal::{Disk, DiskFile, Error, Log, MemDisk, Options, Reader, Recovery};

pub const MANIFEST: &str = "wal.manifest";
/// Segments of 2 KiB, which hold three of [`payload`]'s records each.
pub const OPTIONS: Options =
    Options { salt: 7, min_segment_bytes: 2048, max_segment_bytes: 2048, max_spare_bytes: 8192 };

/// With its frame it takes 512 bytes.
pub fn payload(key: u64) -> Vec<u8> {
    vec![key as u8; 472]
}

pub fn append<D: Disk>(log: &mut Log<D>, keys: impl IntoIterator<Item = u64>) {
    for key in keys {
        log.append(key, &payload(key)).unwrap();
    }
}

pub fn sealed_log(keys: impl IntoIterator<Item = u64>) -> (MemDisk, Log<MemDisk>) {
    let disk = MemDisk::new("data");
    let mut log = Log::create(disk.clone(), OPTIONS, 0).unwrap();
    append(&mut log, keys);
    log.seal().unwrap();
    (disk, log)
}

pub struct Opened<D: Disk> {
    pub log: Log<D>,
    pub recovery: Recovery,
    pub keys: Vec<u64>,
}

pub fn try_open<D: Disk>(disk: &D, after: u64) -> Result<Option<Opened<D>>, Error> {
    let mut keys = Vec::new();
    let opened = Log::open(disk.clone(), OPTIONS, after, |record| {
        assert_eq!(record.payload, payload(record.key));
        keys.push(record.key);
        Ok::<(), Error>(())
    })?;
    Ok(opened.map(|(log, recovery)| Opened { log, recovery, keys }))
}

pub fn open<D: Disk>(disk: &D) -> Opened<D> {
    try_open(disk, 0).unwrap().expect("a log")
}

/// Cuts the power, losing all that was not flushed.
pub fn power_cut(disk: &MemDisk) {
    disk.crash(&mut || false);
}

pub fn drain<D: Disk>(reader: &mut Reader<D>) -> Result<Vec<u64>, Error> {
    let mut keys = Vec::new();
    while let Some(entry) = reader.next()? {
        keys.push(entry.record.key);
    }
    Ok(keys)
}

/// The file and offset of a record.
pub fn place<D: Disk>(disk: &D, key: u64) -> (String, u64) {
    let mut reader = Reader::open(disk.clone()).unwrap();
    loop {
        let entry = reader.next().unwrap().expect("the record");
        if entry.record.key == key {
            return (entry.file.to_owned(), entry.offset);
        }
    }
}

pub fn read(disk: &impl Disk, name: &str) -> Vec<u8> {
    disk.read_file(name, usize::MAX).unwrap().unwrap()
}

pub fn overwrite(disk: &impl Disk, name: &str, offset: u64, bytes: &[u8]) {
    let file = disk.open_writable(name).unwrap();
    file.write_at(offset, bytes).unwrap();
    file.sync().unwrap();
}
