//! What one seed does to its ensemble.

use std::time::Duration;

use zabra::proto::CreateMode;

use crate::client::{Call, Habit};
use crate::server::Death;
use crate::world::agenda::{Actor, Thread, Time, micros, ms};
use crate::world::dice::Dice;
use crate::world::network::Host;
use crate::world::shape::{SHORTEST_SESSION, Shape};
use crate::world::{Coverage, Seen, World};

const STORM_TIME: Duration = ms(10_000);

listed_enum! {
    Fault:
    Kill,
    PowerCut,
    Blackout,
    CleanStop,
    HandOver,
    Reconfigure,
    CrashInJob,
    CrashInRecovery,
    Pause,
    StallThread,
    FailFlush,
    FillDisk,
    Wipe,
    SpoilFile,
    BreakLink,
    FlipOnLink,
    Isolate,
    Split,
    BlockOneLink,
    CutClientOff,
    PauseClient,
}

/// How a fault ends.
#[derive(Debug)]
enum Remedy {
    Unblock(Vec<(Host, Host)>),
    Release(Actor),
    Resume(usize),
    MendDisks(usize),
    /// So that a recovery comes to look at the files.
    Restart(usize),
}

struct Storm {
    world: World,
    remedies: Vec<(Time, Remedy)>,
}

/// A node that fills a slice of a snapshot, so that writes can overtake the rest of the scan.
pub fn ballast() -> Call {
    Call::create_as("/ballast", CreateMode::Persistent, &vec![0; 256 << 10])
}

pub fn run_seed(seed: u64) -> Coverage {
    let mut dice = Dice::new(seed);
    let is_calm = dice.one_in(10);
    let shape = if is_calm { Shape::calm(&mut dice) } else { Shape::random(&mut dice) };
    tracing::info!("{shape:?}");
    let mut world = World::new(shape, dice);
    world.start_joiners();
    for _ in 0..world.env.dice.within(2..=5) {
        // A silent leader is replaced after a second, which a shorter session would not outlast.
        let factor = if is_calm { 3 } else { world.env.dice.pick(&[1, 1, 2]) };
        let client = world.add_client(None, factor * SHORTEST_SESSION);
        world.clients[client].habit = Some(Habit::random(&mut world.env.dice));
    }
    if world.env.dice.one_in(16) {
        world.send(0, [ballast()]);
    }
    let mut storm = Storm { world, remedies: Vec::new() };
    if is_calm {
        storm.lose_leaders()
    } else {
        storm.rage()
    }
    storm.world.finish()
}

impl Storm {
    fn dice(&mut self) -> &mut Dice {
        &mut self.world.env.dice
    }

    fn lose_leaders(&mut self) {
        while self.world.now() < STORM_TIME {
            self.world.await_whole();
            self.world.run_for(ms(500));
            self.await_traffic();
            let Some(leader) = self.world.leader() else { continue };
            if self.world.env.shape.is_dynamic && self.dice().one_in(2) {
                self.inflict(Fault::Reconfigure, leader, ms(300));
                continue;
            }
            let fault = self.dice().pick(&[
                Fault::Kill,
                Fault::PowerCut,
                Fault::CleanStop,
                Fault::HandOver,
            ]);
            self.inflict(fault, leader, ms(300));
            self.world.env.coverage.count(Seen::CalmFailover);
        }
    }

    fn rage(&mut self) {
        let rarity = self.dice().pick(&[1, 2, 4, 6]);
        let mut faults: Vec<_> =
            Fault::ALL.iter().copied().filter(|_| self.dice().one_in(rarity)).collect();
        faults.push(self.dice().pick(Fault::ALL));
        let longest_gap = ms(self.dice().pick(&[1500, 3000]));
        while self.world.now() < STORM_TIME {
            let gap = self.dice().span(ms(5), longest_gap);
            self.run_until(self.world.now() + gap);
            // So that the next fault meets a change under way.
            if self.world.env.shape.is_dynamic && self.dice().one_in(2) {
                let target = self.any_server();
                self.inflict(Fault::Reconfigure, target, gap);
            }
            if self.dice().one_in(2) {
                self.await_traffic();
            }
            let anyone = self.any_server();
            let target = self.world.leader().filter(|_| self.dice().one_in(2)).unwrap_or(anyone);
            // Only a fault that outlasts a session's timeout puts leases to the test.
            let shortest = if self.dice().one_in(6) { SHORTEST_SESSION } else { ms(20) };
            let (fault, time) = (self.dice().pick(&faults), self.dice().span(shortest, ms(5000)));
            self.inflict(fault, target, time);
        }
    }

    fn run_until(&mut self, end: Time) {
        self.remedies.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
        while let Some((at, remedy)) = self.remedies.pop_if(|(at, _)| *at <= end) {
            self.world.run_for(at.saturating_sub(self.world.now()));
            tracing::info!("{remedy:?}");
            let World { env, servers, .. } = &mut self.world;
            match remedy {
                Remedy::Unblock(pairs) => env.unblock(|from, to| pairs.contains(&(from, to))),
                Remedy::Release(actor) => env.agenda.release(actor),
                Remedy::Resume(server) => servers[server].resume(env),
                Remedy::MendDisks(server) => servers[server].mend_disks(),
                Remedy::Restart(server) => servers[server].stop(env),
            }
        }
        self.world.run_for(end.saturating_sub(self.world.now()));
    }

    /// Runs on into the middle of a proposal's journey: a fault that meets nothing tests little.
    fn await_traffic(&mut self) {
        let before = self.world.env.oracle.proposal_count();
        self.world.run_at_most(ms(300), |world| world.env.oracle.proposal_count() > before);
        let Shape { wire, disk, .. } = self.world.env.shape;
        let journey = self.dice().span(micros(10), 2 * (wire.usual + disk.usual));
        self.world.run_for(journey);
    }

    fn any_server(&mut self) -> usize {
        self.world.env.dice.below(self.world.servers.len())
    }

    fn crash(&mut self, server: usize, death: Option<Death>, time: Duration) {
        let World { env, servers, .. } = &mut self.world;
        let death = death.unwrap_or_else(|| env.dice.pick(&[Death::Kill, Death::PowerCut]));
        servers[server].die(death, env);
        env.agenda.wake_in(Actor::Server(server, Thread::Supervisor), time);
    }

    fn inflict(&mut self, fault: Fault, target: usize, time: Duration) {
        tracing::info!("{fault:?} at server {target}, for {time:?}");
        self.world.servers[target].restart_delay = time.min(ms(1000));
        let remedy = match fault {
            Fault::Kill => return self.crash(target, Some(Death::Kill), time),
            Fault::PowerCut => return self.crash(target, Some(Death::PowerCut), time),
            Fault::Blackout => {
                for server in 0..self.world.servers.len() {
                    let time = self.dice().span(ms(10), time);
                    self.crash(server, Some(Death::PowerCut), time);
                }
                return;
            }
            Fault::CleanStop => return self.world.servers[target].stop(&mut self.world.env),
            Fault::CrashInJob | Fault::CrashInRecovery => {
                if matches!(fault, Fault::CrashInRecovery) {
                    self.crash(target, None, time / 2);
                }
                let mut limit = || self.dice().pick(&[Some(4), Some(12), Some(40), None]);
                let limits = [limit(), limit()];
                let [state, log] = limits.map(|limit| limit.map(|it| self.dice().within(0..=it)));
                self.world.servers[target].halt_disks_after(state, log);
                Remedy::MendDisks(target)
            }
            Fault::Pause => {
                self.world.servers[target].pause(&mut self.world.env);
                Remedy::Resume(target)
            }
            Fault::StallThread => {
                let threads: Vec<_> = Thread::of_process().chain([Thread::Log; 3]).collect();
                let thread = self.dice().pick(&threads);
                self.hold(Actor::Server(target, thread))
            }
            Fault::FailFlush => {
                return self.world.servers[target].fail_a_flush(&mut self.world.env);
            }
            Fault::FillDisk => {
                let (state, log) = self.pick_disks();
                self.world.servers[target].fill_disks(state, log);
                Remedy::MendDisks(target)
            }
            Fault::Wipe | Fault::SpoilFile if !self.world.can_lose(target) => return,
            Fault::Wipe => {
                self.crash(target, None, time);
                let (state, log) = self.pick_disks();
                return self.world.servers[target].wipe(state, log, &mut self.world.env);
            }
            Fault::SpoilFile => {
                let stays_up = self.dice().one_in(3);
                if !stays_up {
                    self.crash(target, None, time);
                }
                self.world.servers[target].spoil_a_file(&mut self.world.env);
                if !stays_up {
                    return;
                }
                Remedy::Restart(target)
            }
            Fault::BreakLink => return self.break_a_link(target),
            Fault::FlipOnLink => return self.world.flip_bit_on_a_link(target),
            Fault::HandOver => return self.hand_over(),
            Fault::Reconfigure => return self.world.reconfigure_at_random(target),
            Fault::Isolate => {
                let others = (0..self.world.servers.len()).map(Host::Server).collect::<Vec<_>>();
                self.partition(&[Host::Server(target)], &others)
            }
            Fault::Split => {
                let servers = (0..self.world.servers.len()).map(Host::Server);
                let hosts = servers.chain((0..self.world.clients.len()).map(Host::Client));
                let (left, right): (Vec<_>, Vec<_>) = hosts.partition(|_| self.dice().one_in(2));
                self.partition(&left, &right)
            }
            Fault::BlockOneLink => {
                let other = self.any_server();
                self.partition(&[Host::Server(target)], &[Host::Server(other)])
            }
            Fault::CutClientOff => {
                let client = self.world.env.dice.below(self.world.clients.len());
                let servers = (0..self.world.servers.len()).map(Host::Server);
                let servers: Vec<_> = servers.filter(|_| !self.dice().one_in(4)).collect();
                self.partition(&[Host::Client(client)], &servers)
            }
            Fault::PauseClient => {
                let client = self.world.env.dice.below(self.world.clients.len());
                self.hold(Actor::Client(client))
            }
        };
        self.remedies.push((self.world.now() + time, remedy));
    }

    fn pick_disks(&mut self) -> (bool, bool) {
        self.dice().pick(&[(true, true), (true, true), (true, false), (false, true)])
    }

    fn hold(&mut self, actor: Actor) -> Remedy {
        tracing::info!("holding {actor:?}");
        self.world.env.agenda.hold(actor);
        Remedy::Release(actor)
    }

    /// Blocks one direction between the two sides, or both.
    fn partition(&mut self, left: &[Host], right: &[Host]) -> Remedy {
        let (out, back) =
            self.dice().pick(&[(true, true), (true, true), (true, false), (false, true)]);
        let mut pairs = Vec::new();
        for (&one, &other) in left.iter().flat_map(|one| right.iter().map(move |it| (one, it))) {
            pairs.extend(out.then_some((one, other)));
            pairs.extend(back.then_some((other, one)));
        }
        tracing::info!("blocking {pairs:?}");
        pairs.iter().for_each(|&(from, to)| self.world.env.network.block(from, to));
        Remedy::Unblock(pairs)
    }

    fn hand_over(&mut self) {
        if let Some(leader) = self.world.leader() {
            let successor = Some(self.any_server()).filter(|_| self.dice().one_in(2));
            self.world.servers[leader].hand_over(successor, &mut self.world.env);
        }
    }

    fn break_a_link(&mut self, server: usize) {
        let env = &mut self.world.env;
        let sockets = env.network.open_sockets(Host::Server(server));
        if !sockets.is_empty() {
            let socket = env.dice.pick(&sockets);
            env.reset(socket);
        }
    }
}
