//! A user of the recipes, with a session, a thread and links of its own.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use zabra_recipes::Session;
use zookeeper_client::{Client, SessionState};

use super::proxy::Proxy;
use crate::harness::{Ensemble, SESSION_TIMEOUT, Wait, eventually, wait_until};

pub struct Contender {
    pub session: Session,
    pub proxy: Proxy,
    servers: String,
    runtime: Runtime,
}

impl Contender {
    pub fn new(ensemble: &Ensemble) -> Self {
        Self::with_timeout(ensemble, SESSION_TIMEOUT)
    }

    pub fn with_timeout(ensemble: &Ensemble, timeout: Duration) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let proxy = Proxy::default();
        let addresses = || ensemble.servers.iter().map(|server| server.address);
        let hosts = addresses().map(|address| runtime.block_on(proxy.listen(address)).to_string());
        let hosts = hosts.collect::<Vec<_>>().join(",");
        let connector = Client::connector().with_session_timeout(timeout);
        let session = runtime.block_on(Session::connect_with(connector, &hosts)).unwrap();
        let servers = addresses().map(|address| address.to_string()).collect::<Vec<_>>().join(",");
        Self { session, proxy, servers, runtime }
    }

    pub fn start<F>(&self, work: impl FnOnce(Session) -> F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.runtime.spawn(work(self.session.clone()))
    }

    /// Stops at once, with no word to the servers. Its session then ends.
    pub fn kill(self) {
        self.proxy.go_down();
        let Self { session, servers, runtime, .. } = self;
        drop(runtime);
        end_session(&session, &servers);
    }

    /// Its links stay down until the proxy is healed.
    pub fn expire(&self) {
        self.proxy.go_down();
        end_session(&self.session, &self.servers);
    }
}

/// To everyone else this is an expiry, without the wait or a short timeout's risk on a busy machine.
fn end_session(session: &Session, servers: &str) {
    let connector = Client::connector().with_session(session.client().session().clone());
    let connector = connector.with_session_timeout(SESSION_TIMEOUT);
    let twin =
        eventually("the session is taken over", || connector.clone().connect(servers).wait().ok());
    let state = twin.state_watcher();
    drop(twin);
    wait_until("the session is closed", || state.peek_state() == SessionState::Closed);
}

pub trait Finish<T> {
    /// Waits for work that must succeed.
    fn finish(self) -> T;
}

impl<T> Finish<T> for JoinHandle<zabra_recipes::Result<T>> {
    #[track_caller]
    fn finish(self) -> T {
        self.wait().unwrap().unwrap()
    }
}
