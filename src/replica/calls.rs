//! Which peers to dial.
//!
//! The higher id dials the lower. With dynamic membership the higher may not know of the lower, so
//! a server that has not been called for a whole tick dials too.

use std::collections::BTreeMap;

use crate::config::{Endpoint, ServerId};
use crate::zab::Zab;

/// An order for the dialler of one peer, which replaces any earlier one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dial {
    pub peer: ServerId,
    /// Try these until one answers, and then call
    /// [`Replica::on_connected`](super::Replica::on_connected). `None` to stop trying.
    pub endpoints: Option<Vec<Endpoint>>,
}

#[derive(Default)]
pub(super) struct Calls {
    under_way: BTreeMap<ServerId, Vec<Endpoint>>,
    /// For each peer without a socket, the ticks that it has been so.
    missed_ticks: BTreeMap<ServerId, u32>,
}

impl Calls {
    pub fn on_answered(&mut self, peer: ServerId) {
        self.under_way.remove(&peer);
    }

    pub fn on_tick(&mut self) {
        self.missed_ticks.values_mut().for_each(|ticks| *ticks = ticks.saturating_add(1));
    }

    pub fn review(
        &mut self,
        zab: &Zab,
        has_socket: impl Fn(ServerId) -> bool,
        orders: &mut Vec<Dial>,
    ) {
        let settings = zab.settings();
        let mut wanted = zab.contacts();
        wanted.retain(|&peer, _| !has_socket(peer));
        self.missed_ticks.retain(|peer, _| wanted.contains_key(peer));
        wanted.retain(|&peer, _| {
            let missed = *self.missed_ticks.entry(peer).or_default();
            peer < settings.id || (settings.is_dynamic && missed > 1)
        });
        for &peer in self.under_way.keys().filter(|peer| !wanted.contains_key(peer)) {
            orders.push(Dial { peer, endpoints: None });
        }
        for (&peer, endpoints) in &wanted {
            if self.under_way.get(&peer) != Some(endpoints) {
                orders.push(Dial { peer, endpoints: Some(endpoints.clone()) });
            }
        }
        self.under_way = wanted;
    }
}
