//! What the keys and the JAAS file come to, and which of them stop the start.

use std::io;
use std::path::Path;

use zabra::config::{self, AuditTarget, Loaded, Mechanism};

use super::{JAAS, SASL};

const PEERS: &str = "initLimit=5\nsyncLimit=2\nquorum.auth.enableSasl=true\n\
    server.1=127.0.0.1:2881:3881\nserver.2=127.0.0.1:2882:3882\nserver.3=127.0.0.1:2883:3883";
const TLS: &str =
    "sslQuorum=true\nssl.quorum.keyStore.location=/k.pem\nssl.quorum.trustStore.location=/t.pem";
const KERBEROS: &str = r#"com.sun.security.auth.module.Krb5LoginModule required
    useKeyTab=true keyTab="${keys}/zk.keytab" principal="zookeeper/host";"#;

fn load(settings: &str, jaas: &str) -> Result<Loaded, String> {
    let read = |path: &Path| match path.file_name().and_then(|name| name.to_str()) {
        Some("zoo.cfg") => Ok(format!("dataDir=/d\nclientPort=2181\n{settings}").into()),
        Some("jaas.conf") => Ok(jaas.into()),
        Some("krb5.conf") => Ok("[libdefaults]\n  default_realm = HOME\n".into()),
        Some("myid") => Ok("1".into()),
        _ => Err(io::ErrorKind::NotFound.into()),
    };
    config::load(Some("zoo.cfg".as_ref()), &[], read).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(settings: &str, jaas: &str, phrase: &str) {
    let error = load(settings, jaas).unwrap_err();
    assert!(error.contains(phrase) && !error.contains("'s password"), "{error}");
}

#[test]
fn a_jaas_file_reads_the_same_however_it_was_saved() {
    let clean = load(SASL, JAAS).unwrap();
    assert!(matches!(&clean.config.auth.mechanism, Some(Mechanism::DigestMd5(u)) if u.len() == 4));
    assert!(clean.notices.is_empty() && !format!("{clean:?}").contains("'s password"));
    for jaas in [
        format!("\u{feff}{}", JAAS.replace('\n', "\r\n")),
        JAAS.replace('\n', " // a comment\r"),
        JAAS.replace('\n', " \t\n\n").replace('=', " = "),
        JAAS.replace('\n', " ").replace(';', ""),
        JAAS.replace("required", "/* Server { */ REQUIRED"),
        format!("# ours\nClient {{ Other optional file=\"${{user.home}}/*\"; }};\n{JAAS}"),
    ] {
        assert_eq!(load(SASL, &jaas).unwrap().config, clean.config, "{jaas}");
    }
    let renamed = load(&format!("{SASL}\nsasl.serverconfig=Zk"), &JAAS.replace("Server", "Zk"));
    assert_eq!(renamed.unwrap().config, clean.config);
    for jaas in ["", "// Server {", &JAAS.replace("Server", "QuorumServer")] {
        assert_eq!(load(SASL, jaas).unwrap().config.auth.mechanism, None);
    }
}

#[test]
fn a_jaas_file_that_is_cut_short_is_refused_with_its_line() {
    let whole = JAAS.replace("user_bob", "/* é */ user_bøb=\"\\17\\\"\" // ü\nuser_bob");
    for (end, _) in whole[..=whole.find('}').unwrap()].char_indices().skip(1) {
        assert_refused(SASL, &whole[..end], "jaas.conf:");
    }
}

#[test]
fn what_cannot_be_honoured_stops_the_start() {
    let required = "sessionRequireClientSASLAuth=true";
    let enforced = "enforce.auth.enabled=true\nenforce.auth.schemes";
    for (settings, phrase) in [
        ("enforce.auth.enabled=true", "needs enforce.auth.schemes"),
        (&format!("{enforced}=digest,x509"), "set secureClientPort"),
        (&format!("{enforced}=kerberos"), "name sasl, x509, digest or ip"),
        (required, "add authProvider.sasl="),
        (&format!("{SASL}\n{required}"), "has a Server section"),
        ("authProvider.1=com.example.Provider", "authProvider.1"),
        ("DigestAuthenticationProvider.digestAlg=MD2", "SHA3-N"),
        ("security.auth_to_local=DEFAULT RULE:[1:$2]", "cannot read \"RULE:[1:$2]\""),
        ("audit.enable=true\naudit.impl.class=com.example.Logger", "set audit.file"),
    ] {
        assert_refused(settings, "", phrase);
    }
    assert_refused(SASL, &JAAS.replace("ann's password\"", "ann's password"), "jaas.conf:3: ");
    assert_refused(SASL, &JAAS.replace("bob's password\"", "bob's password\";"), "jaas.conf:5: ");
    assert_refused(SASL, &JAAS.replace("DigestLogin", "LdapLogin"), "cannot be loaded");
    assert_refused(SASL, &format!("Server {{ {KERBEROS} }};"), "keyTab in the section Server");
}

#[test]
fn kerberos_is_taken_from_the_jaas_file_if_it_is_built_in() {
    let (settings, jaas) = (format!("{SASL}\nkeys=/etc"), format!("Server {{ {KERBEROS} }};"));
    if cfg!(not(feature = "kerberos")) {
        return assert_refused(&settings, &jaas, "--features kerberos");
    }
    let Loaded { config, notices } = load(&settings, &jaas).unwrap();
    let Some(Mechanism::Kerberos(kerberos)) = config.auth.mechanism else { panic!("no Kerberos") };
    assert_eq!(kerberos.principal.as_deref(), Some("zookeeper/host@HOME"));
    assert_eq!((kerberos.keytab, notices), (Some("/etc/zk.keytab".into()), Vec::new()));
}

#[test]
fn sasl_between_servers_needs_some_way_to_authenticate_them() {
    let settings = format!("{PEERS}\n{SASL}\nkeys=/etc");
    let kerberos = format!("QuorumServer {{ {KERBEROS} }}; QuorumLearner {{ {KERBEROS} }};");
    for jaas in ["", JAAS, &kerberos] {
        assert_refused(&settings, jaas, "set quorum.secretFile");
        assert_refused(&format!("{settings}\n{TLS}\nportUnification=true"), jaas, "sslQuorum");
        for means in ["quorum.secretFile=/secret", TLS] {
            let loaded = load(&format!("{settings}\n{means}"), jaas).unwrap();
            assert_eq!(loaded.config.auth.peer_secret, None);
        }
    }
    let renamed = format!("{settings}\nquorum.auth.learner.saslLoginContext=Peer");
    let loaded = load(&renamed, "Peer { M required username=u password=short; };").unwrap();
    assert_eq!(loaded.config.auth.peer_secret.unwrap().0, "short");
    assert!(loaded.notices.iter().any(|notice| notice.text.contains("is short")));
}

#[test]
fn the_audit_log_goes_where_zookeeper_put_it_unless_told_otherwise() {
    let target =
        |settings| load(&format!("audit.enable=true\n{settings}"), "").unwrap().config.auth.audit;
    let file = |path: &str| Some(AuditTarget::File(path.into()));
    assert_eq!(target(""), Some(AuditTarget::StandardError));
    assert_eq!(target("log.dir=/logs"), file("/logs/zookeeper_audit.log"));
    assert_eq!(target("log.dir=/logs\naudit.file=/a.log"), file("/a.log"));
    assert_eq!(target("audit.file=/a.log\naudit.enable=false"), None);
}
