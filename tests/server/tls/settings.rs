//! What is made of the settings and the stores before any connection.

use rcgen::date_time_ymd;
use zabra::config::Level;
use zabra::runtime::Rehearsal;

use super::{Holder, plan};
use crate::harness::Server;

/// Checks server 1 of two, which trusts its own certificate.
fn rehearse(own: &Holder, host: &str, settings: &str) -> Rehearsal {
    let server = Server::new("");
    server.write_file("data/myid", "1");
    server.write_file("own.pem", &own.key_store());
    server.write_file("trust.pem", &own.certificate);
    let [data, keys, trust] = ["data", "own.pem", "trust.pem"].map(|name| server.path(name));
    server.configure(&format!(
        "dataDir={}\nsslQuorum=true\nssl.quorum.keyStore.location={}\n\
         ssl.quorum.trustStore.location={}\nserver.1={host}:2888:3888\n\
         server.2=127.0.0.2:2889:3889\n{settings}",
        data.display(),
        keys.display(),
        trust.display()
    ));
    Rehearsal::of(&server.path("zoo.cfg"), &[])
}

fn levels(found: &Rehearsal, phrase: &str) -> Vec<Level> {
    assert_eq!(found.refusals, [""; 0]);
    found.notices.iter().filter(|it| it.text.contains(phrase)).map(|it| it.level).collect()
}

#[test]
fn the_check_finds_a_certificate_that_is_not_for_the_servers_own_line() {
    for (name, host, settings, expected) in [
        ("localhost", "localhost", "", &[][..]),
        ("127.0.0.1", "localhost", "", &[]),
        ("zk.example", "localhost", "", &[Level::Warning]),
        ("zk.example", "localhost", "ssl.quorum.hostnameVerification=false", &[]),
        ("localhost", "127.0.0.1", "", &[Level::Warning]),
        ("localhost", "127.0.0.1", "ssl.quorum.allowReverseDnsLookup=true", &[]),
        ("localhost", "0.0.0.0", "", &[Level::Info]),
    ] {
        let found = rehearse(&Holder::self_signed(plan("own", &[name])), host, settings);
        let remedy = "or ssl.quorum.hostnameVerification=false";
        assert_eq!(levels(&found, remedy), expected, "{name} at {host}, {settings}");
        assert_eq!(levels(&found, "out of date"), []);
    }
}

#[test]
fn the_check_finds_an_expired_certificate_in_either_store() {
    let mut expired = plan("own", &["localhost"]);
    expired.not_after = date_time_ymd(2001, 1, 1);
    let found = rehearse(&Holder::self_signed(expired), "localhost", "");
    for store in ["keyStore", "trustStore"] {
        let phrase = format!(r#"ssl.quorum.{store}.location: out of date: "CN=own""#);
        assert_eq!(levels(&found, &phrase), [Level::Warning]);
    }
}

#[test]
fn certificates_do_not_stand_in_for_sasl_that_servers_require() {
    let own = Holder::self_signed(plan("own", &["localhost"]));
    let optional = rehearse(&own, "localhost", "quorum.auth.enableSasl=true");
    assert_eq!(levels(&optional, "met by sslQuorum"), [Level::Info]);
    let settings = "quorum.auth.enableSasl=true\nquorum.auth.serverRequireSasl=true";
    let refusal = rehearse(&own, "localhost", settings).refusals.concat();
    assert!(
        refusal.contains("serverRequireSasl") && refusal.contains("quorum.secretFile"),
        "{refusal}"
    );
}

#[test]
fn the_x509_scheme_exists_when_a_port_for_clients_has_tls() {
    let keys = "secureClientPort=0 ssl.keyStore.location=k ssl.trustStore.location=t";
    let keys = Vec::from_iter(keys.split(' ').map(String::from));
    let file = format!("dataDir=d\nclientPort=2181\n{}", keys.join("\n"));
    let read = |path: &std::path::Path| match path.ends_with("zoo.cfg") {
        true => Ok(file.clone().into_bytes()),
        false => Err(std::io::ErrorKind::NotFound.into()),
    };
    // In a file, 0 is no port. On the command line it is any.
    for (overrides, has_tls) in [(&[][..], false), (&keys, true)] {
        let config = zabra::config::load(Some("zoo.cfg".as_ref()), overrides, read).unwrap().config;
        assert_eq!((config.tls.clients.is_some(), config.auth.schemes.x509), (has_tls, has_tls));
    }
}
