//! The client ports.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustls::{CipherSuite, HandshakeKind, ProtocolVersion};
use zabra::proto::{ConnectRequest, CreateMode, NodeRead, OpCode, Step, put_request};

use super::{Holder, Session, dial, say, secure_server, started};
use crate::harness::{Nodes, Raw, create, eventually, set_data, wait_until};

on_each_runtime!(
    large_values_cross_and_unread_replies_do_not_pile_up,
    words_are_answered_and_the_stream_ends_cleanly,
    a_damaged_record_closes_only_its_connection,
);

fn large_values_cross_and_unread_replies_do_not_pile_up(runtime: &str) {
    const READS: usize = 150;
    let authority = Holder::authority();
    let (server, secure) = started(&authority, runtime);
    let config = authority.trusted_by(Some(&authority.issue("client", &[])));
    let mut session = Session::open(secure, &config).unwrap();
    let data: Vec<u8> = (0..1_000_000u32).map(|index| (index % 251) as u8).collect();
    for step in [Step::Create(create("/big", CreateMode::Persistent)), set_data("/big", &data)] {
        session.call(step.opcode(), |out| step.encode(out)).unwrap();
    }

    let before = server.peak_memory_bytes();
    for _ in 0..READS {
        session.send(OpCode::GetData, |out| NodeRead { path: b"/big", watch: false }.encode(out));
    }
    Session::open(secure, &config).unwrap().call(OpCode::Ping, |_| {}).unwrap();
    for _ in 0..READS {
        assert!(session.reply().unwrap()[4..].starts_with(&data));
    }
    assert!(server.peak_memory_bytes() - before < READS * data.len() / 2);
}

fn words_are_answered_and_the_stream_ends_cleanly(runtime: &str) {
    let authority = Holder::authority();
    let (server, secure) = started(&authority, &format!("{runtime}\nssl.clientAuth=none"));
    let config = authority.trusted_by(None);
    assert_eq!(say(secure, &config, "ruok").unwrap(), "imok");
    let settings = say(secure, &config, "conf").unwrap();
    assert!(settings.contains(&format!("secureClientPort={}\n", secure.port())), "{settings}");

    let session = Session::open(secure, &config).unwrap();
    let address = session.0.sock.local_addr().unwrap().to_string();
    assert!(say(secure, &config, "cons").unwrap().contains(&address));
    let url = format!("http://{}/commands/stats", server.http_address);
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let stats = agent.get(url).call().unwrap().into_body().read_to_vec().unwrap();
    let stats: serde_json::Value = serde_json::from_slice(&stats).unwrap();
    assert!(stats["secure_connections"].to_string().contains(&address), "{stats}");
    assert!(!stats["connections"].to_string().contains(&address));
}

fn a_damaged_record_closes_only_its_connection(runtime: &str) {
    let authority = Holder::authority();
    let (_server, secure) = started(&authority, &format!("{runtime}\nssl.clientAuth=none"));
    let config = authority.trusted_by(None);
    let [mut sound, mut damaged] = [(); 2].map(|()| Session::open(secure, &config).unwrap());
    damaged.0.sock.write_all(&[&[0x17, 3, 3, 0, 32][..], &[7; 32]].concat()).unwrap();
    let error = damaged.frame().unwrap_err().to_string();
    assert!(error.contains("BadRecordMac"), "{error}");
    sound.call(OpCode::Ping, |_| {}).unwrap();
}

/// As kazoo and the C client do, this takes one frame each time that the socket has bytes.
#[test]
fn no_reply_is_left_in_a_record_behind_an_empty_socket() {
    const PINGS: usize = 50;
    const REPLY_BYTES: usize = 20;
    let authority = Holder::authority();
    let (_server, secure) = started(&authority, "ssl.clientAuth=none");
    let Session(mut stream) = Session::open(secure, &authority.trusted_by(None)).unwrap();
    let mut pings = Vec::new();
    (0..PINGS).for_each(|_| put_request(&mut pings, -2, OpCode::Ping, |_| {}));
    stream.write_all(&pings).unwrap();
    for _ in 0..PINGS {
        stream.sock.peek(&mut [0]).expect("the socket stays silent");
        while stream.conn.reader().read_exact(&mut [0; REPLY_BYTES]).is_err() {
            // A byte at a time, so as to take no more than one record.
            stream.conn.read_tls(&mut (&stream.sock).take(1)).unwrap();
            stream.conn.process_new_packets().unwrap();
        }
    }
}

/// ZOOKEEPER-3905.
#[test]
fn a_refused_certificate_gets_no_session() {
    let (authority, stranger) = (Holder::authority(), Holder::authority());
    for (auth, without, with_strangers, subject) in [
        ("need", false, false, Some("CN=client")),
        ("want", true, false, Some("CN=client")),
        ("none", true, true, None),
    ] {
        let (server, secure) = started(&authority, &format!("ssl.clientAuth={auth}"));
        let open = |holder| Session::open(secure, &authority.trusted_by(holder));
        let (known, unknown) = (authority.issue("client", &[]), stranger.issue("client", &[]));
        let sessions = [open(None), open(Some(&unknown))];
        assert_eq!(sessions.each_ref().map(Result::is_ok), [without, with_strangers], "{auth}");
        for mut session in sessions.into_iter().flatten() {
            assert_eq!(session.subject(), None);
        }
        assert_eq!(open(Some(&known)).unwrap().subject().as_deref(), subject);
        let expected = 1 + u64::from(without) + u64::from(with_strangers);
        assert_eq!(server.metric("global_sessions"), expected);
    }
}

#[test]
fn a_resumed_session_keeps_its_identity() {
    let authority = Holder::authority();
    let (_server, secure) = started(&authority, "");
    let config = authority.trusted_by(Some(&authority.issue("client", &[])));
    for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
        let mut session = Session::open(secure, &config).unwrap();
        assert_eq!(session.subject().unwrap(), "CN=client");
        assert_eq!(session.0.conn.handshake_kind(), Some(kind));
    }
}

#[test]
fn only_a_unified_port_takes_both_kinds() {
    let authority = Holder::authority();
    let config = authority.trusted_by(Some(&authority.issue("client", &[])));
    let (mut server, secure) = started(&authority, "");
    assert!(Session::open(server.address, &config).is_err());
    let (mut plain, mut frame) = (Raw::over(TcpStream::connect(secure).unwrap()), Vec::new());
    ConnectRequest::default().encode(&mut frame);
    plain.send_bytes(&frame);
    plain.assert_closed();
    server.wait_for_log("does not speak TLS");

    server.terminate();
    server.configure("client.portUnification=true");
    server.start();
    assert_eq!(Session::open(server.address, &config).unwrap().subject().unwrap(), "CN=client");
    Raw::open(&server).ping();
}

#[test]
fn protocols_and_suites_go_by_their_java_names() {
    use CipherSuite::*;
    use ProtocolVersion::*;
    let authority = Holder::authority();
    let config = authority.trusted_by(Some(&authority.issue("client", &[])));
    let chacha = "ssl.ciphersuites=TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256";
    for (settings, version, suite) in [
        ("", TLSv1_3, TLS13_AES_128_GCM_SHA256),
        ("ssl.protocol=TLSv1.2", TLSv1_2, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
        (chacha, TLSv1_2, TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ] {
        let (_server, secure) = started(&authority, settings);
        let mut session = Session::open(secure, &config).unwrap();
        assert_eq!(session.subject().unwrap(), "CN=client");
        assert_eq!(session.0.conn.protocol_version(), Some(version));
        assert_eq!(session.0.conn.negotiated_cipher_suite().unwrap().suite(), suite);
    }
}

/// CVE-2026-24281: `localhost` is the reverse name of these callers' address.
#[test]
fn a_name_alone_does_not_verify_a_client() {
    let authority = Holder::authority();
    for (settings, takes_name) in [("", false), ("ssl.allowReverseDnsLookup=true", true)] {
        let settings = format!("ssl.clientHostnameVerification=true\n{settings}");
        let (_server, secure) = started(&authority, &settings);
        let is_taken = |host| {
            let config = authority.trusted_by(Some(&authority.issue("client", &[host])));
            Session::open(secure, &config).is_ok()
        };
        assert_eq!(
            ["127.0.0.1", "127.0.0.2", "localhost"].map(is_taken),
            [true, false, takes_name]
        );
    }
}

#[test]
fn each_port_has_its_own_limit_and_a_stalled_handshake_frees_its_place() {
    let authority = Holder::authority();
    let settings =
        "maxClientCnxns=2\nssl.clientAuth=none\nssl.handshakeDetectionTimeoutMillis=2000";
    let (server, secure) = started(&authority, settings);
    let config = authority.trusted_by(None);
    let _session = Session::open(secure, &config).unwrap();
    let mut stalled = dial(secure, &config).sock;
    stalled.write_all(&[0x16, 3, 1]).unwrap();
    assert!(Session::open(secure, &config).is_err());
    server.client().make("/plain", b"");

    assert_eq!(stalled.read(&mut [0]).unwrap(), 0);
    eventually("there is room", || Session::open(secure, &config).ok());
}

#[test]
fn a_server_may_have_no_plain_port() {
    let authority = Holder::authority();
    let (mut server, secure) = secure_server(&authority, "ssl.clientAuth=none");
    let settings = std::fs::read_to_string(server.path("zoo.cfg")).unwrap();
    server.write_file("zoo.cfg", &settings.replace("clientPort", "#"));
    server.spawn();
    server.wait_for_log(&format!(": TLS on {secure},"));
    wait_until("it serves", || Session::open(secure, &authority.trusted_by(None)).is_ok());
    assert!(server.dial().is_err());
}
