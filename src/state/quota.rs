//! Quotas, which clients keep as two nodes in a shadow of the tree under `/zookeeper/quota`.
//!
//! Usage follows from the tree, so it is neither logged nor stored. It is shown in place of the
//! data of the node that stands for it.

use std::fmt;

use super::State;
use crate::proto::{ErrorCode, path};
use crate::tree::Node;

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
    pub fn of_change(old: Option<i32>, new: i32) -> Self {
        Self { nodes: old.is_none().into(), bytes: i64::from(new) - i64::from(old.unwrap_or(0)) }
    }

    fn of_subtree(root: Option<Node<'_>>) -> Self {
        root.map_or_else(Self::default, |root| Self {
            nodes: i64::from(root.descendants()) + 1,
            bytes: root.descendant_bytes() + i64::from(root.data_len()),
        })
    }
}

impl State {
    /// The data that clients see, if `node` is a usage node.
    #[inline]
    pub(super) fn usage_shown_by(&self, node: Node<'_>) -> Option<String> {
        if node.name() != QuotaText::USAGE_NODE.as_bytes() {
            return None;
        }
        let Usage { nodes, bytes } = Usage::of_subtree(self.tree.find(subject_of(&node.path())?));
        let (nodes, bytes) = (Some(nodes.unsigned_abs()), Some(bytes.unsigned_abs()));
        Some(QuotaText { nodes, bytes, ..QuotaText::default() }.to_string())
    }

    /// The nearest path at or above `path` that has both of a quota's nodes, and its limits.
    /// The root can have none.
    fn nearest_limits<'p>(&self, path: &'p [u8]) -> Option<(&'p [u8], Node<'_>)> {
        let ends = (1..=path.len()).filter(|&end| path.get(end).is_none_or(|&byte| byte == b'/'));
        let shadows = ends.map(|end| (&path[..end], [path::QUOTA, &path[..end]].concat()));
        let limits_in = |shadow: Vec<u8>| {
            let child =
                |name: &str| self.tree.find(&[&shadow, &b"/"[..], name.as_bytes()].concat());
            child(QuotaText::LIMITS_NODE).filter(|_| child(QuotaText::USAGE_NODE).is_some())
        };
        shadows
            .take_while(|(_, shadow)| self.tree.find(shadow).is_some())
            .filter_map(|(subject, shadow)| Some((subject, limits_in(shadow)?)))
            .last()
    }

    /// Judges a write by the nearest quota above it. As in ZooKeeper, writes that are not yet
    /// applied do not count.
    pub(super) fn check_quota(
        &self,
        path: &[u8],
        growth: Usage,
        complaints: &mut Complaints,
        unix_ms: i64,
    ) -> Result<(), ErrorCode> {
        let Some((subject, limits)) = self.nearest_limits(path) else { return Ok(()) };
        let limits = QuotaText::parse(limits.data().unwrap_or_default());
        let usage = Usage::of_subtree(self.tree.find(subject));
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
