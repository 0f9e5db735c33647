//! Crashes under load, catching up, and purging.

use zookeeper_client::Client;

use crate::harness::{Ensemble, Nodes, Server, Wait, Writers, wait_until};

const INSTALLED: &str = "installed the leader's snapshot";
pub const FREQUENT_SNAPSHOTS: &str = "snapSizeLimitInKb=256";

on_each_runtime!(
    killing_the_leader_a_follower_and_all_three_loses_nothing,
    killing_a_single_server_loses_nothing,
);

fn killing_the_leader_a_follower_and_all_three_loses_nothing(runtime: &str) {
    let mut ensemble = Ensemble::of(3, &format!("{runtime}\nsnapCount=1000"));
    let writers = Writers::start((0..3).map(|_| ensemble.client()));
    for is_leader in [true, false] {
        let (leader, [follower, _]) = ensemble.roles();
        ensemble[if is_leader { leader } else { follower }].kill();
        writers.advance();
        ensemble.start();
        writers.advance();
    }
    ensemble.kill();
    ensemble.start();
    writers.finish().audit(ensemble.running());
    ensemble.assert_converges();
}

fn killing_a_single_server_loses_nothing(runtime: &str) {
    let mut server = Server::standalone(&format!("{runtime}\nsnapCount=100"));
    let writers = Writers::start([server.client(), server.client()]);
    for _ in 0..2 {
        server.kill();
        server.start();
        writers.advance();
    }
    writers.finish().audit([&server]);
}

/// Writes until `servers` have purged the log as it is now, and hold none of it in memory.
pub fn outrun_the_log(client: &Client, servers: &[&Server]) {
    const RECENT_HISTORY_BYTES: usize = 2 << 20;
    let newest: Vec<_> = servers.iter().map(|server| server.segments().pop().unwrap()).collect();
    let (filler, mut written) = (vec![7; 128 << 10], 0);
    client.make("/filler", b"");
    wait_until("the log is purged", || {
        written += client.put("/filler", &filler).data_length as usize;
        written > 2 * RECENT_HISTORY_BYTES && !newest.iter().any(|segment| segment.exists())
    });
}

#[test]
fn a_follower_that_missed_a_little_catches_up_without_a_snapshot() {
    let mut ensemble = Ensemble::of(3, "snapCount=100000");
    let (leader, [follower, _]) = ensemble.roles();
    let writers = Writers::start([ensemble[leader].client()]);
    ensemble[follower].kill();
    writers.advance();
    ensemble.start();
    writers.finish().audit(ensemble.running());
    assert!(!ensemble[follower].log().contains(INSTALLED));
}

#[test]
fn a_follower_behind_the_leaders_memory_catches_up_from_its_log() {
    let mut ensemble = Ensemble::of(3, "");
    let (leader, [follower, _]) = ensemble.roles();
    let client = ensemble[leader].client();
    ensemble[follower].kill();
    for index in 0..12 {
        client.make(&format!("/{index}"), &vec![index; 512 << 10]);
    }
    ensemble.start();
    assert!(ensemble[follower].client().read("/0") == vec![0; 512 << 10]);
    ensemble.assert_converges();
    assert!(!ensemble[follower].log().contains(INSTALLED));
}

fn catch_up_by_snapshot(while_down: fn(&Server)) {
    let mut ensemble = Ensemble::of(3, FREQUENT_SNAPSHOTS);
    let (leader, [follower, other]) = ensemble.roles();
    let client = ensemble[leader].client();
    client.make("/early", b"before");
    ensemble[follower].kill();
    while_down(&ensemble[follower]);
    outrun_the_log(&client, &[&ensemble[leader], &ensemble[other]]);

    let writers = Writers::start([client]);
    ensemble.start();
    ensemble[follower].wait_for_log(INSTALLED);
    let ledger = writers.finish();
    ledger.audit([&ensemble[follower]]);

    // What it was sent is on its own disk, and it counts towards a quorum again.
    ensemble.kill();
    ensemble.start_only([follower, other]);
    ledger.audit(ensemble.running());
    assert_eq!(ensemble[follower].client().read("/early"), b"before");
    ensemble.assert_converges();
}

#[test]
fn a_far_behind_follower_catches_up_by_snapshot() {
    catch_up_by_snapshot(|_| {});
}

#[test]
fn a_wiped_follower_catches_up_by_snapshot() {
    catch_up_by_snapshot(Server::wipe);
}

#[test]
fn old_snapshots_and_log_segments_are_purged() {
    let mut server = Server::standalone(FREQUENT_SNAPSHOTS);
    let client = server.client();
    client.make("/early", b"before");
    outrun_the_log(&client, &[&server]);
    let version = client.check_stat("/filler").wait().unwrap().unwrap().version;
    wait_until("three snapshots are left", || server.snapshots().len() == 3);

    server.kill();
    server.start();
    let client = server.client();
    assert_eq!(client.read("/early"), b"before");
    assert_eq!(client.stat("/filler").unwrap().version, version);
}
