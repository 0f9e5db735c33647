//! The keys that set one field of [`Config`] each, and their ranges.

use std::time::Duration;

use super::entries::Entries;
use super::{Config, ConfigError, DriverChoice, Level, Notice};

/// Timeouts cross the wire, and counts come from ZooKeeper, as Java `int`s.
const INT_MAX: i64 = i32::MAX as i64;
const HOUR_MS: i64 = 3_600_000;
const MIN_RETAINED_SNAPSHOTS: i64 = 3;
/// What ZooKeeper runs with when its file has no `tickTime`.
const FILE_TICK: Duration = Duration::from_secs(3);

pub(super) fn settings(entries: &mut Entries) -> Result<Config, ConfigError> {
    let mut config = Config::default();
    storage(&mut config, entries)?;
    timing(&mut config, entries)?;
    clients(&mut config, entries)?;
    config.http = super::http::settings(entries)?;
    tree(&mut config, entries)?;
    runtime(&mut config, entries)?;
    Ok(config)
}

fn storage(config: &mut Config, entries: &mut Entries) -> Result<(), ConfigError> {
    match entries.path("dataDir")? {
        Some(directory) => config.data_dir = directory,
        None if entries.file.is_none() => {}
        None => return Err(entries.error("dataDir: missing; add dataDir=DIRECTORY (case matters)")),
    }
    config.data_log_dir = entries.path("dataLogDir")?.unwrap_or_else(|| config.data_dir.clone());
    config.force_sync =
        !unsafe_word(entries, "forceSync", ["yes", "no"], "a crash can lose acknowledged writes");
    set(&mut config.create_directories, entries.switch("datadir.autocreate")?);
    set(&mut config.create_database, entries.switch("db.autocreate")?);
    set(&mut config.trust_empty_snapshot, entries.switch("snapshot.trust.empty")?);
    set(&mut config.check_zookeeper_digests, entries.switch("digest.enabled")?);
    set(&mut config.emulate_353_ttl, entries.switch("emulate353TTLNodes")?);
    config.snap_count = snapshot_trigger(entries, "snapCount")?;
    config.snap_log_bytes = snapshot_trigger(entries, "snapSizeLimitInKb")?.map(|kib| kib << 10);

    if let Some(entry) = entries.take("autopurge.snapRetainCount") {
        let count: i64 = entry.number(0..=INT_MAX)?;
        if count < MIN_RETAINED_SNAPSHOTS {
            let remark = format!("raised to the minimum, {MIN_RETAINED_SNAPSHOTS}");
            entries.notices.push(Notice::new(Level::Info, entry, remark));
        }
        config.retained_snapshots = count.max(MIN_RETAINED_SNAPSHOTS) as usize;
    }
    if let Some(entry) = entries.take("autopurge.purgeInterval")
        && entry.number::<i64>(-1..=INT_MAX)? <= 0
    {
        let remark = "old snapshots and logs are purged all the same; \
                      raise autopurge.snapRetainCount to keep more";
        entries.notices.push(Notice::new(Level::Info, entry, remark));
    }
    Ok(())
}

fn timing(config: &mut Config, entries: &mut Entries) -> Result<(), ConfigError> {
    if entries.file.is_some() {
        config.tick = FILE_TICK;
    }
    set(&mut config.tick, millis(entries, "tickTime", HOUR_MS)?);
    set(&mut config.init_limit, entries.number("initLimit", 1..=1_000_000)?);
    set(&mut config.sync_limit, entries.number("syncLimit", 1..=1_000_000)?);
    set(&mut config.quorum_timeout, millis(entries, "quorum.timeoutMs", HOUR_MS)?);
    set(&mut config.handshake_timeout, millis(entries, "nio.sessionlessCnxnTimeout", INT_MAX)?);

    let [min, max] = ["minSessionTimeout", "maxSessionTimeout"]
        .map(|key| entries.take(key).filter(|entry| entry.integer() != Some(-1)));
    config.min_session_timeout = 2 * config.tick;
    config.max_session_timeout = 20 * config.tick;
    for (entry, field) in
        [(&min, &mut config.min_session_timeout), (&max, &mut config.max_session_timeout)]
    {
        if let Some(entry) = entry {
            *field = Duration::from_millis(entry.number(1..=INT_MAX)?);
        }
    }
    match min.or(max) {
        Some(entry) if config.min_session_timeout > config.max_session_timeout => {
            Err(entry.error(format_args!(
                "minSessionTimeout ({} ms) exceeds maxSessionTimeout ({} ms); change one of them",
                config.min_session_timeout.as_millis(),
                config.max_session_timeout.as_millis(),
            )))
        }
        _ => Ok(()),
    }
}

fn clients(config: &mut Config, entries: &mut Entries) -> Result<(), ConfigError> {
    set(&mut config.max_connections_per_address, limit(entries, "maxClientCnxns")?);
    set(&mut config.max_connections, limit(entries, "maxCnxns")?);
    set(&mut config.listen_backlog, limit(entries, "clientPortListenBacklog")?);
    set(&mut config.max_request_bytes, entries.number("jute.maxbuffer", 64..=1 << 30)?);
    set(&mut config.local_sessions, entries.switch("localSessionsEnabled")?);
    set(&mut config.upgrade_local_sessions, entries.switch("localSessionsUpgradingEnabled")?);
    set(&mut config.read_only_mode, entries.switch("readonlymode.enabled")?);
    if config.read_only_mode {
        // With it, read-only clients look for a server that can write.
        config.allowed_words.push("isro".into());
    }
    if let Some(entry) = entries.take("4lw.commands.whitelist") {
        // Added to the default, because `srvr` cannot be switched off.
        for word in entry.value.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            if word != "*" && word.len() != 4 {
                let remark = format!("\"{word:.40}\" allows nothing; separate words with commas");
                entries.warn(&entry, remark);
            } else if !config.allowed_words.iter().any(|allowed| allowed == word) {
                config.allowed_words.push(word.into());
            }
        }
    }
    Ok(())
}

fn tree(config: &mut Config, entries: &mut Entries) -> Result<(), ConfigError> {
    config.skip_acl = unsafe_word(entries, "skipACL", ["no", "yes"], "no ACL is checked");
    if let Some(entry) = entries.take("DigestAuthenticationProvider.superDigest") {
        if entry.value.contains(':') {
            config.super_digest = Some(entry.value);
        } else if !entry.value.is_empty() {
            return Err(entry.error("write USER:HASH, the hash being base64(SHA1(USER:PASSWORD))"));
        }
    }
    set(&mut config.extended_types, entries.switch("extendedTypesEnabled")?);
    set(&mut config.enforce_quotas, entries.switch("enforceQuota")?);
    set(&mut config.reap_interval, millis(entries, "znode.container.checkIntervalMs", INT_MAX)?);
    let reaps = entries.number("znode.container.maxPerMinute", 1..=INT_MAX)?;
    set(&mut config.max_reaps_per_minute, reaps);
    let lifetime = entries.number("znode.container.maxNeverUsedIntervalMs", 0..=1 << 40)?;
    config.unused_container_lifetime = lifetime.filter(|ms| *ms > 0).map(Duration::from_millis);
    Ok(())
}

fn runtime(config: &mut Config, entries: &mut Entries) -> Result<(), ConfigError> {
    if let Some(entry) = entries.take("io.driver") {
        config.driver = entry.one_of(&[
            ("auto", DriverChoice::Auto),
            ("io_uring", DriverChoice::IoUring),
            ("epoll", DriverChoice::Epoll),
        ])?;
    }
    config.threads = entries.number("io.threads", 1..=256)?;
    set(&mut config.pin_threads, entries.switch("io.pinThreads")?);
    let busy_poll = entries.number("io.busyPollMicros", 0..=1_000_000)?;
    set(&mut config.busy_poll, busy_poll.map(Duration::from_micros));
    set(&mut config.quorum_listen_on_all_ips, entries.switch("quorumListenOnAllIPs")?);
    config.quorum_secret_file = entries.path("quorum.secretFile")?;
    Ok(())
}

fn set<T>(field: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *field = value;
    }
}

fn millis(
    entries: &mut Entries,
    key: &'static str,
    max: i64,
) -> Result<Option<Duration>, ConfigError> {
    Ok(entries.number(key, 1..=max)?.map(Duration::from_millis))
}

/// A count, where 0 and -1 both stand for none.
fn limit(entries: &mut Entries, key: &'static str) -> Result<Option<Option<u32>>, ConfigError> {
    let count: Option<i32> = entries.number(key, -1..=INT_MAX)?;
    Ok(count.map(|count| (count > 0).then_some(count.unsigned_abs())))
}

/// ZooKeeper starts when one of these is not a number, so files in use may hold such a value.
fn snapshot_trigger(entries: &mut Entries, key: &'static str) -> Result<Option<u64>, ConfigError> {
    let Some(entry) = entries.take(key) else { return Ok(None) };
    if entry.integer().is_none() {
        entries.warn(entry.expected("a whole number"), "the default applies");
        return Ok(None);
    }
    let amount: i64 = entry.number(-1..=1 << 40)?;
    Ok((amount > 0).then_some(amount.unsigned_abs()))
}

/// Whether a safeguard is switched off. As in ZooKeeper that takes the exact word: reading
/// `false` as `no` would drop a safeguard that the same file has kept until now.
fn unsafe_word(
    entries: &mut Entries,
    key: &'static str,
    [safe, risky]: [&str; 2],
    risk: &str,
) -> bool {
    let Some(entry) = entries.take(key) else { return false };
    if entry.value == risky {
        entries.warn(&entry, risk);
    } else if entry.value != safe {
        entries.warn(entry.expected("yes or no"), format_args!("taken as {safe}"));
    }
    entry.value == risky
}
