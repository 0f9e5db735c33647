//! Choosing a leader, and losing one.

use super::*;
use crate::world::dice::Pace;
use crate::world::shape::QUORUM_TIMEOUT;

#[test]
fn a_follower_returns_to_election_with_log_writes_still_queued() {
    for seed in 0..20 {
        let (mut world, [leader, slow, other]) = ensemble(Shape::plain(3), seed);
        world.env.agenda.hold(Actor::Server(slow, Thread::Log));
        world.write_through(leader, "w", 3);
        assert!(world.durable(slow) < world.env.oracle.tip());
        let before = world.env.oracle.tip();
        world.kill(leader);
        world.run_for(ms(500));
        assert_eq!(world.env.oracle.tip(), before, "it voted before its log was written");
        world.servers[slow].resume(&mut world.env);
        world.run_until("an epoch opens", |world| world.env.oracle.tip() > before);
        world.cut_power(slow);
        world.cut_power(other);
        world.bring_up(&[slow, leader]);
        assert!(world.finds(slow, "/w2"));
        world.finish();
    }
}

#[test]
fn a_crash_or_an_error_at_each_step_of_storing_an_epoch() {
    let mut shape = Shape::plain(3);
    shape.snapshots.max_txns = Some(1);
    for offset in [1, 2] {
        at_each_step(|step| {
            let (mut world, roles) = ensemble(shape.clone(), step);
            let (leader, victim) = (roles[0], roles[offset]);
            world.write_through(leader, "w", 2);
            world.run_for(ms(50));
            world.servers[victim].halt_disks_after(Some(step), None);
            world.kill(leader);
            let was_hit = world.run_at_most(ms(100), |world| !world.servers[victim].is_running());
            world.run_for(ms(1000));
            assert!(world.finds(victim, "/w1"));
            world.cut_power(victim);
            world.start(victim);
            assert!(world.promise(victim).epoch >= world.env.oracle.tip().epoch());
            world.finish();
            was_hit
        });
    }
}

#[test]
fn observers_count_in_no_quorum() {
    let shape = Shape::plain(3).with_observer().with_observer();
    let (mut world, [leader, follower, other]) = ensemble(shape, 0);
    let client = world.client_of(leader);
    let (tip, epoch) = (world.env.oracle.tip(), world.promise(leader).epoch);
    world.kill(follower);
    world.kill(other);
    assert_eq!(world.call(client, Call::create("/unsafe")), None);
    world.expect_no_service();
    assert_eq!((world.env.oracle.tip(), world.promise(leader).epoch), (tip, epoch));
    world.finish();
}

#[test]
fn a_wiped_server_does_not_help_to_elect_one_that_lacks_a_write() {
    let (mut world, [leader, wiped, stale]) = ensemble(Shape::plain(3), 0);
    world.kill(stale);
    world.write_through(leader, "w", 1);
    world.kill(leader);
    world.kill(wiped);
    world.servers[wiped].wipe(true, true, &mut world.env);
    world.start(wiped);
    world.start(stale);
    world.expect_no_service();
    world.bring_up(&[leader]);
    assert!(world.finds(stale, "/w0"));
    world.finish();
}

#[test]
fn a_wiped_server_does_not_give_an_epoch_a_second_leader() {
    let (mut world, _) = ensemble(Shape::plain(3), 0);
    let (first, wiped, second) = (1, 0, 2);
    (0..3).for_each(|server| world.kill(server));
    let epoch = world.env.oracle.tip().epoch() + 1;
    world.start(first);
    world.start(wiped);
    world.run_until("one leads", |world| world.servers[first].led_epoch() == Some(epoch));
    world.kill(first);
    world.kill(wiped);
    world.servers[wiped].wipe(true, true, &mut world.env);
    // The second candidate cannot learn from the first that the epoch is taken.
    world.env.network.block(Host::Server(first), Host::Server(second));
    [first, wiped, second].into_iter().for_each(|server| world.start(server));
    world.run_until("one leads again", |world| world.leader().is_some());
    assert!(world.servers[world.leader().unwrap()].led_epoch() > Some(epoch));
    world.finish();
}

#[test]
fn a_better_candidate_that_appears_in_mid_election_costs_no_timeout() {
    at_each_step(|step| {
        let shape = Shape { disk: Pace::steady(ms(20)), ..Shape::plain(3) };
        let (mut world, [best, one, other]) = ensemble(shape, step);
        world.orphan_a_write(best);
        // Its machine is up, so that calls to it are refused at once and do not time out.
        world.start(best);
        [best, one, other].into_iter().for_each(|server| world.kill(server));
        world.start(one);
        world.start(other);
        world.take_steps(step);
        let was_electing = !world.servers[one].serves();
        assert!(world.bring_up(&[best, one, other]) < QUORUM_TIMEOUT / 2);
        world.finish();
        was_electing
    });
}

#[test]
fn running_out_of_zxids_opens_an_epoch_and_drops_no_client() {
    let mut shape = Shape { keeps_connections: true, ..Shape::plain(3) };
    shape.zab_limits.last_counter = 7;
    let (mut world, [_, follower, _]) = ensemble(shape, 0);
    let client = world.client_of(follower);
    world.succeed(client, Call::ephemeral("/held"));
    for _ in 0..50 {
        let start = world.now();
        world.succeed(client, Call::set("/held"));
        assert!(world.now() - start < ms(10), "a new epoch takes round trips, and no timer");
    }
    assert!(world.seen(Seen::Rollover) >= 7);
    world.finish();
}

#[test]
fn a_leader_that_does_not_know_that_it_is_cut_off_answers_no_sync() {
    let (mut world, [old, follower, other]) = ensemble(Shape::plain(3), 0);
    let client = world.client_of(old);
    world.isolate(old);
    world.reset_links(follower);
    world.reset_links(other);
    world.write_through(follower, "w", 1);
    assert!(world.servers[old].led_epoch().is_some(), "it has already noticed");
    world.send(client, [Call::Sync, Call::get("/w0")]);
    assert_eq!(world.answer(client), None);
    world.finish();
}

#[test]
fn a_bit_flipped_between_peers_in_an_election_only_reopens_the_link() {
    at_each_step(|step| {
        let (mut world, [leader, one, other]) = ensemble(Shape::plain(3), step);
        world.write_through(leader, "w", 1);
        world.kill(leader);
        let tip = world.env.oracle.tip();
        world.take_steps(step);
        let was_electing = world.env.oracle.tip() == tip;
        world.flip_bit_on_a_link([one, other][step as usize % 2]);
        assert_eq!(world.seen(Seen::FlippedOnLink), 1);
        assert!(world.finds(one, "/w0"));
        world.finish();
        was_electing
    });
}
