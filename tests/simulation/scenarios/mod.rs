//! Failures that ZooKeeper and its relatives have had, each played out by a script.
//!
//! The oracle watches every step here too, and [`World::finish`] heals the ensemble and compares
//! each replica with the model. So a script asserts only what is special to its story.

mod elections;
mod imports;
mod membership;
mod recovery;
mod sessions;
mod storage;
mod synchronisation;

use std::time::Duration;

use zabra::proto::{ErrorCode, Zxid};
use zabra::zab::{Promise, Standing};
use zabra_wal::Disk;

use crate::client::{Call, Habit};
use crate::server::Death;
use crate::world::agenda::{Actor, Thread, ms};
use crate::world::dice::Dice;
use crate::world::network::Host;
use crate::world::shape::Shape;
use crate::world::{Seen, World};

/// Outlasts any script, so that no session ends unless the script means it to.
const LONG_SESSION: Duration = ms(20_000);

/// A running ensemble, its leader, and two other servers where it has them.
fn ensemble(shape: Shape, seed: u64) -> (World, [usize; 3]) {
    let mut world = World::new(shape, Dice::new(seed));
    world.start_joiners();
    world.await_whole();
    // The followers may not have dialled each other yet.
    world.run_for(ms(200));
    let leader = world.leader().expect("all serve");
    let voters = world.env.shape.membership.voters().count();
    (world, [0, 1, 2].map(|offset| (leader + offset) % voters))
}

/// Three servers that keep so little history that one that falls behind needs a snapshot.
fn forgetful() -> Shape {
    let mut shape = Shape::plain(3);
    (shape.zab_limits.recent_bytes, shape.zab_limits.lagging_bytes) = (0, 0);
    (shape.segment_bytes, shape.fetch_bytes) = (512, 200);
    (shape.snapshots.max_txns, shape.retained_snapshots) = (Some(10), 1);
    shape
}

/// Plays a script with its fault after 0, 1, 2... steps, until it says that the fault came too
/// late to interrupt anything.
fn at_each_step(mut was_in_time: impl FnMut(u64) -> bool) {
    let steps = (0..).take_while(|&step| was_in_time(step)).count();
    assert!(steps > 3, "the script had only {steps} steps to interrupt");
}

impl World {
    fn seen(&self, seen: Seen) -> u64 {
        self.env.coverage.of(seen)
    }

    fn promise(&self, server: usize) -> Promise {
        self.servers[server].replica().expect("it runs").zab().promise()
    }

    fn durable(&self, server: usize) -> Zxid {
        self.servers[server].replica().expect("it runs").zab().durable()
    }

    fn take_steps(&mut self, count: u64) {
        let limit = self.now() + ms(60_000);
        (0..count).for_each(|_| assert!(self.step(limit)));
    }

    fn cut_power(&mut self, server: usize) {
        self.servers[server].die(Death::PowerCut, &mut self.env);
    }

    fn kill(&mut self, server: usize) {
        self.servers[server].die(Death::Kill, &mut self.env);
    }

    /// Stops cleanly, with the log sealed, and stays down.
    fn stop(&mut self, server: usize) {
        self.servers[server].stop(&mut self.env);
        self.run_until("it stops", |world| !world.servers[server].is_running());
        self.env.agenda.cancel(Actor::Server(server, Thread::Supervisor));
    }

    fn start(&mut self, server: usize) {
        self.servers[server].run(Thread::Supervisor, &mut self.env);
    }

    /// Starts these, and waits until they serve.
    fn bring_up(&mut self, servers: &[usize]) -> Duration {
        servers.iter().for_each(|&server| self.start(server));
        self.run_until("they serve", |world| servers.iter().all(|&it| world.servers[it].serves()))
    }

    /// Cuts a server off from the other servers. Its clients still reach it.
    fn isolate(&mut self, server: usize) {
        for other in 0..self.servers.len() {
            self.env.network.block(Host::Server(server), Host::Server(other));
            self.env.network.block(Host::Server(other), Host::Server(server));
        }
    }

    /// Has this server find its links to the others broken.
    fn reset_links(&mut self, server: usize) {
        for socket in self.env.network.peer_sockets(server) {
            self.env.reset(socket);
        }
    }

    fn client_of(&mut self, server: usize) -> usize {
        let client = self.add_client(Some(server), LONG_SESSION);
        self.run_until("a client connects", |world| world.clients[client].is_settled());
        client
    }

    /// Dies without a word, and never returns.
    fn lose_client(&mut self, client: usize) {
        self.clients[client].vanish(&mut self.env);
    }

    fn add_load(&mut self, home: Option<usize>) {
        for _ in 0..4 {
            let client = self.add_client(home, LONG_SESSION);
            self.clients[client].habit = Some(Habit::busy());
        }
    }

    #[track_caller]
    fn succeed(&mut self, client: usize, call: Call) -> Zxid {
        let reply = self.call(client, call).expect("the connection holds");
        assert!(reply.outcome.is_ok(), "{reply:?}");
        reply.zxid
    }

    /// Creates `/{name}0` and so on, one at a time, through a session that it then closes.
    fn write_through(&mut self, server: usize, name: &str, count: usize) {
        let client = self.client_of(server);
        for index in 0..count {
            self.succeed(client, Call::create(&format!("/{name}{index}")));
        }
        self.succeed(client, Call::Close);
        self.lose_client(client);
    }

    /// Whether a client of this server finds the node after a sync.
    fn finds(&mut self, server: usize, path: &str) -> bool {
        let client = self.client_of(server);
        self.send(client, [Call::Sync, Call::get(path)]);
        self.answer(client).expect("the connection holds").outcome != Err(ErrorCode::NoNode)
    }

    /// Has the leader flush the creation of `/orphan`, tell nobody, and die.
    fn orphan_a_write(&mut self, leader: usize) {
        let client = self.client_of(leader);
        self.run_for(ms(10));
        self.isolate(leader);
        self.send(client, [Call::create("/orphan")]);
        self.run_until("it is flushed", |world| world.durable(leader) > world.env.oracle.tip());
        self.cut_power(leader);
        self.lose_client(client);
        self.env.unblock(|_, _| true);
    }

    /// Oldest first.
    fn snapshots(&self, server: usize) -> Vec<String> {
        let names = self.servers[server].disks.state.list().expect("a list cannot fail");
        names.into_iter().filter(|name| name.starts_with("snapshot-")).collect()
    }

    fn await_repair(&mut self, server: usize) {
        assert_ne!(self.promise(server).standing, Standing::Sound);
        self.run_until("it is sound again", |world| !world.servers[server].is_lost);
    }

    /// Fails if any server serves within the next several timeouts.
    #[track_caller]
    fn expect_no_service(&mut self) {
        let any_serves = |world: &Self| world.servers.iter().any(|server| server.serves());
        assert!(!self.run_at_most(ms(5000), any_serves), "a server serves without a quorum");
    }
}
