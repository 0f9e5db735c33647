//! The data operations and the kinds of node.

use std::time::{Duration, Instant, SystemTime};

use zabra::proto::{self, Create, ErrorCode, OpCode, Step};
use zookeeper_client::{
    Acls, Client, CreateMode, CreateOptions, Error, MultiReadResult, MultiWriteError,
    MultiWriteResult, Stat,
};

use crate::harness::{
    EPHEMERAL, Ensemble, Nodes, PERSISTENT, Raw, SEQUENTIAL, Server, Wait, create, set_data,
    wait_until,
};

const REAPING: &str = "extendedTypesEnabled=true\nznode.container.checkIntervalMs=20";
const CONTAINER: CreateOptions = CreateMode::Container.with_acls(Acls::anyone_all());

on_each_runtime!(
    a_node_is_created_read_changed_and_deleted,
    a_pipeline_through_a_follower_keeps_its_order
);

/// Returns once a scan for containers and TTL nodes has begun and ended.
pub fn wait_for_the_reaper(client: &Client) {
    client.create("/bait", b"", &PERSISTENT.with_ttl(Duration::from_millis(50))).wait().unwrap();
    wait_until("the bait is reaped", || client.stat("/bait").is_none());
}

fn unix_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn a_node_is_created_read_changed_and_deleted(runtime: &str) {
    let server = Server::standalone(runtime);
    let client = server.client();
    let began = unix_ms();
    let made = client.make("/a", b"one");
    assert!((began - 1_000..unix_ms() + 1_000).contains(&made.ctime), "times are in milliseconds");
    assert_eq!((made.mzxid, made.pzxid, made.mtime), (made.czxid, made.czxid, made.ctime));
    assert_eq!((made.version, made.data_length, made.ephemeral_owner), (0, 3, 0));
    assert_eq!(client.get_data("/a").wait(), Ok((b"one".to_vec(), made)));
    assert_eq!(client.create("/a", b"", &PERSISTENT).wait(), Err(Error::NodeExists));
    assert_eq!(client.create("/b/c", b"", &PERSISTENT).wait(), Err(Error::NoNode));

    let set = client.set_data("/a", b"three", Some(0)).wait().unwrap();
    assert_eq!(
        set,
        Stat { version: 1, data_length: 5, mzxid: set.mzxid, mtime: set.mtime, ..made }
    );
    assert!(set.mzxid > made.mzxid);
    assert_eq!(client.set_data("/a", b"", Some(0)).wait(), Err(Error::BadVersion));

    let child = client.make("/a/b", b"");
    client.make("/a/b/c", b"");
    let parent = Stat { cversion: 1, num_children: 1, pzxid: child.czxid, ..set };
    assert_eq!(client.get_children("/a").wait(), Ok((vec!["b".into()], parent)));
    assert_eq!(client.count_descendants_number("/a").wait(), Ok(2));

    assert_eq!(client.delete("/a/b", None).wait(), Err(Error::NotEmpty));
    assert_eq!(client.delete("/a/b/c", Some(1)).wait(), Err(Error::BadVersion));
    assert_eq!(client.delete("/a/b/c", Some(0)).wait(), Ok(()));
    assert_eq!(client.stat("/a/b/c"), None);
    assert_eq!(client.get_data("/a/b/c").wait(), Err(Error::NoNode));
    assert_eq!(client.children("/zookeeper"), ["config", "quota"]);
}

fn a_pipeline_through_a_follower_keeps_its_order(runtime: &str) {
    let ensemble = Ensemble::of(3, runtime);
    let (_, [follower, _]) = ensemble.roles();
    let client = ensemble[follower].client();
    client.make("/n", b"");
    let send = |value: u8| (client.set_data("/n", &[value], None), client.get_data("/n"));
    let sent: Vec<_> = (0..200).map(send).collect();
    for (value, (write, read)) in (0..).zip(sent) {
        assert_eq!(read.wait(), Ok((vec![value], write.wait().unwrap())));
    }
}

#[test]
fn sequential_members_are_numbered_listed_and_watched() {
    let server = Server::standalone("");
    let client = server.client();
    client.make("/group", b"");
    let (_, watcher) = client.list_and_watch_children("/group").wait().unwrap();
    let both = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
    client.create("/group/a-", b"", &SEQUENTIAL).wait().unwrap();
    client.create("/group/b-", b"", &both).wait().unwrap();
    assert_eq!(client.children("/group"), ["a-0000000000", "b-0000000001"]);
    assert_eq!(client.stat("/group").unwrap().num_children, 2);
    assert_eq!(watcher.changed().wait().path, "/group");

    assert_eq!(client.list_ephemerals("/").wait().unwrap(), ["/group/b-0000000001"]);
    let below = client.create("/group/b-0000000001/c", b"", &PERSISTENT).wait();
    assert_eq!(below, Err(Error::NoChildrenForEphemerals));
    drop(client);
    let client = server.client();
    wait_until("the ephemeral goes", || client.children("/group") == ["a-0000000000"]);
}

#[test]
fn a_multi_sees_its_own_steps_and_is_all_or_nothing() {
    let server = Server::standalone("");
    let client = server.client();
    let mut multi = client.new_multi_writer();
    multi.add_create("/brokers", b"", &PERSISTENT).unwrap();
    multi.add_create("/brokers/1", b"", &EPHEMERAL).unwrap();
    multi.add_set_data("/brokers/1", b"up", Some(0)).unwrap();
    multi.add_check_version("/brokers/1", 1).unwrap();
    let results = multi.commit().wait().unwrap();
    let MultiWriteResult::SetData { stat } = results[2] else { panic!("{results:?}") };
    assert_eq!((stat.version, stat.ephemeral_owner), (1, client.session_id().0));

    multi.add_delete("/brokers/1", None).unwrap();
    multi.add_check_version("/brokers", 9).unwrap();
    let failure = MultiWriteError::OperationFailed { index: 1, source: Error::BadVersion };
    assert_eq!(multi.commit().wait(), Err(failure));
    assert_eq!(client.stat("/brokers/1"), Some(stat));
}

#[test]
fn a_missing_node_fails_only_its_own_item_of_a_multi_read() {
    let server = Server::standalone("");
    let client = server.client();
    client.make("/a", b"x");
    let mut multi = client.new_multi_reader();
    multi.add_get_data("/a").unwrap();
    multi.add_get_data("/missing").unwrap();
    multi.add_get_children("/zookeeper").unwrap();
    use MultiReadResult::{Children, Data};
    match &multi.commit().wait().unwrap()[..] {
        [Data { data, .. }, MultiReadResult::Error { err }, Children { children }] => {
            assert_eq!((&data[..], err, children.len()), (&b"x"[..], &Error::NoNode, 2));
        }
        results => panic!("{results:?}"),
    }
}

#[test]
fn a_container_made_on_any_server_is_reaped_once_emptied() {
    let mut ensemble = Ensemble::new(1..=4, REAPING);
    ensemble.configure(&format!("{}:observer", ensemble.line(3, None)));
    ensemble.start();
    for client in ensemble.running().map(Server::client) {
        let (stat, _) = client.create("/box", b"abc", &CONTAINER).wait().unwrap();
        assert_eq!((stat.data_length, stat.ephemeral_owner), (3, 0));
        wait_for_the_reaper(&client);
        client.make("/box/item", b"");
        wait_for_the_reaper(&client);
        client.delete("/box/item", None).wait().unwrap();
        wait_until("the container is reaped", || client.stat("/box").is_none());
    }
}

#[test]
fn ttl_nodes_are_reaped_when_their_time_is_up_and_they_are_empty() {
    let server = Server::standalone(REAPING);
    let client = server.client();
    let (ttl, began) = (Duration::from_millis(300), Instant::now());
    let mut multi = client.new_multi_writer();
    multi.add_create("/parent", b"", &PERSISTENT.with_ttl(Duration::from_millis(1))).unwrap();
    multi.add_create("/parent/child", b"", &PERSISTENT).unwrap();
    multi.commit().wait().unwrap();
    client.create("/lasting", b"", &PERSISTENT.with_ttl(1_000 * ttl)).wait().unwrap();
    client.create("/plain", b"", &PERSISTENT.with_ttl(ttl)).wait().unwrap();
    client.create("/numbered-", b"", &SEQUENTIAL.with_ttl(ttl)).wait().unwrap();
    wait_until("two are reaped", || client.children("/") == ["lasting", "parent", "zookeeper"]);
    assert!(began.elapsed() >= ttl);

    client.delete("/parent/child", None).wait().unwrap();
    wait_until("the parent is reaped", || client.stat("/parent").is_none());
}

#[test]
fn ttl_nodes_need_extended_types() {
    let server = Server::standalone("");
    let (client, options) = (server.client(), PERSISTENT.with_ttl(Duration::from_secs(1)));
    assert_eq!(client.create("/t", b"", &options).wait(), Err(Error::Unimplemented));
}

#[test]
fn create_ttl_with_another_flag_and_a_negative_ttl_makes_a_node_that_stays() {
    use proto::CreateMode::{Persistent, Ttl};
    let mut server = Server::standalone(REAPING);
    let mut raw = Raw::open(&server);
    let mut create_ttl = |path, mode, ttl_ms| {
        let request = Create { opcode: OpCode::CreateTtl, ttl_ms, ..create(path, mode) };
        raw.write(Step::Create(request)).error()
    };
    assert_eq!(create_ttl("/refused", Persistent, 5), Some(ErrorCode::BadArguments));
    assert_eq!(create_ttl("/refused", Ttl, -5), Some(ErrorCode::BadArguments));
    assert_eq!(create_ttl("/plain", Persistent, -5), None);
    server.kill();
    server.start();
    let client = server.client();
    wait_for_the_reaper(&client);
    assert_eq!(client.children("/"), ["plain", "zookeeper"]);
}

#[test]
fn a_request_at_jute_maxbuffer_is_replicated_and_one_byte_more_is_logged_and_refused() {
    for limit in [1_048_575, 3 << 20] {
        let mut ensemble = Ensemble::of(3, &format!("jute.maxbuffer={limit}"));
        let (_, [follower, _]) = ensemble.roles();
        let mut raw = Raw::open(&ensemble[follower]);
        raw.make("/big", proto::CreateMode::Persistent);
        // The header, two lengths, the path and the version.
        let mut data = vec![1; limit - (8 + 8 + "/big".len() + 4)];
        assert_eq!(raw.write(set_data("/big", &data)).error(), None);

        data.push(2);
        raw.send(OpCode::SetData, |out| set_data("/big", &data).encode(out));
        raw.assert_closed();
        let complaint = ensemble[follower].wait_for_log("jute.maxbuffer is");
        assert!(complaint.contains(&(limit + 1).to_string()), "{complaint}");

        data.pop();
        ensemble.kill();
        ensemble.start();
        ensemble.running().for_each(|server| assert!(server.client().read("/big") == data));
    }
}

#[test]
fn a_listing_that_outgrows_jute_maxbuffer_is_sent_and_logged_with_its_path() {
    let server = Server::standalone("jute.maxbuffer=2048");
    let mut raw = Raw::open(&server);
    raw.make("/wide", proto::CreateMode::Persistent);
    for _ in 0..200 {
        raw.make("/wide/", proto::CreateMode::PersistentSequential);
    }
    assert_eq!(raw.read(OpCode::GetChildren, "/wide", false).value::<i32>(), 200);
    server.wait_for_log("the children of \"/wide\" take 2824 bytes");
}
