//! The HTTP ports and their thread. Only they and TLS handshakes have async code.

mod actions;
mod routes;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio_util::either::Either;

use super::clients::{Census, ConnectionLimits};
use super::failure::Failure;
use super::inspect::Inspector;
use super::tls::{self, Accepted, Context};
use super::{net, spawn};
use crate::config::{Endpoint, Http, Transport};
use actions::Operations;
use routes::Caller;

/// For each port. A connection beyond them is closed at once.
const LIMITS: ConnectionLimits =
    ConnectionLimits { per_address: Some(16), total: Some(32), by_descriptors: u64::MAX };
/// No body is ever read, so this bounds all that a request can make the server hold.
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// Threads that wait for the loops and the disk on a request's behalf. They end when idle.
const WAITERS: usize = 3;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(super) struct HttpPorts {
    admin: Option<TcpListener>,
    metrics: Option<TcpListener>,
}

impl HttpPorts {
    pub fn open(settings: &Http) -> Result<Self, Failure> {
        let metrics = settings
            .metrics_address
            .as_ref()
            .map(|address| listen(address, "metricsProvider.httpPort or metricsProvider.httpHost"));
        let metrics = metrics.transpose()?;
        let admin = settings.admin_address.as_ref().map(|address| listen_admin(address, settings));
        Ok(Self { admin: admin.transpose()?, metrics })
    }

    pub fn admin_address(&self) -> io::Result<Option<SocketAddr>> {
        self.admin.as_ref().map(TcpListener::local_addr).transpose()
    }

    pub fn serve(
        self,
        inspector: Arc<Inspector>,
        tls: Option<Arc<Context>>,
    ) -> Result<(), Failure> {
        if self.admin.is_none() && self.metrics.is_none() {
            return Ok(());
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(WAITERS)
            .thread_name("zabra-http-wait")
            .build()?;
        let idle_timeout = inspector.config.http.idle_timeout;
        let tls = tls.zip(Some(inspector.config.tls.admin_port));
        let operations = Arc::new(Operations::new(inspector));
        for (listener, offer, routes, tls) in [
            (self.admin, "commands and metrics", routes::all(operations.clone()), tls),
            (self.metrics, "metrics", routes::monitoring(operations), None),
        ] {
            let Some(listener) = listener else { continue };
            let scheme = if matches!(tls, Some((_, Transport::Tls))) { "https" } else { "http" };
            tracing::info!("{offer} at {scheme}://{}", listener.local_addr()?);
            listener.set_nonblocking(true)?;
            let _context = runtime.enter();
            runtime.spawn(accept(listener.try_into()?, routes, tls, idle_timeout));
        }
        spawn("zabra-http", move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(())
    }
}

fn listen(address: &Endpoint, keys: &'static str) -> Result<TcpListener, Failure> {
    net::listen(address, None).map_err(|cause| Failure::HttpPort {
        address: address.clone(),
        keys,
        cause,
    })
}

/// Servers often share a host. `zabractl` asks each for its port, so any free one will do.
fn listen_admin(address: &Endpoint, settings: &Http) -> Result<TcpListener, Failure> {
    const KEYS: &str = "admin.serverPort or admin.serverAddress";
    match listen(address, KEYS) {
        Err(Failure::HttpPort { cause, .. })
            if cause.kind() == io::ErrorKind::AddrInUse && !settings.is_port_chosen =>
        {
            tracing::warn!("{address} is in use, so HTTP takes a free port; set admin.serverPort");
            listen(&Endpoint { host: address.host.clone(), port: 0 }, KEYS)
        }
        result => result,
    }
}

async fn accept(
    listener: tokio::net::TcpListener,
    routes: Router,
    tls: Option<(Arc<Context>, Transport)>,
    idle_timeout: Duration,
) {
    let census = Census::default();
    let mut protocol = http1::Builder::new();
    protocol
        .timer(TokioTimer::new())
        .header_read_timeout(idle_timeout)
        .max_buf_size(MAX_HEAD_BYTES);
    loop {
        let Ok((stream, address)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let address = address.ip().to_canonical();
        let Ok(permit) = census.admit(address, LIMITS) else { continue };
        // The kernel then gives up on a caller that has stopped reading.
        SockRef::from(&stream).set_tcp_user_timeout(Some(idle_timeout)).ok();
        stream.set_nodelay(true).ok();
        let (protocol, routes, tls) = (protocol.clone(), routes.clone(), tls.clone());
        tokio::spawn(async move {
            let accepted = match tls {
                Some((context, transport)) => tls::accept(&context, stream, transport).await,
                None => Ok(Accepted::Plain(stream)),
            };
            let (stream, certificate) = match accepted {
                Ok(Accepted::Plain(stream)) => (Either::Left(stream), None),
                Ok(Accepted::Tls(stream, subject)) => (Either::Right(stream), subject),
                Err(error) => return tracing::debug!("TLS for HTTP, with {address}: {error}"),
            };
            let routes = routes.layer(Extension(Caller { address, certificate }));
            let service = TowerToHyperService::new(routes);
            protocol.serve_connection(TokioIo::new(stream), service).await.ok();
            drop(permit);
        });
    }
}
