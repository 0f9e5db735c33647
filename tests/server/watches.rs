//! Watches of every kind: firing, removing and restoring.

use zabra::proto::EventType::{ChildrenChanged, Created, DataChanged, Deleted};
use zabra::proto::{ErrorCode, EventType, OpCode, Put, Zxid};
use zookeeper_client::EventType::{NodeChildrenChanged, NodeCreated, NodeDataChanged, NodeDeleted};
use zookeeper_client::{AddWatchMode, WatchedEvent};

use crate::harness::{Ensemble, Nodes, Raw, Server, Wait, wait_until};

on_each_runtime!(
    every_kind_of_watch_fires_with_the_zxid_of_its_cause,
    an_event_precedes_any_reply_that_shows_its_change
);

#[track_caller]
fn assert_events(raw: &mut Raw, expected: &[(EventType, &str)]) {
    let expected: Vec<_> = expected.iter().map(|&(kind, path)| (kind, path.to_owned())).collect();
    assert_eq!(raw.take_events(), expected);
}

fn path_and_number(path: &str, number: i32) -> impl FnOnce(&mut Vec<u8>) {
    move |out| {
        out.put_bytes(path.as_bytes());
        out.put_i32(number);
    }
}

/// `lists` are of data, existence, child, persistent and recursive watches.
#[track_caller]
pub fn restore(raw: &mut Raw, seen: Zxid, lists: [&[&str]; 5]) {
    let reply = raw.call(OpCode::SetWatches2, |out| {
        out.put_u64(seen.0);
        for list in lists {
            out.put_list(list, |out, path| out.put_bytes(path.as_bytes()));
        }
    });
    assert_eq!(reply.error(), None);
}

fn every_kind_of_watch_fires_with_the_zxid_of_its_cause(runtime: &str) {
    let ensemble = Ensemble::of(3, runtime);
    let (writer, client) = (ensemble[0].client(), ensemble[1].client());
    let event = |kind, path: &str, zxid| WatchedEvent::new(kind, path).with_zxid(zxid);

    let (_, existence) = client.check_and_watch_stat("/a").wait().unwrap();
    let made = writer.make("/a", b"").czxid;
    assert_eq!(existence.changed().wait(), event(NodeCreated, "/a", made));

    let (_, _, data) = client.get_and_watch_data("/a").wait().unwrap();
    let (_, _, children) = client.get_and_watch_children("/a").wait().unwrap();
    let holders = [(); 2].map(|()| ensemble[2].client());
    let mut persistent = holders[0].watch("/a", AddWatchMode::Persistent).wait().unwrap();
    let mut recursive = holders[1].watch("/a", AddWatchMode::PersistentRecursive).wait().unwrap();
    let changed = event(NodeDataChanged, "/a", writer.put("/a", b"1").mzxid);
    let child = writer.make("/a/b", b"").czxid;
    let grandchild = writer.make("/a/b/c", b"").czxid;
    writer.delete("/a/b/c", None).wait().unwrap();
    let deleted = writer.stat("/a/b").unwrap().pzxid;
    let changed_again = event(NodeDataChanged, "/a", writer.put("/a", b"2").mzxid);

    assert_eq!(data.changed().wait(), changed);
    assert_eq!(children.changed().wait(), event(NodeChildrenChanged, "/a", child));
    assert_eq!(
        [(); 3].map(|()| persistent.changed().wait()),
        [changed.clone(), event(NodeChildrenChanged, "/a", child), changed_again.clone()]
    );
    let below = [
        (NodeCreated, "/a/b", child),
        (NodeCreated, "/a/b/c", grandchild),
        (NodeDeleted, "/a/b/c", deleted),
    ];
    let below = below.map(|(kind, path, zxid)| event(kind, path, zxid));
    for expected in [changed].into_iter().chain(below).chain([changed_again]) {
        assert_eq!(recursive.changed().wait(), expected);
    }
}

fn an_event_precedes_any_reply_that_shows_its_change(runtime: &str) {
    let server = Server::standalone(runtime);
    let (writer, mut raw) = (server.client(), Raw::open(&server));
    writer.make("/a", &[0]);
    for round in 1..=50 {
        raw.read(OpCode::GetData, "/a", true);
        let write = writer.set_data("/a", &[round], None);
        while raw.read(OpCode::GetData, "/a", false).value::<&[u8]>() != [round] {}
        assert_eq!(raw.event_count(), usize::from(round));
        write.wait().unwrap();
    }
}

#[test]
fn a_repeated_watch_is_held_once_fires_once_and_is_then_freed() {
    let server = Server::standalone("");
    let (writer, mut raw) = (server.client(), Raw::open(&server));
    writer.make("/a", b"");
    for opcode in [OpCode::GetData, OpCode::Exists].repeat(50) {
        raw.read(opcode, "/a", true);
    }
    assert_eq!(server.metric("watch_count"), 1);
    writer.put("/a", b"1");
    writer.put("/a", b"2");
    assert_events(&mut raw, &[(DataChanged, "/a")]);
    assert_eq!(server.metric("watch_count"), 0);

    raw.read(OpCode::GetData, "/a", true);
    drop(raw);
    wait_until("it goes with its connection", || server.metric("watch_count") == 0);
}

#[test]
fn the_reply_to_add_watch_has_a_four_byte_body() {
    let server = Server::standalone("");
    let reply = Raw::open(&server).call(OpCode::AddWatch, path_and_number("/a", 0));
    assert_eq!((reply.error(), reply.body), (None, vec![0; 4]));
}

#[test]
fn removing_a_kind_that_is_not_set_removes_nothing() {
    let [children, data, persistent, recursive] = [1, 2, 4, 5];
    let server = Server::standalone("");
    let (writer, mut raw) = (server.client(), Raw::open(&server));
    for path in ["/kept", "/removed"] {
        writer.make(path, b"");
        raw.read(OpCode::GetData, path, true);
    }
    for kind in [children, persistent, recursive] {
        let reply = raw.call(OpCode::RemoveWatches, path_and_number("/kept", kind));
        assert_eq!(reply.error(), Some(ErrorCode::NoWatcher));
    }
    assert_eq!(raw.call(OpCode::CheckWatches, path_and_number("/kept", data)).error(), None);
    assert_eq!(raw.call(OpCode::RemoveWatches, path_and_number("/removed", data)).error(), None);
    writer.put("/removed", b"1");
    writer.put("/kept", b"1");
    assert_events(&mut raw, &[(DataChanged, "/kept")]);
}

#[test]
fn restored_watches_fire_for_what_was_missed_and_are_otherwise_armed_as_their_own_kind() {
    let server = Server::standalone("");
    let writer = server.client();
    let made = ["/changed", "/gone", "/grown", "/data", "/parent", "/kept", "/tree"];
    let seen = Zxid(made.map(|path| writer.make(path, b"").czxid)[6] as u64);
    writer.put("/changed", b"1");
    writer.delete("/gone", None).wait().unwrap();
    writer.make("/grown/child", b"");
    writer.make("/new", b"");

    let mut raw = Raw::open(&server);
    let (data, exist) = (["/changed", "/gone", "/data"], ["/new", "/absent"]);
    restore(&mut raw, seen, [&data, &exist, &["/grown", "/parent"], &["/kept"], &["/tree"]]);
    assert_events(
        &mut raw,
        &[
            (DataChanged, "/changed"),
            (Deleted, "/gone"),
            (Created, "/new"),
            (ChildrenChanged, "/grown"),
        ],
    );

    writer.make("/data/child", b"");
    for path in ["/parent", "/changed", "/data", "/kept", "/kept"] {
        writer.put(path, b"2");
    }
    for path in ["/absent", "/parent/child", "/tree/child"] {
        writer.make(path, b"");
    }
    assert_events(
        &mut raw,
        &[
            (DataChanged, "/data"),
            (DataChanged, "/kept"),
            (DataChanged, "/kept"),
            (Created, "/absent"),
            (ChildrenChanged, "/parent"),
            (Created, "/tree/child"),
        ],
    );
}

#[test]
fn watches_are_restored_in_many_packets_or_in_one_above_jute_maxbuffer() {
    let server = Server::standalone("");
    let writer = server.client();
    for per_packet in [100, 3_000] {
        let paths: Vec<_> = (0..3_000).map(|index| format!("/{per_packet}-{index:0500}")).collect();
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        let mut raw = Raw::open(&server);
        for packet in paths.chunks(per_packet) {
            restore(&mut raw, Zxid::ZERO, [&[], packet, &[], &[], &[]]);
        }
        wait_until("only these are held", || server.metric("watch_count") == 3_000);
        writer.make(paths[2_999], b"");
        assert_events(&mut raw, &[(Created, paths[2_999])]);
    }
}
