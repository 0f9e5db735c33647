//! A server's storage without the server, and a way to run the command on it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use zabra::config::ServerId;
use zabra::proto::{Acl, Put, SessionId, Zxid};
use zabra::replica::storage::{
    Disks, FileJob, LOG_DIRECTORY, LogJob, Opened, RecoveryOptions, STATE_DIRECTORY, StorageError,
    recover,
};
use zabra::snapshot::Capture;
use zabra::state::{Change, Stamp, Txn, TxnBody, TxnHeader};
use zabra::tree::{Lifetime, PathHasher};
use zabra::zab::{Batch, LogOp, Promise, Standing};
use zabra_wal::{Disk, Flushing, Options, OsDisk, Reader};

pub const SESSION: SessionId = SessionId(0xff00_0001_0000_0001);
/// 2020-01-01T00:00:00Z. A batch is as many seconds later as its first zxid's counter.
const START_MS: i64 = 1_577_836_800_000;

pub fn zxid(counter: u32) -> Zxid {
    Zxid::new(1, counter)
}

pub fn options(can_repair: bool) -> RecoveryOptions {
    RecoveryOptions {
        hasher: PathHasher::new([1; 16]),
        log: Options { min_segment_bytes: 2048, max_segment_bytes: 2048, ..Options::new(7) },
        retained_snapshots: 3,
        fetch_bytes: 1024,
        can_repair,
        dynamic: None,
        is_new: false,
    }
}

pub fn create<'a>(path: &'a str, data: Option<&'a [u8]>) -> Change<'a> {
    create_as(path, data, Acl::OPEN, Lifetime::Persistent)
}

pub fn create_as<'a>(
    path: &'a str,
    data: Option<&'a [u8]>,
    acl: Acl<'a>,
    lifetime: Lifetime,
) -> Change<'a> {
    Change::Create { path: path.as_bytes(), data, acl, lifetime, reply_with_stat: false }
}

pub fn txn(body: TxnBody<'_>) -> Txn<'_> {
    Txn { header: TxnHeader { origin: ServerId(1), session: SESSION, xid: 5 }, body }
}

/// Writes as the leader of epoch 1 does.
pub struct Writer<D: Disk> {
    opened: Opened<D>,
    last: Zxid,
}

impl<D: Disk> Writer<D> {
    pub fn new(disks: &Disks<D>) -> Self {
        let mut writer =
            Self { opened: recover(disks, &options(false)).unwrap(), last: Zxid::ZERO };
        writer.run(LogJob::Op(LogOp::Promise(Promise { epoch: 1, standing: Standing::Sound })));
        writer.append(&[TxnBody::NewLeader { config: b"" }]);
        writer
    }

    pub fn run(&mut self, job: LogJob) {
        self.opened.log_writer.write(job).unwrap();
        self.opened.log_writer.seal().unwrap();
        if let Some(housekeeper) = self.opened.log_writer.housekeeping() {
            housekeeper.run().unwrap();
        }
    }

    /// Logs one batch, and applies it.
    pub fn append(&mut self, bodies: &[TxnBody<'_>]) {
        let first = if self.last == Zxid::ZERO { zxid(0) } else { self.last.next() };
        let batch = self.log_only(first, bodies);
        for (zxid, body) in batch.zxids().zip(bodies) {
            let stamp = Stamp { zxid, unix_ms: batch.unix_ms };
            self.opened.state.apply(stamp, &txn(*body), &mut (), None).unwrap();
        }
    }

    pub fn log_only(&mut self, first: Zxid, bodies: &[TxnBody<'_>]) -> Batch {
        let mut bytes = Vec::new();
        bytes.put_u64(self.last.0);
        bytes.put_u64(first.0);
        bytes.put_u32(bodies.len() as u32);
        bytes.put_u64(self.last.0);
        bytes.put_i64(START_MS + 1000 * i64::from(first.counter()));
        bodies.iter().for_each(|body| txn(*body).encode(&mut bytes));
        let batch = Batch::decode(bytes.into()).unwrap();
        self.last = batch.last;
        self.run(LogJob::Op(LogOp::Append(batch.clone())));
        batch
    }

    /// Creates `/nN` under the zxid with counter N, for each N up to `last`.
    pub fn fill_through(&mut self, last: u32) {
        for counter in self.last.counter() + 1..=last {
            self.append(&[TxnBody::Change(create(&format!("/n{counter}"), Some(b"value")))]);
        }
    }

    pub fn truncate_after(&mut self, zxid: Zxid) {
        self.last = zxid;
        self.run(LogJob::Op(LogOp::TruncateAfter(zxid)));
    }

    pub fn snapshot(&mut self) {
        let Opened { state, file_worker, .. } = &mut self.opened;
        let mut capture = Capture::begin(state);
        while let Some(slice) = capture.next_slice(state) {
            file_worker.run(FileJob::WriteSlice(slice));
        }
        file_worker.run(FileJob::Publish(capture.zxid()));
    }
}

/// The file and the offset of the record that ends at `zxid`.
pub fn place_of(log: &impl Disk, zxid: Zxid) -> (String, u64) {
    let mut reader = Reader::open(log.clone()).unwrap();
    loop {
        let entry = reader.next().unwrap().unwrap();
        if entry.record.key == zxid.0 {
            return (entry.file.to_owned(), entry.offset);
        }
    }
}

pub fn flip(path: &Path, offset: u64) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset as usize] ^= 1;
    fs::write(path, bytes).unwrap();
}

pub struct DataDir {
    pub root: TempDir,
    pub disks: Disks<OsDisk>,
}

impl DataDir {
    pub fn new() -> (Self, Writer<OsDisk>) {
        let root = tempfile::tempdir().unwrap();
        let disk = |name| OsDisk::new(root.path().join(name), Flushing::Skipped).unwrap();
        let disks = Disks { state: disk(STATE_DIRECTORY), log: disk(LOG_DIRECTORY) };
        let writer = Writer::new(&disks);
        (Self { root, disks }, writer)
    }

    /// Nodes 1 to 40 in several segments, and snapshots at 5 and 10.
    pub fn filled() -> Self {
        let (dir, mut writer) = Self::new();
        for counter in [5, 10] {
            writer.fill_through(counter);
            writer.snapshot();
        }
        writer.fill_through(40);
        dir
    }

    pub fn segment_of(&self, counter: u32) -> PathBuf {
        self.disks.log.path(&place_of(&self.disks.log, zxid(counter)).0)
    }

    pub fn snapshot_at(&self, counter: u32) -> PathBuf {
        self.disks.state.path(&format!("snapshot-{:016x}.snap", zxid(counter).0))
    }

    /// Returns how a message names the place.
    pub fn damage_record(&self, counter: u32) -> String {
        let (file, offset) = place_of(&self.disks.log, zxid(counter));
        flip(&self.disks.log.path(&file), offset + 50);
        format!("{file}\" at offset {offset}")
    }

    pub fn start(&self, can_repair: bool) -> Result<Opened<OsDisk>, StorageError> {
        recover(&self.disks, &options(can_repair))
    }

    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = |disk: &OsDisk| -> Vec<_> {
            disk.list().unwrap().iter().map(|name| disk.path(name)).collect()
        };
        let all = [paths(&self.disks.state), paths(&self.disks.log)].concat();
        all.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    pub fn run(&self, arguments: &str) -> Ran {
        run(arguments, self.root.path())
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn json(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The counter of each line's zxid.
    pub fn counters(&self) -> Vec<u32> {
        self.out.lines().map(|line| u32::from_str_radix(&line[3..11], 16).unwrap()).collect()
    }

    #[track_caller]
    pub fn expect(&self, status: i32, parts: &[&str]) {
        assert_eq!(self.status, status, "{self:#?}");
        for part in parts {
            assert!(self.out.contains(part) || self.err.contains(part), "{part:?} in {self:#?}");
        }
    }
}

pub fn command(arguments: &str, path: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zabractl"));
    command.args(arguments.split_whitespace()).arg(path);
    command
}

pub fn run(arguments: &str, path: &Path) -> Ran {
    let output = command(arguments, path).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status: output.status.code().unwrap(), out, err }
}
