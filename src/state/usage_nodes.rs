//! Brings the stored text of quotas' usage nodes up to date.

use super::State;
use crate::proto::path;
use crate::tree::Node;

impl State {
    /// ZooKeeper rewrites these nodes outside its log, so what its members' snapshots hold in them
    /// depends on when each was taken. This makes them equal.
    pub fn store_usage(&mut self) {
        let shadows = self.tree.find(path::QUOTA).into_iter().flat_map(Node::subtree);
        let counted = |node: Node<'_>| Some((node.id(), self.usage_shown_by(node)?, node.stat()));
        for (id, text, stat) in shadows.filter_map(counted).collect::<Vec<_>>() {
            self.tree.set_data(id, Some(text.as_bytes()), stat.version, stat.mzxid, stat.mtime);
        }
    }
}
