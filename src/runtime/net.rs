//! Listening and accepting, for clients and peers alike.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::config::Endpoint;

/// The kernel lowers this to its own limit. A short queue would drop a storm of reconnects.
const DEFAULT_BACKLOG: u32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Resolves afresh, and puts IPv4 first as Java does.
pub(super) fn resolve(endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    let mut addresses: Vec<_> =
        (endpoint.host.as_str(), endpoint.port).to_socket_addrs()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses)
}

/// A wildcard stands for both address families, where the host has both.
pub(super) fn listen(endpoint: &Endpoint, backlog: Option<u32>) -> io::Result<TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(backlog.unwrap_or(DEFAULT_BACKLOG).try_into().unwrap_or(i32::MAX))?;
        Ok(socket.into())
    };
    if endpoint.is_wildcard() {
        return bind((Ipv6Addr::UNSPECIFIED, endpoint.port).into())
            .or_else(|_: io::Error| bind((Ipv4Addr::UNSPECIFIED, endpoint.port).into()));
    }
    bind(*resolve(endpoint)?.first().ok_or(io::ErrorKind::AddrNotAvailable)?)
}

/// Passes on each connection, until the listener is shut down.
pub(super) fn accept_forever(listener: &TcpListener, mut take: impl FnMut(TcpStream, SocketAddr)) {
    let mut is_failing = false;
    loop {
        match listener.accept() {
            Ok((stream, address)) => {
                is_failing = false;
                take(stream, SocketAddr::new(address.ip().to_canonical(), address.port()));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("cannot accept connections: {error}");
                }
                std::thread::sleep(ACCEPT_RETRY);
            }
        }
    }
}
