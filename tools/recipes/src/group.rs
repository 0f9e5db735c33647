//! Group membership and service discovery.
//!
//! A known member is a persistent child of the group. It is live while it has an ephemeral child.

use zookeeper_client::{CreateMode, Error as ClientError};

use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::lease::Lease;
use crate::node::{OwnNode, has_label};
use crate::session::{Session, check_name, child};
use crate::subtree::Subtree;

const LIVE: &str = "live-";

/// All who have ever joined, and which of them are live.
///
/// ```no_run
/// # use zabra_recipes::{Group, Session};
/// # async fn example(session: Session) -> zabra_recipes::Result<()> {
/// let group = Group::new(&session, "/services/search");
/// let _membership = group.join("search-1", b"10.0.0.7:9200").await?;
/// let mut roster = group.watch().await?;
/// loop {
///     println!("{:?}", roster.members());
///     roster.changed().await?;
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Group {
    session: Session,
    path: String,
}

/// One who has joined, and has not been forgotten.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// What it joined as.
    pub name: String,
    /// What it last joined with, such as its address. `None` unless it is live.
    pub data: Option<Vec<u8>>,
}

/// A list of a group's members that follows the servers, as a [`Cache`] does.
pub struct Roster {
    cache: Cache,
    path: String,
}

impl Group {
    /// Members are children of `path`, which is created when the first one joins.
    pub fn new(session: &Session, path: &str) -> Self {
        Self { session: session.clone(), path: path.into() }
    }

    /// Makes `name` known, and live for as long as the lease is held. A member that restarts need
    /// not wait for its old session to expire: the newer data counts.
    pub async fn join(&self, name: &str, data: &[u8]) -> Result<Lease> {
        check_name(name)?;
        let member = child(&self.path, name);
        let node = OwnNode::create(&self.session, &member, LIVE, data, CreateMode::Persistent);
        Lease::begin(node.await?).await
    }

    /// Removes a member from those known. Returns false, and leaves it, if it is live.
    pub async fn forget(&self, name: &str) -> Result<bool> {
        check_name(name)?;
        match self.session.delete(&child(&self.path, name)).await {
            Err(Error::Refused { cause: ClientError::NotEmpty, .. }) => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// All known members, by name.
    pub async fn members(&self) -> Result<Vec<Member>> {
        Ok(members(&Subtree::read(&self.session, &self.path).await?, &self.path))
    }

    /// Begins to follow the group.
    pub async fn watch(&self) -> Result<Roster> {
        Ok(Roster { cache: Cache::open(&self.session, &self.path).await?, path: self.path.clone() })
    }
}

impl Roster {
    /// All known members, by name, as of the last return of [`Self::changed`].
    pub fn members(&self) -> Vec<Member> {
        members(self.cache.reported(), &self.path)
    }

    /// Waits until [`Self::members`] differs. Cancelling this loses nothing.
    pub async fn changed(&mut self) -> Result<()> {
        let before = self.members();
        while self.members() == before {
            self.cache.changed().await?;
        }
        Ok(())
    }
}

fn members(subtree: &Subtree, group: &str) -> Vec<Member> {
    let member = |(path, _): (&str, _)| {
        let instances = subtree.children(path).filter(|(path, _)| has_label(path, LIVE));
        let newest = instances.max_by_key(|(_, entry)| entry.czxid);
        let name = path.rsplit('/').next().unwrap_or(path).into();
        Member { name, data: newest.map(|(_, entry)| entry.data.to_vec()) }
    };
    subtree.children(group).map(member).collect()
}
