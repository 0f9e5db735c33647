//! TLS for clients, peers and HTTP, and for the tools that connect to them.
//!
//! Handshakes run on threads of their own. A loop gets a connection only once its other end is
//! verified, and then does nothing but encrypt and decrypt records.

mod context;
mod der;
mod handshake;
mod jks;
mod names;
mod peers;
mod records;
mod review;
mod stores;
mod trust;

use std::sync::Arc;

pub(super) use context::Context;
pub use context::client_config;
pub(super) use handshake::{Accepted, Handshakes, Socket, accept};
pub(super) use peers::PeerGate;
pub(super) use records::SecureDriver;
pub use rustls;
pub use stores::StoreError;

use super::failure::Failure;
use crate::config::{ClientAuth, Config, TlsProfile, Transport};

/// The stores of each port that has TLS.
pub(super) struct Contexts {
    pub clients: Option<Arc<Context>>,
    pub peers: Option<Arc<Context>>,
    pub admin: Option<Arc<Context>>,
}

impl Contexts {
    pub fn load(Config { tls, .. }: &Config) -> Result<Self, Failure> {
        let quorum_for = |port| tls.quorum.clone().filter(|_| port != Transport::Plain);
        let admin = quorum_for(tls.admin_port).map(|quorum| TlsProfile {
            client_auth: match tls.admin_needs_certificate {
                true => ClientAuth::Need,
                false => ClientAuth::None,
            },
            verifies_callers: false,
            ..quorum
        });
        let load = |users, profile: Option<_>| profile.map(|p| Context::load(users, p)).transpose();
        Ok(Self {
            clients: load("clients", tls.clients.clone())?,
            peers: load("peers", quorum_for(tls.peer_port))?,
            admin: load("HTTP", admin)?,
        })
    }
}
