//! Holding a node, and knowing for how long that is certain.
//!
//! Being connected proves little: a server that is cut off from its leader may go on answering, and
//! events may go on arriving over a link that is dead the other way. So a holder sends a `sync`,
//! which the leader must answer, and counts from the moment that it was sent.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep_until, timeout_at};

use crate::error::{Error, Result};
use crate::node::OwnNode;
use crate::session::Session;

/// A held lock, leadership or membership. Dropping it releases it in the background.
pub struct Lease {
    node: OwnNode,
    /// When the node was last known to exist.
    confirmed: watch::Receiver<Result<Instant, Loss>>,
    heartbeat: Task,
}

/// Why a holder must stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    /// Nobody else can have taken over yet. Stop by [`Lease::deadline`].
    #[error("the ensemble has not answered for half of the session timeout")]
    Unconfirmed,
    /// Someone else may have taken over.
    #[error("the session has ended")]
    SessionEnded,
    /// Someone else may have taken over.
    #[error("its node was deleted")]
    Removed,
}

/// Ends when it is dropped.
pub(crate) struct Task(pub JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Lease {
    pub(crate) async fn begin(node: OwnNode) -> Result<Self> {
        let (session, path) = (node.session().clone(), node.path.clone());
        let interval = session.client().session_timeout() / 8;
        let mut last = node.requested;
        while last.elapsed() > 2 * interval {
            last = confirm(&session, &path).await?;
        }
        let (sender, confirmed) = watch::channel(Ok(last));
        let heartbeat = Task(tokio::spawn(async move {
            let loss = loop {
                sleep_until((last + interval).into()).await;
                match confirm(&session, &path).await {
                    Ok(sent) => last = sent,
                    Err(Error::SessionExpired) => break Loss::SessionEnded,
                    Err(Error::Removed(_)) => break Loss::Removed,
                    Err(_) => break Loss::Unconfirmed,
                }
                sender.send_modify(|confirmed| *confirmed = Ok(last));
            };
            sender.send_modify(|confirmed| *confirmed = Err(loss));
        }));
        Ok(Self { node, confirmed, heartbeat })
    }

    /// The fencing token: greater than that of every earlier holder whom this one excludes.
    ///
    /// Send it with each write to what the lock guards, and have that refuse a token lower than
    /// one that it has seen. Nothing else stops a holder that was paused past its deadline.
    pub fn token(&self) -> u64 {
        self.node.czxid as u64
    }

    /// The holder's node.
    pub fn path(&self) -> &str {
        &self.node.path
    }

    /// Until when the session cannot expire, with a margin of a quarter of its timeout.
    /// It moves on with each confirmation, and is `None` once the lease is lost for good.
    pub fn deadline(&self) -> Option<Instant> {
        let confirmed = (*self.confirmed.borrow()).ok()?;
        Some(confirmed + self.session_timeout() * 3 / 4)
    }

    /// Waits until the holder must stop. A short loss of connection does not count.
    pub async fn lost(&self) -> Loss {
        let mut confirmed = self.confirmed.clone();
        loop {
            let doubtful = match *confirmed.borrow_and_update() {
                Ok(last) => last + self.session_timeout() / 2,
                Err(loss) => return loss,
            };
            if !matches!(timeout_at(doubtful.into(), confirmed.changed()).await, Ok(Ok(()))) {
                return Loss::Unconfirmed;
            }
        }
    }

    /// Runs `work`, but drops it as soon as the holder must stop.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Result<T, Loss> {
        tokio::select! {
            biased;
            loss = self.lost() => Err(loss),
            output = work => Ok(output),
        }
    }

    /// Returns once the node is gone, or the session has expired.
    pub async fn release(self) -> Result<()> {
        drop(self.heartbeat);
        self.node.remove().await
    }

    fn session_timeout(&self) -> Duration {
        self.node.session().client().session_timeout()
    }
}

/// A time at which the node existed, and its session reached the leader.
async fn confirm(session: &Session, path: &str) -> Result<Instant> {
    let sent = Instant::now();
    session.sync().await?;
    session.stat(path).await?.map(|_| sent).ok_or_else(|| Error::Removed(path.into()))
}
