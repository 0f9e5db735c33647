//! Each row of the table in `replica::storage::recovery`.

use zabra::replica::storage::StorageError;
use zabra_wal::MemDisk;

use super::*;

/// An ensemble with three snapshots and a purged log on each server, and one of them stopped.
fn with_one_stopped(voters: usize) -> (World, usize) {
    let membership = Shape::plain(voters).membership;
    let (mut world, [leader, stopped, _]) =
        ensemble(Shape { membership, retained_snapshots: 3, ..forgetful() }, 0);
    world.write_through(leader, "w", 55);
    world.run_for(ms(50));
    world.stop(stopped);
    (world, stopped)
}

fn remove(disk: &MemDisk, name: &str) {
    disk.remove(name).and_then(|()| disk.sync()).unwrap();
}

/// The segment that holds the newest write, and where in it.
fn newest_write(disk: &MemDisk) -> (String, u64) {
    let find = |(name, bytes): (String, Vec<u8>)| {
        Some((name, bytes.windows(4).position(|it| it == b"/w54")? as u64))
    };
    contents(disk).into_iter().find_map(find).expect("the write is in the log")
}

fn contents(disk: &MemDisk) -> Vec<(String, Vec<u8>)> {
    let read = |name: String| (name.clone(), disk.read_file(&name, usize::MAX).unwrap().unwrap());
    disk.list().unwrap().into_iter().map(read).collect()
}

/// The ways to lose flushed data.
const DAMAGES: [fn(&World, usize); 6] = [
    |world, server| {
        let log = &world.servers[server].disks.log;
        let (name, offset) = newest_write(log);
        log.flip_bit(&name, offset, 0);
    },
    |world, server| {
        let log = &world.servers[server].disks.log;
        remove(log, &newest_write(log).0);
    },
    |world, server| world.servers[server].disks.log.wipe(),
    |world, server| remove(&world.servers[server].disks.state, "epoch"),
    |world, server| {
        let state = &world.servers[server].disks.state;
        world.snapshots(server).iter().for_each(|name| remove(state, name));
    },
    |world, server| {
        let state = &world.servers[server].disks.state;
        world.snapshots(server).iter().for_each(|name| state.shorten(name, 0));
    },
];

#[test]
fn a_server_with_no_files_is_blank_until_it_has_synchronised() {
    let (mut world, server) = with_one_stopped(3);
    world.servers[server].wipe(true, true, &mut world.env);
    world.start(server);
    assert_eq!(world.promise(server), Promise { epoch: 0, standing: Standing::Blank });
    world.await_repair(server);
    assert_eq!(world.durable(server), world.env.oracle.tip());
    world.finish();
}

#[test]
fn an_older_snapshot_and_the_log_stand_in_for_a_damaged_one() {
    let (mut world, server) = with_one_stopped(1);
    let newest = world.snapshots(server).pop().unwrap();
    world.servers[server].disks.state.flip_bit(&newest, 40, 0);
    world.start(server);
    assert_eq!(world.durable(server), world.env.oracle.tip());
    assert!(!world.snapshots(server).contains(&newest), "it would count as one that is kept");
    world.finish();
}

#[test]
fn an_install_that_was_cut_short_is_finished() {
    let (mut world, [leader, follower, _]) = ensemble(forgetful(), 0);
    world.run_for(ms(200));
    world.stop(follower);
    world.write_through(leader, "w", 30);
    world.start(follower);
    world.run_for(ms(1));
    let logged = world.durable(follower);
    world.run_until("it installs", |world| world.seen(Seen::SnapshotInstalled) > 0);
    world.servers[follower].halt_disks_after(None, Some(0));
    world.run_until("it stops", |world| !world.servers[follower].is_running());
    let installed = zabra::replica::storage::snapshot_zxid(&world.snapshots(follower)[0]);
    assert!(installed > Some(logged));

    world.start(follower);
    assert_eq!(Some(world.durable(follower)), installed);
    assert_eq!(world.promise(follower).standing, Standing::Sound);
    world.finish();
}

#[test]
fn a_member_that_lost_flushed_data_sets_its_log_aside_and_votes_only_after_repair() {
    for damage in DAMAGES {
        let (mut world, server) = with_one_stopped(3);
        let leader = world.leader().unwrap();
        damage(&world, server);
        world.servers[server].note_damage();
        let log = world.servers[server].disks.log.clone();
        let found = contents(&log);
        world.kill(leader);
        world.start(server);
        assert_eq!(world.promise(server).standing, Standing::Damaged);
        let kept = contents(&log);
        let is_kept = |(name, bytes)| kept.contains(&(format!("damaged-{name}"), bytes));
        assert!(found.into_iter().all(is_kept));
        world.run_for(ms(10));
        world.expect_no_service();

        world.start(leader);
        world.await_repair(server);
        world.kill(leader);
        assert!(world.finds(server, "/w54"));
        world.finish();
    }
}

#[test]
fn a_server_that_lost_flushed_data_and_has_no_peer_refuses_to_start_and_changes_nothing() {
    for damage in DAMAGES {
        let (mut world, server) = with_one_stopped(1);
        damage(&world, server);
        let disks = world.servers[server].disks.clone();
        let before = [&disks.state, &disks.log].map(contents);
        let error = world.servers[server].recover(&mut world.env).err();
        assert!(error.as_ref().is_some_and(StorageError::is_damage), "{error:?}");
        assert!(before == [&disks.state, &disks.log].map(contents), "{error:?} changed files");
    }
}
