//! TLS between servers.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use super::Holder;
use crate::harness::{Ensemble, Nodes, Writers};

/// Calls on loopback come from here, whatever address the caller listens on.
const SOURCE: &str = "127.0.0.1";

fn equipped(authority: &Holder, settings: &str) -> Ensemble {
    let ensemble = Ensemble::new(1..=3, settings);
    for server in &ensemble.servers {
        authority.equip(server, "ssl.quorum.", &[SOURCE, &server.address.ip().to_string()]);
    }
    ensemble
}

#[test]
fn an_ensemble_rolls_from_plain_to_tls_under_load() {
    let mut ensemble = equipped(&Holder::authority(), "");
    ensemble.start();
    let writers = Writers::start([ensemble.client(), ensemble.client()]);
    for stage in ["portUnification=true", "sslQuorum=true", "portUnification=false"] {
        for index in 0..3 {
            ensemble[index].terminate();
            ensemble[index].configure(stage);
            ensemble.start();
            writers.advance();
        }
    }
    writers.finish().audit(ensemble.running());

    ensemble[2].terminate();
    ensemble[2].configure("sslQuorum=false");
    ensemble[2].spawn();
    ensemble[0].wait_for_log("does not speak TLS");
    assert_eq!(ensemble[2].mode(), None);
}

/// Server 3 calls the others, and server 1 is called by them.
#[test]
fn a_peer_with_the_wrong_certificate_gets_no_link_until_that_is_replaced() {
    let (authority, stranger) = (Holder::authority(), Holder::authority());
    for (odd, issuer, host, complaint) in [
        (2, &stranger, SOURCE, "invalid peer certificate"),
        (0, &stranger, SOURCE, "invalid peer certificate"),
        (0, &authority, "127.0.0.9", "which is not that host"),
        // CVE-2026-24281: this is only the reverse name of the caller's address.
        (2, &authority, "localhost", "which is not that host"),
    ] {
        let mut ensemble = equipped(&authority, "sslQuorum=true");
        let proper = std::fs::read_to_string(ensemble[odd].path("ssl.quorum.key.pem")).unwrap();
        ensemble[odd].write_file("ssl.quorum.key.pem", &issuer.issue("odd", &[host]).key_store());
        ensemble.initialize();
        ensemble[odd].spawn();
        ensemble.start_only([1, 2 - odd]);
        ensemble[1].wait_for_log(complaint);
        assert!(!ensemble[odd].log().contains("is up"));
        ensemble[odd].wait_for_log("but this server's own line has");

        ensemble[odd].write_file("ssl.quorum.key.pem", &proper);
        ensemble.start();
    }
}

#[test]
fn a_certificate_may_name_the_host_of_a_server_line_or_with_no_verification_any() {
    let authority = Holder::authority();
    for (host, settings) in
        [("localhost", ""), ("other.example", "ssl.quorum.hostnameVerification=false")]
    {
        let mut ensemble = Ensemble::new(1..=2, &format!("sslQuorum=true\n{settings}"));
        // Both are held at once, or the second could get the port of the first.
        let free = [(); 2]
            .map(|()| TcpListener::bind((SOURCE, 0)).unwrap())
            .map(|it| it.local_addr().unwrap());
        for (index, free) in free.into_iter().enumerate() {
            ensemble.peer_addresses[index] = free;
            ensemble.configure(&ensemble.line(index, Some("localhost")));
            authority.equip(&ensemble[index], "ssl.quorum.", &[host]);
        }
        ensemble.start();
        ensemble.client().make("/agreed", b"");
    }
}

/// ZOOKEEPER-3296. The callers outnumber the places for them, and never time out.
#[test]
fn stalled_callers_do_not_hold_up_an_election() {
    let settings = "sslQuorum=true\nssl.quorum.handshakeDetectionTimeoutMillis=3600000";
    let mut ensemble = equipped(&Holder::authority(), settings);
    ensemble.initialize();
    ensemble[0].spawn();
    ensemble[0].wait_for_log("event loops");
    let stall = |index: usize| {
        let mut caller = TcpStream::connect(ensemble.peer_addresses[0]).unwrap();
        caller.write_all(&[0x16, 3, 1, 2][..index % 5]).ok();
        caller
    };
    let _stalled: Vec<_> = (0..150).map(stall).collect();
    ensemble.start_only([1, 0]);
    ensemble[1].client().make("/elected", b"");
}
