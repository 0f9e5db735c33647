//! Real servers that start on ZooKeeper's directories.

use std::fs;
use std::time::Duration;

use zabra::proto::{ConnectRequest, OpCode, Put, Reader, SessionId, Zxid};
use zabra::zookeeper::password_of;

use super::fixture::*;
use crate::harness::{Ensemble, Nodes, Raw, Server, wait_until};

const LAST_LOG: &str = "log.30000038f";

fn last_zxid() -> u64 {
    facts("ensemble")["last_zxid"].as_u64().unwrap()
}

/// The `ensemble` fixture, and one more node for each path.
fn continued(paths: &[&str]) -> Files {
    Files::of("ensemble").with(LAST_LOG, |log| {
        for (zxid, path) in (last_zxid() + 1..).zip(paths) {
            append(log, zxid, 9, 1, &creation(path, b"", false, None));
        }
    })
}

fn ensemble_of(members: [Files; 3]) -> Ensemble {
    let ensemble = Ensemble::new(1..=3, "");
    members.iter().zip(&ensemble.servers).for_each(|(files, server)| files.give_to(server, "data"));
    ensemble
}

#[test]
fn every_fixture_is_served_as_zookeeper_served_it_and_stays_untouched() {
    for name in NAMES {
        let mut server = Server::new("dataLogDir=logs\nskipACL=yes\nextendedTypesEnabled=true");
        let files = Files::of(name);
        files.give_to(&server, "logs");
        fs::create_dir(server.path("data/state")).unwrap();
        for is_first in [true, false] {
            server.start();
            server.wait_for_log("recovered");
            assert_eq!(server.log().contains("imported ZooKeeper's data"), is_first);
            let mut raw = Raw::open(&server);
            for line in expected(name) {
                let path = line["path"].as_str().unwrap();
                let node = raw.read(OpCode::GetData, path, false);
                let acl = raw.call(OpCode::GetAcl, |out| out.put_bytes(path.as_bytes()));
                let mut body = Reader::new(&node.body);
                assert_eq!(
                    describe(path, body.read().unwrap(), acl.value(), body.read().unwrap()),
                    line
                );
            }
            for session in sessions(name) {
                assert_eq!(Raw::resume(&server, session).session.session, session.session);
            }
            server.kill();
        }
        for (name, bytes) in &files.0 {
            let home = if name.starts_with("log.") { "logs" } else { "data" };
            assert!(fs::read(server.path(home).join("version-2").join(name)).unwrap() == *bytes);
        }
    }
}

#[test]
fn sessions_live_on_at_any_member_or_expire() {
    // The first has come from a server that is no more.
    let (returning, silent) = (SessionId(9 << 56 | 1), [9 << 56 | 2, 2 << 56 | 2]);
    let files = Files::of("ensemble").with(LAST_LOG, |log| {
        let mut zxids = last_zxid() + 1..;
        for (id, timeout_ms) in [(returning.0, 40_000i32), (silent[0], 3_000), (silent[1], 3_000)] {
            append(log, zxids.next().unwrap(), id, -10, &timeout_ms.to_be_bytes());
            append(
                log,
                zxids.next().unwrap(),
                id,
                1,
                &creation(&format!("/{id}"), b"", true, None),
            );
        }
        append(log, zxids.next().unwrap(), 77, 1, &creation("/77", b"", true, None));
    });
    let files = files.with("acceptedEpoch", |text| *text = b"11".into());
    let mut ensemble = ensemble_of([files.clone(), files.clone(), files]);
    ensemble.start();
    for server in ensemble.running() {
        let request = ConnectRequest {
            timeout_ms: 40_000,
            session: returning,
            password: Some(password_of(returning)),
            last_zxid_seen: Zxid::new(11, 5),
            ..Default::default()
        };
        assert_eq!(Raw::greet(server, request).unwrap().session.session, returning);
    }
    let client = ensemble.client();
    for id in silent.into_iter().chain([77]) {
        wait_until("the session expires", || client.stat(&format!("/{id}")).is_none());
    }
    assert!(client.stat(&format!("/{}", returning.0)).is_some());
    ensemble.assert_converges();
}

#[test]
fn members_whose_logs_end_apart_converge_on_the_longest() {
    let behind = continued(&[]).with(LAST_LOG, |log| drop_last_records(log, 20));
    let longest = continued(&["/a", "/b"]).without(&["snapshot.30000038d"]);
    let mut ensemble = ensemble_of([longest, continued(&["/a"]), behind]);
    ensemble.start_only([0, 2]);
    ensemble.start();
    ensemble.assert_converges();
    assert!(ensemble[2].client().stat("/b").is_some());
}

#[test]
fn a_member_that_is_late_gives_up_what_the_others_never_had() {
    let other_snapshot = continued(&["/a"]).without(&["snapshot.30000038d"]);
    let mut ensemble = ensemble_of([continued(&["/a"]), other_snapshot, continued(&["/a", "/b"])]);
    ensemble.start_only([0, 1]);
    ensemble.client().make("/c", b"");
    ensemble.start();
    ensemble.assert_converges();
    let client = ensemble[2].client();
    assert_eq!(["/a", "/b", "/c"].map(|path| client.stat(path).is_some()), [true, false, true]);
}

#[test]
fn a_later_epoch_beats_a_longer_log() {
    let synced = ["currentEpoch", "acceptedEpoch"]
        .into_iter()
        .fold(continued(&[]), |files, name| files.with(name, |text| *text = b"4".into()));
    let mut ensemble = ensemble_of([synced.clone(), synced, continued(&["/uncommitted"])]);
    ensemble.start_only([0, 2]);
    ensemble.start();
    ensemble.assert_converges();
    assert!(ensemble[2].client().stat("/uncommitted").is_none());
}

#[test]
fn within_an_epoch_that_logged_nothing_the_longer_log_beats_the_higher_id() {
    let in_epoch = |paths| continued(paths).with("currentEpoch", |text| *text = b"4".into());
    let mut ensemble = ensemble_of([in_epoch(&["/acknowledged"]), in_epoch(&[]), in_epoch(&[])]);
    ensemble.start_only([0, 2]);
    assert!(ensemble[2].client().stat("/acknowledged").is_some());
    ensemble[0].wait_for_log("server 3 imported other data at 0x400000000");
}

#[test]
fn a_standalone_servers_data_can_begin_an_ensemble() {
    let behind = Files::of("standalone").without(&["log.ec"]);
    let mut ensemble = ensemble_of([Files::of("standalone"), behind, Files::default()]);
    ensemble.start_only([0, 1]);
    ensemble.start();
    ensemble.assert_converges();
    assert!(ensemble[2].client().stat("/in-log").is_some());
}

#[test]
fn a_wiped_member_does_not_vote_with_the_old_files() {
    let mut ensemble = ensemble_of([(); 3].map(|()| continued(&[])));
    ensemble.start_only([0, 1]);
    ensemble.client().make("/acknowledged", b"");
    (0..2).for_each(|index| ensemble[index].kill());
    ensemble[1].wipe();
    for index in [1, 2] {
        ensemble[index].spawn();
        ensemble[index].wait_for_log("event loops");
    }
    ensemble[1].wait_for_log("imported before");
    std::thread::sleep(Duration::from_secs(1));
    assert!(ensemble.running().all(|server| server.mode().is_none()));
    ensemble.start();
    ensemble.assert_converges();
    assert!(ensemble[1].client().stat("/acknowledged").is_some());
}

#[test]
fn a_refused_import_succeeds_once_the_files_are_whole() {
    let mut server = Server::new("");
    Files::of("standalone").without(&["log.ad"]).give_to(&server, "data");
    server.assert_refuses_to_start(3, &["log.ad is missing", "untouched"]);
    Files::of("standalone").give_to(&server, "data");
    server.start();
    assert!(server.client().stat("/in-log").is_some());
}
