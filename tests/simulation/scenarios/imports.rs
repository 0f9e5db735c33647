//! Members that were imported from logs that end at different points.

use zabra::replica::storage::{LogJob, Opened, restore};
use zabra::replica::txns_of;
use zabra::state::Stamp;
use zabra::zab::LogOp;

use super::*;

impl World {
    /// Replaces the files of a server that is down with one imported snapshot of all its log.
    /// The times of its last transactions are off by `skew_ms`.
    fn import(&mut self, server: usize, skew_ms: i64) {
        let Self { servers, env, .. } = self;
        let Opened { mut state, recovered, .. } = servers[server].recover(env).unwrap();
        for txn in recovered.unapplied.iter().flat_map(txns_of) {
            let (stamp, txn) = txn.unwrap();
            state
                .apply(Stamp { unix_ms: stamp.unix_ms + skew_ms, ..stamp }, &txn, &mut (), None)
                .unwrap();
        }
        let (disks, promise) = (&servers[server].disks, recovered.promise);
        disks.state.wipe();
        disks.log.wipe();
        let logged = state.zxid();
        restore(disks, &state.into_imported(logged), promise.epoch, env.log_options()).unwrap();
        let mut writer = servers[server].recover(env).unwrap().log_writer;
        writer.write(LogJob::Op(LogOp::Promise(promise))).unwrap();
    }
}

/// Three imported servers that are down: one behind, one exact, and one that ends in an orphan.
fn imported(seed: u64) -> (World, [usize; 3]) {
    let (mut world, [ahead, behind, exact]) = ensemble(Shape::plain(3), seed);
    world.write_through(ahead, "early", 2);
    world.stop(behind);
    world.write_through(ahead, "late", 2);
    world.orphan_a_write(ahead);
    world.kill(exact);
    (0..3).for_each(|server| world.import(server, 0));
    (world, [behind, exact, ahead])
}

#[test]
fn the_longest_import_of_a_quorum_wins() {
    let (mut world, [behind, exact, ahead]) = imported(0);
    world.bring_up(&[behind, ahead]);
    world.bring_up(&[exact]);
    assert!(world.finds(exact, "/orphan") && world.finds(behind, "/late1"));
    world.finish();
}

#[test]
fn an_import_that_ran_past_the_leaders_history_is_given_up_for_good() {
    at_each_step(|step| {
        let (mut world, [behind, exact, ahead]) = imported(step);
        world.bring_up(&[behind, exact]);
        world.start(ahead);
        world.take_steps(step);
        let was_syncing = !world.servers[ahead].serves();
        world.cut_power(ahead);
        world.bring_up(&[ahead]);
        world.cut_power(ahead);
        world.bring_up(&[ahead]);
        assert!(!world.finds(ahead, "/orphan") && world.finds(behind, "/late1"));
        world.finish();
        was_syncing
    });
}

#[test]
fn an_import_that_is_ahead_gives_way_to_a_leader_that_needs_it_for_a_quorum() {
    for operations in 0..40 {
        let (mut world, [behind, exact, ahead]) = imported(operations);
        world.start(behind);
        world.start(exact);
        world.run_until("one leads", |world| world.leader() == Some(exact));
        world.kill(behind);
        world.start(ahead);
        let limits = [Some(operations / 2), None];
        let [state, log] = [0, 1].map(|disk| limits[(disk + operations as usize) % 2]);
        world.servers[ahead].halt_disks_after(state, log);
        world.run_for(ms(100));
        world.servers[ahead].mend_disks();
        world.bring_up(&[exact, ahead]);
        assert!(!world.finds(ahead, "/orphan"));
        world.finish();
    }
}

#[test]
fn of_two_imports_that_differ_at_one_zxid_the_leaders_stays() {
    let (mut world, [leader, ..]) = ensemble(Shape::plain(3), 0);
    let client = world.client_of(leader);
    world.succeed(client, Call::create("/timed"));
    world.run_for(ms(10));
    (0..3).for_each(|server| world.kill(server));
    (0..3).for_each(|server| world.import(server, i64::from(server == 0)));
    world.bring_up(&[0, 1, 2]);
    assert_eq!(world.seen(Seen::SnapshotInstalled), 1);
    world.finish();
}
