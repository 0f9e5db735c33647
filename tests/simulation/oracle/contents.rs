//! A server's whole state, held against the model at the same zxid.

use zabra::proto::SessionId;
use zabra::state::State;
use zabra::tree::Lifetime;

use super::model::Node;
use crate::client::{Data, acl_bytes};
use crate::world::{Env, Seen};

/// `/zookeeper` and its two children.
const SYSTEM_NODES: usize = 3;

impl Env {
    pub fn compare_contents(&mut self, server: usize, state: &State) {
        self.coverage.count(Seen::ContentsCompared);
        let (zxid, tree) = (state.zxid(), state.tree());
        let context = format_args!("unequal replica: server {server} at {zxid}");
        let mut count = SYSTEM_NODES;
        for (path, expected) in self.oracle.model.nodes(zxid) {
            let Some(node) = tree.find(path.as_bytes()) else { panic!("{context} lacks {path}") };
            let found = Node {
                data: Data(node.data().unwrap_or_default().into()),
                stat: node.stat(),
                acl_variant: expected.acl_variant,
                is_container: node.lifetime() == Lifetime::Container,
                children_created: node.children_created(),
            };
            assert_eq!(&found, expected, "{context} differs in {path}");
            let acl = acl_bytes(expected.acl_variant);
            assert_eq!(node.image().acl.encoded(), acl, "{context} differs in the ACL of {path}");
            let owner = found.stat.ephemeral_owner;
            let has_owner = owner == SessionId::NONE || state.sessions().get(owner).is_some();
            assert!(has_owner, "orphan ephemeral: {path} outlives {owner} on server {server}");
            count += 1;
        }
        assert_eq!(tree.node_count(), count, "{context} has other nodes");

        let mut found: Vec<_> = state.sessions().iter().copied().collect();
        found.sort_by_key(|session| session.id);
        let sessions = self.oracle.sessions.values();
        let expected: Vec<_> = sessions.filter_map(|it| it.versions.at(zxid).copied()).collect();
        assert_eq!(found, expected, "{context} differs in its sessions");
    }
}
