//! What each command answers and does.

use std::fs;

use rustix::process::{Signal, WaitOptions, waitpid};
use serde_json::json;
use zabra::admin::COMMANDS;

use super::{SUPER, call, fetch, run, with_super_user};
use crate::harness::{EPHEMERAL, Ensemble, Nodes, Server, Wait, Writers, connect, eventually};

#[test]
fn reports_have_zookeepers_fields() {
    let ensemble = Ensemble::of(3, &with_super_user());
    let (leader, [follower, _]) = ensemble.roles();
    let (server, client) = (&ensemble[leader], ensemble[leader].client());
    let stat = client.create("/e", b"", &EPHEMERAL).wait().unwrap().0;
    let _watch = client.get_and_watch_data("/e").wait().unwrap();
    let (session, id) = (client.session_id().0, leader + 1);
    let (by_session, config) = (|key| format!("/{key}/{session}"), format!("/current_config/{id}"));
    for (command, pointer, expected) in [
        ("srvr", "/command", json!("server_stats")),
        ("srvr", "/server_stats/last_processed_zxid", json!(stat.czxid)),
        ("stat", "/connections/0/outstanding_requests", json!(0)),
        ("mntr", "/server_state", json!("leader")),
        ("mntr", "/ephemerals_count", json!(1)),
        ("conf", "/client_port", json!(server.address.port())),
        ("conf", "/max_client_cnxns", json!(0)),
        ("lead", "/leader_id", json!(id)),
        ("zabstate", "/last_zxid", json!(format!("{:#x}", stat.czxid))),
        ("voting_view", &format!("{config}/learner_type"), json!("participant")),
        ("wchs", "/num_total_watches", json!(1)),
        ("wchc", &by_session("session_id_to_watched_paths"), json!(["/e"])),
        ("wchp", "/path_to_session_ids/~1e", json!([session])),
        ("dump", &by_session("session_id_to_ephemeral_paths"), json!(["/e"])),
        ("isro", "/read_only", json!(false)),
        ("lsnp", "/timestamp", json!(-1)),
        ("stmk?traceMask=7", "/tracemask", json!(7)),
    ] {
        assert_eq!(run(server, command).pointer(pointer), Some(&expected), "{command} {pointer}");
    }
    assert_eq!(server.word("gtmk"), "7");
    assert_eq!(run(&ensemble[follower], "leader")["is_leader"], false);
    assert_eq!(call(server, "GET", "nope", &[]).1["error"], "Unknown command: nope");

    let index = fetch(server.http_address, "GET", "/commands", &[]).into_body();
    let index = String::from_utf8(index).unwrap();
    for name in COMMANDS.iter().map(|command| command.name) {
        assert!(index.contains(&format!("\"/commands/{name}\"")));
        if !["restore", "snapshot", "transfer_leader"].contains(&name) {
            run(server, &format!("{name}?traceMask=1&millis=1"));
        }
    }
}

#[test]
fn a_snapshot_is_taken_now_and_streamed_and_restore_is_refused() {
    let mut server = Server::standalone(&with_super_user());
    let zxid = format!("{:#x}", server.client().make("/a", &[7; 600_000]).czxid);
    let response = fetch(server.http_address, "GET", "/commands/snapshot", &[SUPER]);
    assert!(response.headers()["last_zxid"].to_str().unwrap() >= zxid.as_str());
    assert_eq!(response.headers()["snapshot_size"], response.body().len().to_string());
    assert_eq!(*response.body(), fs::read(server.snapshots().last().unwrap()).unwrap());
    let again = run(&server, "snapshot?streaming=false");
    assert_eq!(again["last_zxid"], format!("0x{}", run(&server, "lsnp")["zxid"].as_str().unwrap()));

    let (status, fields) = call(&server, "POST", "restore", &[SUPER]);
    assert!(status == 501 && fields["error"].to_string().contains("zabractl restore"));

    server.kill();
    server.configure("admin.snapshot.enabled=false");
    server.start();
    assert_eq!(server.client().read("/a"), [7; 600_000]);
    assert_eq!(call(&server, "GET", "snapshot", &[SUPER]).0, 503);
}

#[test]
fn a_snapshot_that_cannot_be_written_is_an_error() {
    let server = Server::standalone(&with_super_user());
    fs::create_dir(server.path("data/state/snapshot.tmp")).unwrap();
    assert_eq!(call(&server, "GET", "snapshot", &[SUPER]).0, 500);
}

#[test]
fn snapshots_asked_for_under_load_restart_to_the_same_data() {
    let mut ensemble = Ensemble::of(3, &with_super_user());
    let writers = Writers::start(ensemble.running().map(|server| connect([server])));
    for server in ensemble.running() {
        writers.advance();
        run(server, "snapshot?streaming=false");
        assert_eq!(server.snapshots().len(), 1);
    }
    writers.advance();
    let ledger = writers.finish();
    ensemble.kill();
    ensemble.start();
    ledger.audit(ensemble.running());
    ensemble.assert_converges();
}

#[test]
fn the_leader_moves_under_load_and_no_client_notices() {
    let ensemble = Ensemble::of(3, &with_super_user());
    let writers = Writers::start(ensemble.running().map(|server| connect([server])));
    for round in 0..9 {
        let (old, followers) = ensemble.roles();
        let to = (round < 6).then(|| followers[round % 2] + 1);
        let query = to.map(|id| format!("?to={id}")).unwrap_or_default();
        let (status, fields) =
            call(&ensemble[old], "POST", &format!("transfer_leader{query}"), &[SUPER]);
        assert_eq!(status, 200, "{fields}");
        let new = ensemble.leader();
        assert_eq!(fields["leader_id"], new + 1);
        assert!(new != old && to.is_none_or(|id| id == new + 1));
        writers.advance();
    }
    let ledger = writers.finish();
    assert_eq!(ledger.unacknowledged(), 0);
    ledger.audit(ensemble.running());
}

#[test]
fn a_transfer_that_cannot_succeed_leaves_the_leader_leading() {
    let ensemble = Ensemble::of(3, &format!("{}\nquorum.timeoutMs=1500", with_super_user()));
    let (leader, [follower, paused]) = ensemble.roles();
    let transfer = |server: usize, method, to: usize| {
        call(&ensemble[server], method, &format!("transfer_leader?to={}", to + 1), &[SUPER]).0
    };
    assert_eq!(transfer(leader, "GET", follower), 405);
    assert_eq!(transfer(follower, "POST", paused), 409);
    assert_eq!(transfer(leader, "POST", 8), 409);
    assert_eq!(transfer(leader, "POST", leader), 200);

    let client = ensemble[leader].client();
    ensemble[paused].signal(Signal::STOP);
    // Its threads run on until one of them takes the signal.
    waitpid(Some(ensemble[paused].pid()), WaitOptions::UNTRACED).unwrap();
    client.make("/before", b"");
    assert_eq!(transfer(leader, "POST", paused), 409);
    client.make("/after", b"");
    assert_eq!(ensemble[leader].mode().unwrap(), "leader");
}

#[test]
fn activity_names_the_hot_paths_and_their_client() {
    let server = Server::standalone(&format!("{}\nio.threads=2", with_super_user()));
    let client = server.client();
    client.make("/read", b"");
    client.make("/written", b"");
    let activity = eventually("both paths are seen", || {
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| run(&server, "activity?millis=200"));
            while !asking.is_finished() {
                let reads = [(); 8].map(|()| client.get_data("/read"));
                reads.into_iter().for_each(|read| drop(read.wait().unwrap()));
                let mut multi = client.new_multi_writer();
                multi.add_set_data("/written", b"", None).unwrap();
                multi.commit().wait().unwrap();
            }
            asking.join().ok().filter(|activity| activity["paths"][1]["writes"].as_u64() > Some(2))
        })
    });
    assert_eq!(activity["paths"][0]["path"], "/read");
    assert_eq!(activity["paths"][1]["path"], "/written");
    assert_eq!(activity["clients"][0]["session"], format!("{:#x}", client.session_id().0));
    assert_eq!(run(&server, "activity?millis=1")["paths"], json!([]));
    assert_eq!(call(&server, "GET", "activity?millis=10001", &[SUPER]).0, 400);
}
