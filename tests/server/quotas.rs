//! Quotas: the usage that clients read, and the limits that `enforceQuota` applies.

use zookeeper_client::{Client, Error};

use crate::harness::{EPHEMERAL, Ensemble, Nodes, PERSISTENT, Server, Wait, wait_until};

const USAGE: &str = "/zookeeper/quota/app/zookeeper_stats";

fn set_quota(client: &Client, limits: &str) {
    client.make("/zookeeper/quota/app", b"");
    client.make("/zookeeper/quota/app/zookeeper_limits", limits.as_bytes());
    client.make(USAGE, b"count=0,bytes=0");
}

#[track_caller]
fn usage(client: &Client) -> String {
    let (text, stat) = (client.read(USAGE), client.stat(USAGE).unwrap());
    assert_eq!((stat.data_length as usize, stat.version), (text.len(), 0));
    String::from_utf8(text).unwrap()
}

#[test]
fn usage_follows_every_kind_of_change_on_every_server_and_through_a_restart() {
    let mut ensemble = Ensemble::of(3, "snapCount=4");
    let (client, other) = (ensemble[0].client(), ensemble[1].client());
    client.make("/app", b"123");
    client.make("/app/old", b"4567");
    client.make("/apple", b"outside");
    set_quota(&client, "count=1,bytes=1=;byteHardLimit=1;countHardLimit=1");
    assert_eq!(usage(&other), "count=2,bytes=7");

    client.make("/app/old/new", &[0; 100]);
    client.put("/app", b"");
    other.create("/app/mine", b"12", &EPHEMERAL).wait().unwrap();
    assert_eq!(usage(&client), "count=4,bytes=106");
    client.delete("/app/old/new", None).wait().unwrap();
    drop(other);
    wait_until("the ephemeral is gone", || usage(&client) == "count=2,bytes=4");

    ensemble.kill();
    ensemble.start();
    for server in ensemble.running() {
        assert_eq!(usage(&server.client()), "count=2,bytes=4");
    }
}

#[test]
fn hard_limits_refuse_and_soft_ones_only_log() {
    let server = Server::standalone("enforceQuota=true");
    let client = server.client();
    client.make("/app", b"12345");
    set_quota(&client, "count=1,bytes=-1");
    client.make("/app/a", b"");
    server.wait_for_log("\"/app\" would have 2 nodes; its soft limit is 1");

    let limits = b"count=-1,bytes=-1=;byteHardLimit=10;countHardLimit=3";
    client.put("/zookeeper/quota/app/zookeeper_limits", limits);
    let create = |path, data| client.create(path, data, &PERSISTENT).wait().map(drop);
    assert_eq!(create("/app/b", b"123456"), Err(Error::QuotaExceeded));
    assert_eq!(create("/app/b", b"12345"), Ok(()));
    assert_eq!(create("/app/c", b""), Err(Error::QuotaExceeded));
    assert_eq!(create("/app/b", b""), Err(Error::NodeExists));
    // The quota is judged before the version.
    assert_eq!(client.set_data("/app/a", b"1", Some(7)).wait(), Err(Error::QuotaExceeded));
    client.put("/app/b", b"1234");
    client.put("/app/a", b"1");
    assert_eq!(usage(&client), "count=3,bytes=10");

    client.delete("/zookeeper/quota/app/zookeeper_limits", None).wait().unwrap();
    assert_eq!(create("/app/c", b"free again"), Ok(()));
}
