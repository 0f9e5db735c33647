//! The four-letter words.

use crate::harness::{Ensemble, Nodes, Server, wait_until};

#[test]
fn only_srvr_is_allowed_unless_more_are_listed() {
    let mut server = Server::new("");
    let config = std::fs::read_to_string(server.path("zoo.cfg")).unwrap();
    server.write_file("zoo.cfg", &config.replace("4lw.commands.whitelist=*", ""));
    let allowed = |server: &Server| {
        let is_allowed = |word: &&str| {
            server.word(word)
                != format!("{word} is not executed because it is not in the whitelist.\n")
        };
        ["srvr", "ruok", "mntr", "wchp", "wchc", "dump"]
            .into_iter()
            .filter(is_allowed)
            .collect::<Vec<_>>()
    };
    server.start();
    assert_eq!(allowed(&server), ["srvr"]);
    assert_eq!(server.word("nope"), "");

    server.terminate();
    server.arguments.push("-Dzookeeper.4lw.commands.whitelist=ruok, wchp".into());
    server.start();
    assert_eq!(allowed(&server), ["srvr", "ruok", "wchp"]);
}

#[test]
fn status_pages_can_parse_ruok_mntr_conf_and_the_config_node() {
    let ensemble = Ensemble::of(3, "");
    let leader = &ensemble[ensemble.leader()];
    assert_eq!(leader.word("ruok"), "imok");
    wait_until("both follow", || leader.metric("synced_followers") == 2);
    let mntr = leader.word("mntr");
    assert!(mntr.starts_with("zk_version\t3.9.") && mntr.contains("zk_server_state\tleader\n"));
    assert!(mntr.lines().all(|line| line.starts_with("zk_") && line.split('\t').count() == 2));

    let conf = leader.word("conf");
    let (settings, membership) = conf.split_once("membership: \n").unwrap();
    assert!(settings.lines().chain(membership.lines()).all(|line| line.contains('=')));
    assert!(settings.contains(&format!("clientPort={}\n", leader.address.port())));
    assert!((0..3).all(|index| membership.contains(&ensemble.line(index, None))));
    assert_eq!(leader.client().read("/zookeeper/config"), membership.as_bytes());
}

#[test]
fn mntr_shows_the_highest_counter_also_after_a_restart() {
    let mut server = Server::standalone("");
    let client = server.client();
    client.make("/a", b"");
    let version = (0..5).map(|_| client.put("/a", b"").version).max().unwrap();
    assert_eq!(server.metric("max_node_counter"), version as u64);
    server.kill();
    server.start();
    assert_eq!(server.metric("max_node_counter"), version as u64);
}
