//! Digests in ZooKeeper's log that are wrong although the data is right.
//!
//! The leader forecasts each digest before the transaction is applied, from its earlier forecasts.
//! So one mistake spoils all that follow, until it next has nothing in flight.

use super::database::Database;
use super::owner::owner_of;
use super::txn::{Body, Record, Step};
use crate::proto::path;
use crate::state::Change;
use crate::tree::{Lifetime, NodeId};

pub(super) enum Mistake {
    /// The forecast goes by a create's flags, and the node by its opcode, which may disagree.
    Proven,
    /// The leader plans the root under two names, and a change under one misses the other.
    Possible,
}

/// Whether a known mistake accounts for `recorded`. Call when `record` has been applied.
pub(super) fn mistake(database: &Database, record: &Record<'_>, recorded: u64) -> Option<Mistake> {
    if let Body::Step(Step { change: Change::Create { path, .. }, .. }) = record.body {
        let asked =
            [Lifetime::Persistent, Lifetime::Container, Lifetime::Ephemeral(record.session)];
        if asked.into_iter().any(|it| database.would_have_digest(path, owner_of(it), recorded)) {
            return Some(Mistake::Proven);
        }
    }
    let is_top = |path: &[u8]| path::split(path).is_some_and(|(parent, _)| parent == path::ROOT);
    let moves_root = |step: &Step<'_>| match step.change {
        Change::Create { path, .. } | Change::Delete { path } => is_top(path),
        change => change.path() == path::ROOT,
    };
    let touches_root = match &record.body {
        Body::Step(step) => moves_root(step),
        Body::Multi(steps) => steps.iter().any(moves_root),
        Body::CloseSession { ephemerals } => ephemerals.iter().any(is_top),
        _ => false,
    };
    let root = database.tree().node(NodeId::ROOT).stat();
    (touches_root && (root.version, root.aversion) != (0, 0)).then_some(Mistake::Possible)
}
