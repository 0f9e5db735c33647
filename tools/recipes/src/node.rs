//! Ephemeral nodes that are created exactly once and never left behind.

use std::time::Instant;

use tokio::runtime::Handle;
use uuid::Uuid;
use zookeeper_client::{CreateMode, Error as ClientError, MultiWriteResult, MultiWriter};

use crate::error::{At, Error, Result};
use crate::session::{Session, child, is_interruption};

/// Leaves room for paths and an ACL in a request of the servers' default limit.
const MAX_DATA_BYTES: usize = 1_000_000;
/// A server hangs up on a request that it finds too long, and would do so for ever.
const MAX_INTERRUPTIONS: usize = 16;

/// Curator's mark of a name that goes on with a UUID.
pub(crate) const UNIQUE: &str = "_c_";

/// An ephemeral sequential node of this session. Dropping it deletes it in the background.
pub(crate) struct OwnNode {
    remover: Remover,
    pub path: String,
    pub czxid: i64,
    /// When the request that created it was sent.
    pub requested: Instant,
}

/// Exists from before the create is sent, so that a cancelled create is undone too.
struct Remover {
    session: Session,
    runtime: Handle,
    target: Option<Target>,
}

#[derive(Clone)]
enum Target {
    Known(String),
    Unanswered { directory: String, prefix: String },
}

impl OwnNode {
    /// Creates the node, and any missing ancestors with the mode `ancestors`.
    pub async fn create(
        session: &Session,
        directory: &str,
        label: &str,
        data: &[u8],
        ancestors: CreateMode,
    ) -> Result<Self> {
        loop {
            match Self::create_after(session, directory, label, data, |_| Ok(())).await {
                Err(Error::Refused { cause: ClientError::NoNode, .. }) => {
                    session.make_directory(directory, ancestors).await?;
                }
                result => return result,
            }
        }
    }

    /// Creates the node in one transaction with `writes`, which therefore take effect once too.
    pub async fn create_after(
        session: &Session,
        directory: &str,
        label: &str,
        data: &[u8],
        writes: impl Fn(&mut MultiWriter) -> Result<(), ClientError>,
    ) -> Result<Self> {
        check_size(data)?;
        // Alone, an empty directory would pass for the root.
        session.client().new_check_writer(directory, None).at(directory)?;
        let prefix = format!("{UNIQUE}{}-{label}", Uuid::new_v4());
        let options = session.options(CreateMode::EphemeralSequential);
        let mut remover =
            Remover { session: session.clone(), runtime: Handle::current(), target: None };
        for _ in 0..MAX_INTERRUPTIONS {
            let mut writer = session.client().new_multi_writer();
            writes(&mut writer).at(directory)?;
            writer.add_create(&child(directory, &prefix), data, &options).at(directory)?;
            remover.target =
                Some(Target::Unanswered { directory: directory.into(), prefix: prefix.clone() });
            let requested = Instant::now();
            let path = match writer.commit().await.map_err(ClientError::from) {
                Ok(mut results) => match results.pop() {
                    Some(MultiWriteResult::Create { path, stat }) if !stat.is_invalid() => {
                        return Ok(Self::new(remover, path, stat.czxid, requested));
                    }
                    _ => find(session, directory, &prefix).await?,
                },
                Err(cause) if is_interruption(&cause) => find(session, directory, &prefix).await?,
                Err(cause) => {
                    remover.target = None;
                    return Err(cause).at(directory);
                }
            };
            if let Some(path) = path {
                let stat =
                    session.stat(&path).await?.ok_or_else(|| Error::Removed(path.clone()))?;
                return Ok(Self::new(remover, path, stat.czxid, requested));
            }
        }
        Err(Error::Invalid(format!(
            "{directory:?}: the connection broke on each of {MAX_INTERRUPTIONS} tries to write; \
             check that the data fits the servers' jute.maxbuffer"
        )))
    }

    fn new(mut remover: Remover, path: String, czxid: i64, requested: Instant) -> Self {
        remover.target = Some(Target::Known(path.clone()));
        Self { remover, path, czxid, requested }
    }

    pub fn session(&self) -> &Session {
        &self.remover.session
    }

    pub async fn remove(mut self) -> Result<()> {
        let result = self.session().delete(&self.path).await;
        self.remover.target = None;
        match result {
            Err(Error::SessionExpired) => Ok(()),
            result => result,
        }
    }
}

impl Drop for Remover {
    fn drop(&mut self) {
        let Some(target) = self.target.take() else { return };
        let session = self.session.clone();
        // If this fails, the node goes with the session.
        self.runtime.spawn(async move {
            let path = match target {
                Target::Known(path) => path,
                Target::Unanswered { directory, prefix } => {
                    find(&session, &directory, &prefix).await.ok()??
                }
            };
            session.delete(&path).await.ok()
        });
    }
}

async fn find(session: &Session, directory: &str, prefix: &str) -> Result<Option<String>> {
    // The server that took over may not have applied the create yet.
    session.sync().await?;
    let names = session.children(directory).await?;
    Ok(names.iter().find(|name| name.starts_with(prefix)).map(|name| child(directory, name)))
}

/// Whether `path` names an [`OwnNode`] with this label.
pub(crate) fn has_label(path: &str, label: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.starts_with(UNIQUE) && name.contains(label)
}

pub(crate) fn check_size(data: &[u8]) -> Result<()> {
    if data.len() > MAX_DATA_BYTES {
        let size = data.len();
        return Err(Error::Invalid(format!("{size} bytes of data; the limit is {MAX_DATA_BYTES}")));
    }
    Ok(())
}
