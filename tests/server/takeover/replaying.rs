//! Histories that the fixtures lack: old releases, awkward fuzzy snapshots, other character sets.

use zabra::proto::{Acl, Put, SessionId, Zxid, path};
use zabra::tree::Lifetime;
use zabra::zookeeper::Options;

use super::fixture::*;

const CREATE: i32 = 1;
const DELETE: i32 = 2;
const ERROR: i32 = -1;
const OPEN_SESSION: i32 = -10;
const CLOSE_SESSION: i32 = -11;

#[derive(Clone, Copy, Default)]
struct Node<'a> {
    path: &'a str,
    zxid: u64,
    children_created: i32,
    owner: u64,
    acl_key: Option<i64>,
}

fn node(path: &str, zxid: u64) -> Node<'_> {
    Node { path, zxid, ..Node::default() }
}

/// As ZooKeeper 3.4 writes it: without `/zookeeper/config` or a digest.
fn old_snapshot(zxid: u64, nodes: &[Node<'_>]) -> Files {
    snapshot_with_sessions(zxid, &[], nodes)
}

fn snapshot_with_sessions(zxid: u64, sessions: &[u64], nodes: &[Node<'_>]) -> Files {
    let mut out = b"ZKSN\0\0\0\x02".to_vec();
    out.put_i64(-1);
    out.put_u32(sessions.len() as u32);
    for &session in sessions {
        out.put_u64(session);
        out.put_i32(30_000);
    }
    out.put_u32(0);
    for node in ["", "/zookeeper", "/zookeeper/quota"].map(|path| node(path, 0)).iter().chain(nodes)
    {
        out.put_bytes(node.path.as_bytes());
        out.put_bytes(b"");
        out.put_i64(node.acl_key.unwrap_or(-1));
        [node.zxid, node.zxid, 0, 0].into_iter().for_each(|value| out.put_u64(value));
        [0, node.children_created, 0].into_iter().for_each(|counter| out.put_i32(counter));
        out.put_u64(node.owner);
        out.put_u64(node.zxid);
    }
    out.put_bytes(b"/");
    out.put_u64(simd_adler32::adler32(&&out[..]).into());
    out.put_bytes(b"/");
    Files([(format!("snapshot.{zxid:x}"), out)].into())
}

fn deletion(path: &str) -> Vec<u8> {
    let mut body = Vec::new();
    body.put_bytes(path.as_bytes());
    body
}

#[test]
fn the_oldest_records_and_values_beyond_the_default_limit_load() {
    let big = vec![7; 5 << 20];
    let files = old_snapshot(0, &[]).with("log.1", |log| {
        append(log, 1, 9, OPEN_SESSION, &30_000i32.to_be_bytes());
        append(log, 2, 9, CREATE, &creation("/big", &big, false, None));
        append(log, 2, 9, ERROR, &(-5i32).to_be_bytes());
        append(log, 3, 9, CREATE, &creation("/big/mine", b"", true, None));
        append(log, 4, 9, CLOSE_SESSION, b"");
    });
    let state = files.load().state;
    let node = state.tree().find(b"/big").unwrap();
    assert!(node.data() == Some(&big));
    assert_eq!((node.stat().cversion, node.stat().pzxid), (2, Zxid(4)));
    assert_eq!(state.sessions().iter().len(), 0);
    assert_eq!(state.tree().find(path::CONFIG).unwrap().acl().list(), Acl::READ_ONLY);
}

#[test]
fn a_snapshot_may_hold_a_later_subtree_of_the_same_name() {
    let later = [
        Node { children_created: 1, ..node("/a", 4) },
        Node { acl_key: Some(3), ..node("/a/b", 5) },
    ];
    let log = |log: &mut Vec<u8>| {
        append(log, 2, 9, CREATE, &creation("/a", b"first", false, Some(1)));
        append(log, 3, 9, DELETE, &deletion("/a"));
        append(log, 4, 9, CREATE, &creation("/a", b"", false, Some(2)));
        append(log, 5, 9, CREATE, &creation("/a/b", b"", false, Some(1)));
    };
    let fuzzy = old_snapshot(1, &later).with("log.2", log).load();
    assert!(fuzzy.warnings.is_empty());
    assert_eq!(fuzzy.state.digest(), old_snapshot(1, &[]).with("log.2", log).load().state.digest());
}

#[test]
fn a_node_whose_acl_is_lost_is_closed_to_all() {
    let loaded = old_snapshot(1, &[Node { acl_key: Some(3), ..node("/a", 1) }]).load();
    assert!(loaded.warnings.iter().any(|warning| warning.contains("ACL of \"/a\"")));
    let acl = loaded.state.tree().find(b"/a").unwrap().acl().list();
    assert_eq!(acl.iter().map(|entry| entry.perms.0).collect::<Vec<_>>(), [0]);
}

#[test]
fn owners_are_told_apart() {
    let long = 0x8000_0100_0000_0005;
    let owners = [("/new", 0xff << 56 | 7), ("/old", 1 << 63 | 7), ("/long", long)];
    let files = old_snapshot(1, &owners.map(|(path, owner)| Node { owner, ..node(path, 1) }));
    for (emulate_353_ttl, last) in
        [(true, Lifetime::Ttl { ms: 5 }), (false, Lifetime::Ephemeral(SessionId(long)))]
    {
        let state =
            files.directory().load(&Options { emulate_353_ttl, ..options() }).unwrap().state;
        let lifetimes =
            owners.map(|(path, _)| state.tree().find(path.as_bytes()).unwrap().lifetime());
        let ttl = Lifetime::Ttl { ms: 7 };
        let old = if emulate_353_ttl { ttl } else { Lifetime::Ephemeral(SessionId(1 << 63 | 7)) };
        assert_eq!(lifetimes, [ttl, old, last]);
        let stray = state.sessions().get(SessionId(long));
        assert_eq!(stray.is_some_and(|session| session.closing), !emulate_353_ttl);
    }
    let parent = old_snapshot(1, &[Node { owner: 9, ..node("/a", 1) }, node("/a/b", 1)]);
    parent.assert_refused(options(), &["\"/a\"", "children"]);
}

#[test]
fn a_digest_may_hash_paths_in_any_likely_character_set() {
    let term = |path: &[u8], zxids: [u64; 3], time: u64, children_created: i32| {
        let mut bytes = path.to_vec();
        zxids.into_iter().chain([time; 2]).for_each(|value| bytes.put_u64(value));
        [0, children_created, 0, 0, 0].into_iter().for_each(|value| bytes.put_i32(value));
        u64::from(crc32fast::hash(&bytes))
    };
    let spellings: [(&[u8], _); 4] =
        [("/é€".as_bytes(), true), (b"/??", true), (b"/\xe9?", true), (b"/e?", false)];
    for (spelling, is_likely) in spellings {
        let mut body = creation("/é€", b"", false, Some(1));
        body.put_i32(2);
        let system = term(b"", [0, 0, 1], 0, 1) + term(b"/zookeeper", [0; 3], 0, 0);
        body.put_u64(system + term(spelling, [1; 3], 1_000, 0));
        let files = old_snapshot(0, &[]).with("log.1", |log| append(log, 1, 9, CREATE, &body));
        assert_eq!(files.directory().load(&options()).is_ok(), is_likely);
    }
}

#[test]
fn trusted_logs_that_begin_in_a_later_epoch_must_still_fit() {
    let orphan = creation("/gone/child", b"", false, Some(1));
    let files =
        Files::default().with("log.200000001", |log| append(log, 2 << 32 | 1, 9, CREATE, &orphan));
    files.assert_refused(Options { trust_empty_snapshot: true, ..options() }, &["log.200000001"]);
}

#[test]
fn sessions_that_look_like_ttls_keep_their_ephemerals() {
    let owners =
        [("/128", 128 << 56 | 7, 1), ("/255", 255 << 56 | 7, 1), ("/late", 255 << 56 | 8, 3)];
    let nodes = owners.map(|(path, owner, zxid)| Node { owner, ..node(path, zxid) });
    let files =
        snapshot_with_sessions(1, &[owners[0].1, owners[1].1], &nodes).with("log.2", |log| {
            append(log, 2, owners[2].1, OPEN_SESSION, &30_000i32.to_be_bytes());
            append(log, 3, owners[2].1, CREATE, &creation("/late", b"", true, Some(3)));
        });
    for emulate_353_ttl in [false, true] {
        let state =
            files.directory().load(&Options { emulate_353_ttl, ..options() }).unwrap().state;
        for (path, owner, _) in owners {
            let lifetime = state.tree().find(path.as_bytes()).unwrap().lifetime();
            assert_eq!(lifetime, Lifetime::Ephemeral(SessionId(owner)));
            assert!(!state.sessions().get(SessionId(owner)).unwrap().closing);
        }
    }
}

#[test]
fn an_epoch_may_begin_with_an_error_at_counter_zero() {
    let files = old_snapshot(1 << 32 | 5, &[]).with("log.200000000", |log| {
        append(log, 2 << 32, 9, ERROR, &(-5i32).to_be_bytes());
        append(log, 2 << 32 | 1, 9, CREATE, &creation("/a", b"", false, Some(1)));
    });
    assert_eq!(files.load().state.tree().find(b"/a").unwrap().stat().czxid, Zxid::new(2, 1));
    let late = old_snapshot(1 << 32 | 5, &[])
        .with("log.200000002", |log| append(log, 2 << 32 | 2, 9, CLOSE_SESSION, b""));
    late.assert_refused(options(), &["log.200000002", "missing"]);
}

#[test]
fn older_files_do_not_replace_a_damaged_snapshot_that_a_leader_sent() {
    for name in ["snapshot.100000384", "snapshot.200000000"] {
        let idle = old_snapshot(1 << 32 | 100, &[]).with(name, Vec::clear);
        let idle = idle.with("currentEpoch", |text| *text = b"2".into());
        idle.assert_refused(options(), &[name]);
        idle.with("log.200000001", |log| append(log, 2 << 32 | 1, 9, CLOSE_SESSION, b""))
            .assert_refused(options(), &[name]);
    }
}

#[test]
fn a_later_digest_shows_that_a_snapshot_between_epochs_held_nothing_more() {
    let name = "snapshot.300000000";
    let files = Files::of("ensemble").without(&["snapshot.30000038d"]).with(name, Vec::clear);
    assert_is(&files.load().state, "ensemble");
    files.assert_refused(Options { check_digests: false, ..options() }, &[name]);
}
