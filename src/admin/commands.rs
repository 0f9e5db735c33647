//! The HTTP commands: their names, who may use them, and the JSON of those that only report.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::monitor::measurements;
use super::words::{abbreviation, count_watched, data_watches};
use super::{Mode, Reporter, Resources, Server, Status, VERSION};
use crate::config::{Endpoint, Member, Membership};
use crate::frontend::ConnectionReport;
use Access::{Listed, Open, Operator};

const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests";

/// A JSON object, or what its `error` field says.
pub type Fields = Result<Value, String>;

#[derive(Debug)]
pub struct Command {
    pub name: &'static str,
    aliases: &'static [&'static str],
    access: Access,
}

#[derive(Debug)]
enum Access {
    Open,
    /// Costly or telling: open only if this four-letter word is allowed too.
    Listed(&'static str),
    Operator,
}

const fn command(name: &'static str, aliases: &'static [&'static str], access: Access) -> Command {
    Command { name, aliases, access }
}

pub const COMMANDS: &[Command] = &[
    command("activity", &[], Operator),
    command("configuration", &["conf", "config"], Open),
    command("connection_stat_reset", &["crst"], Operator),
    command("connections", &["cons"], Open),
    command("dirs", &[], Open),
    command("dump", &[], Operator),
    command("environment", &["env", "envi"], Open),
    command("figures", &["zabr"], Open),
    command("get_trace_mask", &["gtmk"], Open),
    command("hash", &[], Listed("hash")),
    command("initial_configuration", &["icfg"], Open),
    command("is_read_only", &["isro"], Open),
    command("last_snapshot", &["lsnp"], Open),
    command("leader", &["lead"], Open),
    command("monitor", &["mntr"], Open),
    command("observer_connection_stat_reset", &["orst"], Operator),
    command("observers", &["obsr"], Open),
    command("restore", &["rest"], Open),
    command("ruok", &[], Open),
    command("server_stats", &["srvr"], Open),
    command("set_trace_mask", &["stmk"], Operator),
    command("snapshot", &["snap"], Operator),
    command("stat_reset", &["srst"], Operator),
    command("stats", &["stat"], Open),
    command("system_properties", &["sysp"], Open),
    command("transfer_leader", &[], Operator),
    command("voting_view", &[], Open),
    command("watch_summary", &["wchs"], Listed("wchs")),
    command("watches", &["wchc"], Operator),
    command("watches_by_path", &["wchp"], Operator),
    command("zabstate", &[], Open),
];

impl Command {
    pub fn find(name: &str) -> Option<&'static Self> {
        COMMANDS.iter().find(|command| command.name == name || command.aliases.contains(&name))
    }
}

impl Reporter {
    pub fn needs_operator(&self, command: &Command) -> bool {
        match command.access {
            Open => false,
            Listed(word) => !self.allows(word),
            Operator => true,
        }
    }

    /// Answers any command but those that take time: `activity`, `snapshot` and `transfer_leader`.
    pub fn command(&self, server: &impl Server, name: &str, trace_mask: Option<&str>) -> Fields {
        let status = server.status().ok_or(NOT_SERVING)?;
        let membership = &*status.membership;
        Ok(match name {
            "environment" | "system_properties" => object(self.environment()),
            "figures" => json!(self.figures(&status)),
            "get_trace_mask" => json!({ "tracemask": self.trace_mask.load(Relaxed) }),
            "monitor" => object(measurements(&status, server.resources(), membership)),
            "set_trace_mask" => {
                let mask = trace_mask.and_then(|mask| mask.parse().ok());
                let mask = mask.ok_or("add ?traceMask= and a whole number")?;
                self.trace_mask.store(mask, Relaxed);
                json!({ "tracemask": mask })
            }
            "zabstate" => self.zab_state(&status),
            _ if status.is_serving() => self.while_serving(server, name, &status)?,
            _ => return Err(NOT_SERVING.into()),
        })
    }

    fn while_serving(&self, server: &impl Server, name: &str, status: &Status) -> Fields {
        let membership = &*status.membership;
        let connections = |full| {
            let listed = server.connections();
            [false, true].map(|is_secure| {
                let alike = listed.iter().filter(|report| report.is_secure == is_secure);
                alike.map(|report| connection(report, full)).collect::<Value>()
            })
        };
        Ok(match name {
            "configuration" => self.settings(server.resources(), membership),
            "connection_stat_reset" => {
                server.reset_connection_traffic();
                json!({})
            }
            "connections" => {
                let [plain, secure] = connections(true);
                json!({ "connections": plain, "secure_connections": secure })
            }
            "dirs" => {
                let sizes = server.resources();
                json!({ "datadir_size": sizes.state_bytes, "logdir_size": sizes.log_bytes })
            }
            "dump" => dump(server),
            "hash" => digests(status),
            "initial_configuration" => {
                let mut text = String::new();
                self.write_configuration(server, &self.config.membership, &mut text)
                    .expect("a String takes any write");
                json!({ "initial_configuration": text })
            }
            "is_read_only" => json!({ "read_only": status.is_read_only() }),
            "last_snapshot" => {
                let last = server.resources().last_snapshot;
                let (zxid, written) = last.map_or((u64::MAX, -1), |(zxid, at)| (zxid.0, at));
                json!({ "zxid": format!("{zxid:x}"), "timestamp": written })
            }
            "leader" => {
                let leader = status.leader.filter(|_| !self.config.standalone);
                let leader = leader.ok_or("server is not initialized")?;
                let addresses = membership.members.get(&leader).map(|leader| &leader.addresses);
                let hosts: Vec<_> = addresses.into_iter().flatten().map(|a| &*a.0.host).collect();
                let is_leader = status.mode == Mode::Leader;
                json!({ "is_leader": is_leader, "leader_id": leader.0, "leader_ip": hosts.join("|") })
            }
            "observers" => {
                let learners = status.learners.iter();
                let observers: Vec<_> = learners
                    .filter(|learner| learner.is_synced && !membership.is_voter(learner.id))
                    .map(|l| json!({ "sid": l.id.0, "last_zxid": l.acknowledged.0 }))
                    .collect();
                json!({ "synced_observers": observers.len(), "observers": observers })
            }
            // Observers have no counts of their own to reset.
            "ruok" | "observer_connection_stat_reset" => json!({}),
            "server_stats" => server_stats(status, server.resources()),
            "stat_reset" => {
                server.reset_traffic();
                json!({})
            }
            "stats" => {
                let mut fields = server_stats(status, server.resources());
                [fields["connections"], fields["secure_connections"]] = connections(false);
                fields
            }
            "voting_view" => {
                let voters = membership.voters().filter(|_| !self.config.standalone);
                let views = voters.map(|id| (id, voter(&membership.members[&id])));
                json!({ "current_config": object(views) })
            }
            "watch_summary" => {
                let watches = data_watches(server);
                let ((sessions, paths), total) = (count_watched(&watches), watches.len());
                json!({ "num_connections": sessions, "num_paths": paths, "num_total_watches": total })
            }
            "watches" => {
                let watches = data_watches(server).into_iter();
                let pairs = watches.map(|w| (w.session.0 as i64, json!(text(&w.path))));
                json!({ "session_id_to_watched_paths": grouped(pairs) })
            }
            "watches_by_path" => {
                let watches = data_watches(server).into_iter();
                let pairs = watches.map(|w| (text(&w.path), json!(w.session.0 as i64)));
                json!({ "path_to_session_ids": grouped(pairs) })
            }
            _ => return Err(format!("Unknown command: {name}")),
        })
    }

    /// The keys of `conf`, in snake case.
    fn settings(&self, resources: Resources, membership: &Membership) -> Value {
        let snake = |c: char| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase());
        let keys = self.configuration(resources, membership).into_iter();
        object(keys.map(|(key, value)| (key.chars().flat_map(snake).collect::<String>(), value)))
    }

    fn zab_state(&self, status: &Status) -> Value {
        let config = &self.config;
        if config.standalone {
            return json!({ "voting": false, "zabstate": "" });
        }
        let own = status.membership.members.get(&config.id);
        let own = own.unwrap_or(&config.membership.members[&config.id]);
        let [quorum, election] = peer_addresses(own);
        json!({
            "myid": config.id.0,
            "is_leader": status.mode == Mode::Leader,
            "quorum_address": quorum,
            "election_address": election,
            "client_address": config.client_address_in(&status.membership).as_ref().map(Endpoint::to_string),
            "voting": status.membership.is_voter(config.id),
            "last_zxid": status.zxid.to_string(),
            "zab_epoch": status.zxid.epoch(),
            "zab_counter": status.zxid.counter(),
            "zabstate": if status.is_serving() { "broadcast" } else { "election" },
        })
    }
}

fn server_stats(status: &Status, sizes: Resources) -> Value {
    let buffers = |sizes: [i64; 3]| {
        object(["last_buffer_size", "min_buffer_size", "max_buffer_size"].into_iter().zip(sizes))
    };
    // The sizes of replies are not tracked, and −1 stands for none seen.
    let responses = buffers([-1; 3]);
    let ((least, mean, greatest), clients) = (status.latency(), &status.clients);
    let mut fields = json!({
        "version": VERSION,
        "read_only": status.is_read_only(),
        "node_count": status.node_count,
        "client_response": responses,
        "server_stats": {
            "server_state": status.mode,
            "last_processed_zxid": status.zxid.0,
            "packets_sent": clients.traffic.sent,
            "packets_received": clients.traffic.received,
            "outstanding_requests": clients.outstanding,
            "min_latency": least,
            "avg_latency": mean,
            "max_latency": greatest,
            "num_alive_client_connections": clients.connections,
            "data_dir_size": sizes.state_bytes,
            "log_dir_size": sizes.log_bytes,
            "uptime": status.uptime.as_millis(),
            "provider_null": false,
            "client_response_stats": responses,
        },
    });
    if status.mode == Mode::Leader {
        fields["proposal_stats"] = buffers(status.proposal_sizes());
    }
    fields
}

fn connection(report: &ConnectionReport, full: bool) -> Value {
    let ConnectionReport { traffic, latest, .. } = report;
    let mut fields = object([
        ("remote_socket_address", json!(report.address)),
        ("interest_ops", json!(u8::from(report.is_receiving))),
        ("outstanding_requests", json!(report.outstanding)),
        ("packets_received", json!(traffic.received)),
        ("packets_sent", json!(traffic.sent)),
    ]);
    if full {
        let (session, timeout) = report.session.unwrap_or_default();
        let mean = traffic.total_latency.as_millis() / u128::from(traffic.answered.max(1));
        fields["session_id"] = json!(session.0 as i64);
        fields["session_timeout"] = json!(timeout.as_millis());
        fields["established"] = json!(report.established_unix_ms);
        fields["last_operation"] = json!(abbreviation(latest.opcode));
        fields["last_cxid"] = json!(latest.xid);
        fields["last_zxid"] = json!(latest.zxid.0 as i64);
        fields["last_response_time"] = json!(latest.replied_unix_ms);
        fields["last_latency"] = json!(latest.latency.as_millis());
        fields["min_latency"] = json!(traffic.min_latency.unwrap_or_default().as_millis());
        fields["avg_latency"] = json!(mean);
        fields["max_latency"] = json!(traffic.max_latency.as_millis());
    }
    fields
}

/// Only the server that a session is connected to knows when it will expire, so sessions are
/// grouped by their timeouts instead.
fn dump(server: &impl Server) -> Value {
    let sessions = server.sessions();
    let timeouts = sessions.iter().map(|s| (s.timeout.as_millis(), json!(s.id.0 as i64)));
    let ephemerals = sessions
        .iter()
        .flat_map(|s| s.ephemerals.iter().map(|path| (s.id.0 as i64, json!(text(path)))));
    json!({
        "expiry_time_to_session_ids": grouped(timeouts),
        "session_id_to_ephemeral_paths": grouped(ephemerals),
    })
}

fn digests(status: &Status) -> Value {
    let earlier = status.replica.landmarks.iter().rev().filter(|known| known.zxid < status.zxid);
    let all = earlier.map(|known| (known.zxid, known.digest)).chain([(status.zxid, status.digest)]);
    let entries = all.map(|(zxid, digest)| json!({ "zxid": zxid.0, "digest": digest as i64 }));
    json!({ "digests": entries.collect::<Value>() })
}

fn voter(member: &Member) -> Value {
    let [quorum, election] = peer_addresses(member);
    json!({
        "server_addresses": quorum,
        "election_addresses": election,
        "client_address": member.client.as_ref().map(Endpoint::to_string).unwrap_or_default(),
        "learner_type": member.role.to_string(),
    })
}

/// With the quorum ports, and with the election ports.
fn peer_addresses(member: &Member) -> [Vec<String>; 2] {
    let both = member.addresses.iter().map(|(quorum, port)| {
        (quorum.to_string(), Endpoint { host: quorum.host.clone(), port: *port }.to_string())
    });
    <(Vec<_>, Vec<_>)>::from_iter(both).into()
}

fn text(path: &[u8]) -> String {
    String::from_utf8_lossy(path).into()
}

fn object(pairs: impl IntoIterator<Item = (impl ToString, impl Into<Value>)>) -> Value {
    Value::Object(pairs.into_iter().map(|(key, value)| (key.to_string(), value.into())).collect())
}

fn grouped<K: Ord + ToString>(pairs: impl Iterator<Item = (K, Value)>) -> Value {
    let mut groups = BTreeMap::<K, Vec<Value>>::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    object(groups)
}
