//! The `zookeeper-client` crate, for blocking tests.
//!
//! It sends a request when the method is called, so to pipeline is to wait later.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Stat};

use super::{PATIENCE, Server};

pub const PERSISTENT: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());
pub const EPHEMERAL: CreateOptions = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
pub const SEQUENTIAL: CreateOptions =
    CreateMode::PersistentSequential.with_acls(Acls::anyone_all());
/// No session ends by accident, however busy the machine.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(40);

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

pub trait Wait: Future + Sized {
    #[track_caller]
    fn wait(self) -> Self::Output {
        RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, self).await }).expect("no answer")
    }
}

impl<F: Future> Wait for F {}

/// A new session, which moves among `servers` as it needs to.
#[track_caller]
pub fn connect<'a>(servers: impl IntoIterator<Item = &'a Server>) -> Client {
    let addresses: Vec<_> = servers.into_iter().map(|server| server.address.to_string()).collect();
    let connector = Client::connector().with_session_timeout(SESSION_TIMEOUT);
    connector.connect(&addresses.join(",")).wait().unwrap()
}

/// Operations that are expected to succeed. The reads sync first, so they see every earlier write.
pub trait Nodes {
    fn make(&self, path: &str, data: &[u8]) -> Stat;
    fn put(&self, path: &str, data: &[u8]) -> Stat;
    fn read(&self, path: &str) -> Vec<u8>;
    fn stat(&self, path: &str) -> Option<Stat>;
    /// Sorted.
    fn children(&self, path: &str) -> Vec<String>;
}

impl Nodes for Client {
    #[track_caller]
    fn make(&self, path: &str, data: &[u8]) -> Stat {
        self.create(path, data, &PERSISTENT).wait().unwrap().0
    }

    #[track_caller]
    fn put(&self, path: &str, data: &[u8]) -> Stat {
        self.set_data(path, data, None).wait().unwrap()
    }

    #[track_caller]
    fn read(&self, path: &str) -> Vec<u8> {
        self.sync("/").wait().unwrap();
        self.get_data(path).wait().unwrap().0
    }

    #[track_caller]
    fn stat(&self, path: &str) -> Option<Stat> {
        self.sync("/").wait().unwrap();
        self.check_stat(path).wait().unwrap()
    }

    #[track_caller]
    fn children(&self, path: &str) -> Vec<String> {
        self.sync("/").wait().unwrap();
        let mut names = self.list_children(path).wait().unwrap();
        names.sort();
        names
    }
}
