//! Files from keytool and openssl, files as people type them, and files that change.

use std::fs;
use std::sync::Arc;

use zabra::proto::OpCode;
use zabra::runtime::tls::client_config;

use super::{Holder, Session, fixture, secure_server, started, store};

/// As Java prints that of `v1.pem`.
const SUBJECT: &str = "1.2.840.113549.1.9.1=#160d7a406578616d706c652e636f6d,UID=7,CN=Zoë,\
                       OU=\\ a\\=b\\#c,O=Acme\\, Inc.,DC=example";

#[test]
fn stores_from_keytool_and_openssl_work_on_both_sides() {
    let authority = Holder::authority();
    for (keys, password, trust, protocol) in [
        ("ec.jks", "pässwörd", "trust.p12", "TLSv1.3"),
        ("rsa.p12", "changeit", "trust.jks", "TLSv1.2"),
    ] {
        let (mut server, secure) = secure_server(
            &authority,
            &format!(
                "ssl.keyStore.location={}\nssl.keyStore.passwordPath=password\n\
                 ssl.trustStore.location={}\nssl.trustStore.password=changeit\n\
                 ssl.enabledProtocols={protocol}",
                fixture(keys).display(),
                fixture(trust).display(),
            ),
        );
        server.write_file("password", &format!("\u{feff}{password} \r\n\r\n"));
        server.start();
        let servers = store(&fixture(&format!("{keys}.pem")), "");
        let own = |name| store(&fixture(name), "changeit");
        for (certificate, key) in [
            ("v1.pem", Some("v1.key.pem")),
            ("aes.pem", None),
            ("3des.pem", None),
            ("legacy.p12", None),
        ] {
            let config =
                client_config(&servers, Some(&own(certificate)), key.map(own).as_ref(), true);
            let mut session = Session::open(secure, &Arc::new(config.unwrap())).unwrap();
            assert_eq!(session.subject().unwrap(), SUBJECT, "{certificate}");
        }
    }
}

#[test]
fn a_key_store_may_be_its_own_trust_store() {
    let both = |kind| {
        format!(
            "ssl.{kind}.location={}\nssl.{kind}.password=changeit\n",
            fixture("rsa.p12").display()
        )
    };
    let (_server, secure) =
        started(&Holder::authority(), &(both("keyStore") + &both("trustStore")));
    let own = store(&fixture("rsa.p12"), "changeit");
    let config = Arc::new(client_config(&own, Some(&own), None, true).unwrap());
    assert_eq!(Session::open(secure, &config).unwrap().subject().unwrap(), "CN=localhost");
}

#[test]
fn pem_as_people_paste_it_reads_like_clean_pem() {
    let authority = Holder::authority();
    for line_end in [" \r\n\r\n  ", "\r"] {
        let (mut server, secure) = secure_server(&authority, "");
        let own = authority.issue("localhost", &[]);
        let seamless = own.key_store().replace("-----\n-----", "----------");
        server.write_file("ssl.key.pem", &format!("\u{feff}{}", seamless.replace('\n', line_end)));
        server.write_file("ssl.trust.pem", &format!("# Ours\n{}", authority.certificate.trim()));
        server.start();
        Session::open(secure, &authority.trusted_by(Some(&own))).unwrap();
    }
}

/// CVE-2026-24308 too: no password is shown.
#[test]
fn a_bad_store_stops_the_start_and_says_why() {
    let authority = Holder::authority();
    let read = |name| fs::read(fixture(name)).unwrap();
    let mismatched = authority.issuer.key().serialize_pem().into_bytes();
    for (bytes, cause) in [
        (read("ec.jks"), "password is wrong"),
        (read("aes.pem"), "password is wrong"),
        (read("rsa.p12"), "check the password"),
        (read("ec.jks")[..100].to_vec(), "cut short"),
        (read("v1.key.pem")[..100].to_vec(), "cut short"),
        (read("v1.pem"), "no private key"),
        ([mismatched, read("v1.pem")].concat(), "none of its certificates is for its key"),
        (b"text".to_vec(), "not a PEM, PKCS12 or JKS file"),
    ] {
        let (mut server, _) = secure_server(&authority, "ssl.keyStore.password=hunter2");
        fs::write(server.path("ssl.key.pem"), bytes).unwrap();
        server.assert_refuses_to_start(2, &["ssl.keyStore.location", "ssl.key.pem", cause]);
        assert!(!server.log().contains("hunter2"));
    }
}

#[test]
fn no_cut_of_a_store_is_taken_for_a_whole_one() {
    let home = tempfile::tempdir().unwrap();
    let (trusted, path) = (store(&fixture("ca.pem"), ""), home.path().join("cut"));
    for (name, password) in [("ec.jks", "pässwörd"), ("rsa.p12", "changeit")] {
        let whole = fs::read(fixture(name)).unwrap();
        for length in (0..whole.len()).step_by(7).chain([whole.len()]) {
            fs::write(&path, &whole[..length]).unwrap();
            let loaded = client_config(&trusted, Some(&store(&path, password)), None, true);
            assert_eq!(loaded.is_ok(), length == whole.len(), "{name} at {length}");
        }
    }
}

#[test]
fn changed_files_are_reloaded_and_bad_ones_are_not() {
    let (old, new) = (Holder::authority(), Holder::authority());
    let (server, secure) = started(&old, "");
    let client = old.issue("client", &[]);
    let old_config = old.trusted_by(Some(&client));
    let mut session = Session::open(secure, &old_config).unwrap();

    let keys = new.issue("localhost", &[]).key_store();
    server.write_file("ssl.key.pem", &keys[..keys.len() - 100]);
    server.wait_for_log("keeping the old certificates for clients");
    Session::open(secure, &old.trusted_by(Some(&client))).unwrap();

    server.write_file("ssl.trust.pem", &new.certificate);
    server.write_file("renewed", &keys);
    fs::rename(server.path("renewed"), server.path("ssl.key.pem")).unwrap();
    server.wait_for_log("reloaded the certificates for clients");
    Session::open(secure, &new.trusted_by(Some(&new.issue("client", &[])))).unwrap();
    assert!(Session::open(secure, &new.trusted_by(Some(&client))).is_err());
    assert!(Session::open(secure, &old_config).is_err(), "it resumed its session");
    session.call(OpCode::Ping, |_| {}).unwrap();
}
