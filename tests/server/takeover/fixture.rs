//! Directories that ZooKeeper 3.8.0 wrote, what it served from them, and ways to alter them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use zabra::config::Config;
use zabra::proto::{Acl, ConnectResponse, Password, Put, SessionId, Stat};
use zabra::state::State;
use zabra::tree::{NodeId, PathHasher};
use zabra::zookeeper::{Directory, Loaded, Options};
use zabra_wal::{Disk, MemDisk};

use crate::harness::Server;

pub const NAMES: [&str; 4] = ["standalone", "gz", "snappy", "ensemble"];

fn path(fixture: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/zookeeper").join(fixture).join(name)
}

/// Each node as a client saw it, in path order.
pub fn expected(fixture: &str) -> Vec<Value> {
    let text = fs::read_to_string(path(fixture, "expected.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What a client cannot see.
pub fn facts(fixture: &str) -> Value {
    serde_json::from_reader(File::open(path(fixture, "facts.json")).unwrap()).unwrap()
}

pub fn sessions(fixture: &str) -> Vec<ConnectResponse> {
    let session = |fact: &Value| {
        let password = BASE64_STANDARD.decode(fact["password"].as_str().unwrap()).unwrap();
        ConnectResponse {
            timeout_ms: fact["timeout_ms"].as_i64().unwrap() as i32,
            session: SessionId(fact["id"].as_i64().unwrap() as u64),
            password: Password(password.try_into().unwrap()),
            ..Default::default()
        }
    };
    facts(fixture)["sessions"].as_array().unwrap().iter().map(session).collect()
}

/// A line of `expected.jsonl`.
pub fn describe(path: &str, data: Option<&[u8]>, acl: Acl<'_>, stat: Stat) -> Value {
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().into()).unwrap();
    let entries =
        acl.iter().map(|e| json!({"perms": e.perms.0, "scheme": text(e.scheme), "id": text(e.id)}));
    json!({
        "path": path,
        "data": data.map(|data| BASE64_STANDARD.encode(data)),
        "acl": entries.collect::<Vec<_>>(),
        "stat": {
            "czxid": stat.czxid.0, "mzxid": stat.mzxid.0, "pzxid": stat.pzxid.0,
            "ctime": stat.ctime, "mtime": stat.mtime,
            "version": stat.version, "cversion": stat.cversion, "aversion": stat.aversion,
            "ephemeralOwner": stat.ephemeral_owner.0 as i64,
            "dataLength": stat.data_length, "numChildren": stat.num_children,
        },
    })
}

#[track_caller]
pub fn assert_is(state: &State, fixture: &str) {
    let (tree, expected) = (state.tree(), expected(fixture));
    assert_eq!(tree.node_count(), expected.len());
    for line in expected {
        let path = line["path"].as_str().unwrap();
        let node = tree.find(path.as_bytes()).expect(path);
        assert_eq!(describe(path, node.data(), node.acl().list(), node.stat()), line);
    }
    assert_eq!(tree.node(NodeId::ROOT).descendants() as usize + 1, tree.node_count());
}

pub fn options() -> Options {
    Options::new(&Config::default(), PathHasher::new([7; 16]))
}

/// The files of `version-2`, by name.
#[derive(Clone, Default, PartialEq)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

impl Files {
    pub fn of(fixture: &str) -> Self {
        let packed = File::open(path(fixture, "data.tar.gz")).unwrap();
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(packed));
        let mut files = Self::default();
        for mut entry in archive.entries().unwrap().map(Result::unwrap) {
            let name = entry.path().unwrap().to_str().unwrap().to_owned();
            if let Some(name) = name.strip_prefix("version-2/").filter(|name| !name.is_empty()) {
                entry.read_to_end(files.file(name)).unwrap();
            }
        }
        files
    }

    pub fn file(&mut self, name: &str) -> &mut Vec<u8> {
        self.0.entry(name.into()).or_default()
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        names.iter().for_each(|&name| drop(self.0.remove(name).unwrap()));
        self
    }

    pub fn with(mut self, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        change(self.file(name));
        self
    }

    pub fn directory(&self) -> Directory<MemDisk> {
        let disk = MemDisk::new("version-2");
        self.0.iter().for_each(|(name, bytes)| disk.replace_file(name, bytes).unwrap());
        Directory::open(disk.clone(), disk).unwrap()
    }

    #[track_caller]
    pub fn load(&self) -> Loaded {
        self.directory().load(&options()).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, options: Options, phrases: &[&str]) {
        let error = self.directory().load(&options).err().expect("it is refused").to_string();
        assert!(phrases.iter().all(|phrase| error.contains(phrase)), "{error}: no {phrases:?}");
    }

    /// Puts the logs under `log_home`, and the rest under `data`.
    pub fn give_to(&self, server: &Server, log_home: &str) {
        for (name, bytes) in &self.0 {
            let home = if name.starts_with("log.") { log_home } else { "data" };
            let directory = server.path(home).join("version-2");
            fs::create_dir_all(&directory).unwrap();
            fs::write(directory.join(name), bytes).unwrap();
        }
    }
}

/// Where each record of a log lies, with its framing.
pub fn records(log: &[u8]) -> Vec<Range<usize>> {
    let at = |start: usize| {
        let len = u32::from_be_bytes(log.get(start + 8..start + 12)?.try_into().unwrap());
        (len > 0).then_some(start..start + 13 + len as usize)
    };
    std::iter::successors(at(16), |record| at(record.end)).collect()
}

pub fn drop_last_records(log: &mut Vec<u8>, count: usize) {
    let start = records(log).iter().nth_back(count - 1).unwrap().start;
    log.truncate(start);
}

pub fn framed(payload: &[u8]) -> Vec<u8> {
    let mut record = Vec::new();
    record.put_u64(simd_adler32::adler32(&payload).into());
    record.put_bytes(payload);
    record.put_u8(0x42);
    record
}

/// Adds a record without a digest, as ZooKeeper did before 3.6.
pub fn append(log: &mut Vec<u8>, zxid: u64, session: u64, kind: i32, body: &[u8]) {
    if log.is_empty() {
        log.extend(b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0");
    }
    log.truncate(records(log).last().map_or(16, |record| record.end));
    let mut payload = Vec::new();
    payload.put_u64(session);
    payload.put_i32(1);
    payload.put_u64(zxid);
    payload.put_i64(1_000);
    payload.put_i32(kind);
    payload.put_raw(body);
    log.extend(framed(&payload));
}

/// The body of a create. The oldest logs have no `children_created`.
pub fn creation(
    path: &str,
    data: &[u8],
    ephemeral: bool,
    children_created: Option<i32>,
) -> Vec<u8> {
    let mut body = Vec::new();
    body.put_bytes(path.as_bytes());
    body.put_bytes(data);
    body.put_raw(Acl::OPEN.encoded());
    body.put_bool(ephemeral);
    children_created.into_iter().for_each(|count| body.put_i32(count));
    body
}
