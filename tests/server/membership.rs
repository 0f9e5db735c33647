//! Ensembles of other shapes, and peers that are absent, foreign or unreachable.

use std::net::TcpStream;

use socket2::{Domain, Socket, Type};
use zabra::proto::ConnectRequest;

use crate::harness::{EPHEMERAL, Ensemble, Nodes, Raw, Server, Wait, Writers, wait_until};

/// Its first label is too long for DNS, so the lookup fails without a query leaving the machine.
fn unresolvable_host() -> String {
    format!("{}.invalid", "x".repeat(64))
}

fn share_a_secret(ensemble: &Ensemble) {
    ensemble.configure("quorum.secretFile=secret");
    ensemble.servers.iter().for_each(|it| it.write_file("secret", "the secret of this ensemble\n"));
}

/// The two first servers, or the two last, commit without the third.
fn assert_two_suffice(ensemble: &mut Ensemble, [first, second]: [usize; 2]) {
    ensemble.initialize();
    ensemble.start_only([first, second]);
    ensemble[first].client().make("/written", b"by two");
    assert_eq!(ensemble[second].client().read("/written"), b"by two");
}

#[test]
fn five_servers_survive_two_losses_and_stop_at_the_third() {
    let mut ensemble = Ensemble::of(5, "");
    let writers = Writers::start([ensemble.client(), ensemble.client()]);
    for _ in 0..2 {
        let leader = ensemble.leader();
        ensemble[leader].kill();
        writers.advance();
    }
    let leader = ensemble.leader();
    ensemble[leader].kill();
    wait_until("none serves", || ensemble.running().all(|server| server.mode().is_none()));
    ensemble.start();
    writers.finish().audit(ensemble.running());
    ensemble.assert_converges();
}

#[test]
fn an_observer_serves_clients_and_counts_in_no_quorum() {
    let mut ensemble = Ensemble::new(1..=4, "");
    ensemble.configure(&format!("{}:observer", ensemble.line(3, None)));
    ensemble.start();
    assert_eq!(ensemble[3].mode().unwrap(), "observer");
    let writers = Writers::start([ensemble[3].client()]);
    let (leader, [follower, _]) = ensemble.roles();
    ensemble[leader].kill();
    writers.finish().audit(ensemble.running());

    ensemble[follower].kill();
    wait_until("none serves", || ensemble.running().all(|server| server.mode().is_none()));
    ensemble.start();
    ensemble.assert_converges();
}

#[test]
fn a_server_without_a_quorum_is_alive_but_not_ready() {
    let mut ensemble = Ensemble::new(1..=3, "");
    ensemble[0].spawn();
    wait_until("it is alive", || ensemble[0].word("ruok") == "imok");
    assert!(ensemble[0].word("srvr").contains("not currently serving requests"));
    assert!(Raw::greet(&ensemble[0], ConnectRequest::default()).is_none());
    ensemble.start();
    assert_eq!(ensemble[0].word("isro"), "rw");
}

#[test]
fn a_server_with_the_wrong_secret_is_kept_out_until_it_has_the_right_one() {
    let mut ensemble = Ensemble::new(1..=3, "");
    share_a_secret(&ensemble);
    ensemble[1].write_file("wrong", "the secret of another ensemble");
    ensemble[1].configure("quorum.secretFile=wrong");
    ensemble[1].spawn();
    assert_two_suffice(&mut ensemble, [0, 2]);
    let complains = |server: &Server| server.log().contains("compare quorum.secretFile");
    wait_until("the cause is logged", || ensemble.running().any(complains));
    assert_eq!(ensemble[1].mode(), None);
    for server in ensemble.running() {
        let shown = server.log() + &server.word("conf") + &server.word("envi");
        assert!(!shown.contains("the secret of") && !shown.contains("link to server 2 is up"));
    }

    ensemble[1].terminate();
    ensemble[1].configure("quorum.secretFile=secret");
    ensemble.start();
    assert_eq!(ensemble[1].client().read("/written"), b"by two");
}

#[test]
fn a_peer_whose_name_does_not_resolve_hinders_nobody() {
    let mut ensemble = Ensemble::new(1..=3, "");
    share_a_secret(&ensemble);
    ensemble.configure(&ensemble.line(0, Some(&unresolvable_host())));
    assert_two_suffice(&mut ensemble, [1, 2]);
    ensemble[1].wait_for_log("cannot reach server 1");

    ensemble[0].spawn();
    ensemble[0].wait_for_log("cannot listen on");
    wait_until("it is alive", || ensemble[0].word("ruok") == "imok");
}

#[test]
fn a_peer_that_drops_packets_hinders_nobody() {
    let mut ensemble = Ensemble::new(1..=3, "");
    // The kernel drops what comes to a listener whose queue is full.
    let black_hole = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    black_hole.set_reuse_address(true).unwrap();
    black_hole.bind(&ensemble.peer_addresses[0].into()).unwrap();
    black_hole.listen(0).unwrap();
    let _queued = TcpStream::connect(ensemble.peer_addresses[0]).unwrap();
    assert_two_suffice(&mut ensemble, [1, 2]);
}

#[test]
fn idle_and_babbling_connections_on_the_peer_ports_do_not_stop_an_election() {
    let mut ensemble = Ensemble::of(3, "");
    let dial = |address| Raw::over(TcpStream::connect(address).unwrap());
    let mut strangers: Vec<_> =
        ensemble.peer_addresses.iter().cycle().take(240).map(dial).collect();
    strangers.iter_mut().step_by(7).for_each(|raw| raw.send_bytes(b"GET / HTTP/1.1\r\n\r\n"));
    let (leader, [follower, _]) = ensemble.roles();
    ensemble[leader].kill();
    ensemble[follower].client().make("/after", b"");
    ensemble.start();
    ensemble.assert_converges();
}

#[test]
fn the_lowest_id_rejoins_when_each_server_lists_itself_as_the_wildcard() {
    let mut ensemble = Ensemble::new(1..=3, "");
    share_a_secret(&ensemble);
    (0..3).for_each(|index| ensemble[index].configure(&ensemble.line(index, Some("0.0.0.0"))));
    ensemble.start();
    ensemble[0].kill();
    ensemble[1].client().make("/meanwhile", b"x");
    ensemble.start();
    assert_eq!(ensemble[0].client().read("/meanwhile"), b"x");
}

#[test]
fn a_fourth_server_is_added_by_a_rolling_restart() {
    let mut ensemble = Ensemble::new(1..=4, "");
    let configs: Vec<_> = (0..3)
        .map(|index| std::fs::read_to_string(ensemble[index].path("zoo.cfg")).unwrap())
        .collect();
    for (server, config) in ensemble.servers.iter().zip(&configs) {
        server.write_file("zoo.cfg", &config.replace(&ensemble.line(3, None), ""));
    }
    ensemble.start_only(0..3);
    let writers = Writers::start([ensemble.client()]);

    ensemble[3].spawn();
    for (index, config) in configs.iter().enumerate() {
        ensemble[index].terminate();
        ensemble[index].write_file("zoo.cfg", config);
        ensemble[index].spawn();
        ensemble[index].wait_for_log("event loops");
    }
    ensemble.start();
    let leader = ensemble.leader();
    ensemble[leader].kill();
    writers.finish().audit(ensemble.running());
}

#[test]
fn ephemerals_of_servers_0_128_and_255_are_not_taken_for_containers_or_ttl_nodes() {
    let reaping = "extendedTypesEnabled=true\nznode.container.checkIntervalMs=20";
    let mut ensemble = Ensemble::new([0, 128, 255], reaping);
    ensemble.start();
    let clients: Vec<_> = ensemble.running().map(Server::client).collect();
    assert!(clients[1].session_id().0 < 0);
    for (index, client) in clients.iter().enumerate() {
        let (stat, _) = client.create(&format!("/{index}"), b"", &EPHEMERAL).wait().unwrap();
        assert_eq!(stat.ephemeral_owner, client.session_id().0);
    }
    crate::data::wait_for_the_reaper(&clients[0]);
    assert_eq!(clients[0].children("/"), ["0", "1", "2", "zookeeper"]);

    drop(clients);
    let client = ensemble.client();
    wait_until("they go with their sessions", || client.children("/") == ["zookeeper"]);
}
