//! Quotas, which clients keep as two nodes in a shadow of the tree under `/zookeeper/quota`.
//!
//! Usage follows from the tree, so it is neither logged nor stored. It is counted when a state is
//! loaded, kept up by each change, and shown in place of the data of the node that stands for it.

use std::collections::BTreeMap;
use std::fmt;

use crate::proto::{ErrorCode, path};
use crate::tree::{Node, Tree};

/// The most often that a leader logs an exceeded quota.
const COMPLAINT_INTERVAL_MS: i64 = 1000;

/// What one of a quota's two nodes says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QuotaText {
    pub nodes: Option<u64>,
    pub bytes: Option<u64>,
    pub hard_nodes: Option<u64>,
    pub hard_bytes: Option<u64>,
}

impl QuotaText {
    pub const LIMITS_NODE: &str = "zookeeper_limits";
    pub const USAGE_NODE: &str = "zookeeper_stats";

    /// A value that is −1, or no number, is unset.
    pub fn parse(data: &[u8]) -> Self {
        let text = str::from_utf8(data).unwrap_or_default();
        let value = |key| {
            let mut fields = text.rsplit([',', ';']).map(|field| field.split('='));
            fields.find_map(|mut parts| (parts.next()? == key).then(|| parts.next()))??.parse().ok()
        };
        Self {
            nodes: value("count"),
            bytes: value("bytes"),
            hard_nodes: value("countHardLimit"),
            hard_bytes: value("byteHardLimit"),
        }
    }
}

impl fmt::Display for QuotaText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |value: Option<u64>| value.map_or(-1, u64::cast_signed);
        write!(f, "count={},bytes={}", number(self.nodes), number(self.bytes))?;
        if self.hard_nodes.or(self.hard_bytes).is_none() {
            return Ok(());
        }
        // The lone `=` makes old readers stop there.
        let (nodes, bytes) = (number(self.hard_nodes), number(self.hard_bytes));
        write!(f, "=;byteHardLimit={bytes};countHardLimit={nodes}")
    }
}

/// The size of a subtree with its root, or a change in that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub nodes: i64,
    pub bytes: i64,
}

impl Usage {
    /// What a node's data going from `old` bytes to `new` adds. `None` is no node.
    #[inline]
    pub fn of_change(old: Option<i32>, new: Option<i32>) -> Self {
        Self {
            nodes: i64::from(new.is_some()) - i64::from(old.is_some()),
            bytes: i64::from(new.unwrap_or(0)) - i64::from(old.unwrap_or(0)),
        }
    }

    fn of_subtree(root: Option<Node<'_>>) -> Self {
        let (nodes, bytes) = root
            .into_iter()
            .flat_map(Node::subtree)
            .fold((0, 0), |sum, node| (sum.0 + 1, sum.1 + i64::from(node.data_len())));
        Self { nodes, bytes }
    }
}

/// The usage of each path whose shadow has a usage node.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Quotas {
    by_path: BTreeMap<Box<[u8]>, Usage>,
}

impl Quotas {
    pub fn count(tree: &Tree) -> Self {
        let mut quotas = Self::default();
        let shadows = tree.find(path::QUOTA).into_iter().flat_map(Node::subtree);
        for node in shadows.filter(|node| node.name() == QuotaText::USAGE_NODE.as_bytes()) {
            quotas.start_counting(tree, &node.path());
        }
        quotas
    }

    fn start_counting(&mut self, tree: &Tree, created: &[u8]) {
        if let Some(subject) = subject_of(created) {
            self.by_path.insert(subject.into(), Usage::of_subtree(tree.find(subject)));
        }
    }

    /// Call when the tree has taken a change at `path`.
    #[inline]
    pub fn on_change(&mut self, tree: &Tree, path: &[u8], growth: Usage) {
        if !self.by_path.is_empty() {
            for enclosing in lineage(path) {
                if let Some(usage) = self.by_path.get_mut(enclosing) {
                    usage.nodes += growth.nodes;
                    usage.bytes += growth.bytes;
                }
            }
        }
        match growth.nodes {
            0 => {}
            1.. => self.start_counting(tree, path),
            _ => drop(subject_of(path).and_then(|subject| self.by_path.remove(subject))),
        }
    }

    /// The data that clients see, if `node` is a usage node.
    #[inline]
    pub fn shown_by(&self, node: Node<'_>) -> Option<String> {
        if self.by_path.is_empty() || node.name() != QuotaText::USAGE_NODE.as_bytes() {
            return None;
        }
        let Usage { nodes, bytes } = *self.by_path.get(subject_of(&node.path())?)?;
        let (nodes, bytes) = (Some(nodes.unsigned_abs()), Some(bytes.unsigned_abs()));
        Some(QuotaText { nodes, bytes, ..QuotaText::default() }.to_string())
    }

    /// Judges a write by the nearest quota above it. As in ZooKeeper, writes that are not yet
    /// applied do not count.
    pub fn admit(
        &self,
        tree: &Tree,
        path: &[u8],
        growth: Usage,
        complaints: &mut Complaints,
        unix_ms: i64,
    ) -> Result<(), ErrorCode> {
        let nearest = lineage(path).find_map(|subject| {
            let usage = self.by_path.get(subject)?;
            let node = [path::QUOTA, subject, b"/", QuotaText::LIMITS_NODE.as_bytes()].concat();
            Some((subject, usage, QuotaText::parse(tree.find(&node)?.data().unwrap_or_default())))
        });
        let Some((subject, usage, limits)) = nearest else { return Ok(()) };
        for (unit, used, added, soft, hard) in [
            ("nodes", usage.nodes, growth.nodes, limits.nodes, limits.hard_nodes),
            ("bytes", usage.bytes, growth.bytes, limits.bytes, limits.hard_bytes),
        ] {
            let wanted = (used + added).max(0).unsigned_abs();
            let Some(limit) = hard.or(soft).filter(|&limit| added != 0 && wanted > limit) else {
                continue;
            };
            if complaints.is_due(unix_ms) {
                let subject = String::from_utf8_lossy(subject);
                let kind = if hard.is_some() { "hard" } else { "soft" };
                tracing::warn!(
                    "quota exceeded: {subject:?} would have {wanted} {unit}; its {kind} limit is {limit}"
                );
            }
            if hard.is_some() {
                return Err(ErrorCode::QuotaExceeded);
            }
        }
        Ok(())
    }
}

/// When an exceeded quota was last logged.
#[derive(Default)]
pub(super) struct Complaints {
    last_unix_ms: i64,
}

impl Complaints {
    fn is_due(&mut self, unix_ms: i64) -> bool {
        let is_due = !(0..COMPLAINT_INTERVAL_MS).contains(&(unix_ms - self.last_unix_ms));
        if is_due {
            self.last_unix_ms = unix_ms;
        }
        is_due
    }
}

/// `path` and each one above it, without the root, which can have no quota.
fn lineage(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| Some(path::split(path)?.0))
        .take_while(|&path| path != path::ROOT)
}

/// The path whose usage the node at `path` stands for.
#[inline]
fn subject_of(path: &[u8]) -> Option<&[u8]> {
    let shadow = path.strip_prefix(path::QUOTA)?.strip_suffix(QuotaText::USAGE_NODE.as_bytes())?;
    shadow.strip_suffix(b"/").filter(|subject| subject.starts_with(path::ROOT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_zookeepers() {
        let soft = QuotaText { nodes: Some(5), ..QuotaText::default() };
        let hard = QuotaText { hard_bytes: Some(9), ..soft };
        for (text, quota) in [
            ("count=5,bytes=-1", soft),
            ("count=5,bytes=-1=;byteHardLimit=9;countHardLimit=-1", hard),
        ] {
            assert_eq!(
                (QuotaText::parse(text.as_bytes()), quota.to_string()),
                (quota, text.into())
            );
        }
        assert_eq!(QuotaText::parse(b"count=,bytes=x;\xff"), QuotaText::default());
    }

    #[test]
    fn only_a_usage_node_below_a_shadow_has_a_subject() {
        assert_eq!(subject_of(b"/zookeeper/quota/a/b/zookeeper_stats"), Some(&b"/a/b"[..]));
        for path in ["/zookeeper_stats", "2/a/zookeeper_stats", "/a/my_zookeeper_stats", "/a"] {
            assert_eq!(subject_of(format!("/zookeeper/quota{path}").as_bytes()), None, "{path}");
        }
    }
}
