//! Sessions that only one server knows, and the read-only mode that rests on them.

use std::time::Duration;

use zabra::proto::CreateMode::{Ephemeral, Persistent};
use zabra::proto::{ConnectRequest, ErrorCode, OpCode, Password, SessionId, Stat, Step, Zxid};

use crate::harness::{Ensemble, Nodes, Raw, Server, create, eventually, set_data, wait_until};

const LOCAL: &str = "localSessionsEnabled=true";
const UPGRADING: &str = "localSessionsEnabled=true\nlocalSessionsUpgradingEnabled=true";

fn last_zxid(raw: &mut Raw) -> Zxid {
    raw.call(OpCode::Sync, |out| out.extend(b"\0\0\0\x01/")).header.zxid
}

#[test]
fn a_local_session_uses_no_zxid_can_write_and_is_known_only_to_its_server() {
    let ensemble = Ensemble::of(3, LOCAL);
    let mut witness = Raw::open(&ensemble[0]);
    for (index, server) in ensemble.running().enumerate() {
        let before = last_zxid(&mut witness);
        let mut first = Raw::open(server);
        let session = first.session;
        let forged = zabra::proto::ConnectResponse { password: Password([1; 16]), ..session };
        assert_eq!(Raw::resume(server, forged).session.timeout_ms, 0);
        let mut raw = Raw::resume(server, session);
        assert_eq!(raw.session, session);
        first.assert_closed();
        assert_eq!(raw.make(&format!("/{index}"), Persistent).header.zxid, before.next());
        assert_eq!(Raw::resume(&ensemble[(index + 1) % 3], session).session.timeout_ms, 0);

        let refused = raw.write(Step::Create(create("/mine", Ephemeral)));
        assert_eq!(refused.error(), Some(ErrorCode::EphemeralOnLocalSession));
        assert_eq!(raw.call(OpCode::CloseSession, |_| {}).error(), None);
        raw.assert_closed();
        assert_eq!(last_zxid(&mut witness), refused.header.zxid);
        assert_eq!(Raw::resume(server, session).session.timeout_ms, 0);
    }
    assert_eq!(ensemble[0].metric("global_sessions"), 0);
}

#[test]
fn a_local_session_expires_on_its_server() {
    let ensemble = Ensemble::of(3, LOCAL);
    let server = &ensemble[1];
    let session = Raw::open_for(server, Duration::from_secs(3)).session;
    assert_eq!(server.metric("local_sessions"), 1);
    wait_until("it has expired", || server.metric("local_sessions") == 0);
    assert_eq!(Raw::resume(server, session).session.timeout_ms, 0);
}

#[test]
fn an_ephemeral_makes_the_session_global_in_the_middle_of_a_pipeline() {
    let ensemble = Ensemble::of(3, UPGRADING);
    let mut raw = Raw::open(&ensemble[1]);
    let steps = [
        Step::Create(create("/a", Persistent)),
        Step::Create(create("/a/mine", Ephemeral)),
        set_data("/a/mine", b"x"),
    ];
    steps.iter().for_each(|step| raw.send(step.opcode(), |out| step.encode(out)));
    assert_eq!(steps.map(|_| raw.reply().error()), [None; 3]);
    assert_eq!(ensemble[1].metric("local_sessions"), 0);

    let mut moved = Raw::resume(&ensemble[2], raw.session);
    let stat: Stat = moved.read(OpCode::Exists, "/a/mine", false).value();
    assert_eq!((stat.ephemeral_owner, stat.version), (raw.session.session, 1));
    assert_eq!(moved.call(OpCode::CloseSession, |_| {}).error(), None);
    assert_eq!(ensemble.client().stat("/a/mine"), None);
}

/// ZOOKEEPER-3471.
#[test]
fn no_ephemeral_outlives_a_session_that_leaves_or_reconnects_as_it_becomes_global() {
    let ensemble = Ensemble::of(3, UPGRADING);
    for round in 0..30 {
        let server = &ensemble[round % 3];
        let mut raw = Raw::open_for(server, Duration::from_secs(3));
        let path = format!("/{round}");
        let step = Step::Create(create(&path, Ephemeral));
        raw.send(step.opcode(), |out| step.encode(out));
        match round / 3 % 3 {
            0 => raw.send(OpCode::CloseSession, |_| {}),
            1 => drop(Raw::greet(server, Raw::resumption(raw.session))),
            _ => {}
        }
    }
    let client = ensemble.client();
    wait_until("all have ended", || ensemble[0].metric("global_sessions") == 0);
    wait_until("their nodes are gone", || client.children("/") == ["zookeeper"]);
}

#[test]
fn a_standalone_server_has_no_local_sessions() {
    Raw::open(&Server::standalone(LOCAL)).make("/mine", Ephemeral);
}

fn read_only_greeting() -> ConnectRequest {
    ConnectRequest { timeout_ms: 30_000, read_only: Some(true), ..Default::default() }
}

/// ZOOKEEPER-1754.
#[test]
fn without_a_quorum_only_read_only_clients_are_served_and_only_with_reads() {
    let mut ensemble = Ensemble::of(3, "readonlymode.enabled=true");
    let mut global = Raw::open(&ensemble[0]);
    global.make("/kept", Persistent);
    ensemble[1].kill();
    ensemble[2].kill();
    let server = &ensemble[0];
    let mut raw = eventually("it is read-only", || {
        (server.word("isro") == "ro").then(|| Raw::greet(server, read_only_greeting()))?
    });
    assert_eq!(raw.session.read_only, Some(true));
    assert_ne!(raw.session.session, SessionId::NONE);
    assert!(server.word("srvr").contains("\nREAD-ONLY mode; serving only read-only clients\n"));
    assert_eq!(server.mode().as_deref(), Some("read-only"));

    raw.ping();
    assert_eq!(raw.read(OpCode::GetData, "/kept", true).error(), None);
    assert_eq!(raw.write(set_data("/kept", b"x")).error(), Some(ErrorCode::NotReadOnly));
    let sync = raw.call(OpCode::Sync, |out| out.extend(b"\0\0\0\x01/"));
    assert_eq!(sync.error(), Some(ErrorCode::NotReadOnly));
    let writer = ConnectRequest { read_only: Some(false), ..read_only_greeting() };
    let resumed = ConnectRequest { read_only: Some(true), ..Raw::resumption(global.session) };
    assert!(Raw::greet(server, writer).is_none() && Raw::greet(server, resumed).is_none());

    ensemble.start_only([1]);
    raw.assert_closed();
    wait_until("it takes writes", || ensemble[0].word("isro") == "rw");
    let mut global = Raw::resume(&ensemble[0], global.session);
    assert_eq!(global.write(set_data("/kept", b"x")).error(), None);
}

/// ZOOKEEPER-3713.
#[test]
fn a_server_that_has_lost_its_data_serves_no_read_only_client() {
    let mut ensemble = Ensemble::of(5, "readonlymode.enabled=true");
    ensemble.client().make("/kept", b"");
    ensemble.assert_converges();
    ensemble.kill();
    ensemble[0].wipe();
    ensemble[0].spawn();
    ensemble[0].wait_for_log("clients on");
    ensemble[1].spawn();
    ensemble[1].wait_for_log("serving read-only clients");
    assert_eq!(ensemble[0].word("isro"), "null");
    assert!(Raw::greet(&ensemble[0], read_only_greeting()).is_none());
}
