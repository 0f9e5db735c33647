//! A listening port with a thread of its own, which can be closed so that another takes its place.

use std::io;
use std::net::{Shutdown, TcpListener};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use socket2::SockRef;

use super::failure::Failure;
use super::net::listen;
use super::spawn;
use crate::config::Endpoint;

const BIND_RETRY: Duration = Duration::from_millis(200);

/// Accepts connections until the listener is shut down.
pub(super) type Serve = Arc<dyn Fn(&TcpListener) + Send + Sync>;

#[derive(Default)]
pub(super) struct Port {
    listener: OnceLock<TcpListener>,
    is_closed: AtomicBool,
}

impl Port {
    /// If `first_try` failed, the thread tries `endpoint` until it is there.
    pub fn open(
        thread: &str,
        endpoint: Endpoint,
        backlog: Option<u32>,
        first_try: io::Result<TcpListener>,
        serve: Serve,
    ) -> Result<Arc<Self>, Failure> {
        let port = Arc::new(Self::default());
        let own = port.clone();
        if let Err(error) = &first_try {
            tracing::warn!("cannot listen on {endpoint} yet: {error}");
        }
        spawn(thread, move || {
            let mut attempt = first_try;
            while attempt.is_err() && !own.is_closed.load(SeqCst) {
                std::thread::sleep(BIND_RETRY);
                attempt = listen(&endpoint, backlog);
            }
            let Ok(listener) = attempt else { return };
            let listener = own.listener.get_or_init(|| listener);
            if !own.is_closed.load(SeqCst) {
                serve(listener);
            }
        })?;
        Ok(port)
    }

    /// Connections that were accepted stay open.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        if let Some(listener) = self.listener.get() {
            SockRef::from(listener).shutdown(Shutdown::Both).ok();
        }
    }
}
