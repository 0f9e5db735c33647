//! The requests that workloads make, and what a right answer to each looks like.

use anyhow::{Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64;
use zabra::proto::{
    Acl, CreateMode, ErrorCode, List, MultiHeader, NodeRead, OpCode, Put, Reader, ReplyHeader,
    SessionId, Stat, Zxid,
};

use super::Value;

const ANY_VERSION: i32 = -1;
const PERSISTENT_RECURSIVE: i32 = 1;
/// Every permission for `auth:`, which stands for the identities of whoever creates the node.
const CREATOR_ONLY: Acl = Acl::from_encoded(b"\0\0\0\x01\0\0\0\x1f\0\0\0\x04auth\0\0\0\0");

/// The 50-byte name of a child that [`Call::ListFixed`] expects.
pub fn listed_name(number: u32) -> String {
    format!("listed-{number:043}")
}

#[derive(Debug, Clone, Copy)]
pub enum Call<'a> {
    Create(&'a [u8], Value),
    /// Creates an empty node that is open to all, so that anyone can delete its children.
    CreateParent(&'a [u8]),
    /// Creates a persistent, sequential node.
    Append(&'a [u8], Value),
    /// Creates an empty, ephemeral, sequential node.
    Enqueue(&'a [u8]),
    Set(&'a [u8], Value),
    Get(&'a [u8], Value),
    /// A `Get` of the node that this session set last.
    GetOwn(&'a [u8], Value),
    /// A `Get` that leaves a watch, unless the node is gone.
    Watch(&'a [u8], Value),
    /// Leaves a persistent watch on a node and all below it.
    WatchTree(&'a [u8]),
    Exists(&'a [u8]),
    /// Lists a node whose children are so many [`listed_name`]s.
    ListFixed(&'a [u8], u32),
    List(&'a [u8]),
    Delete(&'a [u8]),
    /// Deletes a node, if it exists and has no children.
    Discard(&'a [u8]),
    Multi(&'a Steps),
    Sync,
    Close,
}

/// What is remembered of a [`Call`] until its reply arrives.
#[derive(Debug, Clone, Copy)]
pub enum Expect {
    Create { path_hash: u64 },
    Sequential { prefix_hash: u64 },
    Set(Value),
    Get(Value),
    GetOwn(Value),
    Watch(Value),
    AddWatch,
    Exists,
    ListFixed(u32),
    List,
    Discard,
    DiscardAll,
    Multi { opcode: OpCode, steps: u32 },
    Sync,
    Nothing,
}

/// How a session's writes are spelled.
#[derive(Debug, Clone, Copy)]
pub struct Style {
    pub stamp: u8,
    /// New nodes admit only their creator's identity.
    pub private: bool,
}

impl Call<'_> {
    /// Appends the body, which follows a request header or a [`MultiHeader`].
    #[inline(always)]
    pub(super) fn encode(self, style: Style, out: &mut Vec<u8>) -> (OpCode, Expect) {
        let acl = if style.private { CREATOR_ONLY } else { Acl::OPEN };
        let mut create = |path, value: Value, acl: Acl, mode: CreateMode| {
            out.put_bytes(path);
            value.put(style.stamp, out);
            out.put_raw(acl.encoded());
            out.put_i32(mode as i32);
            let expect = match xxh3_64(path) {
                prefix_hash if mode.is_sequential() => Expect::Sequential { prefix_hash },
                path_hash => Expect::Create { path_hash },
            };
            (OpCode::Create, expect)
        };
        let read = |opcode, path, watch, expect, out: &mut Vec<u8>| {
            NodeRead { path, watch }.encode(out);
            (opcode, expect)
        };
        match self {
            Self::Create(path, value) => create(path, value, acl, CreateMode::Persistent),
            Self::CreateParent(path) => {
                create(path, Value::EMPTY, Acl::OPEN, CreateMode::Persistent)
            }
            Self::Append(path, value) => create(path, value, acl, CreateMode::PersistentSequential),
            Self::Enqueue(path) => create(path, Value::EMPTY, acl, CreateMode::EphemeralSequential),
            Self::Set(path, value) => {
                out.put_bytes(path);
                value.put(style.stamp, out);
                out.put_i32(ANY_VERSION);
                (OpCode::SetData, Expect::Set(value))
            }
            Self::Get(path, value) => read(OpCode::GetData, path, false, Expect::Get(value), out),
            Self::GetOwn(path, value) => {
                read(OpCode::GetData, path, false, Expect::GetOwn(value), out)
            }
            Self::Watch(path, value) => {
                read(OpCode::GetData, path, true, Expect::Watch(value), out)
            }
            Self::WatchTree(path) => {
                out.put_bytes(path);
                out.put_i32(PERSISTENT_RECURSIVE);
                (OpCode::AddWatch, Expect::AddWatch)
            }
            Self::Exists(path) => read(OpCode::Exists, path, false, Expect::Exists, out),
            Self::ListFixed(path, count) => {
                read(OpCode::GetChildren, path, false, Expect::ListFixed(count), out)
            }
            Self::List(path) => read(OpCode::GetChildren, path, false, Expect::List, out),
            Self::Delete(path) | Self::Discard(path) => {
                out.put_bytes(path);
                out.put_i32(ANY_VERSION);
                let may_fail = matches!(self, Self::Discard(_));
                (OpCode::Delete, if may_fail { Expect::Discard } else { Expect::Nothing })
            }
            Self::Multi(steps) => {
                out.put_raw(&steps.encoded);
                MultiHeader::END.encode(out);
                (OpCode::Multi, steps.expect)
            }
            Self::Sync => {
                out.put_bytes(b"/");
                (OpCode::Sync, Expect::Sync)
            }
            Self::Close => (OpCode::CloseSession, Expect::Nothing),
        }
    }
}

/// The steps of a multi, which are all of one kind.
#[derive(Debug)]
pub struct Steps {
    encoded: Vec<u8>,
    count: u32,
    expect: Expect,
    style: Style,
}

impl Steps {
    pub fn new(private: bool) -> Self {
        let style = Style { stamp: 0, private };
        Self { encoded: Vec::new(), count: 0, expect: Expect::Nothing, style }
    }

    pub fn clear(&mut self) {
        self.encoded.clear();
        self.count = 0;
        self.style.stamp = self.style.stamp.wrapping_add(1);
    }

    #[inline]
    pub fn push(&mut self, call: Call) {
        let header = self.encoded.len();
        MultiHeader::step(OpCode::Multi).encode(&mut self.encoded);
        let (opcode, expect) = call.encode(self.style, &mut self.encoded);
        self.encoded[header..][..4].copy_from_slice(&(opcode as i32).to_be_bytes());
        self.count += 1;
        self.expect = match expect {
            Expect::Discard => Expect::DiscardAll,
            _ => Expect::Multi { opcode, steps: self.count },
        };
    }
}

/// Judges one session's replies.
#[derive(Default)]
pub struct Examiner {
    /// The last fixed listing that passed: comparing with it is far cheaper than sorting names.
    good_listing: Vec<u8>,
    last_write: Zxid,
}

impl Examiner {
    #[inline]
    pub fn judge(&mut self, expect: Expect, header: ReplyHeader, body: &[u8]) -> Result<()> {
        if header.error != 0 {
            return match (ErrorCode::from_code(header.error), expect) {
                (Some(ErrorCode::NoNode), Expect::Watch(_))
                | (Some(ErrorCode::NoNode | ErrorCode::NotEmpty), Expect::Discard) => Ok(()),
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
            Expect::Sequential { prefix_hash } => {
                let path: &[u8] = reader.read()?;
                let fits = path.split_last_chunk::<10>().is_some_and(|(prefix, digits)| {
                    xxh3_64(prefix) == prefix_hash && digits.iter().all(u8::is_ascii_digit)
                });
                ensure!(fits, "another path, {}", path.escape_ascii());
            }
            Expect::Set(value) => {
                let stat = plausible(reader.read()?, value, header.zxid)?;
                let is_new = stat.version != 0 && stat.mzxid > self.last_write.max(stat.czxid);
                ensure!(is_new, "{stat:?} after a write at {}", self.last_write);
                self.last_write = stat.mzxid;
            }
            Expect::Get(value) | Expect::GetOwn(value) | Expect::Watch(value) => {
                let data = reader.read::<Option<&[u8]>>()?.unwrap_or_default();
                ensure!(value.matches(data), "{} bytes that were never written there", data.len());
                let stat = plausible(reader.read()?, value, header.zxid)?;
                let is_stale = matches!(expect, Expect::GetOwn(_)) && stat.mzxid < self.last_write;
                ensure!(!is_stale, "{stat:?} after the session's own write at {}", self.last_write);
            }
            Expect::ListFixed(count) if body.is_empty() || body != self.good_listing => {
                let mut names: Vec<&[u8]> = reader.read::<List<&[u8]>>()?.iter().collect();
                names.sort_unstable();
                let created = (0..count).map(|number| listed_name(number).into_bytes());
                ensure!(created.eq(names), "other children than were created");
                body.clone_into(&mut self.good_listing);
            }
            Expect::ListFixed(_) | Expect::DiscardAll => return Ok(()),
            Expect::Multi { opcode, steps } => judge_steps(&mut reader, opcode, steps, header)?,
            Expect::List => _ = reader.read::<List<&[u8]>>()?,
            Expect::Exists => _ = reader.read::<Stat>()?,
            Expect::Sync => _ = reader.read::<&[u8]>()?,
            Expect::AddWatch => ensure!(reader.read::<i32>()? == 0, "the watch was refused"),
            Expect::Discard | Expect::Nothing => {}
        }
        ensure!(reader.is_empty(), "{} bytes too many", reader.rest().len());
        Ok(())
    }
}

fn judge_steps(reader: &mut Reader, opcode: OpCode, steps: u32, reply: ReplyHeader) -> Result<()> {
    for step in 0..steps {
        let header: MultiHeader = reader.read()?;
        ensure!(header == MultiHeader::step(opcode), "step {step} ended with {header:?}");
        match opcode {
            OpCode::Create => _ = reader.read::<&[u8]>()?,
            OpCode::SetData => {
                let stat: Stat = reader.read()?;
                let is_new = stat.czxid < stat.mzxid && stat.mzxid <= reply.zxid;
                ensure!(is_new, "an impossible {stat:?} at zxid {}", reply.zxid);
            }
            _ => {}
        }
    }
    ensure!(reader.read::<MultiHeader>()?.done, "more results than steps");
    Ok(())
}

#[inline]
fn plausible(stat: Stat, value: Value, now: Zxid) -> Result<Stat> {
    let in_order = Zxid::ZERO < stat.czxid && stat.czxid <= stat.mzxid && stat.mzxid <= now;
    let is_leaf = stat.num_children == 0 && stat.cversion == 0 && stat.pzxid == stat.czxid;
    // Only the queue's nodes are ephemeral, and they are empty.
    let owner_fits = stat.ephemeral_owner == SessionId::NONE || value.size == 0;
    let fits = stat.data_length == value.size as i32 && stat.ctime > 0 && stat.mtime > 0;
    ensure!(in_order && is_leaf && owner_fits && fits, "an impossible {stat:?} at zxid {now}");
    Ok(stat)
}
