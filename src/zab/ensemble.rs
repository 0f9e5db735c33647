//! What the rest of a server asks ZAB about the ensemble: who belongs, and whom to call.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Rank, Role, Zab};
use crate::config::{Endpoint, Membership, ServerId};
use crate::state::{Outlook, State};

impl Zab {
    /// Takes note of the state that the history starts from: at the start, and after an install.
    ///
    /// An imported state may end in proposals that never committed. So until something commits on
    /// top of it, a leader with another history replaces it.
    pub fn start_from(&mut self, state: &State) {
        let member = &mut self.member;
        member.history.imported =
            state.imported_log_end().map(|logged| Rank { last: state.zxid(), logged });
        member.roster.restart(state, member.history.batches());
    }

    /// The latest that is known to be committed, or else the file's.
    pub fn membership(&self) -> &Arc<Membership> {
        self.member.roster.current()
    }

    /// The membership to act on outside the log: one that a leader has confirmed, and whose commit
    /// the logs show, so that no power cut makes the one before needed again.
    pub fn settled_membership(&self) -> Option<&Arc<Membership>> {
        let committed = self.member.roster.view.committed.as_ref()?;
        let is_settled = self.member.history.witnessed().0 >= committed.version;
        (is_settled && self.synced_spell().is_some()).then_some(committed)
    }

    /// The servers to keep links with, each with its addresses, the most recent first.
    pub fn contacts(&self) -> BTreeMap<ServerId, Vec<Endpoint>> {
        let roster = &self.member.roster;
        let mut memberships = self.member.newest_memberships();
        memberships.extend(roster.in_force());
        memberships.sort_by_key(|membership| Reverse(membership.version));
        // A server whose own line says 0.0.0.0 publishes that when it leads.
        let located =
            memberships.iter().map(|it| it.with_hosts_from(&roster.file, self.member.id()));
        let mut memberships: Vec<_> = located.collect();
        // After a long sleep the file, which an operator can edit, may be the only way back.
        if matches!(self.role, Role::Looking(_)) {
            memberships.push((*roster.file).clone());
        }
        let mut contacts = BTreeMap::<_, Vec<_>>::new();
        for (&id, member) in memberships.iter().flat_map(|it| &it.members) {
            let endpoints = contacts.entry(id).or_default();
            for (endpoint, _) in &member.addresses {
                if !endpoints.contains(endpoint) {
                    endpoints.push(endpoint.clone());
                }
            }
        }
        contacts.remove(&self.member.id());
        contacts
    }

    /// On a leader: what a change of membership is judged by.
    pub fn outlook(&self) -> Outlook {
        let member = &self.member;
        let synced = self.progress().filter(|it| it.is_synced && member.is_sound(it.id));
        let present = member.statuses().map(|(id, _)| (id, member.is_dynamic(id)));
        Outlook {
            current: self.membership().clone(),
            is_changing: !member.roster.view.pending.is_empty(),
            synced: synced.map(|it| it.id).chain([member.id()]).collect(),
            present: present.chain([(member.id(), true)]).collect(),
        }
    }
}
