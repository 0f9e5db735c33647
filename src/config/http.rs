//! The keys of the HTTP ports.

use std::time::Duration;

use super::entries::Entries;
use super::{ConfigError, Endpoint};

const PROMETHEUS_PORT: u16 = 7000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Http {
    /// `None` with `admin.enableServer=false`.
    pub admin_address: Option<Endpoint>,
    /// Whether `admin.serverPort` was given, so that no other port will do.
    pub is_port_chosen: bool,
    /// `admin.commandURL`, without a slash at its end.
    pub command_url: String,
    /// `admin.idleTimeout`.
    pub idle_timeout: Duration,
    /// `admin.snapshot.enabled`.
    pub allows_snapshots: bool,
    /// A port that has no commands.
    pub metrics_address: Option<Endpoint>,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            admin_address: Some(Endpoint { host: "127.0.0.1".into(), port: 8080 }),
            is_port_chosen: false,
            command_url: "/commands".into(),
            idle_timeout: Duration::from_secs(30),
            allows_snapshots: true,
            metrics_address: None,
        }
    }
}

pub(super) fn settings(entries: &mut Entries) -> Result<Http, ConfigError> {
    let mut http = Http::default();
    let port = entries.number("admin.serverPort", 0..=65_535)?;
    let admin_host = host(entries, "admin.serverAddress");
    http.is_port_chosen = port.is_some();
    http.admin_address = http.admin_address.map(|default| Endpoint {
        host: admin_host.unwrap_or(default.host),
        port: port.unwrap_or(default.port),
    });
    if let Some(ms) = entries.number("admin.idleTimeout", 1..=3_600_000)? {
        http.idle_timeout = Duration::from_millis(ms);
    }
    if let Some(entry) = entries.take("admin.commandURL") {
        let url = entry.value.trim_end_matches('/');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.".contains(c);
        let is_taken = ["/metrics", "/live", "/ready"].contains(&url);
        if !url.starts_with('/') || !url.chars().all(is_plain) || is_taken {
            return Err(entry.expected("a path like /commands"));
        }
        http.command_url = url.into();
    }
    http.allows_snapshots = entries.switch("admin.snapshot.enabled")? != Some(false);
    if entries.switch("admin.enableServer")? == Some(false) {
        http.admin_address = None;
        entries.take_prefixed("admin.");
    }

    let class = entries.take("metricsProvider.className");
    let is_prometheus = class.is_some_and(|c| c.value.ends_with(".PrometheusMetricsProvider"));
    let port = entries.number("metricsProvider.httpPort", 0..=65_535)?;
    // The scraper that this port was configured for is on another host.
    let host = host(entries, "metricsProvider.httpHost").unwrap_or_else(|| "0.0.0.0".into());
    http.metrics_address =
        port.or(is_prometheus.then_some(PROMETHEUS_PORT)).map(|port| Endpoint { host, port });
    Ok(http)
}

fn host(entries: &mut Entries, key: &'static str) -> Option<String> {
    let host = entries.take(key)?.value;
    (!host.is_empty()).then(|| host.trim_matches(['[', ']']).into())
}
