//! Who belongs to an ensemble, and which sets of them are a quorum.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// The number in `myid` and in a `server.N` line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(pub u32);

impl ServerId {
    /// Stands for no server in stored records, so no member may have it.
    pub const NONE: Self = Self(u32::MAX);
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A host and port. The host stays unresolved, because its address may change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// A name or an address literal, without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// The host, if it is an address literal.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Judged without a resolver: a loopback literal, or `localhost`.
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.ip().is_some_and(|ip| ip.to_canonical().is_loopback())
    }

    /// Whether the host stands for all interfaces.
    pub fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    /// As Java prints it, with all eight groups of an IPv6 address.
    fn java_text(&self) -> String {
        let Ok(ip) = self.host.parse::<Ipv6Addr>() else { return self.to_string() };
        format!("[{}]:{}", ip.segments().map(|group| format!("{group:x}")).join(":"), self.port)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Participant,
    Observer,
}

impl Role {
    pub(super) const WORDS: [(&str, Self); 2] =
        [("participant", Self::Participant), ("observer", Self::Observer)];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::WORDS[*self as usize].0)
    }
}

/// One `server.N` line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// Each address with its quorum port, which carries all traffic between servers, and its
    /// election port, which is only reported. Empty for a standalone server.
    pub addresses: Vec<(Endpoint, u16)>,
    pub role: Role,
    pub client: Option<Endpoint>,
}

/// The value of the member's line in `/zookeeper/config`.
impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (quorum, election)) in self.addresses.iter().enumerate() {
            let separator = if index == 0 { "" } else { "|" };
            write!(f, "{separator}{}:{election}", quorum.java_text())?;
        }
        write!(f, ":{}", self.role)?;
        self.client.iter().try_for_each(|client| write!(f, ";{}", client.java_text()))
    }
}

/// The voters of one `group.N` line, each with its weight.
pub type Group = BTreeMap<ServerId, u32>;

/// The servers of an ensemble. A standalone server is an ensemble of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Membership {
    pub members: BTreeMap<ServerId, Member>,
    /// Empty for plain majorities. Otherwise every voter is in exactly one group.
    pub groups: BTreeMap<u32, Group>,
    /// The zxid of the reconfiguration that made this membership, or 0.
    pub version: u64,
}

impl Membership {
    pub const MAX_MEMBERS: usize = 255;

    /// Participants that have no addresses: a standalone server, or a simulated ensemble.
    pub fn unaddressed(ids: impl IntoIterator<Item = ServerId>) -> Self {
        let member = Member { addresses: Vec::new(), role: Role::Participant, client: None };
        let members = ids.into_iter().map(|id| (id, member.clone())).collect();
        Self { members, groups: BTreeMap::new(), version: 0 }
    }

    pub fn is_unaddressed(&self) -> bool {
        self.members.values().all(|member| member.addresses.is_empty())
    }

    pub fn voters(&self) -> impl Iterator<Item = ServerId> + '_ {
        self.members.iter().filter(|(_, m)| m.role == Role::Participant).map(|(id, _)| *id)
    }

    pub fn observers(&self) -> impl Iterator<Item = ServerId> + '_ {
        self.members.iter().filter(|(_, m)| m.role == Role::Observer).map(|(id, _)| *id)
    }

    pub fn is_observer(&self, id: ServerId) -> bool {
        self.members.get(&id).is_some_and(|member| member.role == Role::Observer)
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.members.get(&id).is_some_and(|member| member.role == Role::Participant)
    }

    /// Whether the voters for which `agrees` holds are a quorum. Runs on every acknowledgement,
    /// so it does not allocate.
    pub fn is_quorum(&self, agrees: impl Fn(ServerId) -> bool) -> bool {
        if self.groups.is_empty() {
            return is_majority(self.voters().map(|id| (1, agrees(id))));
        }
        is_majority(self.groups.values().map(|group| {
            let has_weight = group.values().any(|weight| *weight > 0);
            (has_weight.into(), is_majority(group.iter().map(|(id, w)| (*w, agrees(*id)))))
        }))
    }

    /// As server `own` can use it: where another's line has a wildcard, which names no host, the
    /// host that `known` has for that server stands in.
    #[must_use]
    pub fn with_hosts_from(&self, known: &Self, own: ServerId) -> Self {
        let mut located = self.clone();
        for (id, member) in located.members.iter_mut().filter(|(id, _)| **id != own) {
            let mut addresses = known.members.get(id).into_iter().flat_map(|it| &it.addresses);
            if let Some((real, _)) = addresses.find(|(at, _)| !at.is_wildcard()) {
                for (at, _) in member.addresses.iter_mut().filter(|(at, _)| at.is_wildcard()) {
                    at.host.clone_from(&real.host);
                }
                member.addresses.dedup();
            }
        }
        located
    }

    /// The data of `/zookeeper/config`. Empty for a standalone server, which has no addresses.
    pub fn config_text(&self) -> String {
        if self.is_unaddressed() {
            return String::new();
        }
        let servers = self.members.iter().map(|(id, member)| format!("server.{id}={member}\n"));
        let groups = self.groups.iter().map(|(number, group)| {
            let ids: Vec<_> = group.keys().map(ServerId::to_string).collect();
            format!("group.{number}={}\n", ids.join(":"))
        });
        let weights: BTreeMap<_, _> = self.groups.values().flatten().collect();
        let weights = weights.iter().map(|(id, weight)| format!("weight.{id}={weight}\n"));
        servers
            .chain(groups)
            .chain(weights)
            .chain([format!("version={:x}", self.version)])
            .collect()
    }
}

/// Whether the votes in favour carry more than half of all the weight.
fn is_majority(votes: impl Iterator<Item = (u32, bool)>) -> bool {
    votes.map(|(weight, yes)| i64::from(weight) * if yes { 1 } else { -1 }).sum::<i64>() > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_never_replaces_another_servers_host() {
        let membership = |hosts: [&str; 4], port: u16| {
            let line = |(id, host)| format!("server.{id}={host}:{port}{id}:3{id}\n");
            Membership::parse(&(1..).zip(hosts).map(line).collect::<String>()).unwrap()
        };
        let published = membership(["0.0.0.0", "0.0.0.0", "moved", "0.0.0.0"], 20);
        let known = membership(["one", "two", "three", "0.0.0.0"], 10);
        let expected = membership(["one", "0.0.0.0", "moved", "0.0.0.0"], 20);
        assert_eq!(published.with_hosts_from(&known, ServerId(2)), expected);
    }
}
