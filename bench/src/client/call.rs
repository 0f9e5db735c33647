//! The requests that workloads make, and what a right answer to each looks like.

use anyhow::{Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64;
use zabra::proto::{
    Acl, Create, CreateMode, ErrorCode, List, NodeRead, OpCode, Put, Reader, ReplyHeader,
    SessionId, Stat, Step, Zxid, put_request,
};

const ANY_VERSION: i32 = -1;

/// How many children [`Call::ListFixed`] expects.
pub const LISTED_NODES: u64 = 100;

/// The 50-byte name of one of them.
pub fn listed_name(number: u64) -> String {
    format!("listed-{number:043}")
}

#[derive(Debug, Clone, Copy)]
pub enum Call<'a> {
    Create(&'a [u8], Value),
    /// Creates an empty, ephemeral, sequential node.
    Enqueue(&'a [u8]),
    Set(&'a [u8], Value),
    Get(&'a [u8], Value),
    /// A `Get` that leaves a watch, unless the node is gone.
    Watch(&'a [u8], Value),
    /// Lists a node whose children are the [`listed_name`]s.
    ListFixed(&'a [u8]),
    List(&'a [u8]),
    Delete(&'a [u8]),
    /// Deletes a node that may not exist.
    Discard(&'a [u8]),
    Sync,
    Close,
}

/// Stands for a node's data: a stamp byte, then random bytes seeded by the key and the stamp.
///
/// So writes differ and do not compress, yet a reader can tell another key's data, or a torn
/// value, without knowing which write came last.
#[derive(Debug, Clone, Copy)]
pub struct Value {
    pub key: u64,
    pub size: u32,
}

impl Value {
    pub const EMPTY: Self = Self { key: 0, size: 0 };

    #[inline]
    fn spell(self, stamp: u8, buffer: &mut Vec<u8>) -> &[u8] {
        buffer.resize(self.size as usize, 0);
        if let Some((first, rest)) = buffer.split_first_mut() {
            *first = stamp;
            fastrand::Rng::with_seed(self.key << 8 | u64::from(stamp)).fill(rest);
        }
        buffer
    }
}

/// What is remembered of a [`Call`] until its reply arrives.
#[derive(Debug, Clone, Copy)]
pub enum Expect {
    Create { path_hash: u64 },
    Enqueue,
    Set(Value),
    Get(Value),
    Watch(Value),
    ListFixed,
    List,
    Delete,
    Discard,
    Sync,
    Close,
}

/// Encodes one session's calls and judges the replies.
#[derive(Default)]
pub struct Examiner {
    value: Vec<u8>,
    /// The last fixed listing that passed: comparing with it is far cheaper than sorting names.
    good_listing: Vec<u8>,
    last_write: Zxid,
}

impl Examiner {
    #[inline(always)]
    pub fn ask(&mut self, call: Call, xid: i32, out: &mut Vec<u8>) -> Expect {
        let stamp = xid as u8;
        match call {
            Call::Create(path, value) => {
                let data = value.spell(stamp, &mut self.value);
                put_step(out, xid, create(path, data, CreateMode::Persistent));
                Expect::Create { path_hash: xxh3_64(path) }
            }
            Call::Enqueue(prefix) => {
                put_step(out, xid, create(prefix, &[], CreateMode::EphemeralSequential));
                Expect::Enqueue
            }
            Call::Set(path, value) => {
                let data = Some(value.spell(stamp, &mut self.value));
                put_step(out, xid, Step::SetData { path: Some(path), data, version: ANY_VERSION });
                Expect::Set(value)
            }
            Call::Get(path, value) | Call::Watch(path, value) => {
                let watch = matches!(call, Call::Watch(..));
                put_request(out, xid, OpCode::GetData, |out| NodeRead { path, watch }.encode(out));
                if watch { Expect::Watch(value) } else { Expect::Get(value) }
            }
            Call::ListFixed(path) | Call::List(path) => {
                let read = NodeRead { path, watch: false };
                put_request(out, xid, OpCode::GetChildren, |out| read.encode(out));
                if matches!(call, Call::List(_)) { Expect::List } else { Expect::ListFixed }
            }
            Call::Delete(path) | Call::Discard(path) => {
                put_step(out, xid, Step::Delete { path: Some(path), version: ANY_VERSION });
                if matches!(call, Call::Delete(_)) { Expect::Delete } else { Expect::Discard }
            }
            Call::Sync => {
                put_request(out, xid, OpCode::Sync, |out| out.put_bytes(b"/"));
                Expect::Sync
            }
            Call::Close => {
                put_request(out, xid, OpCode::CloseSession, |_| ());
                Expect::Close
            }
        }
    }

    #[inline]
    pub fn judge(&mut self, expect: Expect, header: ReplyHeader, body: &[u8]) -> Result<()> {
        if header.error != 0 {
            return match (ErrorCode::from_code(header.error), expect) {
                (Some(ErrorCode::NoNode), Expect::Watch(_) | Expect::Discard) => Ok(()),
                (Some(code), _) => bail!("error {code:?}"),
                (None, _) => bail!("error {}", header.error),
            };
        }
        let mut reader = Reader::new(body);
        match expect {
            Expect::Create { path_hash } => {
                let path: &[u8] = reader.read()?;
                ensure!(xxh3_64(path) == path_hash, "another path, {}", path.escape_ascii());
            }
            Expect::Set(value) => {
                let stat = plausible(reader.read()?, value, header.zxid)?;
                let is_new = stat.version != 0 && stat.mzxid > self.last_write.max(stat.czxid);
                ensure!(is_new, "{stat:?} after a write at {}", self.last_write);
                self.last_write = stat.mzxid;
            }
            Expect::Get(value) | Expect::Watch(value) => {
                let data = reader.read::<Option<&[u8]>>()?.unwrap_or_default();
                let written = value.spell(data.first().map_or(0, |&stamp| stamp), &mut self.value);
                ensure!(data == written, "{} bytes that were never written there", data.len());
                plausible(reader.read()?, value, header.zxid)?;
            }
            Expect::ListFixed if body.is_empty() || body != self.good_listing => {
                let mut names: Vec<&[u8]> = reader.read::<List<&[u8]>>()?.iter().collect();
                names.sort_unstable();
                let created = (0..LISTED_NODES).map(|number| listed_name(number).into_bytes());
                ensure!(created.eq(names), "other children than were created");
                body.clone_into(&mut self.good_listing);
            }
            Expect::ListFixed => return Ok(()),
            Expect::List => _ = reader.read::<List<&[u8]>>()?,
            Expect::Enqueue | Expect::Sync => _ = reader.read::<&[u8]>()?,
            Expect::Delete | Expect::Discard | Expect::Close => {}
        }
        ensure!(reader.is_empty(), "{} bytes too many", reader.rest().len());
        Ok(())
    }
}

#[inline]
fn plausible(stat: Stat, value: Value, now: Zxid) -> Result<Stat> {
    let in_order = Zxid::ZERO < stat.czxid && stat.czxid <= stat.mzxid && stat.mzxid <= now;
    let is_leaf = stat.num_children == 0 && stat.cversion == 0 && stat.pzxid == stat.czxid;
    // Only the lock's nodes are ephemeral, and they are empty.
    let owner_fits = stat.ephemeral_owner == SessionId::NONE || value.size == 0;
    let fits = stat.data_length == value.size as i32 && stat.ctime > 0 && stat.mtime > 0;
    ensure!(in_order && is_leaf && owner_fits && fits, "an impossible {stat:?} at zxid {now}");
    Ok(stat)
}

fn create<'a>(path: &'a [u8], data: &'a [u8], mode: CreateMode) -> Step<'a> {
    Step::Create(Create {
        opcode: OpCode::Create,
        path: Some(path),
        data: Some(data),
        acl: Some(Acl::OPEN),
        flags: mode as i32,
        ttl_ms: -1,
    })
}

#[inline(always)]
fn put_step(out: &mut Vec<u8>, xid: i32, step: Step) {
    put_request(out, xid, step.opcode(), |out| step.encode(out));
}
