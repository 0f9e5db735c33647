//! Turns a state out of a backup into the beginning of a new history.

use super::{Sessions, State};
use crate::proto::Zxid;

impl State {
    /// Drops the sessions and their ephemerals, and moves to a zxid of epoch 0, which no leader
    /// uses. So the result never passes for a part of the history that it came from, and never
    /// outranks a server that still has that. The counter comes from the digest, so equal states
    /// get equal zxids, and others almost never do.
    pub fn into_origin(self) -> Self {
        let Self { mut tree, sessions, zxid, .. } = self;
        for session in sessions.iter() {
            let doomed: Vec<_> = tree.ephemerals(session.id).map(|n| (n.path(), n.id())).collect();
            for (path, id) in doomed {
                tree.remove(tree.hasher().key(&path), id, zxid.next());
            }
        }
        let counter = (tree.digest() >> 32) as u32;
        Self::from_parts(tree, Sessions::default(), Zxid::new(0, counter.max(1)))
    }
}
