//! Sessions: their timeouts, their moves, and the ephemerals that go with them.

use std::time::{Duration, Instant};

use zabra::proto::CreateMode::{Ephemeral, EphemeralSequential, Persistent};
use zabra::proto::{ConnectRequest, ConnectResponse, OpCode, Password, Step, Zxid, put_request};
use zookeeper_client::EventType;

use crate::harness::{EPHEMERAL, Ensemble, Nodes, Raw, Server, Wait, create, wait_until};

const SHORT: Duration = Duration::from_secs(3);
const EXPIRED: ConnectResponse = ConnectResponse {
    timeout_ms: 0,
    session: zabra::proto::SessionId::NONE,
    password: Password([0; 16]),
    read_only: None,
};

on_each_runtime!(a_session_moves_between_servers_with_its_ephemerals);

fn a_session_moves_between_servers_with_its_ephemerals(runtime: &str) {
    let ensemble = Ensemble::of(3, runtime);
    let mut raw = Raw::open(&ensemble[0]);
    raw.make("/mine", Ephemeral);
    let session = raw.session;
    for index in [1, 2, 2, 0] {
        let mut former = std::mem::replace(&mut raw, Raw::resume(&ensemble[index], session));
        assert_eq!(raw.session, session);
        let stat: zabra::proto::Stat = raw.read(OpCode::Exists, "/mine", false).value();
        assert_eq!(stat.ephemeral_owner, session.session);

        let step = Step::Create(create("/from-the-former-connection", Persistent));
        former.send(step.opcode(), |out| step.encode(out));
        assert!(former.next_reply().is_none_or(|reply| reply.error().is_some()));
    }
    assert_eq!(raw.call(OpCode::CloseSession, |_| {}).error(), None);
    assert_eq!(ensemble.client().children("/"), ["zookeeper"]);
}

#[test]
fn timeouts_are_held_between_the_limits() {
    let server = Server::standalone("minSessionTimeout=5000\nmaxSessionTimeout=9000");
    for (asked, granted) in [(1, 5_000), (7_000, 7_000), (1_000_000, 9_000)] {
        let raw = Raw::open_for(&server, Duration::from_millis(asked));
        assert_eq!(raw.session.timeout_ms, granted);
    }
}

#[test]
fn silent_and_departed_sessions_expire_after_their_timeout_while_one_that_pings_lives() {
    let ensemble = Ensemble::of(3, "");
    let (leader, [first, second]) = ensemble.roles();
    let client = ensemble[leader].client();
    let mut alive = Raw::open_for(&ensemble[first], SHORT);
    alive.make("/alive", Ephemeral);
    let [mut silent, mut departed] = [first, second].map(|at| Raw::open_for(&ensemble[at], SHORT));
    let last_heard = Instant::now();
    silent.make("/silent", Ephemeral);
    departed.make("/departed", Ephemeral);
    let sessions = [silent.session, departed.session];
    drop(departed);

    wait_until("both expire", || {
        alive.ping();
        let names = client.children("/");
        assert!(names.len() == 4 || last_heard.elapsed() >= SHORT, "one expired early");
        names == ["alive", "zookeeper"]
    });
    silent.assert_closed();
    for session in sessions {
        assert_eq!(Raw::resume(&ensemble[leader], session).session, EXPIRED);
    }
}

#[test]
fn the_session_of_a_dead_server_expires() {
    let mut ensemble = Ensemble::of(3, "");
    let (leader, [follower, _]) = ensemble.roles();
    let client = ensemble[follower].client();
    let mut orphan = Raw::open_for(&ensemble[leader], SHORT);
    let last_heard = Instant::now();
    orphan.make("/orphan", Ephemeral);
    ensemble[leader].kill();
    wait_until("it expires", || client.stat("/orphan").is_none());
    assert!(last_heard.elapsed() >= SHORT);
}

#[test]
fn a_wrong_password_is_told_expired_and_does_not_disturb_the_session() {
    let server = Server::standalone("");
    let mut raw = Raw::open(&server);
    let guess = ConnectResponse { password: Password([1; 16]), ..raw.session };
    assert_eq!(Raw::resume(&server, guess).session, EXPIRED);
    raw.make("/still-mine", Ephemeral);
}

#[test]
fn a_client_that_has_seen_a_later_zxid_is_refused() {
    let server = Server::standalone("");
    let mut raw = Raw::open(&server);
    let seen = raw.make("/a", Persistent).header.zxid;
    let greet = |last_zxid_seen: Zxid| {
        Raw::greet(&server, ConnectRequest { last_zxid_seen, ..Raw::resumption(raw.session) })
    };
    assert!(greet(seen.next()).is_none());
    assert_eq!(greet(seen).unwrap().session, raw.session);
}

#[test]
fn a_client_whose_leader_dies_moves_on_with_its_ephemerals_and_watches() {
    let mut ensemble = Ensemble::of(3, "");
    let client = ensemble.client();
    client.create("/mine", b"", &EPHEMERAL).wait().unwrap();
    let (_, watcher) = client.check_and_watch_stat("/later").wait().unwrap();
    let id = format!("sid={:#x},", client.session_id().0);
    let home = (0..3).find(|&index| ensemble[index].word("cons").contains(&id)).unwrap();
    let leader = ensemble.leader();
    ensemble[leader].kill();
    if home != leader {
        ensemble.start();
        ensemble[home].kill();
    }
    let other = ensemble.client();
    other.make("/later", b"");
    assert_eq!(watcher.changed().wait().event_type, EventType::NodeCreated);
    assert_eq!(other.stat("/mine").unwrap().ephemeral_owner, client.session_id().0);
}

#[test]
fn after_a_whole_restart_a_session_that_returns_lives_and_one_that_does_not_expires() {
    let mut ensemble = Ensemble::of(3, "");
    let mut returning = Raw::open(&ensemble[0]);
    returning.make("/returning", Ephemeral);
    Raw::open_for(&ensemble[1], SHORT).make("/gone", Ephemeral);
    ensemble.kill();
    ensemble.start();
    let mut returned = Raw::resume(&ensemble[2], returning.session);
    assert_eq!(returned.session, returning.session);
    for client in ensemble.running().map(Server::client) {
        wait_until("one expires", || client.children("/") == ["returning", "zookeeper"]);
    }
    returned.ping();
}

#[test]
fn ephemerals_pipelined_around_a_close_do_not_outlive_the_session() {
    let ensemble = Ensemble::of(3, "");
    let step = Step::Create(create("/racing-", EphemeralSequential));
    let mut frames = Vec::new();
    for xid in 1..100 {
        match xid {
            50 => put_request(&mut frames, xid, OpCode::CloseSession, |_| {}),
            _ => put_request(&mut frames, xid, step.opcode(), |out| step.encode(out)),
        }
    }
    for server in ensemble.running() {
        let mut raw = Raw::open(server);
        raw.send_bytes(&frames);
        assert_eq!(std::iter::from_fn(|| raw.next_reply()).count(), 50);
        assert_eq!(server.client().children("/"), ["zookeeper"]);
    }
}
