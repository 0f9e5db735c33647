//! What every report knows without asking the server: its settings and its host.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use serde_json::{Value, json};

use super::{Host, Resources, VERSION};
use crate::config::{Config, Membership};
use crate::replica::storage::{LOG_DIRECTORY, STATE_DIRECTORY};

/// ZooKeeper's default. The mask can be set and read back, and has no effect.
const DEFAULT_TRACE_MASK: i64 = 306;

/// Makes the reports: four-letter words, HTTP commands and metrics.
pub struct Reporter {
    pub(super) config: Arc<Config>,
    pub(super) host: Host,
    pub(super) fingerprint_key: [u8; 16],
    pub(super) trace_mask: AtomicI64,
}

impl Reporter {
    pub fn new(config: Arc<Config>, host: Host, fingerprint_key: [u8; 16]) -> Self {
        Self { config, host, fingerprint_key, trace_mask: DEFAULT_TRACE_MASK.into() }
    }

    pub(super) fn allows(&self, word: &str) -> bool {
        self.config.allowed_words.iter().any(|allowed| allowed == word || allowed == "*")
    }

    pub(super) fn environment(&self) -> [(&'static str, String); 9] {
        let Host { name, os_version, working_directory, driver, threads, .. } = &self.host;
        [
            ("zookeeper.version", VERSION.into()),
            ("host.name", name.clone()),
            // There is no Java here, but tools look for the line.
            ("java.version", "none".into()),
            ("os.name", "Linux".into()),
            ("os.arch", std::env::consts::ARCH.into()),
            ("os.version", os_version.clone()),
            ("user.dir", working_directory.clone()),
            ("zabra.io.driver", driver.to_string()),
            ("zabra.io.threads", threads.to_string()),
        ]
    }

    /// The keys of `conf`, in its order.
    pub(super) fn configuration(
        &self,
        sizes: Resources,
        membership: &Membership,
    ) -> Vec<(&'static str, Value)> {
        let config = &self.config;
        let or_minus_one = |value: Option<u32>| json!(value.map_or(-1, i64::from));
        let moved = config.client_address_in(membership);
        let moved = moved.filter(|at| Some(at) != config.client_address.as_ref());
        let client_port = moved.map(|at| at.port).or(self.host.client_port);
        let mut all = vec![
            ("clientPort", or_minus_one(client_port.map(u32::from))),
            ("secureClientPort", or_minus_one(self.host.secure_client_port.map(u32::from))),
            ("dataDir", json!(config.data_dir.join(STATE_DIRECTORY).to_string_lossy())),
            ("dataDirSize", json!(sizes.state_bytes)),
            ("dataLogDir", json!(config.data_log_dir.join(LOG_DIRECTORY).to_string_lossy())),
            ("dataLogSize", json!(sizes.log_bytes)),
            ("tickTime", json!(config.tick.as_millis())),
            ("maxClientCnxns", json!(config.max_connections_per_address.unwrap_or(0))),
            ("minSessionTimeout", json!(config.min_session_timeout.as_millis())),
            ("maxSessionTimeout", json!(config.max_session_timeout.as_millis())),
            ("clientPortListenBacklog", or_minus_one(config.listen_backlog)),
            ("serverId", json!(if config.standalone { 0 } else { config.id.0 })),
        ];
        if !config.standalone {
            let own = membership.members.get(&config.id).and_then(|own| own.addresses.first());
            all.extend([
                ("initLimit", json!(config.init_limit)),
                ("syncLimit", json!(config.sync_limit)),
                ("electionAlg", json!(3)),
                ("electionPort", or_minus_one(own.map(|(_, port)| (*port).into()))),
                ("quorumPort", or_minus_one(own.map(|(address, _)| address.port.into()))),
                ("peerType", json!(u8::from(membership.is_observer(config.id)))),
            ]);
        }
        all
    }
}
