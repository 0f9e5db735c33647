//! Bringing a follower up to date, and being interrupted at it.

use zabra::proto::CreateMode;

use super::*;
use crate::world::dice::Pace;
use crate::world::shape::QUORUM_TIMEOUT;

#[test]
fn a_diff_is_on_disk_before_newleader_is_acknowledged() {
    for seed in 0..20 {
        let (mut world, [leader, follower, other]) = ensemble(Shape::plain(3), seed);
        world.orphan_a_write(leader);
        world.cut_power(follower);
        world.cut_power(other);
        let before = world.env.oracle.tip();
        world.start(leader);
        world.start(follower);
        world.run_until("the inherited write commits", |world| world.env.oracle.tip() > before);
        world.cut_power(follower);
        world.cut_power(leader);
        world.bring_up(&[follower, other]);
        assert!(world.finds(other, "/orphan"));
        world.finish();
    }
}

#[test]
fn a_follower_that_has_the_epoch_but_not_its_history_cannot_erase_it() {
    at_each_step(|step| {
        let (mut world, [leader, stale, other]) = ensemble(Shape::plain(3), step);
        world.cut_power(stale);
        world.write_through(leader, "w", 3);
        world.cut_power(other);
        world.kill(leader);
        world.start(leader);
        world.start(stale);
        world.take_steps(step);
        let was_syncing = !world.servers[stale].serves();
        world.cut_power(stale);
        world.cut_power(leader);
        world.bring_up(&[stale, other]);
        assert!(world.finds(stale, "/w2"));
        world.finish();
        was_syncing
    });
}

#[test]
fn a_follower_and_an_observer_sync_while_proposals_are_open() {
    for seed in 0..10 {
        let shape = Shape { disk: Pace::steady(ms(5)), ..Shape::plain(3).with_observer() };
        let (mut world, [leader, follower, _]) = ensemble(shape, seed);
        world.add_load(Some(leader));
        world.kill(follower);
        world.kill(3);
        world.run_for(ms(100));
        let before = world.env.oracle.tip();
        world.bring_up(&[follower, 3]);
        assert!(world.env.oracle.tip() > before, "nothing committed during the sync");
        world.finish();
    }
}

/// Breaks the link of a server that rejoins, and cuts its power too on every other step.
fn interrupt_sync(mut world: World, server: usize, step: u64, by_way_of: Seen) -> bool {
    world.start(server);
    world.take_steps(step / 2 * 3);
    let was_syncing = !world.servers[server].serves();
    world.reset_links(server);
    if step % 2 == 1 {
        world.cut_power(server);
    }
    assert!(world.finish().of(by_way_of) > 0);
    was_syncing
}

#[test]
fn the_link_breaks_midway_through_a_snapshot() {
    at_each_step(|step| {
        let (mut world, [leader, follower, _]) = ensemble(forgetful(), step);
        world.kill(follower);
        world.write_through(leader, "w", 25);
        world.run_for(ms(20));
        interrupt_sync(world, follower, step, Seen::SnapshotInstalled)
    });
}

#[test]
fn the_link_breaks_midway_through_a_truncation() {
    at_each_step(|step| {
        let (mut world, [leader, follower, other]) = ensemble(Shape::plain(3), step);
        world.orphan_a_write(leader);
        world.reset_links(follower);
        world.reset_links(other);
        world.write_through(follower, "w", 3);
        interrupt_sync(world, leader, step, Seen::Truncation)
    });
}

#[test]
fn a_follower_installs_a_snapshot_logs_more_and_crashes() {
    for seed in 0..20 {
        let (mut world, [leader, follower, _]) = ensemble(forgetful(), seed);
        world.write_through(leader, "old", 12);
        world.kill(follower);
        world.write_through(leader, "missed", 30);
        world.bring_up(&[follower]);
        assert!(world.seen(Seen::SnapshotInstalled) > 0);
        world.write_through(follower, "later", 2);
        let acknowledged = world.durable(follower);
        world.cut_power(follower);
        world.start(follower);
        assert!(world.durable(follower) >= acknowledged);
        world.finish();
    }
}

#[test]
fn a_leader_whose_log_starts_at_a_snapshot_sends_a_staler_server_no_diff_with_a_hole() {
    let (mut world, [leader, middle, stalest]) = ensemble(forgetful(), 0);
    world.kill(stalest);
    world.write_through(leader, "w", 30);
    world.kill(middle);
    world.servers[middle].wipe(true, true, &mut world.env);
    world.start(middle);
    world.bring_up(&[stalest]);
    world.await_whole();
    world.kill(middle);
    world.write_through(leader, "x", 30);
    world.kill(leader);
    world.kill(stalest);
    let installed = world.seen(Seen::SnapshotInstalled);
    world.bring_up(&[stalest, middle]);
    assert_eq!(world.leader(), Some(stalest));
    assert!(world.seen(Seen::SnapshotInstalled) > installed);
    assert!(world.finds(middle, "/w0") && world.finds(middle, "/x29"));
    world.finish();
}

#[test]
fn an_old_leaders_orphan_write_stays_gone_after_it_logs_more_and_restarts() {
    let mut shape = Shape::plain(3);
    shape.snapshots.max_txns = Some(2);
    let (mut world, [old, follower, _]) = ensemble(shape, 0);
    world.write_through(old, "before", 3);
    world.orphan_a_write(old);
    world.write_through(follower, "between", 3);
    world.bring_up(&[old]);
    assert_eq!(world.seen(Seen::Truncation), 1);
    world.write_through(old, "after", 3);
    world.cut_power(old);
    world.bring_up(&[old]);
    let found = ["/orphan", "/before2", "/between2", "/after2"].map(|path| world.finds(old, path));
    assert_eq!(found, [false, true, true, true]);
    world.finish();
}

#[test]
fn a_follower_loses_its_link_while_a_close_is_proposed() {
    at_each_step(|step| {
        let (mut world, [leader, follower, _]) = ensemble(Shape::plain(3), step);
        let client = world.client_of(leader);
        world.succeed(client, Call::ephemeral("/held"));
        world.send(client, [Call::Close]);
        world.take_steps(step);
        let was_closing = !world.clients[client].is_idle();
        world.reset_links(follower);
        world.answer(client).expect("the leader keeps its quorum");
        assert!(!world.finds(follower, "/held"));
        world.finish();
        was_closing
    });
}

#[test]
fn a_snapshot_that_takes_many_timeouts_to_send_causes_no_election() {
    let (mut world, [leader, follower, other]) = ensemble(forgetful(), 0);
    world.kill(follower);
    let (client, noise) = (world.client_of(leader), world.env.dice.bytes::<5000>());
    world.succeed(client, Call::create_as("/noise", CreateMode::Persistent, &noise));
    world.write_through(leader, "w", 30);
    let (epoch, fast) = (world.promise(leader).epoch, world.env.shape.wire);
    world.env.shape.wire = Pace::steady(ms(100));
    assert!(world.bring_up(&[follower]) > 4 * QUORUM_TIMEOUT);
    assert_eq!(world.servers[leader].led_epoch(), Some(epoch));

    // Those that are up to date need no snapshot to follow a new leader.
    world.env.shape.wire = fast;
    world.run_for(ms(500));
    let installed = world.seen(Seen::SnapshotInstalled);
    world.kill(leader);
    assert!(world.finds(follower, "/noise") && world.finds(other, "/noise"));
    assert_eq!(world.seen(Seen::SnapshotInstalled), installed);
    world.finish();
}

#[test]
fn a_peer_stops_reading_in_mid_broadcast_or_in_mid_snapshot() {
    for (is_leader, in_snapshot) in [(false, false), (false, true), (true, false), (true, true)] {
        let (mut world, [leader, follower, other]) =
            ensemble(Shape { socket_buffer_bytes: 64, ..forgetful() }, 0);
        if in_snapshot {
            world.kill(follower);
            world.write_through(leader, "missed", 30);
            world.start(follower);
            world.run_until("a snapshot begins to arrive", |world| {
                world.servers[follower].disks.state.list().unwrap().concat().contains("incoming")
            });
        }
        let deaf = if is_leader { leader } else { follower };
        world.servers[deaf].pause(&mut world.env);
        world.write_through(other, "w", 30);
        world.run_for(5 * QUORUM_TIMEOUT);
        world.servers[deaf].resume(&mut world.env);
        assert!(world.finds(deaf, "/w29"));
        world.finish();
    }
}
