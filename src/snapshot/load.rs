//! Rebuilds a state from a snapshot file, and checks it against the digest that was stored.

use super::record::Record;
use super::{SnapshotError, Unpacker};
use crate::proto::{Malformed, Reader, Zxid};
use crate::state::{Sessions, State};
use crate::tree::{AclId, IdMap, NodeId, NodeImage, PathHasher, SharedAcl, TreeBuilder};

pub struct Loader {
    unpacker: Unpacker,
    contents: Contents,
}

struct Contents {
    tree: TreeBuilder,
    sessions: Sessions,
    acls: IdMap<AclId, SharedAcl>,
    /// The writer's slot of each node that has children, to its slot here.
    parents: IdMap<NodeId, NodeId>,
    /// Nodes that came before their parents, with the writer's slot of that parent.
    unlinked: Vec<(NodeId, NodeId)>,
    imported: Option<Zxid>,
    end: Option<(Zxid, u64)>,
    keeps_data: bool,
}

impl Loader {
    pub fn new(hasher: PathHasher) -> Self {
        let contents = Contents {
            tree: TreeBuilder::new(hasher),
            sessions: Sessions::default(),
            acls: IdMap::from_iter([(AclId::OPEN, SharedAcl::default())]),
            parents: IdMap::default(),
            unlinked: Vec::new(),
            imported: None,
            end: None,
            keeps_data: true,
        };
        Self { unpacker: Unpacker::default(), contents }
    }

    /// Checks as much, in a fraction of the memory. The state's nodes then have no data.
    #[must_use]
    pub fn without_data(mut self) -> Self {
        self.contents.keeps_data = false;
        self
    }

    /// Takes the file's next bytes.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), SnapshotError> {
        self.unpacker.feed(bytes, |slice| {
            let mut reader = Reader::new(slice);
            while !reader.is_empty() {
                self.contents.add(reader.read()?)?;
            }
            Ok(())
        })
    }

    pub fn finish(self) -> Result<State, SnapshotError> {
        self.unpacker.finish()?;
        let damaged = |problem| self.unpacker.damaged(problem);
        let Contents { mut tree, sessions, parents, unlinked, imported, end, .. } = self.contents;
        let (zxid, digest) = end.ok_or_else(|| damaged("it ends early"))?;
        for (node, parent) in unlinked {
            tree.link(node, *parents.get(&parent).ok_or_else(|| damaged("a parent is missing"))?);
        }
        let tree = tree.finish().map_err(|_| damaged("its nodes do not form a tree"))?;
        let state = State::from_parts(tree, sessions, zxid);
        let state = if let Some(logged) = imported { state.into_imported(logged) } else { state };
        if state.digest() == digest { Ok(state) } else { Err(damaged("its digest is wrong")) }
    }
}

impl Contents {
    #[inline]
    fn add(&mut self, record: Record<'_>) -> Result<(), Malformed> {
        if self.end.is_some() {
            return Err(Malformed);
        }
        match record {
            Record::Session(session) => self.sessions.put(session),
            Record::Acl(id, acl) => drop(self.acls.insert(id, SharedAcl::new(acl))),
            Record::Imported { logged } => self.imported = Some(logged),
            Record::End { zxid, digest } => self.end = Some((zxid, digest)),
            Record::Node { slot, parent, has_children, acl, image } => {
                let image =
                    NodeImage { acl: self.acls.get(&acl).ok_or(Malformed)?.list(), ..image };
                let node = if slot == NodeId::ROOT {
                    self.tree.add_root(image)
                } else {
                    let node = self.tree.add(image);
                    match self.parents.get(&parent) {
                        Some(&parent) => self.tree.link(node, parent),
                        None => self.unlinked.push((node, parent)),
                    }
                    node
                };
                if !self.keeps_data {
                    self.tree.drop_data(node);
                }
                if has_children {
                    self.parents.insert(slot, node);
                }
            }
        }
        Ok(())
    }
}
