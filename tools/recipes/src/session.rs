//! A session, and the requests that are safe to repeat when a connection breaks.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use zookeeper_client::{
    Acl, Acls, Client, Connector, CreateMode, CreateOptions, Error as ClientError, SessionState,
    Stat,
};

use crate::error::{At, Error, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const RENEWAL_PAUSE: Duration = Duration::from_millis(250);

/// One session with an ensemble. Clones share it, and it closes when the last one is dropped.
#[derive(Clone)]
pub struct Session {
    client: Client,
    origin: Arc<(Connector, String)>,
    acl: Arc<[Acl]>,
}

impl Session {
    /// Connects to one of `hosts`, such as `zk1:2181,zk2:2181/chroot`, with a timeout of 10 s.
    pub async fn connect(hosts: &str) -> Result<Self> {
        Self::connect_with(Client::connector().with_session_timeout(DEFAULT_TIMEOUT), hosts).await
    }

    /// Connects with the timeouts and credentials of `connector`.
    pub async fn connect_with(connector: Connector, hosts: &str) -> Result<Self> {
        let client = connector.clone().connect(hosts).await.map_err(Error::Connect)?;
        let acl = Acls::anyone_all().iter().cloned().collect();
        Ok(Self { client, origin: Arc::new((connector, hosts.into())), acl })
    }

    /// Sets the ACL of the nodes that recipes create. By default anyone may do anything.
    pub fn with_acl(self, acl: &[Acl]) -> Self {
        Self { acl: acl.into(), ..self }
    }

    /// For requests of your own.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// This session if it has not expired. Otherwise a new one like it, however long that takes.
    pub async fn renewed(&self) -> Result<Self> {
        if self.client.state() != SessionState::Expired {
            return Ok(self.clone());
        }
        let (connector, hosts) = &*self.origin;
        loop {
            match connector.clone().connect(hosts).await {
                Ok(client) => return Ok(Self { client, ..self.clone() }),
                Err(cause @ ClientError::AuthFailed) => return Err(Error::Connect(cause)),
                Err(_) => sleep(RENEWAL_PAUSE).await,
            }
        }
    }

    /// Runs `work`, and again with a new session each time that it fails for an expired one.
    pub async fn renewing<T, F>(&mut self, mut work: impl FnMut(Self) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            match work(self.clone()).await {
                Err(Error::SessionExpired) => {
                    // A request can hear of the end before the client's state shows it.
                    sleep(RETRY_PAUSE).await;
                    *self = self.renewed().await?;
                }
                result => return result,
            }
        }
    }

    pub(crate) fn options(&self, mode: CreateMode) -> CreateOptions<'_> {
        mode.with_acls(Acls::new(&self.acl))
    }

    /// Makes later reads see every write that has ended, this session's unanswered ones included.
    pub(crate) async fn sync(&self) -> Result<()> {
        retry(|| self.client.sync("/")).await.at("/")
    }

    pub(crate) async fn stat(&self, path: &str) -> Result<Option<Stat>> {
        retry(|| self.client.check_stat(path)).await.at(path)
    }

    pub(crate) async fn read(&self, path: &str) -> Result<Option<(Vec<u8>, Stat)>> {
        if_present(retry(|| self.client.get_data(path)).await).at(path)
    }

    /// A missing node has none.
    pub(crate) async fn children(&self, path: &str) -> Result<Vec<String>> {
        let names = if_present(retry(|| self.client.list_children(path)).await);
        Ok(names.at(path)?.unwrap_or_default())
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        if_present(retry(|| self.client.delete(path, None)).await).map(drop).at(path)
    }

    /// Creates whatever is missing of `path` and its ancestors.
    pub(crate) async fn make_directory(&self, path: &str, mode: CreateMode) -> Result<()> {
        if path == "/" && self.stat(path).await?.is_some() {
            return Ok(());
        }
        let options = self.options(mode);
        match retry(|| self.client.mkdir(path, &options)).await {
            Err(cause) if cause == ClientError::NoNode || path == "/" => Err(Error::Invalid(
                format!("the chroot {:?} does not exist; create it first", self.client.path()),
            )),
            result => result.at(path),
        }
    }

    /// Creates a persistent node, unless it is there already.
    pub(crate) async fn create_once(&self, path: &str, data: &[u8]) -> Result<()> {
        let options = self.options(CreateMode::Persistent);
        loop {
            match retry(|| self.client.create(path, data, &options)).await {
                Ok(_) | Err(ClientError::NodeExists) => return Ok(()),
                Err(ClientError::NoNode) => {
                    self.make_directory(parent(path), CreateMode::Persistent).await?;
                }
                Err(cause) => return Err(cause).at(path),
            }
        }
    }

    /// Waits until the node exists, and returns its data.
    pub(crate) async fn read_when_created(&self, path: &str) -> Result<Vec<u8>> {
        loop {
            let (stat, watcher) =
                retry(|| self.client.check_and_watch_stat(path)).await.at(path)?;
            if stat.is_none() {
                watcher.changed().await;
            } else if let Some((data, _)) = self.read(path).await? {
                return Ok(data);
            }
        }
    }

    /// Waits until the node changes or is gone, or the session ends.
    pub(crate) async fn wait_for_change(&self, path: &str) -> Result<()> {
        // Unlike `exists`, this leaves no watch behind on a node that will never come back.
        let watched = if_present(retry(|| self.client.get_and_watch_data(path)).await);
        if let Some((_, _, watcher)) = watched.at(path)? {
            watcher.changed().await;
        }
        Ok(())
    }
}

/// Whether the request may or may not have taken effect, in a session that may still live.
pub(crate) fn is_interruption(error: &ClientError) -> bool {
    // The client reports a reset or silent connection as `Custom`.
    matches!(error, ClientError::ConnectionLoss | ClientError::Custom(_) | ClientError::Throttled)
}

/// Repeats a request until it is answered. The client holds it back while it reconnects, and
/// refuses it once the session has expired.
pub(crate) async fn retry<T, F>(mut request: impl FnMut() -> F) -> Result<T, ClientError>
where
    F: Future<Output = Result<T, ClientError>>,
{
    loop {
        match request().await {
            Err(error) if is_interruption(&error) => sleep(RETRY_PAUSE).await,
            result => return result,
        }
    }
}

pub(crate) fn if_present<T>(result: Result<T, ClientError>) -> Result<Option<T>, ClientError> {
    match result {
        Err(ClientError::NoNode) => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn child(directory: &str, name: &str) -> String {
    format!("{}/{name}", if directory == "/" { "" } else { directory })
}

pub(crate) fn parent(path: &str) -> &str {
    path.rfind('/').map_or(path, |slash| &path[..slash.max(1)])
}

/// Checks a name that becomes one step of a path.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_bad = |c: char| c == '/' || c.is_control();
    if matches!(name, "" | "." | "..") || name.len() > 255 || name.contains(is_bad) {
        let rule = "use 1 to 255 bytes, without slashes or control characters";
        return Err(Error::Invalid(format!("{name:?} cannot be a name; {rule}")));
    }
    Ok(())
}
