//! Snapshots under load, and disks that fail while a server runs.

use zabra::config::Config;
use zabra::proto::CreateMode;

use super::*;
use crate::faults::ballast;
use crate::world::dice::Pace;

#[test]
fn servers_killed_again_and_again_while_snapshots_are_cut_under_load() {
    let mut shape = Shape { disk: Pace::steady(ms(1)), ..Shape::plain(3) };
    shape.snapshots.max_txns = Some(30);
    let (mut world, [leader, ..]) = ensemble(shape, 0);
    let client = world.client_of(leader);
    world.succeed(client, ballast());
    world.add_load(None);
    for round in 0..30 {
        world.run_for(ms(20));
        world.kill(round % 3);
        world.bring_up(&[round % 3]);
    }
    assert!(world.finish().of(Seen::SnapshotInSlices) > 30);
}

#[test]
fn a_write_whose_flush_failed_is_not_acknowledged_and_the_cache_is_not_trusted() {
    for seed in 0..20 {
        let (mut world, _) = ensemble(Shape::plain(1), seed);
        let client = world.client_of(0);
        world.run_for(ms(500));
        world.servers[0].fail_log_flush_after(0);
        assert_eq!(world.call(client, Call::create("/unsure")), None);
        assert_eq!(world.seen(Seen::StoppedByDisk), 1);
        let was_kept = world.finds(0, "/unsure");
        world.cut_power(0);
        world.bring_up(&[0]);
        assert_eq!(world.finds(0, "/unsure"), was_kept);
        world.finish();
    }
}

#[test]
fn a_server_whose_log_disk_fills_leaves_and_returns_once_there_is_room() {
    for is_leader in [true, false] {
        let (mut world, [leader, follower, other]) = ensemble(forgetful(), 0);
        let full = if is_leader { leader } else { follower };
        world.servers[full].fill_disks(true, true);
        world.write_through(other, "w", 60);
        assert!(world.seen(Seen::StoppedByDisk) > 0);
        assert!(!world.run_at_most(ms(2000), |world| world.servers[full].serves()));
        world.servers[full].mend_disks();
        assert!(world.finds(full, "/w59"));
        world.finish();
    }
}

#[test]
fn a_disk_that_is_full_at_a_truncation_loses_nothing() {
    let (mut world, [old, follower, _]) = ensemble(Shape::plain(3), 0);
    world.orphan_a_write(old);
    world.write_through(follower, "w", 200);
    world.servers[old].fill_disks(false, true);
    world.start(old);
    world.run_until("it stops", |world| !world.servers[old].is_running());
    assert_eq!(world.seen(Seen::Truncation), 1);
    world.servers[old].mend_disks();
    assert!(world.finds(old, "/w199") && !world.finds(old, "/orphan"));
    world.finish();
}

#[test]
fn a_snapshot_that_finds_the_disk_full_is_taken_later() {
    let (mut world, [leader, ..]) = ensemble(forgetful(), 0);
    world.servers[leader].fill_disks(true, false);
    world.write_through(leader, "w", 30);
    assert!(world.seen(Seen::SnapshotFailed) > 0 && world.snapshots(leader).is_empty());
    world.servers[leader].mend_disks();
    world.run_until("it takes a snapshot", |world| !world.snapshots(leader).is_empty());
    assert_eq!(world.seen(Seen::Epoch), 1);
    world.finish();
}

#[test]
fn a_purge_among_damaged_snapshots_keeps_a_good_one() {
    let mut shape = Shape { retained_snapshots: 3, segment_bytes: 512, ..Shape::plain(1) };
    shape.snapshots.max_txns = Some(10);
    let (mut world, _) = ensemble(shape, 0);
    world.write_through(0, "old", 45);
    world.run_for(ms(50));
    let damaged = world.snapshots(0);
    assert_eq!(damaged.len(), 3);
    damaged.iter().for_each(|name| world.servers[0].disks.state.flip_bit(name, 40, 0));
    world.write_through(0, "new", 8);
    world.run_until("the oldest is purged", |world| !world.snapshots(0).contains(&damaged[0]));
    world.cut_power(0);
    world.bring_up(&[0]);
    assert!(world.finds(0, "/old0") && world.finds(0, "/new7"));
    world.finish();
}

#[test]
fn a_request_at_the_limit_is_replicated_and_read_back_at_start() {
    let (mut world, [_, follower, _]) = ensemble(Shape::plain(3), 0);
    let create = |bytes| Call::create_as("/big", CreateMode::EphemeralSequential, &vec![7; bytes]);
    let mut frame = Vec::new();
    create(0).encode(1, &mut frame);
    let client = world.client_of(follower);
    world.succeed(client, create(Config::default().max_request_bytes + 4 - frame.len()));
    (0..3).for_each(|server| world.cut_power(server));
    world.bring_up(&[0, 1, 2]);
    assert!(world.finds(follower, "/big0000000000"));
    world.finish();
}
