//! Exclusive and shared locks.

use std::time::Duration;

use crate::error::Result;
use crate::lease::Lease;
use crate::queue::{Access, Queue};
use crate::session::Session;

/// A fair lock: contenders are served in the order of their arrival. It is not reentrant.
///
/// ```no_run
/// # use std::time::Duration;
/// # use zabra_recipes::{Access, Lock, Session};
/// # async fn report() {}
/// # async fn example(session: Session) -> Result<(), Box<dyn std::error::Error>> {
/// let lock = Lock::new(&session, "/locks/accounts").with_owner("reports-1");
/// match lock.acquire_within(Access::Shared, Duration::from_secs(5)).await? {
///     Some(lease) => lease.run(report()).await?,
///     None => println!("a writer has it"),
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Lock {
    queue: Queue,
    owner: Vec<u8>,
}

impl Lock {
    /// Contenders are children of `path`. What is missing of it is created as container nodes.
    pub fn new(session: &Session, path: &str) -> Self {
        Self { queue: Queue::new(session, path), owner: Vec::new() }
    }

    /// Sets the data of this contender's node, which tells an operator whose it is.
    pub fn with_owner(self, owner: impl Into<Vec<u8>>) -> Self {
        Self { owner: owner.into(), ..self }
    }

    /// Waits for the lock.
    pub async fn acquire(&self, access: Access) -> Result<Lease> {
        self.queue.acquire(access, &self.owner).await
    }

    /// Takes the lock only if that means waiting for no other contender.
    pub async fn try_acquire(&self, access: Access) -> Result<Option<Lease>> {
        self.queue.try_acquire(access, &self.owner).await
    }

    /// Waits for the lock, and for the servers, no longer than `timeout`.
    pub async fn acquire_within(&self, access: Access, timeout: Duration) -> Result<Option<Lease>> {
        tokio::time::timeout(timeout, self.acquire(access)).await.ok().transpose()
    }
}
