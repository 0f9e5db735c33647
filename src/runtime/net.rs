//! Listening, accepting and connecting, for clients and peers alike.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use crate::config::Endpoint;

/// The kernel lowers this to its own limit. A short queue would drop a storm of reconnects.
const DEFAULT_BACKLOG: u32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The congestion control within one host, where the default is BBR. That paces segments for a
/// network that is not there, at the cost of a timer for each. A socket that begins with it stays
/// paced, so the choice is made before the handshake. Anyone may choose Reno, and a refusal would
/// only cost speed.
const UNPACED: &[u8] = b"reno";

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

pub(super) fn connect(address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.ip().is_loopback() {
        stop_pacing(&socket);
    }
    socket.connect_timeout(&address.into(), timeout)?;
    Ok(socket.into())
}

/// Returns the congestion control that it replaced, if any.
fn stop_pacing(socket: &Socket) -> Option<Vec<u8>> {
    let default = socket.tcp_congestion().ok().filter(|name| name.starts_with(b"bbr"))?;
    socket.set_tcp_congestion(UNPACED).ok().map(|()| default)
}

/// Passes on each connection, until the listener is shut down.
pub(super) fn accept_forever(listener: &TcpListener, mut take: impl FnMut(TcpStream, SocketAddr)) {
    let (default_control, mut is_failing) = (stop_pacing(&SockRef::from(listener)), false);
    loop {
        match listener.accept() {
            Ok((stream, address)) => {
                is_failing = false;
                if let Some(control) = &default_control
                    && !is_within_host(&stream, address)
                {
                    SockRef::from(&stream).set_tcp_congestion(control).ok();
                }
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

fn is_within_host(stream: &TcpStream, peer: SocketAddr) -> bool {
    peer.ip().to_canonical().is_loopback()
        || stream.local_addr().is_ok_and(|own| own.ip() == peer.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_of_a_connection_within_the_host_are_unpaced_only_under_bbr() {
        let control = |socket: &Socket| socket.tcp_congestion().unwrap();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let default = control(&SockRef::from(&listener));
        let expected = if default.starts_with(b"bbr") { UNPACED } else { &default };
        let address = listener.local_addr().unwrap();
        // The first call may come before accepting has begun, so it only prompts the second.
        let mut ends = vec![connect(address, Duration::from_secs(10)).unwrap()];
        accept_forever(&listener, |stream, _| {
            if ends.len() == 1 {
                ends.push(connect(address, Duration::from_secs(10)).unwrap());
            } else {
                ends.push(stream);
                SockRef::from(&listener).shutdown(std::net::Shutdown::Both).unwrap();
            }
        });
        assert_eq!(ends.len(), 3);
        assert!(ends.iter().all(|end| control(&SockRef::from(end)).starts_with(expected)));
    }
}
