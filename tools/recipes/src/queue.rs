//! The queue of contenders behind both the lock and the election.

use futures::future::try_join_all;
use zookeeper_client::CreateMode;

use crate::error::{Error, Result};
use crate::lease::Lease;
use crate::node::OwnNode;
use crate::session::{Session, child};

/// Whom a holder keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Everyone.
    Exclusive,
    /// Only those who want exclusive access.
    Shared,
}

/// What comes before the sequence number: in our names and Curator's, then in kazoo's.
/// The first that matches counts.
const MARKERS: [(&str, Access); 4] = [
    ("-read-lock-", Access::Shared),
    ("-lock-", Access::Exclusive),
    ("__rlock__", Access::Shared),
    ("__lock__", Access::Exclusive),
];

#[derive(Clone)]
pub(crate) struct Queue {
    pub session: Session,
    pub path: String,
}

pub(crate) struct Contender {
    pub path: String,
    access: Access,
    rank: i64,
}

impl Queue {
    pub fn new(session: &Session, path: &str) -> Self {
        Self { session: session.clone(), path: path.into() }
    }

    pub async fn acquire(&self, access: Access, data: &[u8]) -> Result<Lease> {
        let node = self.enter(access, data).await?;
        while let Some(blocker) = self.blocker(&node, access).await? {
            self.session.wait_for_change(&blocker).await?;
        }
        Lease::begin(node).await
    }

    pub async fn try_acquire(&self, access: Access, data: &[u8]) -> Result<Option<Lease>> {
        let node = self.enter(access, data).await?;
        match self.blocker(&node, access).await? {
            None => Lease::begin(node).await.map(Some),
            Some(_) => node.remove().await.map(|()| None),
        }
    }

    async fn enter(&self, access: Access, data: &[u8]) -> Result<OwnNode> {
        let label = match access {
            Access::Exclusive => "lock-",
            Access::Shared => "read-lock-",
        };
        OwnNode::create(&self.session, &self.path, label, data, CreateMode::Container).await
    }

    /// The nearest contender ahead of `node` that it cannot share with.
    async fn blocker(&self, node: &OwnNode, access: Access) -> Result<Option<String>> {
        let mut ahead = self.contenders().await?;
        let place = ahead.iter().position(|contender| contender.path == node.path);
        ahead.truncate(place.ok_or_else(|| Error::Removed(node.path.clone()))?);
        let conflicts =
            |other: &Contender| access == Access::Exclusive || other.access == Access::Exclusive;
        Ok(ahead.into_iter().rfind(conflicts).map(|contender| contender.path))
    }

    /// Oldest first.
    pub async fn contenders(&self) -> Result<Vec<Contender>> {
        let names = self.session.children(&self.path).await?;
        self.in_order(&names).await
    }

    pub async fn in_order(&self, names: &[String]) -> Result<Vec<Contender>> {
        let contender = |name: &String| {
            let (access, sequence) = parse(name)?;
            Some(Contender { path: child(&self.path, name), access, rank: sequence.into() })
        };
        let mut contenders: Vec<_> = names.iter().filter_map(contender).collect();
        // At 2^31 the counter turns negative or sticks, and only the zxids still tell the order.
        if contenders.iter().any(|contender| !(0..i32::MAX.into()).contains(&contender.rank)) {
            let stats = contenders.iter().map(|contender| self.session.stat(&contender.path));
            let stats = try_join_all(stats).await?;
            contenders = (contenders.into_iter().zip(stats))
                .filter_map(|(contender, stat)| Some(Contender { rank: stat?.czxid, ..contender }))
                .collect();
        }
        contenders.sort_by(|a, b| (a.rank, &a.path).cmp(&(b.rank, &b.path)));
        Ok(contenders)
    }
}

fn parse(name: &str) -> Option<(Access, i32)> {
    MARKERS
        .iter()
        .find_map(|&(marker, access)| Some((access, name.rsplit_once(marker)?.1.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::Access::{Exclusive, Shared};
    use super::parse;

    #[test]
    fn reads_the_names_of_each_client() {
        assert_eq!(parse("_c_1f-lock-0000000007"), Some((Exclusive, 7)));
        assert_eq!(parse("_c_1f-read-lock-0000000007"), Some((Shared, 7)));
        assert_eq!(parse("1f__lock__0000000007"), Some((Exclusive, 7)));
        assert_eq!(parse("1f__rlock__0000000007"), Some((Shared, 7)));
        assert_eq!(parse("_c_1f-lock--2147483648"), Some((Exclusive, i32::MIN)));
        assert_eq!(parse("1f__lock__-000000001"), Some((Exclusive, -1)));
        assert_eq!(parse("my-lock-notes"), None);
    }
}
