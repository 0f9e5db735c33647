//! A copy of a subtree: reading it, and comparing two.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use zookeeper_client::Stat;

use crate::error::{Error, Result};
use crate::node::has_label;
use crate::session::{Session, child, parent};
use crate::update::RECEIPT;

const MAX_NODES: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;
pub(crate) const READS_IN_FLIGHT: usize = 128;

type Node = (Vec<u8>, Stat);

/// A node and its descendants, by full path: at most 100,000 nodes and 256 MiB.
#[derive(Clone, Debug, Default)]
pub struct Subtree {
    nodes: BTreeMap<Arc<str>, Entry>,
    bytes: usize,
}

/// One node of a [`Subtree`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its data.
    pub data: Arc<[u8]>,
    /// For [`crate::compare_and_set`].
    pub version: i32,
    /// The zxid that created it.
    pub czxid: i64,
    /// The zxid that last set its data.
    pub mzxid: i64,
}

/// How one node differs between two copies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The node's full path.
    pub path: String,
    /// `None` if it was created.
    pub before: Option<Entry>,
    /// `None` if it was deleted.
    pub after: Option<Entry>,
}

impl Subtree {
    /// The node at a full path.
    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.nodes.get(path)
    }

    /// Every node, in the order of their paths.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.nodes.iter().map(|(path, entry)| (&**path, entry))
    }

    /// The nodes right below `path`, with their full paths.
    pub fn children<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a str, &'a Entry)> {
        let prefix: Arc<str> = child(path, "").into();
        (self.nodes.range(prefix.clone()..).map(|(path, entry)| (&**path, entry)))
            .take_while(move |(below, _)| below.starts_with(&*prefix))
            .filter(move |&(below, _)| below != path && parent(below) == path)
    }

    /// What turns `earlier` into this: deletions, children first, then the rest, parents first.
    pub fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let deleted = earlier.nodes.keys().rev().filter(|path| self.get(path).is_none());
        let mzxid = |path| earlier.get(path).map(|entry| entry.mzxid);
        let written = self.nodes.iter().filter(|(path, entry)| mzxid(path) != Some(entry.mzxid));
        let change = |path: &Arc<str>| Change {
            path: path.to_string(),
            before: earlier.get(path).cloned(),
            after: self.get(path).cloned(),
        };
        deleted.chain(written.map(|(path, _)| path)).map(change).collect()
    }

    /// Sees every write that ended before the call.
    pub(crate) async fn read(session: &Session, root: &str) -> Result<Self> {
        session.sync().await?;
        let (mut subtree, mut unread) = (Self::default(), vec![root.to_string()]);
        while !unread.is_empty() {
            let paths = unread.split_off(unread.len().saturating_sub(READS_IN_FLIGHT));
            let reads = paths.iter().map(|path| read_with_children(session, path));
            for (path, (node, names)) in paths.iter().zip(try_join_all(reads).await?) {
                subtree.set(path, node)?;
                unread.extend(names.iter().map(|name| child(path, name)));
            }
        }
        Ok(subtree)
    }

    pub(crate) fn set(&mut self, path: &str, node: Option<Node>) -> Result<()> {
        if let Some(old) = self.nodes.remove(path) {
            self.bytes -= path.len() + old.data.len();
        }
        let Some((data, stat)) = node.filter(|_| !has_label(path, RECEIPT)) else { return Ok(()) };
        self.bytes += path.len() + data.len();
        let Stat { version, czxid, mzxid, .. } = stat;
        self.nodes.insert(path.into(), Entry { data: data.into(), version, czxid, mzxid });
        if self.nodes.len() > MAX_NODES || self.bytes > MAX_BYTES {
            return Err(Error::Invalid(format!(
                "with {path:?} the subtree has over {MAX_NODES} nodes or {} MiB; choose a smaller one",
                MAX_BYTES >> 20
            )));
        }
        Ok(())
    }
}

async fn read_with_children(session: &Session, path: &str) -> Result<(Option<Node>, Vec<String>)> {
    let node = session.read(path).await?;
    let has_children = node.as_ref().is_some_and(|(_, stat)| stat.num_children > 0);
    Ok((node, if has_children { session.children(path).await? } else { Vec::new() }))
}
