//! DIGEST-MD5 logins, and what a connection may do before, after and without one.

use zabra::proto::{CreateMode, ErrorCode, OpCode, Put, Step, put_request};
use zabra::sasl::digest_md5::Client;

use super::{JAAS, SASL, logged_in, server_with_sasl};
use crate::harness::{Ensemble, Raw, Server, create};

const NULL_TOKEN: [u8; 4] = [0xff; 4];

/// Sends a password and a create in one packet.
fn log_in_and_create(raw: &mut Raw, password: &str, path: &str) {
    let challenge = raw.call(OpCode::Sasl, |out| out.put_bytes(b""));
    let (_, token) = Client::respond(challenge.value(), "ann", password, [7; 30]).unwrap();
    let (mut packet, step) = (Vec::new(), Step::Create(create(path, CreateMode::Persistent)));
    put_request(&mut packet, 1, OpCode::Sasl, |out| out.put_bytes(&token));
    put_request(&mut packet, 2, step.opcode(), |out| step.encode(out));
    raw.send_bytes(&packet);
}

#[test]
fn each_connection_has_only_its_own_identity_on_every_server() {
    let mut ensemble = Ensemble::new(1..=3, SASL);
    ensemble.servers.iter().for_each(|server| server.write_file("jaas.conf", JAAS));
    ensemble.start();
    let follower = &ensemble[ensemble.roles().1[0]];

    // The two logins overlap.
    let mut ann = Raw::open(follower);
    let challenge = ann.call(OpCode::Sasl, |out| out.put_bytes(b""));
    let mut bob = logged_in(follower, "bob");
    let (_, token) = Client::respond(challenge.value(), "ann", "ann's password", [7; 30]).unwrap();
    assert_eq!(ann.call(OpCode::Sasl, |out| out.put_bytes(&token)).error(), None);
    assert_eq!([ann.who_am_i(), bob.who_am_i()], [["sasl:ann"], ["sasl:bob"]]);

    assert_eq!(ann.make_for("/ann", "auth", ""), None);
    assert_eq!(ann.acl_ids("/ann"), ["sasl:ann"]);
    assert_eq!(ann.make_for("/ann/child", "world", "anyone"), None);
    assert_eq!(bob.make_for("/ann/other", "world", "anyone"), Some(ErrorCode::NoAuth));
    assert!(ann.may_read("/ann") && !bob.may_read("/ann"));

    // The identity belongs to the connection, and not to the session.
    let mut resumed = Raw::resume(follower, ann.session);
    assert!(resumed.who_am_i().is_empty() && !resumed.may_read("/ann"));
    resumed.call(OpCode::Sasl, |out| out.put_bytes(b""));
    let replayed = resumed.call(OpCode::Sasl, |out| out.put_bytes(&token));
    assert_eq!(replayed.error(), Some(ErrorCode::AuthFailed));
}

#[test]
fn a_failed_login_closes_the_connection_and_nothing_behind_it_runs() {
    let server = server_with_sasl("");
    let mut raw = Raw::open(&server);
    log_in_and_create(&mut raw, "bob's password", "/behind");
    let verdict = raw.reply();
    assert_eq!((verdict.error(), verdict.body), (Some(ErrorCode::AuthFailed), NULL_TOKEN.into()));
    raw.assert_closed();
    let mut resumed = Raw::resume(&server, raw.session);
    assert_eq!(resumed.session.session, raw.session.session);
    resumed.make("/behind", CreateMode::Persistent);
    server.wait_for_log("the password for \"ann\" is wrong");
    assert!(!server.log().contains("'s password"));
}

#[test]
fn unsound_tokens_and_second_logins_fail() {
    let server = server_with_sasl("");
    for token in [&b""[..], b"\xff\0", b"username=\"ann", &[b'='; 5_000], &[b','; 70_000]] {
        let mut raw = Raw::open(&server);
        raw.call(OpCode::Sasl, |out| out.put_bytes(b""));
        let verdict = raw.call(OpCode::Sasl, |out| out.put_bytes(token));
        assert_eq!(verdict.error(), Some(ErrorCode::AuthFailed));
        raw.assert_closed();
    }
    let mut raw = Raw::open(&server);
    raw.send(OpCode::Sasl, |out| out.put_nullable(None));
    raw.assert_closed();

    let again = logged_in(&server, "ann").call(OpCode::Sasl, |out| out.put_bytes(b""));
    assert_eq!(again.error(), Some(ErrorCode::AuthFailed));
    assert_eq!(Raw::open(&server).auth("sasl", "ann:ann's password"), Some(ErrorCode::AuthFailed));
}

#[test]
fn a_client_stays_without_an_identity_if_failures_are_allowed_or_sasl_is_off() {
    let server = server_with_sasl("allowSaslFailedClients=true");
    let mut raw = Raw::open(&server);
    raw.send_password("ann", "wrong");
    assert_eq!(raw.reply().value::<Option<&[u8]>>(), None);
    assert!(raw.who_am_i().is_empty());

    let server = Server::standalone("");
    let mut raw = Raw::open(&server);
    assert_eq!(raw.call(OpCode::Sasl, |out| out.put_bytes(b"")).value::<Option<&[u8]>>(), None);
    raw.ping();
}

#[test]
fn required_sasl_admits_nothing_before_a_login() {
    let server = server_with_sasl("sessionRequireClientSASLAuth=true\nallowSaslFailedClients=true");
    for opcode in [OpCode::Ping, OpCode::WhoAmI, OpCode::CloseSession, OpCode::Create, OpCode::Sync]
    {
        let mut raw = Raw::open(&server);
        assert_eq!(raw.auth("digest", "ann:anything"), None);
        raw.call(OpCode::Sasl, |out| out.put_bytes(b""));
        assert_eq!(raw.call(opcode, |_| {}).error(), Some(ErrorCode::AuthRequired));
        raw.assert_closed();
    }
    let mut raw = Raw::open(&server);
    log_in_and_create(&mut raw, "wrong", "/behind");
    assert_eq!(raw.reply().error(), Some(ErrorCode::AuthRequired));
    raw.assert_closed();

    let mut raw = Raw::open(&server);
    log_in_and_create(&mut raw, "ann's password", "/behind");
    assert_eq!([raw.reply().error(), raw.reply().error()], [None, None]);
}

#[test]
fn any_of_the_enforced_schemes_admits() {
    let server = server_with_sasl("enforce.auth.enabled=true\nenforce.auth.schemes=digest, sasl");
    logged_in(&server, "bob").ping();
    let mut raw = Raw::open(&server);
    assert_eq!(raw.auth("digest", "ann:anything"), None);
    raw.ping();

    let mut raw = Raw::open(&server);
    assert_eq!(raw.auth("ip", ""), None);
    assert_eq!(raw.read(OpCode::GetData, "/", false).error(), Some(ErrorCode::AuthRequired));
    server.wait_for_log("has not authenticated by digest or sasl");
}

#[test]
fn passwords_are_shown_nowhere() {
    let server =
        server_with_sasl("SASLAuthenticationProvider.superPassword=super's other password");
    let mut raw = Raw::open(&server);
    let client = raw.send_password("super", "super's other password");
    client.finish(raw.reply().value()).unwrap();
    let mut shown = ["conf", "envi", "cons", "dump", "mntr"].map(|word| server.word(word)).concat();
    for command in ["configuration", "environment", "system_properties"] {
        let answer = ureq::get(format!("http://{}/commands/{command}", server.http_address)).call();
        shown += &answer.unwrap().body_mut().read_to_string().unwrap();
    }
    assert!(!(shown + &server.log()).contains(" password"));
}
