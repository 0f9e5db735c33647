//! Coordination recipes for Zabra, ZooKeeper and any other server of their protocol.
//!
//! | Recipe | For |
//! |---|---|
//! | [`Lock`] | Exclusive and shared access |
//! | [`Election`] | One leader among candidates; active and standby |
//! | [`Group`] | Who is known, who is live, and where |
//! | [`Cache`], [`update`] | Configuration |
//! | [`Transaction`] | Two-phase commit |
//! | [`Barrier`] | Waiting for each other |
//!
//! ```no_run
//! use zabra_recipes::{Access, Lock, Session};
//!
//! # async fn migrate(_token: u64) {}
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let session = Session::connect("zk1:2181,zk2:2181,zk3:2181").await?;
//! let lease = Lock::new(&session, "/locks/schema").acquire(Access::Exclusive).await?;
//! lease.run(migrate(lease.token())).await?;
//! lease.release().await?;
//! # Ok(()) }
//! ```
//!
//! Every call rides out lost connections, and can be cancelled: dropping its future removes any
//! ephemeral node that it made. All need a Tokio runtime with timers.

#![warn(missing_docs)]

mod barrier;
mod cache;
mod commit;
mod election;
mod error;
mod group;
mod lease;
mod lock;
mod node;
mod queue;
mod session;
mod subtree;
mod update;

pub use barrier::Barrier;
pub use cache::Cache;
pub use commit::{Outcome, Participant, Transaction, Vote};
pub use election::{Election, Leader};
pub use error::{Error, Result};
pub use group::{Group, Member, Roster};
pub use lease::{Lease, Loss};
pub use lock::Lock;
pub use queue::Access;
pub use session::Session;
pub use subtree::{Change, Entry, Subtree};
pub use update::{compare_and_set, update};
pub use zookeeper_client;
