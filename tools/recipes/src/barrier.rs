//! A meeting point for a known number of parties.

use zookeeper_client::CreateMode;

use crate::error::Result;
use crate::node::{OwnNode, has_label};
use crate::session::{Session, child};

const PARTY: &str = "party-";
/// Persistent, so that a party that is slow or cut off cannot miss the moment.
const OPEN: &str = "open";

/// Holds parties back until enough are there at once, and then stays open.
/// Use a path for each round.
///
/// ```no_run
/// # use zabra_recipes::{Barrier, Session};
/// # async fn example(session: Session) -> zabra_recipes::Result<()> {
/// Barrier::new(&session, "/jobs/42/loaded").arrive(8).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Barrier {
    session: Session,
    path: String,
}

impl Barrier {
    /// Parties are children of `path`, which is created when the first one arrives.
    pub fn new(session: &Session, path: &str) -> Self {
        Self { session: session.clone(), path: path.into() }
    }

    /// Waits until `parties` are waiting, this one included. One that gives up, or whose session
    /// expires, no longer counts.
    pub async fn arrive(&self, parties: usize) -> Result<()> {
        let Self { session, path } = self;
        let node = OwnNode::create(session, path, PARTY, b"", CreateMode::Persistent).await?;
        let names = session.children(path).await?;
        if names.iter().filter(|name| has_label(name, PARTY)).count() >= parties {
            self.open().await?;
        }
        self.wait().await?;
        node.remove().await
    }

    /// Waits until the barrier is open, without counting as a party.
    pub async fn wait(&self) -> Result<()> {
        self.session.read_when_created(&child(&self.path, OPEN)).await.map(drop)
    }

    /// Opens the barrier, however many have arrived.
    pub async fn open(&self) -> Result<()> {
        self.session.create_once(&child(&self.path, OPEN), b"").await
    }
}
