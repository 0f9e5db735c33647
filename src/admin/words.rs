//! The four-letter words, in the layouts that tools written for ZooKeeper parse.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write};
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

use super::monitor::measurements;
use super::{FIGURES_WORD, Mode, Reporter, Server, Status, VERSION};
use crate::config::Membership;
use crate::frontend::{ConnectionReport, Kinds, WatchReport};
use crate::proto::{OpCode, Reader};

const WORDS: [&str; 18] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst",
    "srvr", "stat", "stmk", "wchc", "wchp", "wchs",
];
const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

impl Reporter {
    /// Empty if there is no such word.
    pub fn word(&self, server: &impl Server, word: [u8; 4], argument: &[u8]) -> String {
        if word == FIGURES_WORD.as_bytes() {
            let figures = server.status().map(|status| self.figures(&status));
            return serde_json::to_string(&figures).expect("the keys are strings") + "\n";
        }
        let mut text = String::new();
        if let Some(word) = WORDS.into_iter().find(|known| known.as_bytes() == word) {
            self.write(server, word, argument, &mut text).expect("a String takes any write");
        }
        text
    }

    fn write(
        &self,
        server: &impl Server,
        word: &str,
        argument: &[u8],
        out: &mut String,
    ) -> fmt::Result {
        if !self.allows(word) {
            return writeln!(out, "{word} is not executed because it is not in the whitelist.");
        }
        if word == "stmk"
            && let Ok(mask) = Reader::new(argument).read()
        {
            self.trace_mask.store(mask, Relaxed);
        }
        match word {
            "ruok" => return write!(out, "imok"),
            "envi" => return self.write_environment(out),
            "gtmk" | "stmk" => return write!(out, "{}", self.trace_mask.load(Relaxed)),
            _ => {}
        }
        let Some(status) = server.status().filter(Status::is_serving) else {
            return out.write_str(if word == "isro" { "null" } else { NOT_SERVING });
        };
        match word {
            "isro" => out.write_str(if status.is_read_only() { "ro" } else { "rw" }),
            "srvr" => write_summary(&status, None, out),
            "stat" => write_summary(&status, Some(&server.connections()), out),
            "cons" => write_connections(&server.connections(), true, out),
            "conf" => self.write_configuration(server, &status.membership, out),
            "mntr" => measurements(&status, server.resources(), &status.membership)
                .iter()
                .try_for_each(|(key, value)| writeln!(out, "zk_{key}\t{}", plain(value))),
            "dirs" => {
                let sizes = server.resources();
                writeln!(
                    out,
                    "datadir_size: {}\nlogdir_size: {}",
                    sizes.state_bytes, sizes.log_bytes
                )
            }
            "hash" => writeln!(out, "{:x}: {}", status.zxid.0, status.digest as i64),
            "dump" => write_dump(server, out),
            "srst" => {
                server.reset_traffic();
                writeln!(out, "Server stats reset.")
            }
            "crst" => {
                server.reset_connection_traffic();
                writeln!(out, "Connection stats reset.")
            }
            _ => write_watches(server, word, out),
        }
    }

    fn write_environment(&self, out: &mut String) -> fmt::Result {
        writeln!(out, "Environment:")?;
        self.environment()
            .iter()
            .try_for_each(|(key, value)| writeln!(out, "{key}={}", Text(value)))
    }

    pub(super) fn write_configuration(
        &self,
        server: &impl Server,
        membership: &Membership,
        out: &mut String,
    ) -> fmt::Result {
        for (key, value) in self.configuration(server.resources(), membership) {
            writeln!(out, "{key}={}", plain(&value))?;
        }
        if self.config.standalone {
            return Ok(());
        }
        write!(out, "membership: \n{}", membership.config_text())
    }
}

/// A string without its quotes, or a number.
fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| Text(text).to_string())
}

/// Shows bytes from outside on one line, with nothing in them that a terminal would act on.
struct Text<T>(T);

impl<T: AsRef<[u8]>> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(self.0.as_ref()).chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

fn write_summary(
    status: &Status,
    connections: Option<&[ConnectionReport]>,
    out: &mut String,
) -> fmt::Result {
    writeln!(out, "Zookeeper version: {VERSION}")?;
    if status.is_read_only() {
        writeln!(out, "READ-ONLY mode; serving only read-only clients")?;
    }
    if let Some(connections) = connections {
        writeln!(out, "Clients:")?;
        write_connections(connections, false, out)?;
    }
    let ((least, mean, greatest), clients) = (status.latency(), &status.clients);
    writeln!(out, "Latency min/avg/max: {least}/{mean:.4}/{greatest}")?;
    writeln!(out, "Received: {}\nSent: {}", clients.traffic.received, clients.traffic.sent)?;
    writeln!(out, "Connections: {}\nOutstanding: {}", clients.connections, clients.outstanding)?;
    writeln!(
        out,
        "Zxid: {}\nMode: {}\nNode count: {}",
        status.zxid, status.mode, status.node_count
    )?;
    if status.mode == Mode::Leader {
        let [last, least, greatest] = status.proposal_sizes();
        writeln!(out, "Proposal sizes last/min/max: {last}/{least}/{greatest}")?;
    }
    Ok(())
}

fn write_connections(
    connections: &[ConnectionReport],
    full: bool,
    out: &mut String,
) -> fmt::Result {
    for connection in connections {
        let ConnectionReport { address, outstanding, traffic, latest, .. } = connection;
        match address.ip().to_canonical() {
            IpAddr::V4(ip) => write!(out, " /{ip}")?,
            IpAddr::V6(ip) => {
                write!(out, " /[{}]", ip.segments().map(|s| format!("{s:x}")).join(":"))?
            }
        }
        write!(out, ":{}[{}]", address.port(), u8::from(connection.is_receiving))?;
        write!(out, "(queued={outstanding},recved={},sent={}", traffic.received, traffic.sent)?;
        if let Some((session, timeout)) = connection.session.filter(|_| full) {
            let (operation, established) =
                (abbreviation(latest.opcode), connection.established_unix_ms);
            write!(
                out,
                ",sid={session},lop={operation},est={established},to={}",
                timeout.as_millis()
            )?;
            write!(out, ",lcxid={:#x},lzxid={}", latest.xid, latest.zxid)?;
            write!(out, ",lresp={},llat={}", latest.replied_unix_ms, latest.latency.as_millis())?;
            let least = traffic.min_latency.unwrap_or_default().as_millis();
            let mean = traffic.total_latency.as_millis() / u128::from(traffic.answered.max(1));
            write!(
                out,
                ",minlat={least},avglat={mean},maxlat={}",
                traffic.max_latency.as_millis()
            )?;
        }
        writeln!(out, ")")?;
    }
    writeln!(out)
}

pub(super) fn abbreviation(opcode: Option<OpCode>) -> &'static str {
    use OpCode::*;
    match opcode {
        Some(Create | Create2 | CreateContainer | CreateTtl) => "CREA",
        Some(Delete | DeleteContainer) => "DELE",
        Some(Exists) => "EXIS",
        Some(GetData) => "GETD",
        Some(SetData) => "SETD",
        Some(GetAcl) => "GETA",
        Some(SetAcl) => "SETA",
        Some(GetChildren | GetChildren2) => "GETC",
        Some(GetAllChildrenNumber) => "GETACN",
        Some(GetEphemerals) => "GETE",
        Some(Sync) => "SYNC",
        Some(Ping) => "PING",
        Some(Multi) => "MULT",
        Some(MultiRead) => "MLTR",
        Some(Reconfig) => "RECO",
        Some(CheckWatches) => "CHKW",
        Some(RemoveWatches) => "REMW",
        Some(SetWatches) => "SETW",
        Some(SetWatches2) => "STW2",
        Some(AddWatch) => "ADDW",
        Some(WhoAmI) => "HOMI",
        Some(CreateSession) => "SESS",
        Some(CloseSession) => "CLOS",
        Some(Auth | Sasl | Check) | None => "NA",
    }
}

/// As in ZooKeeper, reports leave out watches on children.
pub(super) fn data_watches(server: &impl Server) -> Vec<WatchReport> {
    let mut watches = server.watches();
    watches.retain(|watch| watch.kinds != Kinds::CHILDREN);
    watches
}

/// The distinct sessions, and the distinct paths.
pub(super) fn count_watched(watches: &[WatchReport]) -> (usize, usize) {
    let sessions: BTreeSet<_> = watches.iter().map(|watch| watch.session).collect();
    let paths: BTreeSet<_> = watches.iter().map(|watch| &watch.path).collect();
    (sessions.len(), paths.len())
}

fn write_watches(server: &impl Server, word: &str, out: &mut String) -> fmt::Result {
    let watches = data_watches(server);
    if word == "wchs" {
        let (sessions, paths) = count_watched(&watches);
        writeln!(out, "{sessions} connections watching {paths} paths")?;
        return writeln!(out, "Total watches:{}", watches.len());
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for watch in watches {
        let (session, path) = (watch.session.to_string(), Text(watch.path).to_string());
        let (heading, entry) = if word == "wchc" { (session, path) } else { (path, session) };
        groups.entry(heading).or_default().push(entry);
    }
    for (heading, entries) in groups {
        writeln!(out, "{heading}")?;
        entries.iter().try_for_each(|entry| writeln!(out, "\t{entry}"))?;
    }
    writeln!(out)
}

fn write_dump(server: &impl Server, out: &mut String) -> fmt::Result {
    let mut sessions = server.sessions();
    sessions.sort_by_key(|session| session.id);
    writeln!(out, "SessionTracker dump:\nGlobal Sessions({}):", sessions.len())?;
    for session in &sessions {
        writeln!(out, "{}\t{}ms", session.id, session.timeout.as_millis())?;
    }
    sessions.retain(|session| !session.ephemerals.is_empty());
    writeln!(out, "ephemeral nodes dump:\nSessions with Ephemerals ({}):", sessions.len())?;
    for session in &sessions {
        writeln!(out, "{}:", session.id)?;
        session.ephemerals.iter().try_for_each(|path| writeln!(out, "\t{}", Text(path)))?;
    }
    writeln!(out, "Connections dump:")?;
    for connection in server.connections() {
        let session = connection.session.map(|(id, _)| id).unwrap_or_default();
        writeln!(out, "\tip: /{} sessionId: {session}", connection.address)?;
    }
    Ok(())
}
