//! The `zabra-recipes` library on three servers, while contenders, links and the leader fail.

mod barrier;
mod commit;
mod configuration;
mod contender;
mod election;
mod group;
mod lock;
mod proxy;

use zookeeper_client::Client;

use crate::harness::{Ensemble, Nodes, wait_until};
use contender::Contender;

fn three_servers_and<const N: usize>() -> (Ensemble, [Contender; N]) {
    let ensemble = Ensemble::of(3, "");
    let contenders = std::array::from_fn(|_| Contender::new(&ensemble));
    (ensemble, contenders)
}

/// Returns a client of the two that are left.
fn kill_leader(ensemble: &mut Ensemble) -> Client {
    let leader = ensemble.leader();
    ensemble[leader].kill();
    ensemble.leader();
    ensemble.client()
}

#[track_caller]
fn wait_for_children(client: &Client, path: &str, count: usize) {
    let found = || client.stat(path).map_or(0, |stat| stat.num_children as usize);
    wait_until(&format!("{path} has {count} children"), || found() == count);
}
