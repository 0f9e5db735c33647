//! The hottest paths and busiest clients of one short period.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::frontend::{ConnectionReport, Sampler};

const LISTED: usize = 100;

/// Both lists have the busiest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Activity {
    pub seconds: f64,
    pub paths: Vec<HotPath>,
    pub clients: Vec<BusyClient>,
}

/// The counts are estimates from samples.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HotPath {
    pub path: String,
    pub reads: u64,
    pub writes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BusyClient {
    pub address: SocketAddr,
    pub session: String,
    pub requests: u64,
}

impl Activity {
    /// `before` and `after` are the connections at either end of the period.
    pub fn of(
        period: Duration,
        samplers: &[Sampler],
        before: &[ConnectionReport],
        after: &[ConnectionReport],
    ) -> Self {
        let mut counts = BTreeMap::<&[u8], [u64; 2]>::new();
        for Sampler { samples, weight, .. } in samplers {
            for sample in samples {
                counts.entry(&sample.path).or_default()[usize::from(sample.is_write)] +=
                    u64::from(*weight);
            }
        }
        let paths = counts.into_iter().map(|(path, [reads, writes])| HotPath {
            path: String::from_utf8_lossy(path).into(),
            reads,
            writes,
        });

        let key = |c: &ConnectionReport| (c.address, c.established_unix_ms);
        let earlier: BTreeMap<_, _> = before.iter().map(|c| (key(c), c.traffic.received)).collect();
        let clients = after.iter().filter_map(|c| {
            let requests = c.traffic.received.saturating_sub(*earlier.get(&key(c)).unwrap_or(&0));
            let (session, _) = c.session.filter(|_| requests > 0)?;
            Some(BusyClient { address: c.address, session: session.to_string(), requests })
        });
        Self {
            seconds: period.as_secs_f64(),
            paths: busiest(paths, |path| path.reads + path.writes),
            clients: busiest(clients, |client| client.requests),
        }
    }
}

fn busiest<T>(all: impl Iterator<Item = T>, load: impl Fn(&T) -> u64) -> Vec<T> {
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|one| std::cmp::Reverse(load(one)));
    all.truncate(LISTED);
    all
}
