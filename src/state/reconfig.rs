//! Plans a change of membership, with ZooKeeper's checks in ZooKeeper's order.

use std::fmt::Display;
use std::sync::Arc;

use super::plan_step::StepPlanner;
use super::{Identities, State};
use crate::config::{Endpoint, Member, Membership, ServerId};
use crate::proto::{ErrorCode, Perms, Zxid, path};

/// What a leader knows of its ensemble at the moment when it plans a change.
#[derive(Debug, Clone)]
pub struct Outlook {
    pub current: Arc<Membership>,
    /// An earlier change is not committed yet.
    pub is_changing: bool,
    /// The servers that are up to date and could vote, the leader among them.
    pub synced: Vec<ServerId>,
    /// The servers in sight, and whether each runs with dynamic membership.
    pub present: Vec<(ServerId, bool)>,
}

/// A client's request, as it sent it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wish<'a> {
    pub joining: Option<&'a [u8]>,
    pub leaving: Option<&'a [u8]>,
    pub members: Option<&'a [u8]>,
    pub from_version: i64,
}

impl State {
    /// The membership in `/zookeeper/config`. What an import or a restore found there describes
    /// other servers, or is older than their files.
    pub fn membership(&self) -> Option<Membership> {
        if self.is_imported() || self.zxid.is_restored() {
            return None;
        }
        Membership::from_config_text(self.tree.find(path::CONFIG)?.data()?)
    }
}

/// The protocol has no room for a reason, so the operator finds it in the leader's log.
fn refuse(error: ErrorCode, reason: impl Display) -> ErrorCode {
    tracing::info!("refusing a reconfig with {error:?}: {reason}");
    error
}

fn bad(reason: impl Display) -> ErrorCode {
    refuse(ErrorCode::BadArguments, reason)
}

impl StepPlanner<'_> {
    /// Returns the new text of `/zookeeper/config`.
    pub fn reconfig(
        &mut self,
        identities: Identities<'_>,
        wish: Wish<'_>,
        zxid: Zxid,
    ) -> Result<String, ErrorCode> {
        let outlook = self.outlook.ok_or(ErrorCode::ReconfigDisabled)?;
        let (current, settings) = (&*outlook.current, &self.rules.reconfig);
        if current.is_unaddressed() {
            return Err(ErrorCode::Unimplemented);
        }
        if outlook.is_changing {
            return Err(ErrorCode::ReconfigInProgress);
        }
        if wish.from_version != -1 && wish.from_version as u64 != current.version {
            return Err(ErrorCode::BadVersion);
        }
        let text = match wish.members {
            Some(members) => String::from_utf8_lossy(members).replace(',', "\n"),
            None => amend(current, wish)?.config_text(),
        };
        let next = Membership { version: zxid.0, ..Membership::parse(&text).map_err(bad)? };
        if !settings.allows_several_addresses
            && next.members.values().any(|m| m.addresses.len() > 1)
        {
            return Err(bad("a server has several addresses; set multiAddress.enabled=true"));
        }
        if next.voters().count() < if settings.allows_one_voter { 1 } else { 2 } {
            return Err(bad("an ensemble needs two voters, or one with standaloneEnabled=false"));
        }
        if !next.is_quorum(|id| outlook.synced.contains(&id)) {
            let reason = "too few of the new voters are connected and up to date";
            return Err(refuse(ErrorCode::NewConfigNoQuorum, reason));
        }
        if let Some(id) = self.unready_server(outlook, &next) {
            let reason =
                format_args!("server {id} must first run this release with reconfigEnabled");
            return Err(refuse(ErrorCode::ReconfigDisabled, reason));
        }

        let key = self.state.tree.hasher().key(path::CONFIG);
        let mut node = self.overlay.node(self.state, key).ok_or(ErrorCode::NoNode)?;
        identities.require(Perms::WRITE, &node.acl)?;
        (node.version, node.mtime) = (-1, self.unix_ms);
        self.overlay.put_node(self.state, key, Some(node));
        Ok(next.config_text())
    }

    /// A server that would go on counting votes by its file. An absent member is trusted only once
    /// the node's mzxid has moved, which it first does when all are known to be ready.
    fn unready_server(&self, outlook: &Outlook, next: &Membership) -> Option<ServerId> {
        let node = self.state.tree.find(path::CONFIG)?;
        let were_all_ready = node.stat().mzxid != Zxid::ZERO;
        let (before, after) = (&outlook.current.members, &next.members);
        before.keys().chain(after.keys()).copied().find(|id| {
            match outlook.present.iter().find(|(present, _)| present == id) {
                Some((_, is_ready)) => !is_ready,
                None => !were_all_ready && before.contains_key(id) && after.contains_key(id),
            }
        })
    }
}

/// An incremental change: first those who leave, then those who join or change.
fn amend(current: &Membership, wish: Wish<'_>) -> Result<Membership, ErrorCode> {
    if !current.groups.is_empty() {
        return Err(bad("with groups, a change must list the whole new membership"));
    }
    let [leaving, joining] =
        [wish.leaving, wish.joining].map(|list| String::from_utf8_lossy(list.unwrap_or_default()));
    let mut next = current.clone();
    for id in split(&leaving, ',') {
        if let Ok(id) = number(id)?.try_into() {
            next.members.remove(&ServerId(id));
        }
    }
    for joiner in split(&joining, ',') {
        let malformed = || {
            let start: String = joiner.chars().take(200).collect();
            bad(format_args!("{start:?} is not server.ID=HOST:PORT:PORT[:ROLE];[HOST:]PORT"))
        };
        let [key, line] = split(joiner, '=').collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let id = number(key.rsplit('.').next().unwrap_or(key))?;
        let id = ServerId(id.try_into().map_err(|_| malformed())?);
        let member = Member::parse(line).filter(|it| it.client.is_some()).ok_or_else(malformed)?;
        next.members.remove(&id);
        if let Some((owner, _)) = next.members.iter().find(|(_, other)| clash(&member, other)) {
            return Err(bad(format_args!("servers {id} and {owner} would share an address")));
        }
        next.members.insert(id, member);
        if next.members.len() > Membership::MAX_MEMBERS {
            return Err(bad(format_args!("at most {} servers fit", Membership::MAX_MEMBERS)));
        }
    }
    Ok(next)
}

fn split(list: &str, separator: char) -> impl Iterator<Item = &str> {
    list.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

fn number(text: &str) -> Result<i64, ErrorCode> {
    text.parse().map_err(|_| refuse(ErrorCode::MarshallingError, "a server's id is not a number"))
}

/// Loopback and wildcard addresses mean something else on each host.
fn clash(one: &Member, other: &Member) -> bool {
    let ports = |member: &Member| {
        let peers = member.addresses.iter().flat_map(|(quorum, election)| {
            [quorum.clone(), Endpoint { port: *election, ..quorum.clone() }]
        });
        let all = peers.chain(member.client.clone());
        all.filter(|at| !at.is_loopback() && !at.is_wildcard()).collect::<Vec<_>>()
    };
    let taken = ports(other);
    ports(one).iter().any(|at| taken.contains(at))
}
