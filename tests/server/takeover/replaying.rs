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
    let mut out = b"ZKSN\0\0\0\x02".to_vec();
    out.put_i64(-1);
    out.put_u64(0);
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
        assert_eq!(lifetimes, [Lifetime::Ttl { ms: 7 }, Lifetime::Ttl { ms: 7 }, last]);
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
