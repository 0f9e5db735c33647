//! Makes and takes the connections between servers. Each address has a thread of its own, so a
//! name that does not resolve, or a host that drops packets, delays nothing else.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::failure::Failure;
use super::mailbox::{Letter, Mailbox};
use super::net::{self, accept_forever, listen, resolve};
use super::port::{Port, Serve};
use super::spawn;
use crate::config::{Config, Endpoint, Member, ServerId};
use crate::replica::Dial;

/// Retries begin quickly, for a peer that is just starting, and slow down to this.
const SHORTEST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_millis(100);
/// Keeps bulk data from piling up in the kernel, ahead of heartbeats.
const UNSENT_BYTES: u32 = 512 * 1024;

/// Takes the replica's orders to dial.
pub(super) struct Dialers {
    config: Arc<Config>,
    replica: Mailbox,
    threads: BTreeMap<ServerId, flume::Sender<Vec<Endpoint>>>,
}

impl Dialers {
    pub fn new(config: Arc<Config>, replica: Mailbox) -> Self {
        Self { config, replica, threads: BTreeMap::new() }
    }

    pub fn dial(&mut self, Dial { peer, endpoints }: Dial) -> Result<(), Failure> {
        let Some(mut endpoints) = endpoints else {
            // Its thread ends with its channel.
            self.threads.remove(&peer);
            return Ok(());
        };
        endpoints.retain(|at| at.is_wildcard() || is_safe(&self.config, at));
        if !self.threads.contains_key(&peer) {
            let (sender, orders) = flume::unbounded();
            let (replica, timeout) = (self.replica.clone(), self.config.quorum_timeout);
            spawn(format!("zabra-dial-{peer}"), move || {
                let mut turn = 0;
                while let Some((stream, address, started)) = dial(peer, &orders, turn, timeout) {
                    turn += 1;
                    hand_over(&replica, stream, address, Some(peer));
                    // A peer that takes the call and then refuses it must not be called in a loop.
                    sleep(LONGEST_RETRY.saturating_sub(started.elapsed()));
                }
            })?;
            self.threads.insert(peer, sender);
        }
        self.threads[&peer].send(endpoints).ok();
        Ok(())
    }
}

/// The start refuses a file that would expose links without a secret. This does the same for the
/// addresses that a reconfig brings.
fn is_safe(config: &Config, endpoint: &Endpoint) -> bool {
    let is_safe = config.authenticates_peers() || endpoint.is_loopback();
    if !is_safe {
        tracing::warn!("not using {endpoint}, which is not on loopback; set quorum.secretFile");
    }
    is_safe
}

/// An address may take the call and be the wrong server, so each turn begins with another. A
/// wildcard reaches only this host, so it comes last.
fn in_turn(endpoints: &[Endpoint], turn: usize) -> Vec<&Endpoint> {
    let (wildcards, mut named): (Vec<_>, Vec<_>) =
        endpoints.iter().partition(|at| at.is_wildcard());
    let first = turn.checked_rem(named.len()).unwrap_or(0);
    named.rotate_left(first);
    named.extend(wildcards);
    named
}

/// Waits for an order, and follows the latest until a peer answers. Also returns when it began.
fn dial(
    peer: ServerId,
    orders: &flume::Receiver<Vec<Endpoint>>,
    turn: usize,
    timeout: Duration,
) -> Option<(TcpStream, SocketAddr, Instant)> {
    let mut endpoints = orders.recv().ok()?;
    let (started, mut pause, mut reported) = (Instant::now(), SHORTEST_RETRY, Vec::new());
    while !orders.is_disconnected() {
        endpoints = orders.try_iter().last().unwrap_or(endpoints);
        for endpoint in in_turn(&endpoints, turn) {
            match connect(endpoint, timeout) {
                Ok((stream, address)) => return Some((stream, address, started)),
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
    None
}

fn connect(endpoint: &Endpoint, timeout: Duration) -> io::Result<(TcpStream, SocketAddr)> {
    let mut result = Err(ErrorKind::AddrNotAvailable.into());
    for address in resolve(endpoint)? {
        result = net::connect(address, timeout).map(|stream| (stream, address));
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

/// Where this server listens for its peers.
pub(super) struct PeerPorts {
    serve: Serve,
    open: Vec<(Endpoint, Arc<Port>)>,
}

impl PeerPorts {
    /// A port in use stops the start. An address that is not there yet is tried until it is.
    pub fn open(config: &Config, replica: &Mailbox) -> Result<Self, Failure> {
        let replica = replica.clone();
        let serve: Serve = Arc::new(move |listener| {
            accept_forever(listener, |stream, address| hand_over(&replica, stream, address, None));
        });
        let mut ports = Self { serve, open: Vec::new() };
        for endpoint in endpoints_of(config, &config.membership.members[&config.id]) {
            match listen(&endpoint, None) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::AddrInUse | ErrorKind::PermissionDenied
                    ) =>
                {
                    return Err(Failure::PeerPort(endpoint, error));
                }
                first_try => ports.add(endpoint, first_try)?,
            }
        }
        Ok(ports)
    }

    /// Follows a change to this server's own line. The links that are up stay up.
    pub fn move_to(&mut self, config: &Config, own: &Member) -> Result<(), Failure> {
        // A server's file may say 0.0.0.0 for itself, where the others have its name.
        let covers = |open: &Endpoint, wanted: &Endpoint| {
            open == wanted || (open.is_wildcard() && open.port == wanted.port)
        };
        let wanted = endpoints_of(config, own);
        let is_unwanted = |open: &Endpoint| !wanted.iter().any(|wanted| covers(open, wanted));
        self.open.extract_if(.., |(open, _)| is_unwanted(open)).for_each(|(_, port)| port.close());
        for endpoint in wanted {
            if !self.open.iter().any(|(open, _)| covers(open, &endpoint))
                && is_safe(config, &endpoint)
            {
                tracing::info!("listening for peers on {endpoint}");
                self.add(endpoint.clone(), listen(&endpoint, None))?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        endpoint: Endpoint,
        first_try: io::Result<TcpListener>,
    ) -> Result<(), Failure> {
        let port =
            Port::open("zabra-peers", endpoint.clone(), None, first_try, self.serve.clone())?;
        self.open.push((endpoint, port));
        Ok(())
    }
}

fn endpoints_of(config: &Config, own: &Member) -> Vec<Endpoint> {
    let everywhere = |at: Endpoint| Endpoint { host: "0.0.0.0".into(), ..at };
    let listed = own.addresses.iter().map(|(at, _)| at.clone());
    let mut endpoints: Vec<_> = listed
        .map(|at| if config.quorum_listen_on_all_ips { everywhere(at) } else { at })
        .collect();
    endpoints.dedup();
    endpoints
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_turn_begins_with_another_address_and_ends_with_wildcards() {
        let endpoints = ["0.0.0.0", "a", "b"].map(|host| Endpoint { host: host.into(), port: 1 });
        let [any, a, b] = endpoints.each_ref();
        let turns = [0, 1, 2].map(|turn| in_turn(&endpoints, turn));
        assert_eq!(turns, [[a, b, any], [b, a, any], [a, b, any]]);
        assert_eq!(in_turn(&endpoints[..1], 3), [any]);
    }
}
