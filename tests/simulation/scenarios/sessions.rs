//! Sessions and their ephemerals, across closes, restarts and moves.

use super::*;
use crate::client::LOCK;
use crate::world::shape::SHORTEST_SESSION;

/// A client that holds an ephemeral, with the shortest timeout.
fn holder(world: &mut World, home: Option<usize>, path: &str) -> usize {
    let client = world.add_client(home, SHORTEST_SESSION);
    world.succeed(client, Call::ephemeral(path));
    client
}

fn exists(world: &World, path: &str) -> bool {
    world.env.oracle.model.node(path, Zxid::NONE).is_some()
}

/// Has the client leave its server for another, which it must find for itself.
fn move_to(world: &mut World, client: usize, server: usize) {
    world.clients[client].home = Some(server);
    for socket in world.env.network.open_sockets(Host::Client(client)) {
        world.env.reset(socket);
    }
    world.run_until("it disconnects", |world| !world.clients[client].is_settled());
}

#[test]
fn a_session_with_megabytes_of_ephemeral_paths_closes() {
    let (mut world, [_, follower, _]) = ensemble(Shape::plain(3), 0);
    let client = world.client_of(follower);
    let paths: Vec<_> = (0..40).map(|index| format!("/{index}{}", "x".repeat(80_000))).collect();
    world.send(client, paths.iter().map(|path| Call::ephemeral(path)));
    let created = world.answer(client).unwrap().zxid;
    let closed = world.succeed(client, Call::Close);
    assert!(closed > created.next().next(), "it took one transaction of unbounded size");
    assert!(!paths.iter().any(|path| exists(&world, path)));
    assert_eq!(world.seen(Seen::Epoch), 1);
    world.finish();
}

#[test]
fn an_ephemeral_create_races_with_its_sessions_close() {
    let (mut world, [_, follower, _]) = ensemble(Shape::plain(3), 0);
    let client = world.client_of(follower);
    world.send(client, [Call::ephemeral("/before"), Call::Close, Call::ephemeral("/after")]);
    world.answer(client);
    assert!(!world.finds(follower, "/before") && !world.finds(follower, "/after"));
    world.finish();
}

#[test]
fn an_ephemeral_create_races_with_its_sessions_expiry() {
    let (mut world, [_, follower, _]) = ensemble(Shape::plain(3), 0);
    let client = holder(&mut world, Some(follower), "/held");
    world.isolate(follower);
    world.send(client, [Call::ephemeral("/late")]);
    world.run_until("the session expires", |world| !exists(world, "/held"));
    world.heal();
    world.run_until("the create arrives", |world| world.seen(Seen::WriteRefused) > 0);
    assert!(!world.finds(follower, "/late"));
    world.finish();
}

#[test]
fn after_a_blackout_one_client_returns_and_one_never_does() {
    let (mut world, _) = ensemble(Shape::plain(3), 0);
    let (returns, leaves) = (holder(&mut world, None, "/kept"), holder(&mut world, None, "/gone"));
    (0..3).for_each(|server| world.cut_power(server));
    world.lose_client(leaves);
    world.run_for(5 * SHORTEST_SESSION);
    world.bring_up(&[0, 1, 2]);
    let waited = world.run_until("a session expires", |world| !exists(world, "/gone"));
    assert!((SHORTEST_SESSION..SHORTEST_SESSION * 5 / 4).contains(&waited), "{waited:?}");
    assert!((0..3).all(|server| world.finds(server, "/kept") && !world.finds(server, "/gone")));
    assert_eq!(world.clients[returns].expiries, 0);
    world.finish();
}

#[test]
fn a_client_that_moves_in_time_keeps_its_session_and_one_that_is_late_is_told() {
    let (mut world, [leader, one, other]) = ensemble(Shape::plain(3), 0);
    let client = holder(&mut world, Some(one), "/held");
    let session = world.clients[client].session;
    move_to(&mut world, client, other);
    world.run_for(3 * SHORTEST_SESSION);
    assert!(world.clients[client].session == session && exists(&world, "/held"));

    move_to(&mut world, client, leader);
    world.env.agenda.hold(Actor::Client(client));
    world.run_for(SHORTEST_SESSION * 5 / 4);
    world.heal();
    world.run_until("it is told", |world| world.clients[client].expiries == 1);
    assert!(!exists(&world, "/held"));
    world.finish();
}

#[test]
fn a_session_expires_soon_after_its_timeout_wherever_that_falls_between_ticks() {
    for phase in [0, 30, 60, 90] {
        let (mut world, [_, follower, _]) = ensemble(Shape::plain(3), 0);
        world.run_for(ms(phase));
        let client = holder(&mut world, Some(follower), "/held");
        world.env.agenda.hold(Actor::Client(client));
        let waited = world.run_until("the session expires", |world| !exists(world, "/held"));
        assert!(waited.abs_diff(SHORTEST_SESSION) < ms(75), "{waited:?}");
        world.finish();
    }
}

#[test]
fn a_server_that_was_paused_gives_a_departed_client_a_moment_to_be_heard() {
    let (mut world, _) = ensemble(Shape::plain(1), 0);
    let client = holder(&mut world, Some(0), "/held");
    move_to(&mut world, client, 0);
    world.env.agenda.hold(Actor::Client(client));
    world.run_for(ms(50));
    world.servers[0].pause(&mut world.env);
    world.run_for(2 * SHORTEST_SESSION);
    world.servers[0].resume(&mut world.env);
    world.run_for(ms(20));
    world.heal();
    world.run_for(SHORTEST_SESSION);
    assert!(exists(&world, "/held") && world.clients[client].expiries == 0);
    world.finish();
}

#[test]
fn a_server_that_is_behind_a_clients_zxid_refuses_it() {
    let (mut world, [leader, behind, _]) = ensemble(Shape::plain(3), 0);
    let client = world.client_of(leader);
    world.env.network.block(Host::Server(leader), Host::Server(behind));
    let seen = world.succeed(client, Call::create("/new"));
    move_to(&mut world, client, behind);
    world.run_for(ms(500));
    assert!(world.servers[behind].serves() && world.clients[client].connections == 1);
    assert_eq!(world.env.oracle.tip(), seen, "it passed the handshake on to the leader");
    world.heal();
    world.succeed(client, Call::get("/new"));
    world.finish();
}

#[test]
fn a_lock_holder_on_a_cut_off_server_gives_up_before_another_takes_the_lock() {
    for offset in [0, 1] {
        let (mut world, roles) = ensemble(Shape::plain(3), 0);
        let first = holder(&mut world, Some(roles[offset]), LOCK);
        world.isolate(roles[offset]);
        world.run_until("the lock is free", |world| !exists(world, LOCK));
        assert!(!world.clients[first].is_settled());
        holder(&mut world, Some(roles[2]), LOCK);
        world.finish();
    }
}

#[test]
fn replies_held_back_by_a_lapsed_lease_are_not_sent_once_the_session_has_expired() {
    let (mut world, [_, follower, _]) = ensemble(Shape::plain(3), 0);
    let client = holder(&mut world, Some(follower), LOCK);
    world.isolate(follower);
    // The client pings after the lease has lapsed, and is then paused.
    world.run_for(SHORTEST_SESSION / 2);
    world.env.agenda.hold(Actor::Client(client));
    world.run_until("the lock is free", |world| !exists(world, LOCK));
    world.env.unblock(|_, _| true);
    world.run_until("its server knows", |world| {
        world.servers[follower].applied() == Some(world.env.oracle.tip())
    });
    world.run_for(ms(10));
    world.heal();
    world.run_until("it is told", |world| world.clients[client].expiries == 1);
    world.finish();
}

#[test]
fn a_leader_that_serves_nobody_lets_its_sessions_move_or_expire() {
    let (mut world, [leader, heir, other]) =
        ensemble(Shape { leader_serves: false, ..Shape::plain(3) }, 0);
    let [mover, stayer] = [(); 2].map(|()| world.client_of(heir));
    world.succeed(mover, Call::ephemeral("/mover"));
    world.succeed(stayer, Call::ephemeral("/stayer"));
    world.clients[mover].home = Some(leader);
    world.servers[leader].hand_over(Some(heir), &mut world.env);
    world.run_for(LONG_SESSION * 3 / 2);
    assert!(world.clients[mover].is_settled() && !world.clients[stayer].is_settled());
    assert!(world.finds(other, "/mover") && !world.finds(other, "/stayer"));

    // The ending asks something of every server.
    world.env.shape.leader_serves = true;
    (0..3).for_each(|server| world.kill(server));
    world.finish();
}

#[test]
fn reads_go_on_while_one_server_is_down_and_a_write_waits_for_the_other_followers_disk() {
    let (mut world, [leader, follower, other]) = ensemble(Shape::plain(3), 0);
    let [writer, reader] = [follower, leader].map(|at| world.client_of(at));
    world.stop(other);
    world.env.agenda.hold(Actor::Server(follower, Thread::Log));
    world.send(writer, [Call::create("/w")]);
    world.run_for(ms(4000));
    world.succeed(reader, Call::Sync);
    world.env.agenda.release(Actor::Server(follower, Thread::Log));
    assert!(world.answer(writer).unwrap().outcome.is_ok());
    world.finish();
}
