//! Keeping a copy of a subtree up to date.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::try_join_all;
use tokio::sync::watch;
use zookeeper_client::{AddWatchMode, EventType, PersistentWatcher};

use crate::error::{At, Result};
use crate::lease::Task;
use crate::session::{Session, retry};
use crate::subtree::{Change, READS_IN_FLIGHT, Subtree};

/// A copy of a subtree that follows the servers, across lost connections and expired sessions.
///
/// Each node only moves forward, but the copy may skip values, and may show part of a `multi`.
/// While no server can be reached it keeps what it has.
///
/// ```no_run
/// # use zabra_recipes::{Cache, Session};
/// # async fn example(session: Session) -> zabra_recipes::Result<()> {
/// let mut cache = Cache::open(&session, "/config").await?;
/// loop {
///     println!("{:?}", cache.latest()?.get("/config/pool-size"));
///     cache.changed().await?;
/// }
/// # }
/// ```
pub struct Cache {
    latest: watch::Receiver<Result<Arc<Subtree>>>,
    reported: Arc<Subtree>,
    _follower: Task,
}

type Publisher = watch::Sender<Result<Arc<Subtree>>>;

impl Cache {
    /// Returns once the subtree has been read. `path` need not exist.
    pub async fn open(session: &Session, path: &str) -> Result<Self> {
        let (watcher, reported) = load(session, path).await?;
        let (publisher, latest) = watch::channel(Ok(reported.clone()));
        let (session, path) = (session.clone(), path.to_string());
        let follower = tokio::spawn(async move {
            let Err(error) = follow(session, &path, watcher, &publisher).await;
            publisher.send_modify(|latest| *latest = Err(error));
        });
        Ok(Self { latest, reported, _follower: Task(follower) })
    }

    /// The copy as it is now. Fails if it has grown too large, or a node may not be read.
    pub fn latest(&self) -> Result<Arc<Subtree>> {
        self.latest.borrow().clone()
    }

    /// The copy as it was when [`Self::open`] or [`Self::changed`] last returned.
    pub fn reported(&self) -> &Subtree {
        &self.reported
    }

    /// Waits until the copy differs from [`Self::reported`]. Cancelling this loses nothing.
    pub async fn changed(&mut self) -> Result<Vec<Change>> {
        loop {
            let latest = self.latest.borrow_and_update().clone()?;
            let changes = latest.changes_since(&self.reported);
            self.reported = latest;
            if !changes.is_empty() {
                return Ok(changes);
            }
            self.latest.changed().await.expect("the follower's last word is an error");
        }
    }
}

/// Watches first, so that no write falls between the two.
async fn load(session: &Session, path: &str) -> Result<(PersistentWatcher, Arc<Subtree>)> {
    let watcher = retry(|| session.client().watch(path, AddWatchMode::PersistentRecursive)).await;
    Ok((watcher.at(path)?, Arc::new(Subtree::read(session, path).await?)))
}

async fn follow(
    mut session: Session,
    path: &str,
    mut watcher: PersistentWatcher,
    publisher: &Publisher,
) -> Result<std::convert::Infallible> {
    loop {
        match apply_events(&session, watcher, publisher).await {
            Ok(()) | Err(crate::Error::SessionExpired) => {}
            Err(error) => return Err(error),
        }
        // Events from while we were away are never sent, and the client does not restore a
        // recursive watch on its new connection. So both begin again.
        let reload = |session| async move { load(&session, path).await };
        let subtree;
        (watcher, subtree) = session.renewing(reload).await?;
        publisher.send_modify(|latest| *latest = Ok(subtree));
    }
}

/// Returns when the connection breaks.
async fn apply_events(
    session: &Session,
    mut watcher: PersistentWatcher,
    publisher: &Publisher,
) -> Result<()> {
    loop {
        let mut paths = BTreeSet::new();
        let mut next = Some(watcher.changed().await);
        while let Some(event) = next {
            if event.event_type == EventType::Session {
                return Ok(());
            }
            paths.insert(event.path);
            let has_room = paths.len() < READS_IN_FLIGHT;
            next = has_room.then(|| watcher.changed().now_or_never()).flatten();
        }
        let nodes = try_join_all(paths.iter().map(|path| session.read(path))).await?;
        let mut subtree = Subtree::clone(&*publisher.borrow().clone()?);
        paths.iter().zip(nodes).try_for_each(|(path, node)| subtree.set(path, node))?;
        publisher.send_modify(|latest| *latest = Ok(Arc::new(subtree)));
    }
}
