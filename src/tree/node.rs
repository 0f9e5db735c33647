//! How a node is laid out, and the view through which it is read.

use super::{AclId, SharedAcl, Tree};
use crate::proto::{Acl, Decode, Malformed, Put, Reader, SessionId, Stat, Zxid, path};

/// A node's slot. Slots are reused, and differ from server to server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeId(pub u32);

impl NodeId {
    /// The root is its own parent.
    pub const ROOT: Self = Self(0);
    pub(super) const VACANT: Self = Self(u32::MAX);
}

/// What ends a node's life, besides a delete.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Lifetime {
    #[default]
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl {
        ms: i64,
    },
}

impl Lifetime {
    fn tag_and_value(self) -> (u8, u64) {
        match self {
            Self::Persistent => (0, 0),
            Self::Ephemeral(session) => (1, session.0),
            Self::Container => (2, 0),
            Self::Ttl { ms } => (3, ms as u64),
        }
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        let (tag, value) = self.tag_and_value();
        out.put_u8(tag);
        if matches!(self, Self::Ephemeral(_) | Self::Ttl { .. }) {
            out.put_u64(value);
        }
    }

    /// The key of the list that the node is on. Containers and TTL nodes share the list of no
    /// session.
    pub(super) fn keeper(self) -> Option<SessionId> {
        match self {
            Self::Persistent => None,
            Self::Ephemeral(session) => Some(session),
            Self::Container | Self::Ttl { .. } => Some(SessionId::NONE),
        }
    }
}

impl Decode<'_> for Lifetime {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(match reader.read::<u8>()? {
            0 => Self::Persistent,
            1 => Self::Ephemeral(reader.read()?),
            2 => Self::Container,
            3 => Self::Ttl { ms: reader.read()? },
            _ => return Err(Malformed),
        })
    }
}

/// All that a node stores, apart from its place in the tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NodeImage<'a> {
    pub name: &'a [u8],
    pub data: Option<&'a [u8]>,
    pub acl: Acl<'a>,
    pub lifetime: Lifetime,
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub aversion: i32,
    /// Children ever created, which is also the next sequential suffix.
    pub children_created: i32,
}

impl<'a> NodeImage<'a> {
    /// An empty, open, persistent node, as made by the transaction `zxid`.
    pub fn new(name: &'a [u8], zxid: Zxid, time: i64) -> Self {
        Self {
            name,
            data: Some(&[]),
            acl: Acl::OPEN,
            lifetime: Lifetime::Persistent,
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: time,
            mtime: time,
            version: 0,
            aversion: 0,
            children_created: 0,
        }
    }
}

/// What every node needs, in one cache line.
#[repr(align(64))]
pub(super) struct Slot {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub acl: AclId,
    pub parent: NodeId,
    /// Where the node stands among its parent's children.
    pub position: u32,
    pub extra: u32,
    pub blob: u32,
    pub name_len: u32,
    /// −1 for null data.
    pub data_len: i32,
}

const _: () = assert!(size_of::<Slot>() == 64);

pub(super) const NO_EXTRA: u32 = u32::MAX;

impl Default for Slot {
    fn default() -> Self {
        Self {
            czxid: Zxid::ZERO,
            mzxid: Zxid::ZERO,
            ctime: 0,
            mtime: 0,
            version: 0,
            acl: AclId::OPEN,
            parent: NodeId::VACANT,
            position: 0,
            extra: NO_EXTRA,
            blob: 0,
            name_len: 0,
            data_len: -1,
        }
    }
}

impl Slot {
    #[inline]
    pub fn blob_len(&self) -> usize {
        self.name_len as usize + self.data_len.max(0) as usize
    }
}

/// What a plain leaf does without.
#[derive(Default)]
pub(super) struct Extra {
    pub pzxid: Zxid,
    pub children_created: i32,
    pub aversion: i32,
    pub descendants: u32,
    pub descendant_bytes: i64,
    /// Where the node stands on its keeper's list.
    pub kept_position: u32,
    pub lifetime: Lifetime,
    pub children: Vec<NodeId>,
}

/// A node, borrowed from its tree.
#[derive(Clone, Copy)]
pub struct Node<'t> {
    pub(super) tree: &'t Tree,
    pub(super) id: NodeId,
    pub(super) slot: &'t Slot,
}

impl<'t> Node<'t> {
    #[inline]
    pub fn id(self) -> NodeId {
        self.id
    }

    #[inline]
    pub fn parent(self) -> Node<'t> {
        self.tree.node(self.slot.parent)
    }

    #[inline]
    pub(super) fn blob(self) -> &'t [u8] {
        self.tree.blobs.get(self.slot.blob, self.slot.blob_len())
    }

    #[inline]
    fn extra(self) -> Option<&'t Extra> {
        (self.slot.extra != NO_EXTRA).then(|| &self.tree.extras[self.slot.extra])
    }

    /// Empty for the root.
    #[inline]
    pub fn name(self) -> &'t [u8] {
        &self.blob()[..self.slot.name_len as usize]
    }

    #[inline]
    pub fn data(self) -> Option<&'t [u8]> {
        (self.slot.data_len >= 0).then(|| &self.blob()[self.slot.name_len as usize..])
    }

    /// Zero for null data.
    #[inline]
    pub fn data_len(self) -> i32 {
        self.slot.data_len.max(0)
    }

    #[inline]
    pub fn acl(self) -> &'t SharedAcl {
        self.tree.acls.get(self.slot.acl)
    }

    #[inline]
    pub fn acl_id(self) -> AclId {
        self.slot.acl
    }

    #[inline]
    pub fn lifetime(self) -> Lifetime {
        self.extra().map_or(Lifetime::Persistent, |extra| extra.lifetime)
    }

    #[inline]
    pub fn children_created(self) -> i32 {
        self.extra().map_or(0, |extra| extra.children_created)
    }

    pub fn descendants(self) -> u32 {
        self.extra().map_or(0, |extra| extra.descendants)
    }

    /// The length of the data of all nodes below this one.
    pub fn descendant_bytes(self) -> i64 {
        self.extra().map_or(0, |extra| extra.descendant_bytes)
    }

    /// In no particular order.
    #[inline]
    pub fn children(self) -> impl ExactSizeIterator<Item = Node<'t>> {
        let ids = self.extra().map_or(&[][..], |extra| &extra.children);
        ids.iter().map(move |&id| self.tree.node(id))
    }

    /// This node and all below it, parents first.
    pub fn subtree(self) -> impl Iterator<Item = Node<'t>> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            unvisited.pop().inspect(|node| unvisited.extend(node.children()))
        })
    }

    #[inline]
    pub fn stat(self) -> Stat {
        let slot = self.slot;
        let mut stat = Stat {
            czxid: slot.czxid,
            mzxid: slot.mzxid,
            ctime: slot.ctime,
            mtime: slot.mtime,
            version: slot.version,
            data_length: self.data_len(),
            pzxid: slot.czxid,
            ..Stat::default()
        };
        if let Some(extra) = self.extra() {
            stat.pzxid = extra.pzxid;
            stat.aversion = extra.aversion;
            stat.num_children = extra.children.len() as i32;
            // Clients see creates plus deletes.
            stat.cversion = extra.children_created.wrapping_mul(2).wrapping_sub(stat.num_children);
            if let Lifetime::Ephemeral(session) = extra.lifetime {
                stat.ephemeral_owner = session;
            }
        }
        stat
    }

    pub fn image(self) -> NodeImage<'t> {
        let Stat { czxid, mzxid, pzxid, ctime, mtime, version, aversion, .. } = self.stat();
        NodeImage {
            name: self.name(),
            data: self.data(),
            acl: self.acl().list(),
            lifetime: self.lifetime(),
            czxid,
            mzxid,
            pzxid,
            ctime,
            mtime,
            version,
            aversion,
            children_created: self.children_created(),
        }
    }

    /// This node, then each one above it, without the root.
    #[inline]
    fn lineage(self) -> impl Iterator<Item = Node<'t>> {
        std::iter::successors(Some(self), |node| Some(node.parent()))
            .take_while(|node| node.id != NodeId::ROOT)
    }

    pub fn path(self) -> Vec<u8> {
        let mut names: Vec<_> = self.lineage().map(Node::name).collect();
        if names.is_empty() {
            return path::ROOT.to_vec();
        }
        names.push(b"");
        names.reverse();
        names.join(&b'/')
    }

    #[inline]
    pub(super) fn has_path(self, path: &[u8]) -> bool {
        let above = |path: &'_ [u8], node: Node<'_>| -> Option<usize> {
            Some(path.strip_suffix(node.name())?.strip_suffix(b"/")?.len())
        };
        self.lineage().try_fold(path.len(), |len, node| above(&path[..len], node)) == Some(0)
    }

    /// The node's share of the tree's digest that setData changes.
    pub(super) fn content_digest(self) -> u64 {
        let slot = self.slot;
        digest_of([
            self.tree.blobs.hash(slot.blob, slot.blob_len()),
            u64::from(slot.name_len) << 32 | u64::from(slot.data_len as u32),
            slot.czxid.0,
            slot.mzxid.0,
            slot.mtime as u64,
            slot.version as u64,
        ])
    }

    /// The rest of its share, apart so that a new child does not rehash its parent's data.
    pub(super) fn structure_digest(self) -> u64 {
        let stat = self.stat();
        let (lifetime_tag, lifetime_value) = self.lifetime().tag_and_value();
        digest_of([
            stat.czxid.0,
            stat.ctime as u64,
            self.parent().slot.czxid.0,
            stat.pzxid.0,
            u64::from(self.children_created() as u32) << 32 | u64::from(stat.aversion as u32),
            self.tree.acls.digest(self.slot.acl),
            lifetime_tag.into(),
            lifetime_value,
        ])
    }
}

/// Mixes words into one term of a digest. Snapshots store digests, so this is part of the format.
#[inline]
pub fn digest_of<const N: usize>(words: [u64; N]) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |state: u64, word: u64| (state ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(29);
    words.into_iter().fold(GOLDEN_RATIO, mix)
}
