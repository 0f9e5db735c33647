//! Files that are altered or lost while their server is down.

use std::fs;
use std::path::{Path, PathBuf};

use crate::durability::{FREQUENT_SNAPSHOTS, outrun_the_log};
use crate::harness::{Ensemble, Nodes, Server};

const PRECIOUS: &[u8] = b"an acknowledged write";

fn flip_a_bit(path: &Path, choose: impl FnOnce(&[u8]) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let at = choose(&bytes);
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// Each of these harms a stopped server, and returns the file that it harmed.
const HARMS: [fn(&Server) -> PathBuf; 3] = [alter_the_log, remove_a_segment, alter_the_epoch];

fn alter_the_log(server: &Server) -> PathBuf {
    let segment = server.segments().remove(0);
    flip_a_bit(&segment, |bytes| {
        bytes.windows(PRECIOUS.len()).position(|it| it == PRECIOUS).unwrap()
    });
    segment
}

fn remove_a_segment(server: &Server) -> PathBuf {
    let segment = server.segments().remove(0);
    fs::remove_file(&segment).unwrap();
    segment
}

fn alter_the_epoch(server: &Server) -> PathBuf {
    let path = server.path("data/state/epoch");
    flip_a_bit(&path, |bytes| bytes.len() / 2);
    path
}

fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[test]
fn a_damaged_server_that_is_alone_refuses_to_start_and_names_the_file() {
    for harm in HARMS {
        let mut server = Server::standalone("");
        server.client().make("/precious", PRECIOUS);
        server.terminate();
        let harmed = harm(&server);
        let before = fs::read(&harmed).ok();
        // Trying again must not talk it into starting without the data.
        for _ in 0..2 {
            server.assert_refuses_to_start(3, &[name_of(&harmed), "nothing was discarded"]);
        }
        assert!(fs::read(&harmed).ok() == before);
    }
}

#[test]
fn a_damaged_member_is_repaired_by_its_peers_and_then_votes_again() {
    for harm in HARMS {
        let mut ensemble = Ensemble::of(3, "");
        let (leader, [follower, _]) = ensemble.roles();
        ensemble[follower].client().make("/precious", PRECIOUS);
        ensemble[follower].terminate();
        let harmed = harm(&ensemble[follower]);
        ensemble.start();
        assert!(ensemble[follower].wait_for_log("repaired").contains(name_of(&harmed)));
        let client = ensemble[follower].client();
        assert_eq!(client.read("/precious"), PRECIOUS);

        ensemble[leader].kill();
        client.make("/afterwards", b"");
        ensemble.assert_converges();
    }
}

#[test]
fn a_damaged_snapshot_gives_way_to_an_older_one_until_none_is_left() {
    let mut server = Server::standalone(FREQUENT_SNAPSHOTS);
    let client = server.client();
    client.make("/precious", PRECIOUS);
    outrun_the_log(&client, &[&server]);
    let filler = client.stat("/filler");
    server.terminate();
    let alter = |path: &PathBuf| flip_a_bit(path, |bytes| bytes.len() / 2);
    let newest = server.snapshots().pop().unwrap();
    alter(&newest);
    server.start();
    server.wait_for_log(name_of(&newest));
    let client = server.client();
    assert_eq!((client.read("/precious"), client.stat("/filler")), (PRECIOUS.to_vec(), filler));

    server.terminate();
    server.snapshots().iter().for_each(alter);
    let newest = server.snapshots().pop().unwrap();
    server.assert_refuses_to_start(3, &[name_of(&newest)]);
}
