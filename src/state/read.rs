//! Answers reads, straight into a send buffer.

use super::listings::estimate_listing;
use super::{Identities, Listings, State, masked_id};
use crate::proto::{
    AclEntry, ErrorCode, Multi, MultiHeader, MultiStep, NodeRead, OpCode, Perms, Put, Read,
    SessionId, Stat, path, put_error_reply, put_reply,
};
use crate::tree::Node;

/// A multiRead can name one large node many times over. Past this, it is refused as a whole.
const MAX_MULTI_READ_BYTES: usize = 64 * 1024 * 1024;
/// A frame's length is an `i32`.
const MAX_REPLY_BYTES: usize = i32::MAX as usize;

/// Who reads.
#[derive(Debug, Clone, Copy)]
pub struct Caller<'a> {
    pub session: SessionId,
    pub identities: Identities<'a>,
}

/// The watches that reads leave, and that fire once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OneShot {
    Data,
    Children,
}

impl State {
    /// Appends the reply's frame, and returns the watch that the read leaves.
    #[inline]
    pub fn answer<'r>(
        &self,
        caller: Caller<'_>,
        xid: i32,
        read: &Read<'r>,
        listings: &mut Listings,
        out: &mut Vec<u8>,
    ) -> Option<(OneShot, &'r [u8])> {
        let start = out.len();
        let mut result = Ok(());
        put_reply(out, xid, self.zxid, |out| result = self.put_body(caller, read, listings, out));
        if out.len() - start > MAX_REPLY_BYTES {
            result = Err(ErrorCode::MarshallingError);
        }
        if let Err(error) = result {
            out.truncate(start);
            put_error_reply(out, xid, self.zxid, error);
        }
        let (kind, NodeRead { path, watch }) = match (*read, result) {
            (Read::GetData(read), Ok(())) => (OneShot::Data, read),
            (Read::Exists(read), Ok(()) | Err(ErrorCode::NoNode)) => (OneShot::Data, read),
            (Read::GetChildren(read) | Read::GetChildren2(read), Ok(())) => {
                (OneShot::Children, read)
            }
            _ => return None,
        };
        watch.then_some((kind, path))
    }

    /// Roughly how long the reply would be now, at the cost of a lookup.
    pub fn estimate_reply(&self, read: &Read<'_>) -> usize {
        let data = |path| self.tree.find(path).and_then(Node::data).map_or(0, <[u8]>::len);
        let names = |path| self.tree.find(path).map_or(0, estimate_listing);
        let step = |step| match step {
            MultiStep::GetData { path } => Stat::ENCODED_BYTES + data(path),
            MultiStep::GetChildren { path } => names(path),
            MultiStep::Write(_) => 0,
        };
        match *read {
            Read::GetData(read) => step(MultiStep::GetData { path: read.path }),
            Read::GetChildren(read) | Read::GetChildren2(read) => names(read.path),
            Read::Multi(multi) => multi.steps().map(step).sum(),
            Read::GetAcl { path } => {
                self.tree.find(path).map_or(0, |node| node.acl().list().encoded().len())
            }
            Read::GetEphemerals { .. } => MAX_MULTI_READ_BYTES,
            _ => Stat::ENCODED_BYTES,
        }
    }

    #[inline]
    fn put_body(
        &self,
        caller: Caller<'_>,
        read: &Read<'_>,
        listings: &mut Listings,
        out: &mut Vec<u8>,
    ) -> Result<(), ErrorCode> {
        let readable = |path| self.permitted(caller, Perms::READ, path);
        match *read {
            Read::GetData(read) => self.put_data(readable(read.path)?, out),
            Read::Exists(read) if read.path.contains(&0) => return Err(ErrorCode::BadArguments),
            Read::Exists(read) => self.stat(readable(read.path)?).encode(out),
            Read::GetChildren(read) => listings.put_children(readable(read.path)?, out),
            Read::GetChildren2(read) => {
                let node = readable(read.path)?;
                listings.put_children(node, out);
                self.stat(node).encode(out);
            }
            Read::GetAcl { path } => {
                let node = self.permitted(caller, Perms::READ_OR_ADMIN, path)?;
                put_acl(node, caller, out);
                self.stat(node).encode(out);
            }
            Read::CountDescendants { path } => out.put_u32(readable(path)?.descendants()),
            Read::GetEphemerals { prefix } => {
                let is_all = |prefix: &&[u8]| matches!(prefix.trim_ascii(), b"" | path::ROOT);
                let prefix = prefix.filter(|prefix| !is_all(prefix)).unwrap_or_default();
                let paths = self.tree.ephemerals(caller.session).map(Node::path);
                out.put_list(paths.filter(|path| path.starts_with(prefix)), |out, path| {
                    out.put_bytes(&path);
                });
            }
            Read::Multi(multi) => self.put_multi(caller, multi, listings, out)?,
            Read::WhoAmI => out.put_list(caller.identities.users(), |out, (scheme, user)| {
                out.put_bytes(scheme);
                out.put_bytes(user);
            }),
        }
        Ok(())
    }

    fn put_multi(
        &self,
        caller: Caller<'_>,
        multi: Multi<'_>,
        listings: &mut Listings,
        out: &mut Vec<u8>,
    ) -> Result<(), ErrorCode> {
        let limit = out.len() + MAX_MULTI_READ_BYTES;
        for step in multi.steps() {
            if out.len() > limit {
                return Err(ErrorCode::BadArguments);
            }
            let (opcode, path) = match step {
                MultiStep::GetData { path } => (OpCode::GetData, path),
                MultiStep::GetChildren { path } => (OpCode::GetChildren, path),
                MultiStep::Write(_) => return Err(ErrorCode::MarshallingError),
            };
            match self.permitted(caller, Perms::READ, path) {
                Ok(node) => {
                    MultiHeader::step(opcode).encode(out);
                    match opcode {
                        OpCode::GetData => self.put_data(node, out),
                        _ => listings.put_children(node, out),
                    }
                }
                Err(error) => MultiHeader::put_failure(out, Some(error)),
            }
        }
        MultiHeader::END.encode(out);
        Ok(())
    }

    #[inline]
    fn permitted(
        &self,
        caller: Caller<'_>,
        wanted: Perms,
        path: &[u8],
    ) -> Result<Node<'_>, ErrorCode> {
        let node = self.tree.find(path).ok_or(ErrorCode::NoNode)?;
        caller.identities.require(wanted, node.acl())?;
        Ok(node)
    }

    #[inline]
    fn put_data(&self, node: Node<'_>, out: &mut Vec<u8>) {
        let usage = self.usage_shown_by(node);
        out.put_nullable(usage.as_deref().map(str::as_bytes).or(node.data()));
        self.stat(node).encode(out);
    }

    #[inline]
    fn stat(&self, node: Node<'_>) -> Stat {
        let data_length =
            self.usage_shown_by(node).map_or(node.data_len(), |text| text.len() as i32);
        Stat { data_length, ..node.stat() }
    }
}

fn put_acl(node: Node<'_>, caller: Caller<'_>, out: &mut Vec<u8>) {
    if caller.identities.may(Perms::ADMIN, node.acl()) {
        out.put_raw(node.acl().list().encoded());
    } else {
        out.put_list(node.acl().list().iter(), |out, entry| {
            AclEntry { id: Some(&masked_id(&entry)), ..entry }.encode(out);
        });
    }
}
