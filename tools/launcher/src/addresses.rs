//! Where the servers listen.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, ensure};

/// The distance between a server's three ports, and so the most servers that fit.
const STRIDE: u16 = 10;
/// Below the ports that the kernel hands out, so that no outgoing connection takes one.
const PRIVATE_PORTS: std::ops::Range<u16> = 10_000..30_000;

/// One server's.
#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub client: SocketAddr,
    pub peer: SocketAddr,
    pub http: SocketAddr,
}

impl Addresses {
    /// Client ports count up from `first`, peer ports from 10 above it, and HTTP ports from 20
    /// above it. Fails if any is taken.
    pub fn counting_from(host: Ipv4Addr, first: u16, size: u16) -> Result<Vec<Self>> {
        ensure!(size <= STRIDE, "at most {STRIDE} servers fit");
        let free = |offset| -> Result<SocketAddr> {
            let port = first.checked_add(offset).context("the ports would pass 65535")?;
            let address = SocketAddr::from((host, port));
            TcpListener::bind(address).map_err(|e| anyhow!("cannot listen on {address}: {e}"))?;
            Ok(address)
        };
        let server = |index| {
            let [client, peer, http] = [0, 1, 2].map(|kind| free(kind * STRIDE + index));
            Ok(Self { client: client?, peer: peer?, http: http? })
        };
        (0..size).map(server).collect()
    }

    /// Addresses that stay free while their server is down: the host is this process's own part
    /// of 127/8, and each call takes other ports.
    pub fn private(size: u16) -> Result<Vec<Self>> {
        static TAKEN: AtomicU16 = AtomicU16::new(0);
        let host = Ipv4Addr::from_bits(0x7f40_0000 + std::process::id());
        let attempt = || {
            let block = TAKEN.fetch_add(1, Relaxed) % (PRIVATE_PORTS.len() as u16 / (3 * STRIDE));
            Self::counting_from(host, PRIVATE_PORTS.start + block * 3 * STRIDE, size)
        };
        // Another program may listen on one of the ports on every address.
        (0..STRIDE).fold(attempt(), |found, _| found.or_else(|_| attempt()))
    }
}
