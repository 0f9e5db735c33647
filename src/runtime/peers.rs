//! Makes and takes the connections between servers. Each address has a thread of its own, so a
//! name that does not resolve, or a host that drops packets, delays nothing else.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::failure::Failure;
use super::mailbox::{Letter, Mailbox};
use super::net::{accept_forever, listen, resolve};
use super::spawn;
use crate::config::{Config, Endpoint, ServerId};

/// Retries begin quickly, for a peer that is just starting, and slow down to this.
const SHORTEST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_millis(100);
const BIND_RETRY: Duration = Duration::from_secs(1);
/// Keeps bulk data from piling up in the kernel, ahead of heartbeats.
const UNSENT_BYTES: u32 = 512 * 1024;

/// Takes the replica's orders to dial.
pub(super) struct Dialers(BTreeMap<ServerId, flume::Sender<()>>);

impl Dialers {
    pub fn start(config: &Config, replica: &Mailbox) -> Result<Self, Failure> {
        let mut dialers = BTreeMap::new();
        for (&id, member) in config.membership.members.range(..config.id) {
            let (orders, to_dial) = flume::unbounded();
            let endpoints: Vec<_> = member.addresses.iter().map(|(at, _)| at.clone()).collect();
            let (replica, timeout) = (replica.clone(), config.quorum_timeout);
            spawn(format!("zabra-dial-{id}"), move || {
                for () in to_dial {
                    let started = Instant::now();
                    let (stream, address) = dial(id, &endpoints, timeout);
                    hand_over(&replica, stream, address, Some(id));
                    // A peer that takes the call and then refuses it must not be called in a loop.
                    sleep(LONGEST_RETRY.saturating_sub(started.elapsed()));
                }
            })?;
            dialers.insert(id, orders);
        }
        Ok(Self(dialers))
    }

    pub fn dial(&self, peer: ServerId) {
        self.0[&peer].send(()).ok();
    }
}

fn dial(peer: ServerId, endpoints: &[Endpoint], timeout: Duration) -> (TcpStream, SocketAddr) {
    let mut pause = SHORTEST_RETRY;
    let mut reported = Vec::new();
    loop {
        for endpoint in endpoints {
            match connect(endpoint, timeout) {
                Ok(connected) => return connected,
                Err(error) if !reported.contains(&error.kind()) => {
                    reported.push(error.kind());
                    tracing::info!("cannot reach server {peer} at {endpoint} yet: {error}");
                }
                Err(_) => {}
            }
        }
        sleep(pause);
        pause = (2 * pause).min(LONGEST_RETRY);
    }
}

fn connect(endpoint: &Endpoint, timeout: Duration) -> io::Result<(TcpStream, SocketAddr)> {
    let mut result = Err(ErrorKind::AddrNotAvailable.into());
    for address in resolve(endpoint)? {
        result = TcpStream::connect_timeout(&address, timeout).map(|stream| (stream, address));
        if result.is_ok() {
            break;
        }
    }
    result
}

fn hand_over(replica: &Mailbox, stream: TcpStream, address: SocketAddr, dialled: Option<ServerId>) {
    SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES).ok();
    replica.post(Letter::Peer { stream, address, dialled });
}

/// A port in use stops the start. An address that is not there yet is tried until it is.
pub(super) fn listen_for_peers(config: &Config, replica: &Mailbox) -> Result<(), Failure> {
    if config.standalone {
        return Ok(());
    }
    let own = config.membership.members[&config.id].addresses.iter().map(|(at, _)| at.clone());
    let everywhere = |at: Endpoint| Endpoint { host: "0.0.0.0".into(), ..at };
    let mut endpoints: Vec<_> =
        own.map(|at| if config.quorum_listen_on_all_ips { everywhere(at) } else { at }).collect();
    endpoints.dedup();
    for endpoint in endpoints {
        let mut listener = match listen(&endpoint, None) {
            Err(error)
                if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) =>
            {
                return Err(Failure::PeerPort(endpoint, error));
            }
            listener => listener
                .inspect_err(|error| tracing::warn!("cannot listen on {endpoint} yet: {error}")),
        };
        let replica = replica.clone();
        spawn("zabra-peers", move || {
            while listener.is_err() {
                sleep(BIND_RETRY);
                listener = listen(&endpoint, None);
            }
            if let Ok(listener) = listener {
                accept_forever(&listener, |stream, address| {
                    hand_over(&replica, stream, address, None)
                });
            }
        })?;
    }
    Ok(())
}
