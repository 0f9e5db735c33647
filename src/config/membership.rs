//! Who belongs to an ensemble, and which sets of them are a quorum.

use std::collections::BTreeMap;
use std::fmt;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Participant,
    Observer,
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

/// The servers of an ensemble. A standalone server is an ensemble of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Membership {
    pub members: BTreeMap<ServerId, Member>,
}

impl Membership {
    /// Participants that have no addresses: a standalone server, or a simulated ensemble.
    pub fn unaddressed(ids: impl IntoIterator<Item = ServerId>) -> Self {
        let member = Member { addresses: Vec::new(), role: Role::Participant, client: None };
        Self { members: ids.into_iter().map(|id| (id, member.clone())).collect() }
    }

    pub fn voters(&self) -> impl Iterator<Item = ServerId> + '_ {
        self.members.iter().filter(|(_, m)| m.role == Role::Participant).map(|(id, _)| *id)
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.members.get(&id).is_some_and(|member| member.role == Role::Participant)
    }

    /// Whether the voters for which `agrees` holds are a quorum. Runs on every acknowledgement,
    /// so it does not allocate.
    pub fn is_quorum(&self, agrees: impl Fn(ServerId) -> bool) -> bool {
        2 * self.voters().filter(|id| agrees(*id)).count() > self.voters().count()
    }
}
