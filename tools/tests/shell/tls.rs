//! Connecting over TLS, and logging in by SASL.

use std::fs;
use std::path::Path;

use crate::support::{Ran, Site};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/tls");
const TLS: &str = "--tls-ca rsa.p12.pem --tls-cert rsa.p12 --tls-password-file password";

/// Its one certificate is for `localhost`, which is not the address that it listens on.
fn site(settings: &str) -> Site {
    site_of(1, settings)
}

fn site_of(size: u16, settings: &str) -> Site {
    let stores = ["ssl.keyStore", "ssl.trustStore", "ssl.quorum.keyStore", "ssl.quorum.trustStore"]
        .map(|key| format!("{key}.location={FIXTURES}/rsa.p12\n{key}.password=changeit\n"));
    let site =
        Site::of(size, &format!("client.portUnification=true\n{}{settings}", stores.concat()));
    for name in ["rsa.p12", "rsa.p12.pem", "ca.pem", "v1.pem", "v1.key.pem"] {
        site.write_file(name, fs::read(Path::new(FIXTURES).join(name)).unwrap());
    }
    site.write_file("password", "changeit\r\n");
    site
}

#[test]
fn commands_exports_words_and_http_go_over_tls() {
    let site = site(
        "admin.forceHttps=true\nadmin.needClientAuth=true\n\
         X509AuthenticationProvider.superUser=CN=localhost",
    );
    let secure = |line| site.ok(&format!("{TLS} --tls-any-name {line}"));
    secure("create /private treasure --acl auth::cdrwa");
    assert!(secure("getAcl /private").contains("CN=localhost"));
    site.run("get /private").fails(6, "no permission");
    assert!(secure("export /private").contains("treasure"));
    assert!(secure("status").contains("standalone"));
    secure("snapshot take");
    site.run("snapshot take").fails(2, "only over TLS");
}

#[test]
fn credentials_go_to_no_member_that_was_found_without_tls() {
    let site = site_of(3, "admin.portUnification=true");
    site.write_file("auth", "ann:secret");
    let servers = site.ensemble.connect_string();
    let back_up = |(index, server)| {
        let options = format!("{TLS} --tls-any-name --auth-file auth --server {server}");
        site.run(&format!("{options} backup copy{index}"))
    };
    // A backup comes from the leader, which two of the three only tell of.
    let runs = servers.split(',').enumerate().map(back_up);
    assert_eq!(runs.filter(|ran| ran.err.contains("name its TLS port")).count(), 2);
}

#[test]
fn a_failure_of_tls_is_explained() {
    let site = site("");
    for (options, status, cause) in [
        (TLS, 6, "localhost"),
        ("--tls-ca ca.pem --tls-any-name", 6, "UnknownIssuer"),
        (
            "--tls-ca rsa.p12.pem --tls-any-name --tls-cert v1.pem --tls-key v1.key.pem",
            6,
            "UnknownCA",
        ),
        ("--tls-ca rsa.p12.pem --tls-cert rsa.p12", 2, "check the password"),
        ("--tls-cert v1.pem", 2, "needs --tls-ca"),
    ] {
        site.run(&format!("{options} --connect-retry 0 ls /")).fails(status, cause);
    }
}

#[test]
fn a_sasl_login_covers_both_sessions() {
    let jaas = tempfile::NamedTempFile::new().unwrap();
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
    fs::write(&jaas, format!("Server {{ {module} required user_ann=\"se:cret\"; }};")).unwrap();
    let site = site(&format!(
        "java.security.auth.login.config={}\nenforce.auth.enabled=true\nenforce.auth.schemes=sasl\n\
         authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
        jaas.path().display()
    ));
    site.write_file("login", "\u{feff}ann:se:cret\r\n");
    site.ok("--sasl-file login create /private treasure --acl sasl:ann:cdrwa");
    let exported = site.ok(&format!("--sasl-file login {TLS} --tls-any-name export /private"));
    assert!(exported.contains("treasure"));

    let mut guess = site.command("--connect-retry 0 get /private");
    guess.env("ZABRA_SASL", "ann:guess").stderr(std::process::Stdio::piped());
    Ran::of(guess.spawn().unwrap()).fails(6, "refuses the user or the password");
}
