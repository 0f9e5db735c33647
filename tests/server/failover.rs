//! A change of leader, as the clients of the other servers see it; and a clean stop.

use rustix::process::Signal;
use zabra::proto::{CreateMode, OpCode, Step};
use zookeeper_client::EventType;

use crate::harness::{Ensemble, Nodes, Raw, Server, Wait, Writers, create};

on_each_runtime!(
    survivors_clients_do_not_notice_a_killed_leader,
    survivors_clients_do_not_notice_a_stopped_leader,
    survivors_clients_do_not_notice_a_terminated_leader,
    sigterm_answers_every_request_that_takes_effect,
);

fn survivors_clients_do_not_notice_a_killed_leader(runtime: &str) {
    replace_leader(runtime, Server::kill, Server::start);
}

fn survivors_clients_do_not_notice_a_stopped_leader(runtime: &str) {
    let settings = format!("{runtime}\nquorum.timeoutMs=1500");
    replace_leader(&settings, |it| it.signal(Signal::STOP), |it| it.signal(Signal::CONT));
}

fn survivors_clients_do_not_notice_a_terminated_leader(runtime: &str) {
    replace_leader(runtime, Server::terminate, Server::start);
}

fn replace_leader(settings: &str, remove: fn(&mut Server), bring_back: fn(&mut Server)) {
    let mut ensemble = Ensemble::of(3, settings);
    let (leader, survivors) = ensemble.roles();
    let clients = survivors.map(|index| ensemble[index].client());
    let before = clients[0].make("/watched", b"");
    assert!(clients[1].stat("/watched").is_some());
    let watchers = clients.each_ref().map(|c| c.get_and_watch_data("/watched").wait().unwrap().2);
    // These cannot reconnect, so an answer proves that the connection was kept.
    let mut connections = survivors.map(|index| Raw::open(&ensemble[index]));
    for connection in &mut connections {
        connection.read(OpCode::GetData, "/watched", true);
    }

    let writers = Writers::start(clients.clone());
    remove(&mut ensemble[leader]);
    writers.advance();
    let after = clients[0].put("/watched", b"changed");
    assert!(after.mzxid >> 32 > before.mzxid >> 32, "a new epoch has begun");
    for watcher in watchers {
        assert_eq!(watcher.changed().wait().event_type, EventType::NodeDataChanged);
    }
    bring_back(&mut ensemble[leader]);
    let ledger = writers.finish();

    assert_eq!(ledger.unacknowledged(), 0);
    for connection in &mut connections {
        assert_eq!(connection.take_events().len(), 1);
    }
    ensemble.assert_converges();
    ledger.audit(ensemble.running());
}

fn sigterm_answers_every_request_that_takes_effect(runtime: &str) {
    let mut ensemble = Ensemble::of(3, runtime);
    let (leader, [survivor, _]) = ensemble.roles();
    let mut raw = Raw::open(&ensemble[leader]);
    raw.make("/queue", CreateMode::Persistent);
    let step = Step::Create(create("/queue/", CreateMode::PersistentSequential));
    for _ in 0..200 {
        raw.send(step.opcode(), |out| step.encode(out));
    }
    let first = raw.reply();
    ensemble[leader].terminate();

    let replies = std::iter::once(first).chain(std::iter::from_fn(|| raw.next_reply()));
    let answered = replies.inspect(|reply| assert_eq!(reply.error(), None)).count();
    assert_eq!(ensemble[survivor].client().children("/queue").len(), answered);
}

#[test]
fn a_leader_that_was_paused_does_not_answer_sync_and_read_with_old_data() {
    let ensemble = Ensemble::of(3, "quorum.timeoutMs=1500");
    let (leader, [survivor, _]) = ensemble.roles();
    let (mut stale, client) = (Raw::open(&ensemble[leader]), ensemble[survivor].client());
    ensemble[leader].signal(Signal::STOP);
    client.make("/news", b"");

    stale.send(OpCode::Sync, |out| out.extend(b"\0\0\0\x01/"));
    stale.send(OpCode::Exists, |out| out.extend(b"\0\0\0\x05/news\0"));
    ensemble[leader].signal(Signal::CONT);
    // To close the connection would be just as safe.
    let replies = std::iter::from_fn(|| stale.next_reply()).take(2);
    assert_eq!(replies.filter_map(|reply| reply.error()).next(), None);
    ensemble.assert_converges();
}
