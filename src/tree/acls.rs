//! Interned ACL lists, counted by the nodes that use them.

use std::sync::Arc;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use super::PathHasher;
use super::arena::Arena;
use crate::proto::Acl;

/// Names an ACL list for as long as some node has it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct AclId(pub u32);

impl AclId {
    /// [`Acl::OPEN`], which most nodes have and which is never looked up or counted.
    pub const OPEN: Self = Self(0);
}

/// A node's ACL in a form that can outlive the node. Free to copy if the node is open to all.
#[derive(Debug, Clone, Default)]
pub struct SharedAcl(Option<Arc<[u8]>>);

impl SharedAcl {
    pub fn new(acl: Acl<'_>) -> Self {
        Self((acl != Acl::OPEN).then(|| acl.encoded().into()))
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn list(&self) -> Acl<'_> {
        self.0.as_deref().map_or(Acl::OPEN, Acl::from_encoded)
    }
}

#[derive(Default)]
struct Interned {
    acl: SharedAcl,
    users: u32,
    lookup_hash: u64,
    digest: u64,
}

pub(super) struct AclTable {
    lists: Arena<Interned>,
    by_content: HashTable<AclId>,
    hasher: PathHasher,
}

impl AclTable {
    pub fn new(hasher: PathHasher) -> Self {
        let mut lists = Arena::default();
        lists.insert(Interned::default());
        Self { lists, by_content: HashTable::new(), hasher }
    }

    /// Counts one more user of `acl`.
    pub fn acquire(&mut self, acl: Acl<'_>) -> AclId {
        if acl == Acl::OPEN {
            return AclId::OPEN;
        }
        let lookup_hash = self.hasher.key(acl.encoded()).hash;
        let lists = &mut self.lists;
        if let Some(&id) = self.by_content.find(lookup_hash, |id| lists[id.0].acl.list() == acl) {
            lists[id.0].users += 1;
            return id;
        }
        let digest = xxh3_64(acl.encoded());
        let id = lists.insert(Interned { acl: SharedAcl::new(acl), users: 1, lookup_hash, digest });
        self.by_content.insert_unique(lookup_hash, AclId(id), |id| lists[id.0].lookup_hash);
        AclId(id)
    }

    pub fn release(&mut self, id: AclId) {
        if id == AclId::OPEN {
            return;
        }
        self.lists[id.0].users -= 1;
        if self.lists[id.0].users == 0 {
            let unused = self.lists.remove(id.0);
            if let Ok(entry) = self.by_content.find_entry(unused.lookup_hash, |&other| other == id)
            {
                entry.remove();
            }
        }
    }

    #[inline]
    pub fn get(&self, id: AclId) -> &SharedAcl {
        &self.lists[id.0].acl
    }

    pub fn digest(&self, id: AclId) -> u64 {
        self.lists[id.0].digest
    }

    pub fn len(&self) -> usize {
        self.lists.len()
    }
}
