//! An ensemble whose `zoo.cfg` asks for SASL between its servers.

use crate::harness::{Ensemble, Nodes, Server, wait_until};

const QUORUM_SASL: &str = "quorum.auth.enableSasl=true\nquorum.auth.learnerRequireSasl=true\n\
    quorum.auth.serverRequireSasl=true\njava.security.auth.login.config=jaas.conf";

fn give_passwords(server: &Server, own: &str, others: [&str; 2]) {
    const MODULE: &str = "org.apache.zookeeper.server.auth.DigestLoginModule required";
    let users = others.map(|user| format!("user_{user}=\"password of {user}\"")).join(" ");
    let jaas = format!(
        "QuorumServer {{ {MODULE} {users}; }};\n\
         QuorumLearner {{ {MODULE} username=\"{own}\" password=\"password of {own}\"; }};"
    );
    server.write_file("jaas.conf", &jaas);
}

#[test]
fn only_servers_that_have_the_jaas_passwords_join() {
    let mut ensemble = Ensemble::new(1..=3, QUORUM_SASL);
    ensemble.initialize();
    give_passwords(&ensemble[0], "a", ["b", "c"]);
    give_passwords(&ensemble[2], "c", ["b", "a"]);
    ensemble.start_only([0, 2]);
    ensemble[0].client().make("/written", b"by two");

    // First with a wrong password, and then with no authentication at all.
    give_passwords(&ensemble[1], "stranger", ["a", "c"]);
    for arguments in [&[][..], &["enableSasl", "learnerRequireSasl", "serverRequireSasl"]] {
        let switched_off = arguments.iter().map(|key| format!("-Dquorum.auth.{key}=false"));
        ensemble[1].arguments.extend(switched_off);
        let refusals = |ensemble: &Ensemble| -> usize {
            ensemble.running().map(|it| it.log().matches("compare quorum.secretFile").count()).sum()
        };
        let earlier = refusals(&ensemble);
        ensemble[1].spawn();
        wait_until("the stranger is refused", || refusals(&ensemble) > earlier);
        assert_eq!(ensemble[1].mode(), None);
        ensemble[1].terminate();
    }
    for server in ensemble.running() {
        let shown = server.log() + &server.word("conf");
        assert!(!shown.contains("password of") && !shown.contains("link to server 2 is up"));
    }

    ensemble[1].arguments.truncate(1);
    give_passwords(&ensemble[1], "b", ["a", "c"]);
    ensemble.start();
    assert_eq!(ensemble[1].client().read("/written"), b"by two");
}
