//! Changing the membership of a running ensemble.

use zabra::config::{Membership, Role};

use super::*;
use crate::world::dice::Pace;
use crate::world::shape::{QUORUM_TIMEOUT, id_of, member};

const VOTER: Option<Role> = Some(Role::Participant);
const OBSERVER: Option<Role> = Some(Role::Observer);

fn dynamic(joiners: usize) -> Shape {
    Shape::plain(3).with_reconfig(joiners)
}

fn voters(servers: &[usize]) -> Membership {
    let members = servers.iter().map(|&it| (id_of(it), member(it, Role::Participant))).collect();
    Membership { members, ..Membership::unaddressed([]) }
}

impl World {
    fn ask(&mut self, client: usize, roles: &[(usize, Option<Role>)]) {
        let call = self.reconfig_call(self.amended(roles));
        self.send(client, [call]);
    }

    #[track_caller]
    fn reconfigure(&mut self, through: usize, roles: &[(usize, Option<Role>)]) {
        let client = self.client_of(through);
        self.ask(client, roles);
        let reply = self.answer(client).expect("the connection holds");
        assert!(reply.outcome.is_ok(), "{reply:?}");
        self.succeed(client, Call::Close);
        self.lose_client(client);
    }
}

/// ZOOKEEPER-2172.
#[test]
fn a_voter_is_added_while_it_still_syncs() {
    at_each_step(|step| {
        let (mut world, [leader, follower, _]) = ensemble(forgetful().with_reconfig(1), step);
        world.cut_power(3);
        world.servers[3].wipe(true, true, &mut world.env);
        world.write_through(leader, "w", 25);
        let client = world.client_of(follower);
        world.start(3);
        world.take_steps(3 * step);
        let was_syncing = !world.servers[3].serves();
        world.ask(client, &[(3, VOTER)]);
        assert!(world.answer(client).unwrap().outcome.is_ok());
        world.await_whole();
        world.cut_power(leader);
        assert!(world.finds(3, "/w24"));
        world.finish();
        was_syncing
    });
}

#[test]
fn a_joiner_counts_only_once_it_is_up_to_date() {
    let (mut world, [leader, follower, other]) = ensemble(dynamic(1), 0);
    world.kill(3);
    world.kill(other);
    let client = world.client_of(follower);
    world.ask(client, &[(3, VOTER)]);
    assert_eq!(world.answer(client).unwrap().outcome, Err(ErrorCode::NewConfigNoQuorum));
    world.bring_up(&[3]);
    world.run_for(ms(10));
    world.reconfigure(leader, &[(3, VOTER)]);
    world.finish();
}

/// zookeeper-operator#92: the pods come back with their first files.
#[test]
fn the_membership_outlives_restarts_on_stale_files() {
    let shape = Shape { writes_files: false, ..Shape::plain(1).with_reconfig(2) };
    let (mut world, _) = ensemble(shape, 0);
    world.reconfigure(0, &[(1, VOTER), (2, VOTER)]);
    world.write_through(1, "w", 1);
    (0..3).for_each(|server| world.cut_power(server));
    world.start(0);
    world.expect_no_service();
    world.kill(0);
    world.bring_up(&[1, 2]);
    assert!(world.finds(2, "/w0"));
    world.finish();
}

/// ZOOKEEPER-3829.
#[test]
fn without_reconfig_a_server_is_added_by_editing_files_and_restarting_each() {
    let mut shape = Shape { joiners: 1, ..Shape::plain(3) };
    let four = Shape::plain(4).membership;
    shape.files.insert(3, four.clone());
    let mut world = World::new(shape, Dice::new(0));
    world.bring_up(&[0, 1, 2]);
    world.start(3);
    for server in 0..3 {
        world.stop(server);
        world.env.shape.files.insert(server, four.clone());
        world.bring_up(&[server]);
        world.write_through(server, &format!("rolled{server}-"), 1);
    }
    world.await_whole();
    for server in 0..4 {
        world.run_for(ms(500));
        let leader = world.leader().expect("all serve");
        world.servers[leader].hand_over(Some(server), &mut world.env);
        world.run_until("it leads", |world| world.leader() == Some(server) && world.all_serve());
        world.write_through(server, &format!("led{server}-"), 1);
    }
    world.finish();
}

#[test]
fn a_leader_that_is_removed_or_demoted_hands_over_at_once() {
    for (seed, role) in (0..10).zip([None, OBSERVER].into_iter().cycle()) {
        let shape = Shape { keeps_connections: true, ..dynamic(0) };
        let (mut world, [leader, follower, _]) = ensemble(shape, seed);
        world.add_load(None);
        world.reconfigure([leader, follower][seed as usize / 5], &[(leader, role)]);
        let took = world.run_until("another leads", |world| {
            world.leader().is_some_and(|it| it != leader) && world.all_serve()
        });
        assert!(took < QUORUM_TIMEOUT / 20, "{took:?}");
        world.finish();
    }
}

#[test]
fn a_removed_server_does_not_vote_and_its_sessions_move_or_expire() {
    let (mut world, [leader, removed, other]) = ensemble(dynamic(0), 0);
    let [mover, stayer] = [(); 2].map(|()| world.client_of(removed));
    world.succeed(mover, Call::ephemeral("/mover"));
    world.reconfigure(leader, &[(removed, None)]);
    world.succeed(stayer, Call::ephemeral("/stayer"));

    world.kill(other);
    world.run_until("the leader gives up", |world| !world.servers[removed].serves());
    world.expect_no_service();
    world.bring_up(&[other, leader]);
    world.clients[mover].home = Some(other);
    world.lose_client(stayer);
    world.cut_power(removed);
    world.run_for(LONG_SESSION * 3 / 2);
    assert!(world.finds(leader, "/mover") && !world.finds(leader, "/stayer"));
    world.finish();
}

#[test]
fn all_voters_are_replaced_through_a_power_cut_at_any_point() {
    at_each_step(|step| {
        let (mut world, [leader, ..]) = ensemble(dynamic(2), step);
        let client = world.client_of(leader);
        world.ask(client, &[(0, None), (1, None), (2, None), (3, VOTER), (4, VOTER)]);
        // This may commit together with the change, and so does not show that the change did.
        world.send(client, [Call::create("/behind")]);
        world.take_steps(step);
        let is_settled = (0..5).any(|it| !world.env.shape.file(it).is_voter(id_of(0)));
        (0..5).for_each(|server| world.cut_power(server));
        // Once a file names the new membership, the old servers may be gone for good.
        world.bring_up(if is_settled { &[3, 4] } else { &[0, 1, 2, 3, 4] });
        world.finish();
        !is_settled
    });
}

#[test]
fn a_change_that_only_its_leader_logged_is_undone() {
    let (mut world, [leader, follower, other]) = ensemble(dynamic(0), 0);
    let (client, before) = (world.client_of(leader), world.env.oracle.membership.clone());
    world.run_for(ms(10));
    world.isolate(leader);
    world.ask(client, &[(follower, None), (other, None)]);
    world.run_until("it is flushed", |world| world.durable(leader) > world.env.oracle.tip());
    world.lose_client(client);
    world.kill(leader);
    world.start(leader);
    world.write_through(follower, "w", 1);
    assert!(!world.servers[leader].serves());
    world.heal();
    world.await_whole();
    assert_eq!(**world.servers[leader].replica().unwrap().zab().membership(), before);
    assert_eq!(world.seen(Seen::Truncation), 1);
    world.finish();
}

#[test]
fn a_second_change_waits_its_turn() {
    let shape = Shape { disk: Pace::steady(ms(5)), ..dynamic(0) };
    let (mut world, [leader, follower, other]) = ensemble(shape, 0);
    let client = world.client_of(leader);
    world.ask(client, &[(follower, OBSERVER)]);
    world.ask(client, &[(other, OBSERVER)]);
    assert_eq!(world.answer(client).unwrap().outcome, Err(ErrorCode::ReconfigInProgress));
    assert!(world.env.oracle.membership.is_observer(id_of(follower)));
    world.finish();
}

#[test]
fn a_server_that_slept_through_several_changes_finds_its_way_back() {
    let shape = Shape { writes_files: false, ..forgetful().with_reconfig(2) };
    let (mut world, _) = ensemble(shape, 0);
    world.stop(2);
    world.reconfigure(0, &[(3, VOTER), (4, VOTER)]);
    world.reconfigure(3, &[(0, None)]);
    world.reconfigure(3, &[(1, None)]);
    world.write_through(3, "w", 25);
    world.stop(0);
    world.stop(1);
    // It knows neither of the others, and one of them needs its vote.
    world.cut_power(4);
    world.run_for(2 * QUORUM_TIMEOUT);
    world.bring_up(&[2, 3]);
    assert!(world.finds(2, "/w24"));
    world.finish();
}

#[test]
fn blank_joiners_found_nothing_beside_a_server_with_data() {
    for seed in 0..10 {
        let mut shape = dynamic(2);
        shape.files.extend([3, 4].map(|joiner| (joiner, voters(&[0, 3, 4]))));
        let mut world = World::new(shape, Dice::new(seed));
        world.bring_up(&[0, 1, 2]);
        world.write_through(0, "w", 1);
        (0..3).for_each(|server| world.kill(server));
        world.start(3);
        world.start(4);
        world.run_for(ms(100 * seed));
        world.start(0);
        world.expect_no_service();
        world.kill(0);
        world.expect_no_service();
        world.bring_up(&[0, 1, 2, 3, 4]);
        assert!(world.finds(4, "/w0"));
        world.finish();
    }
}

#[test]
fn a_wiped_server_does_not_take_its_short_file_for_every_voter() {
    let mut shape = Shape { writes_files: false, ..Shape::plain(1).with_reconfig(2) };
    shape.files.insert(1, voters(&[0, 1]));
    let (mut world, _) = ensemble(shape, 0);
    world.reconfigure(0, &[(1, VOTER), (2, VOTER)]);
    world.run_for(ms(10));
    world.stop(0);
    world.write_through(1, "w", 1);
    world.kill(1);
    world.kill(2);
    world.servers[1].wipe(true, true, &mut world.env);
    world.start(0);
    world.start(1);
    world.expect_no_service();
    world.bring_up(&[2, 0]);
    assert!(world.finds(0, "/w0"));
    world.finish();
}

#[test]
fn a_sync_shows_what_a_follower_committed_by_itself_just_before_a_change() {
    let (mut world, [leader, follower, other]) = ensemble(dynamic(1), 0);
    let [writer, operator, reader] = [follower, leader, other].map(|at| world.client_of(at));
    let log = |server| Actor::Server(server, Thread::Log);
    world.run_for(ms(50));
    [follower, other, 3].into_iter().for_each(|server| world.env.agenda.hold(log(server)));
    world.send(writer, [Call::create("/w")]);
    world.run_for(ms(20));
    world.ask(operator, &[(3, VOTER)]);
    world.run_for(ms(20));
    world.env.agenda.release(log(follower));
    assert!(world.answer(writer).unwrap().outcome.is_ok());

    world.send(reader, [Call::Sync, Call::get("/w")]);
    world.run_for(ms(100));
    [other, 3].into_iter().for_each(|server| world.env.agenda.release(log(server)));
    assert!(world.answer(reader).unwrap().outcome.is_ok());
    world.finish();
}
