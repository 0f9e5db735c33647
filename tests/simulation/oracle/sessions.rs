//! Sessions: matching each transaction to the call that caused it, and judging each expiry.

use std::collections::{BTreeMap, VecDeque};

use zabra::proto::{ErrorCode, List, SessionId, Zxid};
use zabra::state::{self, Stamp, Txn, TxnBody, TxnHeader};

use super::Oracle;
use super::model::Versions;
use crate::client::{Call, Path, Reply};
use crate::world::Seen;
use crate::world::agenda::Time;

pub(super) struct Session {
    pub versions: Versions<state::Session>,
    /// The writes of its present connection that are not in the history yet, oldest first.
    sent: VecDeque<(i32, Call)>,
    /// What the model answers to those that are.
    replies: BTreeMap<i32, Reply>,
    /// Until then its client has reason to think that it is alive.
    trusted_until: Time,
}

impl Session {
    fn current(&self) -> Option<state::Session> {
        self.versions.at(Zxid::NONE).copied()
    }
}

fn path_of(bytes: &[u8]) -> Path {
    str::from_utf8(bytes).expect("paths are text").into()
}

impl Oracle {
    fn session(&mut self, id: SessionId) -> &mut Session {
        self.sessions.get_mut(&id).unwrap_or_else(|| panic!("session: {id} was never opened"))
    }

    pub fn is_live(&self, id: SessionId) -> bool {
        self.sessions.get(&id).and_then(Session::current).is_some_and(|session| !session.closing)
    }

    pub fn live_sessions(&self) -> impl Iterator<Item = SessionId> {
        self.sessions.values().filter_map(Session::current).map(|session| session.id)
    }

    /// From now on, nothing that was sent on an earlier connection may take effect.
    pub fn on_connected(&mut self, id: SessionId) {
        self.session(id).sent.clear();
    }

    pub fn on_sent(&mut self, id: SessionId, xid: i32, call: &Call) {
        self.session(id).sent.push_back((xid, call.clone()));
    }

    pub fn take_reply(&mut self, id: SessionId, xid: i32) -> Option<Reply> {
        self.session(id).replies.remove(&xid)
    }

    /// The client has heard from a server, and will act on that until `until`.
    pub fn trust(&mut self, id: SessionId, now: Time, until: Time, holds_lock: bool) {
        self.session(id).trusted_until = until;
        if until <= now {
            return;
        }
        if holds_lock && let Some(other) = self.lock_holder.replace(id).filter(|&it| it != id) {
            let is_shared = self.session(other).trusted_until > now;
            assert!(!is_shared, "shared lock: sessions {other} and {id} both think it theirs");
        }
        assert!(self.is_live(id), "early expiry: {id} has ended, and its client is not told");
    }

    pub fn distrust(&mut self, id: SessionId) {
        self.session(id).trusted_until = Time::ZERO;
    }

    pub fn release_lock(&mut self, id: SessionId) {
        self.lock_holder.take_if(|holder| *holder == id);
    }

    pub(super) fn replay(&mut self, stamp: Stamp, txn: &Txn<'_>, now: Time) -> Option<Seen> {
        let (zxid, TxnHeader { origin: owner, session: id, xid }) = (stamp.zxid, txn.header);
        match txn.body {
            TxnBody::OpenSession { timeout_ms, password } => {
                let (attached, closing) = (zxid, false);
                let first = state::Session { id, password, timeout_ms, owner, attached, closing };
                let session = Session {
                    versions: Versions(vec![(zxid, Some(first))]),
                    sent: VecDeque::new(),
                    replies: BTreeMap::new(),
                    trusted_until: Time::ZERO,
                };
                assert!(self.sessions.insert(id, session).is_none(), "session: {id} is reused");
                None
            }
            TxnBody::AttachSession { timeout_ms } => {
                assert!(self.is_live(id), "session: {id} is revived at {zxid}");
                let session = self.session(id);
                let moved = session.current();
                let moved =
                    moved.map(|it| state::Session { timeout_ms, owner, attached: zxid, ..it });
                session.versions.0.push((zxid, moved));
                Some(Seen::SessionMoved)
            }
            _ if xid != 0 => self.replay_call(stamp, txn),
            TxnBody::CloseSession { complete, ephemerals } => {
                let is_trusted = self.session(id).trusted_until > now;
                assert!(!is_trusted, "early expiry: {id} ends while its client is being served");
                self.close(id, zxid, complete, ephemerals);
                Some(Seen::SessionExpired)
            }
            TxnBody::Change(state::Change::Delete { path }) => {
                let path = path_of(path);
                let node = self.model.node(&path, zxid);
                let is_due = node.is_some_and(|it| it.is_container && it.children_created > 0);
                let is_reaped = is_due && self.model.delete(&path, -1, zxid).is_ok();
                assert!(is_reaped, "unasked write: {zxid} deletes {path}");
                Some(Seen::ContainerReaped)
            }
            TxnBody::Reconfig { version, .. } if zxid.counter() == 0 => {
                self.membership.version = version.0;
                None
            }
            TxnBody::NewLeader { .. }
            | TxnBody::Failed { .. }
            | TxnBody::Change(state::Change::Check { .. }) => None,
            body => panic!("unasked write: {zxid} is {body:?}"),
        }
    }

    fn replay_call(&mut self, stamp: Stamp, txn: &Txn<'_>) -> Option<Seen> {
        let (zxid, TxnHeader { session: id, xid, .. }) = (stamp.zxid, txn.header);
        let is_live = self.is_live(id);
        let session = self.session(id);
        if let TxnBody::Failed { error, .. } = txn.body
            && let ErrorCode::SessionMoved | ErrorCode::SessionExpired = error
        {
            let has_moved = error == ErrorCode::SessionMoved && session.versions.0.len() > 1;
            assert!(has_moved || !is_live, "session: {zxid} refuses {id} with {error:?}");
            // The call stays first in line, so nothing behind it can take effect either.
            return Some(Seen::WriteRefused);
        }
        let next = session.sent.front().map(|(xid, _)| *xid);
        assert!(
            next == Some(xid),
            "write order: {zxid} runs call {xid} of {id} twice or out of turn; next is {next:?}"
        );
        if let TxnBody::CloseSession { complete: false, ephemerals } = txn.body {
            self.close(id, zxid, false, ephemerals);
            return None;
        }
        let (_, call) = session.sent.pop_front()?;
        assert!(is_live || matches!(call, Call::Close), "session: {zxid} runs for the ended {id}");
        let mut is_rolled_back = false;
        let outcome = match (&call, txn.body) {
            (Call::Edit(edit), _) => self.model.edit(edit, id, stamp),
            (Call::SetAcl { path, variant }, _) => self.model.set_acl(path, *variant, zxid),
            (Call::Reconfig(call), body) => self.replay_reconfig(call, body, stamp),
            (Call::Multi(edits), _) => {
                let (body, took_effect) = self.model.multi(edits, id, stamp);
                is_rolled_back = !took_effect;
                Ok(body)
            }
            (Call::Close, TxnBody::CloseSession { ephemerals, .. }) => {
                self.close(id, zxid, true, ephemerals);
                Ok(Vec::new())
            }
            (_, body) => panic!("wrong result: {call:?} became {body:?} at {zxid}"),
        };
        let has_failed = matches!(txn.body, TxnBody::Failed { .. } | TxnBody::FailedMulti { .. });
        let should_fail = outcome.is_err() || is_rolled_back;
        assert!(has_failed == should_fail, "wrong result: {call:?} became {:?}", txn.body);
        self.session(id).replies.insert(xid, Reply { zxid, outcome });
        matches!(txn.body, TxnBody::Reconfig { .. }).then_some(Seen::Reconfigured)
    }

    /// The transaction gives only the order in which the ephemerals go.
    fn close(&mut self, id: SessionId, zxid: Zxid, complete: bool, paths: List<'_, &[u8]>) {
        for path in paths.iter().map(path_of) {
            let owner = self.model.node(&path, zxid).map(|node| node.stat.ephemeral_owner);
            assert_eq!(owner, Some(id), "unasked write: closing {id} deletes {path}");
            self.model.delete(&path, -1, zxid).expect("an ephemeral has no children");
        }
        let left = self.model.nodes(zxid).find(|(_, node)| node.stat.ephemeral_owner == id);
        assert!(!complete || left.is_none(), "orphan ephemeral: {left:?} outlives {id}");
        let session = self.session(id);
        let rest = session.current().filter(|_| !complete);
        session.versions.0.push((zxid, rest.map(|it| state::Session { closing: true, ..it })));
    }
}
