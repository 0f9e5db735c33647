//! The replicated state: the tree and the sessions, and ZooKeeper's rules for them.
//!
//! The leader's [`Planner`] turns each [`Intent`] into a [`Txn`]. Every server then runs
//! [`State::apply`] on the committed ones, and answers reads with [`State::answer`].

mod apply;
mod auth;
mod intent;
mod listings;
mod origin;
mod overlay;
mod plan;
mod plan_step;
mod quota;
mod read;
mod reconfig;
mod schemes;
mod sessions;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod txn;
mod usage_nodes;
#[cfg(test)]
mod wrap_tests;

pub use apply::{Diverged, Event, Observer, Stamp};
pub use auth::{AuthRefusal, Credentials, Identities};
pub use intent::{Attachment, Intent};
pub use listings::Listings;
pub use plan::{Planned, Planner, Rules};
pub use quota::QuotaText;
pub use read::{Caller, OneShot};
pub use reconfig::Outlook;
pub use schemes::{digest_id, masked_id};
pub use sessions::{Session, Sessions};
pub use txn::{Change, Txn, TxnBody, TxnHeader};

use crate::proto::Zxid;
use crate::tree::{PathHasher, Tree};

pub struct State {
    tree: Tree,
    sessions: Sessions,
    zxid: Zxid,
    /// Where the state stood when it was taken over from ZooKeeper, if this copy was, and where
    /// ZooKeeper's log ended.
    imported_at: Option<(Zxid, Zxid)>,
}

impl State {
    /// The state before any transaction.
    pub fn new(hasher: PathHasher) -> Self {
        Self::from_parts(Tree::new(hasher), Sessions::default(), Zxid::ZERO)
    }

    pub fn from_parts(tree: Tree, sessions: Sessions, zxid: Zxid) -> Self {
        Self { tree, sessions, zxid, imported_at: None }
    }

    /// Marks the state as read from ZooKeeper's files, whose last transaction is `logged`.
    #[must_use]
    pub fn into_imported(self, logged: Zxid) -> Self {
        Self { imported_at: Some((self.zxid, logged)), ..self }
    }

    /// Whether it came from ZooKeeper's files and has applied nothing since. It may then hold
    /// proposals that ZooKeeper never committed.
    pub fn is_imported(&self) -> bool {
        self.imported_log_end().is_some()
    }

    /// While it is imported: ZooKeeper's last transaction, which may be of an earlier epoch.
    pub fn imported_log_end(&self) -> Option<Zxid> {
        self.imported_at.filter(|(at, _)| *at == self.zxid).map(|(_, logged)| logged)
    }

    #[inline]
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    #[inline]
    pub fn sessions(&self) -> &Sessions {
        &self.sessions
    }

    /// The last transaction applied.
    #[inline]
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// Equal on every server that has applied the same transactions.
    pub fn digest(&self) -> u64 {
        self.tree.digest().wrapping_add(self.sessions.digest())
    }
}
