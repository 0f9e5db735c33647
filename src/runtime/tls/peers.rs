//! Puts connections between servers through their handshakes before the replica hears of them.

use std::collections::{BTreeMap, VecDeque};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use tokio::task::AbortHandle;

use super::context::Context;
use super::handshake::{Expected, Handshakes, accept_from, adopt, connect};
use crate::config::{Config, Endpoint, ServerId, Transport};
use crate::runtime::failure::Failure;
use crate::runtime::mailbox::{Letter, Mailbox};

/// Callers in mid-handshake. One more displaces the oldest, so idle ones keep no peer out.
const MAX_CALLERS: usize = 64;

pub(in crate::runtime) struct PeerGate {
    /// Not shared with clients, whose storms must not delay an election.
    handshakes: Handshakes,
    transport: Transport,
    dials_with_tls: bool,
    /// A server that is about to join is on no line yet.
    takes_newcomers: bool,
    replica: Mailbox,
    callers: VecDeque<AbortHandle>,
}

impl PeerGate {
    pub fn start(
        context: Arc<Context>,
        config: &Config,
        replica: &Mailbox,
    ) -> Result<Self, Failure> {
        Ok(Self {
            handshakes: Handshakes::start(context, 1, 0)?,
            transport: config.tls.peer_port,
            dials_with_tls: config.tls.dials_with_tls,
            takes_newcomers: config.reconfig.is_enabled,
            replica: replica.clone(),
            callers: VecDeque::new(),
        })
    }

    /// Answers with a [`Letter::Greeted`], unless a caller is turned away.
    pub fn greet(
        &mut self,
        stream: TcpStream,
        address: SocketAddr,
        dialled: Option<ServerId>,
        contacts: &BTreeMap<ServerId, Vec<Endpoint>>,
    ) {
        let peers = contacts.iter().filter(|(id, _)| dialled.is_none_or(|dialled| dialled == **id));
        let hosts: Vec<_> = peers.flat_map(|(_, at)| at).map(|at| at.host.clone()).collect();
        let (context, replica) = (self.handshakes.context.clone(), self.replica.clone());
        let Self { transport, dials_with_tls, takes_newcomers, .. } = *self;
        let handshake = async move {
            match dialled {
                Some(_) if dials_with_tls => connect(&context, adopt(stream)?, &hosts).await,
                Some(_) => Ok(stream.into()),
                None => {
                    let expected =
                        if takes_newcomers { Expected::Anyone } else { Expected::Among(&hosts) };
                    accept_from(&context, adopt(stream)?, transport, expected).await?.into_socket()
                }
            }
        };
        let task = self.handshakes.run(address, handshake, move |socket| {
            if socket.is_some() || dialled.is_some() {
                replica.post(Letter::Greeted { socket, address, dialled });
            }
        });
        if dialled.is_none() {
            self.callers.retain(|caller| !caller.is_finished());
            self.callers.push_back(task);
            if self.callers.len() > MAX_CALLERS
                && let Some(oldest) = self.callers.pop_front()
            {
                oldest.abort();
            }
        }
    }
}
