//! Every setting, typed, with its default.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::{Auth, Endpoint, Http, Membership, Reconfig, ServerId, Tls};

/// One server's settings. The default is what `zabra` runs with when given no file.
#[derive(Clone, PartialEq, Eq)]
pub struct Config {
    /// From `myid`; 1 on a standalone server.
    pub id: ServerId,
    pub standalone: bool,
    /// As the file gives it. With `reconfig`, the replicated membership outranks it.
    pub membership: Membership,
    pub reconfig: Reconfig,
    /// `leaderServes`.
    pub leader_serves: bool,
    pub data_dir: PathBuf,
    pub data_log_dir: PathBuf,
    pub client_address: Option<Endpoint>,
    /// `clientPortListenBacklog`.
    pub listen_backlog: Option<u32>,
    /// `quorumListenOnAllIPs`.
    pub quorum_listen_on_all_ips: bool,
    /// `quorum.secretFile`: holds the secret with which peers prove membership.
    pub quorum_secret_file: Option<PathBuf>,
    /// `quorum.timeoutMs`: how long a leader may be silent before it is replaced.
    pub quorum_timeout: Duration,

    pub tick: Duration,
    /// `initLimit`, in ticks.
    pub init_limit: u32,
    /// `syncLimit`, in ticks.
    pub sync_limit: u32,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    /// `nio.sessionlessCnxnTimeout`.
    pub handshake_timeout: Duration,

    /// `localSessionsEnabled`, which a standalone server ignores.
    pub local_sessions: bool,
    /// `localSessionsUpgradingEnabled`.
    pub upgrade_local_sessions: bool,
    /// `readonlymode.enabled`.
    pub read_only_mode: bool,

    /// `maxClientCnxns`.
    pub max_connections_per_address: Option<u32>,
    /// `maxCnxns`.
    pub max_connections: Option<u32>,
    /// `jute.maxbuffer`: the largest request frame.
    pub max_request_bytes: usize,
    /// `4lw.commands.whitelist`: words, or `*`. Always holds `srvr`.
    pub allowed_words: Vec<String>,
    pub http: Http,
    pub tls: Tls,

    pub auth: Auth,
    /// `skipACL`.
    pub skip_acl: bool,
    /// `DigestAuthenticationProvider.superDigest`.
    pub super_digest: Option<String>,
    /// `extendedTypesEnabled`: whether TTL nodes may be created.
    pub extended_types: bool,
    /// `enforceQuota`.
    pub enforce_quotas: bool,
    /// `znode.container.checkIntervalMs`.
    pub reap_interval: Duration,
    /// `znode.container.maxPerMinute`.
    pub max_reaps_per_minute: u32,
    /// `znode.container.maxNeverUsedIntervalMs`.
    pub unused_container_lifetime: Option<Duration>,

    /// `forceSync`.
    pub force_sync: bool,
    /// `snapCount`, if given: transactions between snapshots.
    pub snap_count: Option<u64>,
    /// `snapSizeLimitInKb`, if given: bytes of log between snapshots.
    pub snap_log_bytes: Option<u64>,
    /// `autopurge.snapRetainCount`.
    pub retained_snapshots: usize,
    /// `datadir.autocreate`.
    pub create_directories: bool,
    /// `db.autocreate`: whether empty servers may begin a history without an `initialize` file.
    pub create_database: bool,
    /// `snapshot.trust.empty`.
    pub trust_empty_snapshot: bool,
    /// `digest.enabled`: whether an import checks ZooKeeper's digests.
    pub check_zookeeper_digests: bool,
    /// `emulate353TTLNodes`.
    pub emulate_353_ttl: bool,

    /// `io.driver`.
    pub driver: DriverChoice,
    /// `io.threads`: event loops. By default the count follows the CPU quota.
    pub threads: Option<usize>,
    /// `io.pinThreads`.
    pub pin_threads: bool,
    /// `io.busyPollMicros`: how long a loop spins before it sleeps.
    pub busy_poll: Duration,
}

/// Which kernel interface the event loops use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DriverChoice {
    /// io_uring where the host allows it, otherwise epoll.
    Auto,
    IoUring,
    Epoll,
}

impl Default for Config {
    fn default() -> Self {
        let tick = Duration::from_secs(2);
        Self {
            id: ServerId(1),
            standalone: true,
            membership: Membership::unaddressed([ServerId(1)]),
            reconfig: Reconfig::default(),
            leader_serves: true,
            data_dir: "zabra-data".into(),
            data_log_dir: "zabra-data".into(),
            client_address: Some(Endpoint { host: "127.0.0.1".into(), port: 2181 }),
            listen_backlog: None,
            quorum_listen_on_all_ips: false,
            quorum_secret_file: None,
            quorum_timeout: Duration::from_secs(1),
            tick,
            init_limit: 10,
            sync_limit: 5,
            min_session_timeout: 2 * tick,
            max_session_timeout: 20 * tick,
            handshake_timeout: Duration::from_secs(10),
            local_sessions: false,
            upgrade_local_sessions: false,
            read_only_mode: false,
            max_connections_per_address: Some(60),
            max_connections: None,
            max_request_bytes: 0xf_ffff,
            allowed_words: vec!["srvr".into()],
            http: Http::default(),
            tls: Tls::default(),
            auth: Auth::default(),
            skip_acl: false,
            super_digest: None,
            extended_types: false,
            enforce_quotas: false,
            reap_interval: Duration::from_secs(60),
            max_reaps_per_minute: 10_000,
            unused_container_lifetime: None,
            force_sync: true,
            snap_count: None,
            snap_log_bytes: None,
            retained_snapshots: 3,
            create_directories: true,
            create_database: true,
            trust_empty_snapshot: false,
            check_zookeeper_digests: true,
            emulate_353_ttl: false,
            driver: DriverChoice::Auto,
            threads: None,
            pin_threads: false,
            busy_poll: Duration::ZERO,
        }
    }
}

/// Masks the super user's digest, from which a password can be guessed offline.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The pattern is exhaustive, so a new field cannot be forgotten here.
        macro_rules! show {
            ($($field:ident)*) => {{
                let Self { $($field,)* super_digest } = self;
                f.debug_struct("Config")
                    $(.field(stringify!($field), $field))*
                    .field("super_digest", &super_digest.as_ref().map(|_| "<masked>"))
                    .finish()
            }};
        }
        show! {
            create_directories create_database trust_empty_snapshot check_zookeeper_digests
            emulate_353_ttl
            auth
            id standalone membership reconfig leader_serves data_dir data_log_dir client_address listen_backlog
            quorum_listen_on_all_ips quorum_secret_file quorum_timeout tick init_limit sync_limit
            min_session_timeout max_session_timeout handshake_timeout max_connections_per_address
            max_connections max_request_bytes allowed_words skip_acl extended_types reap_interval
            max_reaps_per_minute unused_container_lifetime force_sync snap_count snap_log_bytes
            retained_snapshots driver threads pin_threads busy_poll http tls
            enforce_quotas local_sessions upgrade_local_sessions read_only_mode
        }
    }
}
