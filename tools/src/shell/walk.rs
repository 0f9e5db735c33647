//! Visits a subtree in order, with thousands of requests in flight and without recursion.
//!
//! A stack holds what remains, with the next node on top. Each round asks about every unknown node
//! near the top, whichever directory it is in, so a bushy tree takes as few round trips as a flat
//! one. The visitor works on one round's nodes while the server answers the next.

use std::rc::Rc;

use anyhow::Result;
use futures::FutureExt;
use zabra_recipes::zookeeper_client::{Client, Error as ClientError, Stat};

use super::progress::Progress;
use super::{Shell, paths};
use crate::failure::{At, is_unanswered};

/// The most nodes in a round.
const WINDOW: usize = 4096;
/// A visitor may fetch the data of all that it is given at once. One node can pass this.
const VISIT_DATA_BYTES: usize = 8 << 20;
/// How often a request is repeated after a lost connection.
const RETRIES: usize = 3;

pub struct Walk<'a> {
    pub root: &'a str,
    pub order: Order,
    /// The root has depth 0.
    pub max_depth: Option<usize>,
}

/// Siblings always come in the byte order of their names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    ParentsFirst,
    ChildrenFirst,
    /// Children first, for a visitor that needs no stats. The children of a wide directory are
    /// not asked about if the server's count of descendants shows that all are leaves.
    PathsOnly,
}

pub struct Node {
    pub path: String,
    pub depth: usize,
    /// Whether it was the last in its parent's list.
    pub is_last: bool,
    /// `None` if the ACL forbids reading, in which case its children are unknown too.
    /// With [`Order::PathsOnly`] it may be `None` anyway.
    pub stat: Option<Stat>,
}

enum Slot {
    /// Siblings share their parent's path, which may be long.
    Unknown {
        parent: Rc<str>,
        name: String,
        depth: usize,
        is_last: bool,
        is_leaf: bool,
    },
    Known(Box<Node>),
}

type Listing = Result<(Vec<String>, Stat), ClientError>;

impl Walk<'_> {
    /// Gives `visit` the nodes in batches. Any that vanish meanwhile are left out.
    pub async fn run(
        &self,
        shell: &Shell<'_>,
        progress: &Progress,
        mut visit: impl AsyncFnMut(&[Node]) -> Result<()>,
    ) -> Result<()> {
        let client = &shell.client;
        let mut stack = Vec::new();
        let root = Node { path: self.root.into(), depth: 0, is_last: true, stat: None };
        match self.ask(client, &root).await {
            Err(ClientError::NoNode) => return Err(ClientError::NoNode).at(self.root),
            listing => self.place(client, &mut stack, root, listing).await?,
        }
        while !stack.is_empty() {
            let ready = take_ready(&mut stack);
            let window = stack.len().saturating_sub(WINDOW)..stack.len();
            let is_unknown = |&index: &usize| matches!(stack[index], Slot::Unknown { .. });
            let first = window.into_iter().find(is_unknown).unwrap_or(stack.len());
            let asked = stack.drain(first..).rev().map(|slot| match slot {
                Slot::Known(node) => (*node, None),
                Slot::Unknown { parent, name, depth, is_last, is_leaf } => {
                    let path = paths::child(&parent, &name);
                    let node = Node { path, depth, is_last, stat: None };
                    let reply = (!is_leaf).then(|| self.ask(client, &node));
                    (node, reply)
                }
            });
            let asked: Vec<_> = asked.collect();
            if !ready.is_empty() {
                visit(&ready).await?;
                progress.advance(ready.len());
            }
            // The last reply is awaited first, so this thread sleeps once a round.
            for (node, reply) in asked.into_iter().rev() {
                let Some(reply) = reply else {
                    stack.push(Slot::Known(Box::new(node)));
                    continue;
                };
                let listing = answer(reply, || self.ask(client, &node)).await;
                self.place(client, &mut stack, node, listing).await?;
            }
        }
        Ok(())
    }

    /// The client sends a request when it is made, not when it is awaited.
    fn ask(&self, client: &Client, node: &Node) -> impl Future<Output = Listing> + use<> {
        if self.max_depth == Some(node.depth) {
            let childless = |stat: Option<Stat>| Ok((Vec::new(), stat.ok_or(ClientError::NoNode)?));
            client.check_stat(&node.path).map(move |stat| stat.and_then(childless)).left_future()
        } else {
            client.get_children(&node.path).right_future()
        }
    }

    async fn place(
        &self,
        client: &Client,
        stack: &mut Vec<Slot>,
        mut node: Node,
        listing: Listing,
    ) -> Result<()> {
        let mut names = Vec::new();
        match listing {
            Err(ClientError::NoNode) => return Ok(()),
            Err(ClientError::NoAuth) => {}
            listing => {
                let (children, stat) = listing.at(&node.path)?;
                (names, node.stat) = (children, Some(stat));
            }
        }
        let below = stack.len();
        if !names.is_empty() {
            names.sort_unstable();
            // ZooKeeper scans its whole tree for a count, so this is for wide directories only.
            let is_flat = self.order == Order::PathsOnly
                && names.len() > WINDOW
                && client.count_descendants_number(&node.path).await == Ok(names.len());
            let (parent, depth) = (Rc::<str>::from(&*node.path), node.depth + 1);
            stack.extend(names.into_iter().rev().enumerate().map(|(index, name)| Slot::Unknown {
                parent: parent.clone(),
                name,
                depth,
                is_last: index == 0,
                is_leaf: is_flat,
            }));
        }
        let place = if self.order == Order::ParentsFirst { stack.len() } else { below };
        stack.insert(place, Slot::Known(Box::new(node)));
        Ok(())
    }
}

/// Awaits a reply, and asks again if the connection is lost. The client reconnects by itself.
pub async fn answer<T, F>(reply: F, mut again: impl FnMut() -> F) -> Result<T, ClientError>
where
    F: Future<Output = Result<T, ClientError>>,
{
    let mut result = reply.await;
    for _ in 0..RETRIES {
        if !result.as_ref().is_err_and(is_unanswered) {
            break;
        }
        result = again().await;
    }
    result
}

fn take_ready(stack: &mut Vec<Slot>) -> Vec<Node> {
    let (mut ready, mut data_bytes) = (Vec::new(), 0);
    while ready.len() < WINDOW
        && data_bytes < VISIT_DATA_BYTES
        && let Some(Slot::Known(node)) = stack.pop_if(|slot| matches!(slot, Slot::Known(_)))
    {
        data_bytes += node.stat.map_or(0, |stat| stat.data_length as usize);
        ready.push(*node);
    }
    ready
}
