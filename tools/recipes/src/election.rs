//! Leader election, and active/standby on top of it.

use crate::error::{At, Error, Result};
use crate::lease::Lease;
use crate::queue::{Access, Queue};
use crate::session::{Session, if_present, retry};

/// The candidate that has waited longest leads. When it goes, only the next one is woken.
///
/// ```no_run
/// # use zabra_recipes::{Election, Session};
/// # async fn schedule_jobs(_token: u64) {}
/// # async fn example(session: Session) -> zabra_recipes::Result<()> {
/// let election = Election::new(&session, "/scheduler");
/// println!("now leading: {:?}", election.leader().await?);
/// election.serve("host-1", schedule_jobs).await
/// # }
/// ```
#[derive(Clone)]
pub struct Election {
    queue: Queue,
}

/// Who leads, as far as the servers know. A dead leader counts until its session expires.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    /// What it campaigned as.
    pub id: String,
    /// Its [`Lease::token`].
    pub token: u64,
}

impl Election {
    /// Candidates are children of `path`. What is missing of it is created as container nodes.
    pub fn new(session: &Session, path: &str) -> Self {
        Self { queue: Queue::new(session, path) }
    }

    /// Waits until this candidate leads. To resign is to release the lease.
    pub async fn campaign(&self, id: &str) -> Result<Lease> {
        loop {
            match self.queue.acquire(Access::Exclusive, id.as_bytes()).await {
                // A standby whose node is deleted must stay a standby.
                Err(Error::Removed(_)) => {}
                result => return result,
            }
        }
    }

    /// Active/standby: runs `work` with the fencing token whenever this candidate leads, until it
    /// runs to its end. If leadership may be lost, this drops it and stands by again, with a new
    /// session if need be.
    pub async fn serve<F: Future>(
        &self,
        id: &str,
        mut work: impl FnMut(u64) -> F,
    ) -> Result<F::Output> {
        let (mut session, path) = (self.queue.session.clone(), &self.queue.path);
        let campaign = |session| async move { Self::new(&session, path).campaign(id).await };
        loop {
            let lease = session.renewing(campaign).await?;
            if let Ok(output) = lease.run(work(lease.token())).await {
                return lease.release().await.map(|()| output);
            }
        }
    }

    /// `None` if there is no candidate.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        self.queue.session.sync().await?;
        Ok(self.head().await?.map(|(_, leader)| leader))
    }

    /// Waits until the leader is other than `known`.
    pub async fn leader_after(&self, known: Option<&Leader>) -> Result<Option<Leader>> {
        // `known` may have come from a server that is ahead of ours.
        self.queue.session.sync().await?;
        loop {
            match self.head().await? {
                Some((path, leader)) if Some(&leader) == known => {
                    self.queue.session.wait_for_change(&path).await?;
                }
                None if known.is_none() => self.wait_for_candidate().await?,
                head => return Ok(head.map(|(_, leader)| leader)),
            }
        }
    }

    async fn head(&self) -> Result<Option<(String, Leader)>> {
        while let Some(first) = self.queue.contenders().await?.into_iter().next() {
            if let Some((data, stat)) = self.queue.session.read(&first.path).await? {
                let id = String::from_utf8_lossy(&data).into();
                return Ok(Some((first.path, Leader { id, token: stat.czxid as u64 })));
            }
        }
        Ok(None)
    }

    async fn wait_for_candidate(&self) -> Result<()> {
        let Queue { session, path } = &self.queue;
        let watched = retry(|| session.client().list_and_watch_children(path)).await;
        match if_present(watched).at(path)? {
            None => drop(session.read_when_created(path).await?),
            Some((names, watcher)) if self.queue.in_order(&names).await?.is_empty() => {
                watcher.changed().await;
            }
            Some(_) => {}
        }
        Ok(())
    }
}
