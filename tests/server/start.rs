//! Starting: the defaults, and each reason to refuse.

use std::fs;
use std::net::TcpListener;

use crate::harness::{Ensemble, Nodes, RUNTIMES, Server};

#[test]
fn without_a_file_it_serves_on_loopback_and_keeps_its_data_in_zabra_data() {
    let mut server = Server::new("");
    server.arguments = vec!["-DclientPort=0".into()];
    let start = |server: &mut Server| {
        server.spawn();
        let line = server.wait_for_log("clients on 127.0.0.1:");
        let address = line.split_once("clients on ").unwrap().1.split_once(',').unwrap().0;
        server.address = address.parse().unwrap();
        server.wait_until_serving();
    };
    start(&mut server);
    assert_eq!(server.mode().unwrap(), "standalone");
    server.client().make("/a", b"kept");
    server.terminate();
    assert!(server.path("zabra-data/wal").is_dir());
    start(&mut server);
    assert_eq!(server.client().read("/a"), b"kept");
}

#[test]
fn the_driver_and_the_loops_are_those_asked_for() {
    for runtime in RUNTIMES {
        let server = Server::standalone(runtime);
        server.wait_for_log("event loops on");
        let is_forbidden = server.log().contains("io_uring is not available");
        let expected = runtime.replace("auto", if is_forbidden { "epoll" } else { "io_uring" });
        assert!(server.word("envi").replace("zabra.", "").contains(&expected), "{expected}");
    }
}

#[test]
fn a_bad_setting_stops_the_start_with_its_line_key_and_remedy() {
    let mut server = Server::new("");
    server.write_file("zoo.cfg", "dataDir=data\n# a comment\nio.driver=select\n");
    server.assert_refuses_to_start(2, &["zoo.cfg:3", "io.driver", "epoll"]);
    assert!(!server.path("data").exists());

    server.arguments = vec!["missing.cfg".into()];
    server.assert_refuses_to_start(2, &["missing.cfg"]);
}

#[test]
fn passwords_in_the_configuration_are_not_logged() {
    let mut server = Server::standalone("ssl.keyStore.password=hunter2");
    server.wait_for_log("event loops on");
    let shown = server.word("conf") + &server.word("envi") + &server.log();
    assert!(shown.contains("ssl.keyStore.password") && !shown.contains("hunter2"));

    server.terminate();
    server.configure("DigestAuthenticationProvider.superDigest=hunter2");
    server.assert_refuses_to_start(2, &["superDigest"]);
    assert!(!server.log().contains("hunter2"));
}

#[test]
fn a_member_needs_its_id_and_a_usable_secret() {
    let mut ensemble = Ensemble::new(1..=3, "quorum.secretFile=secret");
    ensemble[0].assert_refuses_to_start(2, &["quorum.secretFile", "/dev/urandom"]);
    ensemble[0].write_file("secret", "short");
    ensemble[0].assert_refuses_to_start(2, &["quorum.secretFile", "shorter than"]);
    fs::remove_file(ensemble[0].path("data/myid")).unwrap();
    ensemble[0].assert_refuses_to_start(2, &["myid"]);
}

#[test]
fn a_second_server_on_a_directory_is_refused() {
    let first = Server::standalone("");
    let directory = first.path("data").display().to_string();
    for key in ["dataDir", "dataLogDir"] {
        let mut second = Server::new(&format!("{key}={directory}"));
        second.assert_refuses_to_start(3, &[&directory, "in use by another server"]);
    }
    first.client().make("/unharmed", b"");
}

#[test]
fn a_port_in_use_is_named() {
    let mut ensemble = Ensemble::new(1..=3, "");
    let (client, peer) = (ensemble[0].address, ensemble.peer_addresses[1]);
    let _taken = [client, peer].map(|address| TcpListener::bind(address).unwrap());
    ensemble[0].assert_refuses_to_start(1, &[&client.to_string(), "clientPort"]);
    ensemble[1].assert_refuses_to_start(14, &[&peer.to_string(), "server.N"]);
}

#[test]
fn unreadable_files_of_zookeeper_stop_the_start_and_an_empty_version_2_does_not() {
    let mut server = Server::new("dataLogDir=logs");
    for name in ["data/version-2/snapshot.0", "logs/version-2/log.1"] {
        server.write_file(name, "theirs");
        server.assert_refuses_to_start(3, &[name, "ZooKeeper's data"]);
        assert_eq!(fs::read(server.path(name)).unwrap(), b"theirs");
        fs::remove_file(server.path(name)).unwrap();
    }
    server.start();
    server.client().make("/a", b"");
}

#[test]
fn without_autocreate_a_bare_directory_stops_the_start() {
    let mut server = Server::new("dataLogDir=logs\ndatadir.autocreate=false");
    server.assert_refuses_to_start(3, &["data/state", "datadir.autocreate"]);
    assert!(!server.path("data").exists());
    fs::create_dir_all(server.path("data/version-2")).unwrap();
    fs::create_dir(server.path("logs")).unwrap();
    server.assert_refuses_to_start(3, &["logs/wal", "datadir.autocreate"]);
    fs::create_dir(server.path("logs/wal")).unwrap();
    server.start();
}

#[test]
fn without_autocreate_only_the_initialize_file_begins_an_ensemble() {
    let mut ensemble = crate::harness::Ensemble::new(1..=3, "db.autocreate=false");
    for server in &mut ensemble.servers {
        server.spawn();
        server.wait_for_log("db.autocreate is false");
    }
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(ensemble.running().all(|server| server.mode().is_none()));
    for index in 0..2 {
        ensemble[index].kill();
        ensemble[index].write_file("data/initialize", "");
    }
    ensemble.start();
    ensemble.assert_converges();
    assert!(!ensemble[0].path("data/initialize").exists());
}
