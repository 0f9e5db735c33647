//! Reads one of ZooKeeper's snapshots: sessions, access lists, nodes, and the sealed parts after.

use std::io::{BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use zabra_wal::DiskFile;

use super::database::Database;
use super::input::Input;
use super::owner::lifetime_of;
use super::snappy::SnappyReader;
use super::txn::split;
use super::{FORMAT_VERSION, Options, ReadError, digest};
use crate::proto::{Acl, Malformed, Reader, SessionId, Zxid, path};
use crate::state::State;
use crate::tree::{IdMap, Lifetime, NodeId, NodeImage};

pub const SNAPSHOT_MAGIC: [u8; 4] = *b"ZKSN";
/// Stands for the open list, and is not in the table.
pub(super) const OPEN_ACL_KEY: i64 = -1;
/// A path of one slash. It ends the nodes, and each seal.
pub(super) const END_MARK: [u8; 5] = *b"\0\0\0\x01/";
/// For a node whose list is not in the table: anyone may do nothing.
pub(super) const LOST_ACL: Acl =
    Acl::from_encoded(b"\0\0\0\x01\0\0\0\0\0\0\0\x05world\0\0\0\x06anyone");
/// What follows a node's data: the key of its list, and its stat.
const NODE_TAIL_BYTES: usize = 68;
const SEAL_BYTES: usize = 8 + END_MARK.len();
const ZXID_PART_BYTES: usize = 8 + SEAL_BYTES;
const DIGEST_PART_BYTES: usize = 20 + SEAL_BYTES;
const READ_BYTES: usize = 256 << 10;

pub(super) struct Snapshot {
    pub database: Database,
    /// The latest transaction of which it shows a trace.
    pub horizon: Zxid,
    /// The tree's digest at the moment when the writing ended.
    pub digest: Option<(Zxid, u64)>,
    /// The nodes that have [`LOST_ACL`].
    pub lost_acls: Vec<Vec<u8>>,
}

/// The snapshot as it stands, which may hold part of later transactions. `zxid` is in its name.
pub fn read_snapshot(
    file: impl DiskFile,
    zxid: Zxid,
    options: &Options,
) -> Result<State, ReadError> {
    Ok(Snapshot::read(file, options)?.database.into_state(zxid))
}

impl Snapshot {
    /// As in ZooKeeper, the name's ending says how the file is compressed.
    pub fn read(file: impl DiskFile, options: &Options) -> Result<Self, ReadError> {
        let (path, cursor) = (file.path(), file.cursor());
        let buffered = |cursor| BufReader::with_capacity(READ_BYTES, cursor);
        let source: Box<dyn Read> = match path.extension().and_then(|ending| ending.to_str()) {
            Some("gz") => Box::new(MultiGzDecoder::new(buffered(cursor))),
            Some("snappy") => Box::new(SnappyReader::new(buffered(cursor))),
            _ => Box::new(cursor),
        };
        let input = &mut Input::new(source, path, 0);
        if (input.value_at(0)?, input.value_at(4)?) != (SNAPSHOT_MAGIC, FORMAT_VERSION) {
            return Err(input.damaged("it does not begin as a ZooKeeper snapshot does"));
        }
        input.take(16)?;
        let mut sessions = IdMap::default();
        for _ in 0..input.read::<i32>()? {
            sessions.insert(input.read()?, input.read()?);
        }
        let acls = read_acls(input)?;
        let mut snapshot = Self::read_nodes(input, &sessions, &acls, options)?;
        snapshot.database.sessions = sessions;
        check_seal(input)?;
        snapshot.read_trailer(input)?;
        Ok(snapshot)
    }

    fn read_nodes(
        input: &mut Input<impl Read>,
        sessions: &IdMap<SessionId, i32>,
        acls: &IdMap<i64, Vec<u8>>,
        options: &Options,
    ) -> Result<Self, ReadError> {
        let mut snapshot: Option<Self> = None;
        // Siblings mostly come together.
        let mut last_parent = (path::ROOT.to_vec(), NodeId::ROOT);
        while input.value_at::<[u8; 5]>(0)? != END_MARK {
            let path_end = input.end_of_field(0)?;
            let len = input.end_of_field(path_end)? + NODE_TAIL_BYTES;
            let added =
                Entry::decode(input.take(len)?, sessions, acls, options).and_then(|entry| {
                    let snapshot = match &mut snapshot {
                        Some(snapshot) => {
                            snapshot.add(&entry, &mut last_parent).map(|()| snapshot)?
                        }
                        None if entry.path.is_empty() => {
                            snapshot.insert(Self::of_root(&entry, options))
                        }
                        None => return Err(Malformed),
                    };
                    let NodeImage { czxid, mzxid, pzxid, .. } = entry.image;
                    // ZooKeeper sets this node's zxid from the configuration file.
                    if entry.path != path::CONFIG {
                        snapshot.horizon = snapshot.horizon.max(czxid).max(mzxid).max(pzxid);
                    }
                    if entry.is_acl_lost {
                        snapshot.lost_acls.push(entry.path.to_vec());
                    }
                    Ok(())
                });
            added.map_err(|_| input.damaged("its nodes do not form a tree"))?;
        }
        input.advance(END_MARK.len());
        snapshot.ok_or_else(|| input.damaged("it has no root"))
    }

    fn of_root(entry: &Entry<'_>, options: &Options) -> Self {
        let root = NodeImage { lifetime: Lifetime::Persistent, ..entry.image };
        let database = Database::new(root, options);
        Self { database, horizon: Zxid::ZERO, digest: None, lost_acls: Vec::new() }
    }

    fn add(&mut self, entry: &Entry<'_>, last: &mut (Vec<u8>, NodeId)) -> Result<(), Malformed> {
        let (parent, name) = split(entry.path)?;
        if parent != last.0 {
            last.1 = self.database.tree().find(parent).ok_or(Malformed)?.id();
            parent.clone_into(&mut last.0);
        }
        let image = NodeImage { name, ..entry.image };
        self.database.graft(entry.path, last.1, image, entry.owner).then_some(()).ok_or(Malformed)
    }

    /// Either part may be absent, and a part that a crash cut short takes nothing from the tree.
    fn read_trailer(&mut self, input: &mut Input<impl Read>) -> Result<(), ReadError> {
        if input.peek(DIGEST_PART_BYTES)?.len() >= DIGEST_PART_BYTES {
            let (zxid, version, sum): (Zxid, i32, u64) =
                (input.read()?, input.read()?, input.read()?);
            check_seal(input)?;
            self.horizon = self.horizon.max(zxid);
            self.digest = (zxid != Zxid::ZERO && version == digest::VERSION).then_some((zxid, sum));
        }
        let rest = input.peek(DIGEST_PART_BYTES)?;
        if rest.len() == ZXID_PART_BYTES && rest.ends_with(&END_MARK) {
            input.read::<Zxid>()?;
            check_seal(input)?;
        }
        Ok(())
    }
}

struct Entry<'a> {
    path: &'a [u8],
    /// As yet without its name.
    image: NodeImage<'a>,
    owner: u64,
    is_acl_lost: bool,
}

impl<'a> Entry<'a> {
    fn decode(
        bytes: &'a [u8],
        sessions: &IdMap<SessionId, i32>,
        acls: &'a IdMap<i64, Vec<u8>>,
        options: &Options,
    ) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let (path, data) = (reader.read()?, reader.read()?);
        let acl = match reader.read()? {
            OPEN_ACL_KEY => Some(Acl::OPEN),
            key => acls.get(&key).map(|encoded| Acl::from_encoded(encoded)),
        };
        let mut image = NodeImage {
            name: b"",
            data,
            acl: acl.unwrap_or(LOST_ACL),
            czxid: reader.read()?,
            mzxid: reader.read()?,
            ctime: reader.read()?,
            mtime: reader.read()?,
            version: reader.read()?,
            children_created: reader.read()?,
            aversion: reader.read()?,
            lifetime: Lifetime::Persistent,
            pzxid: Zxid::ZERO,
        };
        let owner = reader.read()?;
        let is_session = owner != 0 && sessions.contains_key(&SessionId(owner));
        (image.lifetime, image.pzxid) =
            (lifetime_of(owner, is_session, options.emulate_353_ttl), reader.read()?);
        Ok(Self { path, image, owner, is_acl_lost: acl.is_none() })
    }
}

/// A list is stored as it goes on the wire.
fn read_acls(input: &mut Input<impl Read>) -> Result<IdMap<i64, Vec<u8>>, ReadError> {
    let mut acls = IdMap::default();
    for _ in 0..input.read::<i32>()? {
        let (key, count) = (input.read()?, input.value_at::<u32>(0)?);
        let mut len = 4;
        for _ in 0..count {
            let scheme_end = input.end_of_field(len + 4)?;
            len = input.end_of_field(scheme_end)?;
        }
        acls.insert(key, input.take(len)?.to_vec());
    }
    Ok(acls)
}

fn check_seal(input: &mut Input<impl Read>) -> Result<(), ReadError> {
    if (input.value_at::<u64>(0)?, input.value_at(8)?) != (input.checksum().into(), END_MARK) {
        return Err(input.damaged("its checksum is wrong"));
    }
    input.advance(SEAL_BYTES);
    Ok(())
}
