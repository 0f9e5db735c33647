//! Which schemes exist, whom their ids match, and who is a super user.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use zabra::proto::{ErrorCode, OpCode};

use super::{JAAS, logged_in, server_with_sasl};
use crate::harness::{Raw, Server};

fn provider(kind: &str) -> String {
    format!("authProvider.{kind}=org.apache.zookeeper.server.auth.{kind}AuthenticationProvider")
}

#[test]
fn super_users_and_the_id_for_everyone_match_what_they_should() {
    let server = server_with_sasl("superUser.2=root\nletAnySaslUserDoX=anybody");
    let [mut ann, mut bob, mut named_super, mut root] =
        ["ann", "bob", "super", "root"].map(|user| logged_in(&server, user));
    let mut stranger = Raw::open(&server);
    assert_eq!((bob.who_am_i(), root.who_am_i().len()), (vec!["sasl:bob".into()], 2));
    assert_eq!(ann.auth("digest", "ann:password"), None);
    assert_eq!(ann.make_for("/both", "auth", ""), None);
    assert_eq!(
        ann.acl_ids("/both"),
        ["sasl:ann".into(), format!("digest:{}", crate::access::digest_id("ann"))]
    );
    for (scheme, id, expected) in [
        ("sasl", "ann", [false, false, true, true]),
        ("sasl", "anybody", [false, true, true, true]),
        ("digest", "super:x", [false, false, false, true]),
    ] {
        let path = format!("/{id}");
        assert_eq!(ann.make_for(&path, scheme, id), None);
        let readers = [&mut stranger, &mut bob, &mut named_super, &mut root];
        assert_eq!(readers.map(|reader| reader.may_read(&path)), expected, "{id}");
    }
}

#[test]
fn without_its_provider_a_scheme_is_in_no_acl() {
    let mut server = Server::new("java.security.auth.login.config=jaas.conf");
    server.write_file("jaas.conf", JAAS);
    server.start();
    server.wait_for_log("ACLs cannot name them");
    let mut ann = logged_in(&server, "ann");
    assert_eq!(ann.who_am_i(), ["sasl:"]);
    for (scheme, id) in [("sasl", "ann"), ("x509", "CN=ann"), ("auth", "")] {
        assert_eq!(ann.make_for("/n", scheme, id), Some(ErrorCode::InvalidAcl), "{scheme}");
    }
    assert_eq!(ann.auth("ensemble", "main"), Some(ErrorCode::AuthFailed));
}

#[test]
fn malformed_ids_are_refused_even_with_skip_acl() {
    let server =
        server_with_sasl(&format!("skipACL=yes\n{}\n{}", provider("X509"), provider("Ensemble")));
    let mut raw = Raw::open(&server);
    let users = ["a@b@c", "a/b/c@R", "a@R/x"].map(|id| ("sasl", id));
    let subjects = ["ann", "=", "CN=\"", "CN=\\", ",", "1..2=x"].map(|id| ("x509", id));
    for (scheme, id) in
        users.into_iter().chain(subjects).chain([("ensemble", "a"), ("sasl alias", "a")])
    {
        assert_eq!(raw.make_for("/n", scheme, id), Some(ErrorCode::InvalidAcl), "{id}");
    }
    assert_eq!(raw.make_for("/a", "sasl", "zk/host@REALM"), None);
    assert_eq!(raw.make_for("/b", "x509", "CN=Ann Lee,O=A\\, B"), None);
    assert_eq!(raw.auth("x509", "CN=Ann Lee"), Some(ErrorCode::AuthFailed));
}

#[test]
fn a_client_of_another_ensemble_is_sent_away_without_a_reply() {
    let server =
        Server::standalone(&format!("{}\nensembleAuthName=main, old", provider("Ensemble")));
    let mut raw = Raw::open(&server);
    assert_eq!(["main", "old", ""].map(|name| raw.auth("ensemble", name)), [None; 3]);
    assert!(raw.who_am_i().is_empty());
    raw.send_auth("ensemble", "test");
    raw.send(OpCode::Ping, |_| {});
    raw.assert_closed();
}

#[test]
fn digests_follow_their_algorithm_and_can_be_switched_off() {
    let id = format!("ann:{}", BASE64_STANDARD.encode(Sha256::digest("ann:password")));
    let mut server = Server::standalone("DigestAuthenticationProvider.digestAlg=SHA-256");
    let mut raw = Raw::open(&server);
    assert_eq!(raw.auth("digest", "ann:password"), None);
    assert_eq!(raw.make_for("/ann", "auth", ""), None);
    assert_eq!(raw.acl_ids("/ann"), [format!("digest:{id}")]);

    server.terminate();
    server.configure("DigestAuthenticationProvider.enabled=false");
    server.start();
    let mut raw = Raw::open(&server);
    assert_eq!(raw.make_for("/new", "digest", &id), Some(ErrorCode::InvalidAcl));
    assert_eq!(raw.auth("digest", "ann:password"), Some(ErrorCode::AuthFailed));
}
