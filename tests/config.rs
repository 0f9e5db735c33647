//! Configurations in the shapes that operators write, and what each must come to.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use zabra::config::{self, Config, ConfigError, DriverChoice, Level, Loaded, ServerId};

const MINIMAL: &str = "dataDir=/d\nclientPort=2181\n";
const SECRET: &str = "quorum.secretFile=/s";

/// A zoo.cfg with the files and arguments around it.
#[derive(Clone)]
struct Setup {
    cfg: Option<Vec<u8>>,
    myid: &'static str,
    overrides: Vec<String>,
}

fn fixture(name: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/zoo-cfg").join(name))
}

fn no_file() -> Setup {
    Setup { cfg: None, myid: "1\n", overrides: Vec::new() }
}

fn file(text: impl Into<Vec<u8>>) -> Setup {
    Setup { cfg: Some(text.into()), ..no_file() }
}

fn sample(name: &str) -> Setup {
    file(fixture(name).unwrap())
}

fn minimal(lines: &str) -> Setup {
    file(format!("{MINIMAL}{lines}"))
}

impl Setup {
    fn with(mut self, arguments: &str) -> Self {
        self.overrides.extend(arguments.split(' ').map(String::from));
        self
    }

    fn edit(self, from: &str, to: &str) -> Self {
        let text = String::from_utf8(self.cfg.unwrap()).unwrap();
        assert!(text.contains(from));
        Self { cfg: Some(text.replacen(from, to, 1).into()), ..self }
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        match path.file_name().and_then(|name| name.to_str()) {
            Some("zoo.cfg") => Ok(self.cfg.clone().unwrap()),
            Some("myid") if !self.myid.is_empty() => Ok(self.myid.into()),
            Some("jaas.conf") => Ok(Vec::new()),
            _ => fixture(path),
        }
    }

    fn path(&self) -> Option<&Path> {
        self.cfg.as_ref().map(|_| Path::new("zoo.cfg"))
    }

    fn parse(&self) -> Result<config::Parsed, ConfigError> {
        config::parse(self.path(), &self.overrides, |path| self.read(path))
    }

    fn load(&self) -> Result<Loaded, ConfigError> {
        config::load(self.path(), &self.overrides, |path| self.read(path))
    }

    fn config(&self) -> Config {
        self.parse().unwrap().config
    }

    fn client(&self) -> String {
        self.config().client_address.unwrap().to_string()
    }

    #[track_caller]
    fn fails(&self, part: &str) {
        let error = self.load().unwrap_err().to_string();
        assert!(error.contains(part) && !error.contains(char::is_control), "{error}");
    }

    #[track_caller]
    fn notes(&self, level: Level, part: &str) {
        let notices = self.load().unwrap().notices;
        assert!(notices.iter().any(|n| n.level == level && n.text.contains(part)), "{notices:#?}");
    }
}

/// The tick and the session timeout bounds, in milliseconds.
fn timing(config: &Config) -> [u128; 3] {
    [config.tick, config.min_session_timeout, config.max_session_timeout].map(|d| d.as_millis())
}

fn ids(ids: impl Iterator<Item = ServerId>) -> Vec<u32> {
    ids.map(|id| id.0).collect()
}

#[test]
fn debian_sample_is_standalone_and_needs_no_myid() {
    let setup = Setup { myid: "", ..sample("01-debian.cfg") };
    let Loaded { config, notices } = setup.load().unwrap();
    assert_eq!(setup.client(), "0.0.0.0:2181");
    assert_eq!((notices, config.membership.config_text()), (vec![], String::new()));
    let expected = Config {
        data_dir: "/var/lib/zookeeper".into(),
        data_log_dir: "/var/lib/zookeeper".into(),
        client_address: config.client_address.clone(),
        ..Config::default()
    };
    assert_eq!(config, expected);
}

#[test]
fn docker_sample_takes_its_port_from_the_server_line_and_still_purges() {
    let setup = sample("02-docker.cfg");
    assert!(setup.config().standalone);
    assert_eq!(setup.config().data_log_dir, Path::new("/datalog"));
    assert_eq!(setup.client(), "0.0.0.0:2181");
    setup.notes(Level::Info, "raise autopurge.snapRetainCount");
    assert_eq!(setup.clone().with("clientPort=2200").client(), "0.0.0.0:2200");
    assert!(!setup.with("standaloneEnabled=false").config().standalone);
}

#[test]
fn kafka_sample_starts_with_a_three_second_tick() {
    let setup = sample("03-kafka.properties");
    assert_eq!(timing(&setup.config()), [3000, 6000, 60_000]);
    assert_eq!(setup.config().max_connections_per_address, None);
    assert!(setup.config().auth.schemes.sasl);
    setup.notes(Level::Info, "jaasLoginRenew, requireClientAuthScheme: ignored");
    assert_eq!(setup.load().unwrap().notices.len(), 1);
}

#[test]
fn kubernetes_sample_starts_once_it_has_a_secret() {
    let setup = sample("04-kubernetes.cfg");
    let config = setup.config();
    let line = |id| {
        let host = format!("zk-{}.zk-headless.default.svc.example.com", id - 1);
        format!("server.{id}={host}:2888:3888:participant;0.0.0.0:2181\n")
    };
    assert_eq!(config.membership.config_text(), [1, 2, 3].map(line).concat() + "version=0");
    assert_eq!(timing(&config), [2000, 4000, 60_000]);
    assert_eq!((config.retained_snapshots, config.snap_count), (3, Some(100_000)));
    assert_eq!(config.allowed_words, ["srvr", "mntr", "ruok"]);
    setup.fails("/dev/urandom");
    assert_eq!(config.http.metrics_address.unwrap().to_string(), "0.0.0.0:7000");
    setup.with(SECRET).notes(Level::Info, "preAllocSize");
}

#[test]
fn dynamic_sample_takes_its_version_from_the_file_name() {
    let setup = sample("05-dynamic.cfg");
    assert_eq!(setup.client(), "zk1.example.com:2181");
    let text = setup.config().membership.config_text();
    assert!(text.ends_with(":participant;0.0.0.0:2181\nversion=20000001a"), "{text}");
    assert_eq!(ids(setup.with("server.4=zk4:1:2").config().membership.voters()), [1, 2, 3, 4]);
    minimal("dynamicConfigFile=01-debian.cfg").fails("01-debian.cfg:7: clientPort: only server");
    minimal("dynamicConfigFile=absent").fails("zoo.cfg:3: dynamicConfigFile: cannot read absent");
}

#[test]
fn observers_do_not_vote() {
    let setup = sample("06-observers.cfg").with(SECRET);
    let membership = setup.config().membership;
    assert_eq!(ids(membership.voters()), [1, 2, 3]);
    assert_eq!(ids(membership.observers()), [11, 12]);
    assert!(membership.is_quorum(|id| id.0 <= 2) && !membership.is_quorum(|id| id.0 >= 3));
    assert!(!membership.config_text().contains(';'));
    setup.notes(Level::Warning, "peerType: overruled by server.1: participant");
    assert!(setup.config().local_sessions && setup.config().upgrade_local_sessions);
    assert_eq!(setup.clone().edit("3888\n", "3888 \n").config(), setup.config());
}

#[test]
fn ipv6_loopback_needs_no_secret_and_is_reported_in_full() {
    let setup = sample("07-ipv6.cfg");
    assert_eq!(setup.client(), "[::1]:2181");
    let text = setup.load().unwrap().config.membership.config_text();
    assert_eq!(text.matches("[0:0:0:0:0:0:0:1]:").count(), 6);
    setup.clone().edit("Address=::1", "Address=::2").fails("clientPortAddress: disagrees");
    setup.with("quorumListenOnAllIPs=true").fails("quorum.secretFile");
}

#[test]
fn several_addresses_are_sorted_and_need_their_switch() {
    let setup = sample("08-multi-address.cfg");
    assert_eq!(
        setup.config().membership.members[&ServerId(1)].to_string(),
        "zk1-a.example.com:2888:3888|zk1-b.example.com:2889:3889:participant;0.0.0.0:2181"
    );
    setup.with("-Dzookeeper.multiAddress.enabled=false").fails("multiAddress.enabled=true");
}

#[test]
fn every_spelling_of_a_properties_file_is_read() {
    let setup = sample("09-spellings.cfg").with(SECRET);
    let config = setup.config();
    assert_eq!(timing(&config), [2500, 5000, 50_000]);
    assert_eq!((config.init_limit, config.sync_limit), (10, 5));
    assert_eq!(config.data_dir, Path::new(r"C:\zookeeper\data"));
    assert_eq!(config.allowed_words, ["srvr", "ruok", "mntr"]);
    assert_eq!(ids(config.membership.voters()), [1, 2, 3]);
    assert_eq!((config.max_connections_per_address, config.snap_count), (Some(60), None));
    setup.notes(
        Level::Warning,
        "9: maxclientcnxns: unknown key, ignored; the nearest is maxClientC",
    );
    setup.notes(Level::Warning, "zoo.cfg:12: snapCount");
    setup.notes(Level::Warning, "zoo.cfg:3: tickTime: has no effect");
}

#[test]
fn tls_sample_needs_no_secret_and_no_plain_port() {
    let setup = sample("10-tls.cfg");
    assert_eq!(ids(setup.config().membership.voters()), [1, 2, 3]);
    assert_eq!(setup.config().client_address, None);
    let loaded = setup.load().unwrap();
    assert!(loaded.notices.iter().all(|notice| notice.level == Level::Info), "{loaded:?}");
    assert!(!format!("{loaded:?}").contains("placeholder"));
    assert_eq!(loaded.config.tls.secure_address.unwrap().to_string(), "0.0.0.0:2281");
    for unproved in ["portUnification=true", "ssl.quorum.clientAuth=want", "sslQuorum=false"] {
        sample("10-tls.cfg").with(unproved).fails("quorum.secretFile: missing");
    }
}

#[test]
fn tls_settings_are_honoured_or_refused() {
    for (setting, complaint) in [
        ("ssl.crl=true", "revoked certificates is not implemented"),
        ("ssl.quorum.ocsp=true", "revoked certificates is not implemented"),
        ("ssl.authProvider=mine", "Java classes"),
        ("ssl.keyStore.type=BCFKS", "PEM or PKCS12 or JKS"),
        ("ssl.keyStore.location=", "ssl.keyStore.location: missing"),
        ("ssl.quorum.trustStore.location=", "ssl.quorum.trustStore.location: missing"),
        ("ssl.clientAuth=maybe", "need or want or none"),
        ("ssl.enabledProtocols=TLSv1.1", "one or more of TLSv1.2,TLSv1.3"),
        ("ssl.ciphersuites=TLS_RSA_WITH_AES_128_CBC_SHA", "one or more of TLS_AES_128"),
        ("ssl.quorum.protocol=TLSv1.2 ssl.quorum.ciphersuites=TLS_AES_128_GCM_SHA256", "TLSv1.2"),
        ("admin.needClientAuth=true", "add admin.forceHttps"),
    ] {
        sample("10-tls.cfg").with(setting).fails(complaint);
    }
    minimal("secureClientPortAddress=::1").fails("add secureClientPort");
    let setup =
        sample("10-tls.cfg").with("ssl.crl=false ssl.ciphersuites=X,TLS_AES_256_GCM_SHA384");
    setup.notes(Level::Warning, "X will not be offered");
    assert_eq!(setup.config().tls.clients.unwrap().cipher_suites, ["TLS_AES_256_GCM_SHA384"]);
}

#[test]
fn a_quorum_is_most_of_the_weight_in_most_groups() {
    let setup = sample("11-groups.cfg");
    let membership = setup.config().membership;
    let quorum = |set: &[u32]| membership.is_quorum(|id| set.contains(&id.0));
    assert!(quorum(&[1, 4, 5]) && !quorum(&[2, 3, 4, 5]) && !quorum(&[4, 5, 7, 9]));
    let text = membership.config_text();
    assert!(text.contains("group.3=7:8:9\nweight.1=3\nweight.2=1\n"), "{text}");
    assert!(text.ends_with("weight.9=0\nversion=0"), "{text}");

    let one_left = setup.with("weight.4=0 weight.5=0 weight.6=0 weight.7=0 weight.8=0");
    assert!(one_left.config().membership.is_quorum(|id| id.0 == 1));
    one_left.with("weight.1=0 weight.2=0 weight.3=0").fails("every weight is 0");
}

#[test]
fn edits_that_break_a_sample_are_named() {
    for (name, from, to, error) in [
        ("01-debian.cfg", "=2000", "=2000 # ms", "zoo.cfg:2: tickTime: found \"2000 # ms\""),
        ("01-debian.cfg", "dataDir=", "#", "zoo.cfg: dataDir: missing"),
        ("01-debian.cfg", "clientPort=2181", "", "clientPort: missing"),
        ("01-debian.cfg", "clientPort=2181", "clientPort=0", "clientPort: missing"),
        ("01-debian.cfg", "clientPort=2181", "clientPortAddress=::1", "has no port"),
        ("04-kubernetes.cfg", "Port=2181", "Port=2182", "zoo.cfg:6: clientPort: disagrees"),
        ("04-kubernetes.cfg", ";2181", ";2181;2281", "zoo.cfg:17: server.1"),
        ("05-dynamic.cfg", "tickTime=2000", "server.4=a:1:2", "zoo.cfg:1: server.4: not allowed"),
        ("06-observers.cfg", "=TRUE", "=yes", "zoo.cfg:9: localSessionsUpgradingEnabled: found"),
        ("11-groups.cfg", "7:8:9", "7:8", "zoo.cfg:14: server.9: this voter is in no group"),
        ("11-groups.cfg", "7:8:9", "7:8:9:1", "group.3: 1 is no voter, or is in a group"),
    ] {
        let setup = sample(name).edit(from, to);
        setup.fails(error);
    }
}

#[test]
fn malformed_and_out_of_range_values_are_errors() {
    let lines = r"tickTime=0 tickTime=99999999999999999999 tickTime= syncLimit=0 clientPort=65536
        jute.maxbuffer=1073741825 io.threads=0 io.driver=kqueue minSessionTimeout=60001
        maxSessionTimeout=2147483648 maxClientCnxns=-2 snapSizeLimitInKb=9223372036854775807
        electionAlg=0 standaloneEnabled=false weight.1=2 dataDir= dataDir=C:\users dataDir=a\nb
        server.4294967295=a:1:2 server.x=a:1:2 server.1=a:1 server.1=a:1:1 server.1=a:0:1
        server.1=::1:1:2 server.1=:1:2 server.1=a:1:2:leader server.1=a:1:2:observer";
    for line in lines.split_whitespace() {
        minimal(line).fails(&format!("zoo.cfg:3: {}: ", line.split_once('=').unwrap().0));
    }
    minimal("server.1=a:1:2\nserver.2=A:1:3").fails("already belongs to server.1");
    minimal("server.1=a:1:2\nserver.01=b:1:2").fails("another line is server.1");
    minimal(&(0..256).map(|n| format!("server.{n}=h{n}:1:2\n")).collect::<String>()).fails("255");
    minimal(&"#".repeat(1 << 20)).fails("larger than 1 MiB");
    minimal(r"tickTime=\u001b[2J").fails(r"\u{1b}[2J");
}

#[test]
fn myid_forgives_typing_and_must_name_a_server() {
    let with_id = |myid| Setup { myid, ..sample("06-observers.cfg") };
    for myid in ["2", "\u{feff}2\r\n", "\n 2 \n\n"] {
        assert_eq!(with_id(myid).config().id, ServerId(2));
    }
    for myid in ["", "\n", "4", "1\n2", "one"] {
        with_id(myid).fails("write this server's id in it, one of 1, 2, 3, 11, 12");
    }
}

#[test]
fn text_is_utf8() {
    for typed in ["/données/🦓", r"/donn\u00e9es/\ud83e\udd93"] {
        let text = format!("\u{feff}dataDir = {typed} \r\n\r\n# C:\\users\rclientPort=21\\\n 81\\");
        assert_eq!(file(text.clone()).config().data_dir, Path::new("/données/🦓"));
        assert_eq!(file(text).client(), "0.0.0.0:2181");
    }
    assert_eq!(file([b"# \xe9\n", MINIMAL.as_bytes()].concat()).config(), minimal("").config());
    file(*b"dataDir=/donn\xe9es").fails("zoo.cfg:1: not UTF-8");
}

#[test]
fn without_a_file_overrides_apply_to_the_default() {
    assert_eq!(no_file().load().unwrap().config, Config::default());
    assert_eq!(no_file().with("-DclientPort=2200 -DdataDir=x").client(), "127.0.0.1:2200");
    assert_eq!(no_file().with("clientPort=0 clientPortAddress=::").client(), "[::]:0");
    let pair = no_file().with("server.1=localhost:1:2;2201 server.2=127.0.0.1:3:4");
    assert!(!pair.load().unwrap().config.standalone);
    assert_eq!(pair.client(), "127.0.0.1:2201");
}

#[test]
fn overrides_win_and_reach_every_field() {
    let setup = minimal("snapCount=9\ntickTime=5").with(
        "-Dzookeeper.snapCount=1 -DtickTime=100 minSessionTimeout=-1 maxSessionTimeout=900 \
         initLimit=7 syncLimit=8 jute.maxbuffer=0x400000 snapSizeLimitInKb=2 forceSync=no \
         skipACL=yes maxCnxns=4 clientPortListenBacklog=5 extendedTypesEnabled=true \
         znode.container.checkIntervalMs=6 znode.container.maxPerMinute=7 io.driver=epoll \
         znode.container.maxNeverUsedIntervalMs=8 io.threads=2 io.pinThreads=true \
         io.busyPollMicros=9 quorum.timeoutMs=10 nio.sessionlessCnxnTimeout=11 \
         autopurge.snapRetainCount=12 DigestAuthenticationProvider.superDigest=super:x",
    );
    let ms = Duration::from_millis;
    let expected = Config {
        snap_count: Some(1),
        tick: ms(100),
        min_session_timeout: ms(200),
        max_session_timeout: ms(900),
        init_limit: 7,
        sync_limit: 8,
        max_request_bytes: 4 << 20,
        snap_log_bytes: Some(2048),
        force_sync: false,
        skip_acl: true,
        max_connections: Some(4),
        listen_backlog: Some(5),
        extended_types: true,
        reap_interval: ms(6),
        max_reaps_per_minute: 7,
        unused_container_lifetime: Some(ms(8)),
        driver: DriverChoice::Epoll,
        threads: Some(2),
        pin_threads: true,
        busy_poll: Duration::from_micros(9),
        quorum_timeout: ms(10),
        handshake_timeout: ms(11),
        retained_snapshots: 12,
        super_digest: Some("super:x".into()),
        ..minimal("").config()
    };
    assert_eq!(setup.config(), expected);
    setup.notes(Level::Warning, "-DforceSync: a crash can lose");
}

#[test]
fn only_the_exact_word_drops_a_safeguard() {
    let setup = minimal("forceSync=false\nskipACL=true\nzookeeper.skipACL=yes");
    assert_eq!(setup.config(), minimal("").config());
    setup.notes(Level::Warning, "taken as yes");
    setup.notes(Level::Warning, "the nearest is skipACL");
}

#[test]
fn missing_protection_stops_the_start_only_when_switched_on() {
    let switched_on = minimal("authProvider.x=com.example.SASLAuthenticationProvider");
    assert!(switched_on.parse().is_ok());
    switched_on.fails("is not implemented");
    assert_eq!(switched_on.with("authProvider.x=").load().unwrap().notices, []);
}

#[test]
fn a_test_harness_launch_starts_with_warnings() {
    let setup = sample("03-kafka.properties").with(
        "-Dfile.encoding=UTF-8 -Dreadonlymode.enabled=true -Dzookeeper.log.dir=/l \
         -Dzookeeper.root.logger=INFO -Dlog4j.configuration=file:/l -Djava.awt.headless=true \
         -Dcom.sun.management.jmxremote -Djava.security.auth.login.config=/jaas.conf \
         reconfigEnabled=true admin.restore.enabled=true ssl.keyStore.location=/k",
    );
    let notices = setup.load().unwrap().notices;
    assert!(notices.iter().all(|notice| !notice.text.contains("unknown")), "{notices:#?}");
    assert_eq!(notices.iter().filter(|notice| notice.level == Level::Info).count(), 1);
    assert!(setup.config().reconfig.is_enabled);
    assert!(setup.config().read_only_mode);
}

#[test]
fn secrets_are_never_shown() {
    for setup in [
        minimal("DigestAuthenticationProvider.superDigest=super:hunter2"),
        minimal("DigestAuthenticationProvider.superDigest=hunter2"),
        minimal("ssl.keyStore.password=hunter2\nssl.keyStore.password=hunter2b"),
        minimal(r"ssl.keyStore.password=hunter2\u"),
        minimal("pasword=hunter2"),
        minimal("").with("-Dssl.keyStore.password:hunter2"),
    ] {
        let shown = format!("{:?} {:?}", setup.parse(), setup.load());
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn http_listens_on_loopback_unless_told_otherwise_and_never_pretends_to_have_tls() {
    let address = |setup: Setup| setup.config().http.admin_address.map(|at| at.to_string());
    assert_eq!(address(minimal("")).unwrap(), "127.0.0.1:8080");
    assert_eq!(address(minimal("admin.serverAddress=[::]\nadmin.serverPort=9")).unwrap(), "[::]:9");
    assert_eq!(minimal("").config().http.metrics_address, None);
    minimal("admin.serverPort=70000").fails("admin.serverPort");
    minimal("admin.commandURL=/{x}").fails("admin.commandURL");
    minimal("admin.forceHttps=true").fails("ssl.quorum.keyStore.location: missing");
    assert_eq!(address(minimal("admin.forceHttps=true\nadmin.enableServer=false")), None);
}
