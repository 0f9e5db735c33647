//! Asks the servers that the user named, and then the other members that those tell of.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use zabra::admin::{Figures, MemberFigures, Mode};

use super::table::printable;
use super::words::{self, Answer, LATE, Summary};
use crate::connection::{Connection, Tls, seconds};

const DEFAULT_PORT: u16 = 2181;
const MAX_SERVERS: usize = 255;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Patience {
    /// How long a server has to answer
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    pub timeout: Duration,
}

pub struct Member {
    pub id: Option<u32>,
    /// Its client port, if that is known.
    pub address: Option<String>,
    /// Whether it is in `--server`. The others are asked without TLS, whatever the options.
    pub is_named: bool,
    pub answer: Answer,
    /// What the leader, or else another member, knows of it.
    pub hearsay: Option<MemberFigures>,
}

impl Member {
    pub fn figures(&self) -> Option<&Figures> {
        if let Answer::Zabra(figures, _) = &self.answer { Some(figures) } else { None }
    }

    pub fn summary(&self) -> Option<&Summary> {
        if let Answer::Summary(summary) = &self.answer { Some(summary) } else { None }
    }

    /// Why it gave no answer.
    pub fn silence(&self) -> Option<&str> {
        if let Answer::None(cause) = &self.answer { Some(cause) } else { None }
    }

    /// `None` if neither this program nor another member hears from it.
    pub fn mode(&self) -> Option<Mode> {
        match &self.answer {
            Answer::Zabra(figures, _) => Some(figures.mode),
            Answer::Summary(summary) => Some(summary.mode),
            Answer::None(_) => self.hearsay.as_ref()?.mode,
        }
    }

    pub fn role(&self) -> String {
        self.mode().map_or("down".into(), |mode| mode.to_string())
    }

    pub fn leads(&self) -> bool {
        matches!(self.mode(), Some(Mode::Leader | Mode::Standalone))
    }

    /// Whichever of the two kinds of answer it gave.
    pub fn number(
        &self,
        of_figures: fn(&Figures) -> u64,
        of_summary: fn(&Summary) -> Option<u64>,
    ) -> Option<u64> {
        self.figures().map(of_figures).or_else(|| of_summary(self.summary()?))
    }

    /// For a sentence.
    pub fn name(&self) -> String {
        match (self.id, self.address.as_deref().map(printable)) {
            (Some(id), Some(address)) => format!("server {id} ({address})"),
            (Some(id), None) => format!("server {id}"),
            (None, address) => address.unwrap_or_default(),
        }
    }
}

/// In the order of their ids. Fails if no server answers.
pub fn survey(connection: &Connection, timeout: Duration) -> Result<Vec<Member>> {
    let timeout = timeout.max(Duration::from_millis(1));
    let addresses = addresses(&connection.server)?;
    let mut members: Vec<Member> = Vec::new();
    for (address, answer) in
        addresses.iter().zip(ask_all(&addresses, connection.tls.load()?, timeout))
    {
        let address = Some(address.clone());
        let mut member = Member { id: None, address, is_named: true, answer, hearsay: None };
        member.id = member.figures().map(|figures| figures.id);
        let instance = |member: &Member| member.figures().map(|figures| figures.instance.clone());
        if member.id.is_none() || members.iter().all(|other| instance(other) != instance(&member)) {
            members.push(member);
        }
    }
    if members.iter().all(|member| member.silence().is_some()) {
        let cause = |m: &Member| format!("{}: {}", m.name(), m.silence().unwrap_or_default());
        let causes = members.iter().map(cause).collect::<Vec<_>>().join(", ");
        bail!("no server answers ({causes}); check --server, and that the servers are running");
    }
    add_unnamed(&mut members, timeout);
    let mut known = hearsay(&members);
    for member in &mut members {
        member.hearsay = member.id.and_then(|id| known.remove(&id));
    }
    members.sort_by_key(|member| member.id.unwrap_or(u32::MAX));
    Ok(members)
}

/// The one that leads.
pub fn leader(members: &[Member]) -> Result<&Member> {
    match members.iter().filter(|member| member.leads()).min_by_key(|m| m.silence().is_some()) {
        Some(leader) => Ok(leader),
        None => bail!("no leader was found; run `zabractl status`, or name it in --server"),
    }
}

/// Where accounts differ, the leader's counts.
fn hearsay(members: &[Member]) -> BTreeMap<u32, MemberFigures> {
    let mut tellers: Vec<_> = members.iter().filter_map(Member::figures).collect();
    tellers.sort_by_key(|figures| figures.mode == Mode::Leader);
    let mut known = BTreeMap::<u32, MemberFigures>::new();
    for told in tellers.iter().flat_map(|figures| figures.members.iter().take(MAX_SERVERS)) {
        if told.mode.is_some() || !known.contains_key(&told.id) {
            known.insert(told.id, told.clone());
        }
    }
    known
}

fn add_unnamed(members: &mut Vec<Member>, timeout: Duration) {
    // A loopback address in the settings of a server elsewhere means that host, not this one.
    let is_local = |m: &Member| matches!(m.answer, Answer::Zabra(_, r) if r.is_on_this_host());
    let are_local = members.iter().any(is_local);
    let is_reachable = |address: &String| {
        let is_loopback = address.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback());
        are_local || !(is_loopback || address.starts_with("localhost:"))
    };
    let (mut ids, mut addresses) = (Vec::new(), Vec::new());
    for (id, MemberFigures { client_address: address, .. }) in hearsay(members) {
        if members.iter().any(|member| member.id == Some(id)) {
            continue;
        }
        if let Some(named) = members.iter_mut().find(|m| m.id.is_none() && m.address == address) {
            named.id = Some(id);
        } else if let Some(address) = address.filter(is_reachable) {
            ids.push(id);
            addresses.push(address);
        } else {
            let answer = Answer::None("its client port is not known; add it to --server".into());
            members.push(Member::unnamed(id, None, answer));
        }
    }
    // Server lines give the plain ports.
    let answers = ask_all(&addresses, None, timeout);
    for ((id, address), answer) in ids.into_iter().zip(addresses).zip(answers) {
        let answer = match answer {
            Answer::Zabra(figures, _) if figures.id != id => {
                Answer::None(format!("server {} answers there", figures.id))
            }
            answer => answer,
        };
        members.push(Member::unnamed(id, Some(address), answer));
    }
}

impl Member {
    fn unnamed(id: u32, address: Option<String>, answer: Answer) -> Self {
        Self { id: Some(id), address, is_named: false, answer, hearsay: None }
    }
}

/// Each on a thread that is left behind if it is late, since a resolver takes no timeout.
fn ask_all(addresses: &[String], tls: Option<Tls>, timeout: Duration) -> Vec<Answer> {
    let deadline = Instant::now() + timeout;
    let ask = |address: &String| {
        let ((sender, answer), address) = (mpsc::channel(), address.clone());
        let tls = tls.clone();
        thread::spawn(move || sender.send(words::ask(&address, tls.as_ref(), timeout)).ok());
        answer
    };
    let take = |answer: mpsc::Receiver<_>| {
        let rest = deadline.saturating_duration_since(Instant::now());
        answer.recv_timeout(rest).unwrap_or_else(|_| Answer::None(LATE.into()))
    };
    addresses.iter().map(ask).collect::<Vec<_>>().into_iter().map(take).collect()
}

/// A connect string's hosts, each with a port.
fn addresses(servers: &str) -> Result<Vec<String>> {
    let hosts = servers.split('/').next().unwrap_or_default().split(',').map(str::trim);
    let with_port = |host: &str| match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        Some((name, port)) => {
            (!name.is_empty() && port.parse::<u16>().is_ok()).then(|| host.into())
        }
        None => (!host.is_empty()).then(|| format!("{host}:{DEFAULT_PORT}")),
    };
    let Some(addresses) = hosts.map(with_port).collect::<Option<Vec<_>>>() else {
        bail!("--server {servers:?} is malformed; write it as HOST:PORT,HOST:PORT");
    };
    ensure!(addresses.len() <= MAX_SERVERS, "--server names over {MAX_SERVERS} servers");
    Ok(addresses)
}
