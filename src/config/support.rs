//! What this build does about ZooKeeper's other keys: refuse to start, warn, or ignore.
//!
//! Building a feature moves its keys from [`RULES`] to a field of [`Config`].

use super::entries::{Entries, Entry};
use super::{Config, ConfigError, Level, Notice};
use {Verdict::*, When::*};

/// Which values of a key ask for something.
#[derive(Clone, Copy)]
enum When {
    /// Any but the empty one.
    Set,
    /// This boolean.
    Is(bool),
    /// Any but these and the empty one.
    Not(&'static [&'static str]),
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    /// Names the protection that would be missing.
    Refuse(&'static str),
    /// Says what will not happen.
    Warn(&'static str),
    Ignore,
}

const OFF: When = Not(&["0", "-1"]);

/// Keys are separated by blanks, and a final `*` matches any ending. The first rule whose key
/// and value both match decides; a key that some rule lists is known, whatever its value.
#[rustfmt::skip]
const RULES: &[(When, Verdict, &str)] = &[
    (Set, Refuse("this authentication provider"), "authProvider.*"),

    (Is(true), Warn("restoring over HTTP will be refused; use `zabractl restore`"), "admin.restore.enabled"),
    (Is(true), Warn("X-Forwarded-For will be ignored"), "IPAuthenticationProvider.usexforwardedfor"),
    (OFF, Warn("observers will connect to the leader"), "observerMasterPort"),
    (Set, Warn("no oracle will break a tie between two voters"), "oraclePath"),
    (OFF, Warn("this throttle will not apply"),
        "throttled_op_wait_time request_throttle_max_requests connection_throttle_tokens \
         largeRequestThreshold"),

    (Set, Ignore,
        "java.* javax.* jdk.* sun.* com.sun.* file.encoding user.* jvm.* jmx.* log4j.* log4j2.* \
         logback.* log.* root.logger console.threshold tracelog.* nio.* netty.* serverCnxnFactory \
         commitProcessor.* watchManagerName watcherClean* maxInProcessingDeadWatchers \
         bitHashCacheSize maxResponseCacheSize maxGetChildrenResponseCacheSize \
         intBufferStartingSizeBytes flushDelay maxBatchSize maxWriteQueuePollTime commitLogCount \
         snapshotSizeFactor forceSnapshotSync leader.* learner.* follower.* observer.* \
         observerMaster.* fastleader.* quorum.cnxn.threads.size pathStats.* messageTracker.* \
         request_stale_* request_throttle_* connection_throttle_* largeRequestMaxBytes fips-mode \
         sasl.* kerberos.* requireKerberosConfig quorum.auth.kerberos.* auditlog.* \
         requireClientAuthScheme jaasLoginRenew preAllocSize txnLogSizeLimitInKb \
         snapshot.compression.method closeSessionTxn.enabled \
         serializeLastProcessedZxid.enabled fsync.warningthresholdms globalOutstandingLimit \
         jute.maxbuffer.extrasize enableEagerACLCheck clientTcpKeepAlive tcpKeepAlive cnxTimeout \
         electionPortBindRetry connectToLearnerMasterLimit syncEnabled multiAddress.reachability* \
         admin.httpVersion admin.rateLimiterIntervalInMS metricsProvider.exportJvmInfo \
         metricsProvider.numWorkerThreads metricsProvider.maxQueueSize \
         metricsProvider.workerShutdownTimeoutMs"),
];

impl When {
    fn holds(self, entry: &Entry) -> bool {
        let value = entry.value.as_str();
        match self {
            Set => !value.is_empty(),
            Is(on) => entry.switch() == Ok(on),
            Not(idle) => !value.is_empty() && !idle.iter().any(|v| v.eq_ignore_ascii_case(value)),
        }
    }
}

fn rules_for(key: &str) -> impl Iterator<Item = (When, Verdict)> {
    let matches = move |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => key == pattern,
    };
    RULES.iter().filter(move |rule| rule.2.split(' ').any(matches)).map(|rule| (rule.0, rule.1))
}

pub(super) fn is_known(key: &str) -> bool {
    rules_for(key).next().is_some()
}

/// A switch that is neither on nor off is malformed, whether or not its feature is built.
pub(super) fn check_switches(entries: &Entries) -> Result<(), ConfigError> {
    for entry in entries.by_key.values() {
        if rules_for(&entry.key).any(|(when, _)| matches!(when, Is(_))) {
            entry.switch()?;
        }
    }
    Ok(())
}

pub(super) fn honour(config: &Config, entries: &mut Entries) -> Result<(), ConfigError> {
    apply_rules(entries)?;
    check_peer_secret(config, entries)?;
    if config.client_address.is_none() && config.tls.secure_address.is_none() {
        if config.standalone {
            return Err(entries.error("clientPort: missing; add clientPort=2181 (case matters)"));
        }
        entries.warn("clientPort", "missing, so this server will accept no clients");
    }
    Ok(())
}

/// Keys that share a verdict share one notice.
fn apply_rules(entries: &mut Entries) -> Result<(), ConfigError> {
    let mut verdicts: Vec<(Verdict, String)> = Vec::new();
    for (key, entry) in std::mem::take(&mut entries.by_key) {
        if !is_known(&key) {
            let nearest = nearest_key(&key, &entries.asked);
            entries.warn(entry, format_args!("unknown key, ignored; the nearest is {nearest}"));
            continue;
        }
        let Some((_, verdict)) = rules_for(&key).find(|(when, _)| when.holds(&entry)) else {
            continue;
        };
        if let Refuse(protection) = verdict {
            return Err(refusal(&entry, protection));
        }
        match verdicts.iter_mut().find(|(earlier, _)| *earlier == verdict) {
            Some((_, keys)) => keys.extend([", ", &key]),
            None => verdicts.push((verdict, key)),
        }
    }
    entries.notices.extend(verdicts.into_iter().map(|(verdict, keys)| match verdict {
        Warn(consequence) => Notice::new(Level::Warning, keys, consequence),
        _ => {
            Notice::new(Level::Info, keys, "ignored, as only the JVM or ZooKeeper has a use for it")
        }
    }));
    Ok(())
}

fn refusal(entry: &Entry, protection: &str) -> ConfigError {
    entry.error(format_args!("{protection} is not implemented; remove this setting to run without"))
}

fn nearest_key(key: &str, honoured: &[&'static str]) -> &'static str {
    let key = key.to_lowercase();
    let likeness = |known: &str| strsim::sorensen_dice(&key, &known.to_lowercase());
    let listed = RULES.iter().flat_map(|rule| rule.2.split(' '));
    let known = listed.chain(["server.N", "group.N", "weight.N"]).chain(honoured.iter().copied());
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

pub(super) const SECRET_REMEDY: &str = "run `(umask 077; head -c 32 /dev/urandom | base64 > \
    quorum.secret)`, copy that file to every server and set quorum.secretFile to its path";

fn check_peer_secret(config: &Config, entries: &mut Entries) -> Result<(), ConfigError> {
    if config.standalone || config.authenticates_peers() {
        return Ok(());
    }
    let mut peers = config.membership.members.values().flat_map(|member| &member.addresses);
    let exposure = match peers.find(|(address, _)| !address.is_loopback()) {
        Some((address, _)) => format!("{address} is not on loopback"),
        None if config.quorum_listen_on_all_ips => "quorumListenOnAllIPs is on".into(),
        None => return Ok(()),
    };
    Err(entries.error(format_args!(
        "quorum.secretFile: missing, and {exposure}, so anyone could pose as a server; {SECRET_REMEDY}"
    )))
}
