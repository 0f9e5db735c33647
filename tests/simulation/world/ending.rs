//! How every run ends: the faults heal, and the ensemble must show that it is whole.

use super::agenda::{Actor, Thread, ms};
use super::shape::{SHORTEST_SESSION, Shape};
use super::{Coverage, World};
use crate::client::Call;
use crate::server::Death;

impl World {
    pub fn heal(&mut self) {
        tracing::info!("healing");
        self.env.unblock(|_, _| true);
        for server in &mut self.servers {
            server.heal(&mut self.env);
        }
        for client in 0..self.clients.len() {
            self.env.agenda.release(Actor::Client(client));
        }
    }

    pub fn finish(mut self) -> Coverage {
        let Shape { wire, disk, waking, .. } = Shape::plain(1);
        self.env.shape = Shape { wire, disk, waking, ..self.env.shape.clone() };
        self.clients.iter_mut().for_each(|client| client.habit = None);
        self.heal();
        self.await_whole();
        self.run_until("all clients are answered", |world| {
            world.clients.iter().all(|client| client.is_idle() && client.is_settled())
        });
        self.run_until("the sessions that fell silent expire", |world| {
            world.env.oracle.live_sessions().all(|id| world.clients.iter().any(|c| c.holds(id)))
        });
        self.probe();
        self.compare_replicas();

        self.env.shape.keeps_connections = false;
        for server in &mut self.servers {
            server.die(Death::PowerCut, &mut self.env);
            self.env.ring(Actor::Server(server.number, Thread::Supervisor));
        }
        self.compare_replicas();
        self.env.coverage
    }

    /// A lost wake-up is made good by the next tick, so only a bound on the wait can show it.
    fn probe(&mut self) {
        let half_a_tick = SHORTEST_SESSION / 32;
        for server in 0..self.servers.len() {
            let client = self.add_client(Some(server), ms(10_000));
            let path = format!("/probe-{server}");
            let is_prompt = (0..3).any(|_| {
                self.run_until("a probe connects", |world| world.clients[client].is_settled());
                let (start, tip) = (self.now(), self.env.oracle.tip());
                let calls = [Call::create(&path), Call::get(&path), Call::set(&path), Call::Sync];
                self.send(client, calls);
                self.answer(client).is_some()
                    && self.call(client, Call::Sync).is_some()
                    && self.now() - start < half_a_tick
                    && self.env.oracle.tip() > tip
            });
            assert!(is_prompt, "no progress: server {server} keeps its clients waiting");
        }
    }

    fn compare_replicas(&mut self) {
        self.run_until("all servers have applied all that is committed", |world| {
            let tip = world.env.oracle.tip();
            world.all_serve() && world.servers.iter().all(|server| server.applied() == Some(tip))
        });
        self.servers.iter().for_each(|server| server.compare_contents(&mut self.env));
    }
}
