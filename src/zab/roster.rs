//! Whose votes count: the committed membership, and the changes to it that are in the log.
//!
//! A change is a batch of its own. From when a server logs it until that server knows it to be
//! committed, every decision needs a quorum of both memberships. Without dynamic membership the
//! file decides, and the log is not looked at.

use std::sync::Arc;

use super::Batch;
use crate::config::{Membership, ServerId};
use crate::proto::{Decode, Malformed, Put, Reader, Zxid, path};
use crate::state::{State, Txn, TxnBody};

/// The memberships that one server's history holds. Servers tell each other theirs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct View {
    /// The server has no dynamic membership, and `committed` is its file's.
    pub is_file: bool,
    pub committed: Option<Arc<Membership>>,
    /// Oldest first, each with the zxid of its record.
    pub pending: Vec<(Zxid, Arc<Membership>)>,
}

pub(super) struct Roster {
    pub is_dynamic: bool,
    /// Stands in until the history has a committed membership.
    pub file: Arc<Membership>,
    pub view: View,
    /// A change that has committed, though no batch says so yet. A restart would forget that, and
    /// wait for servers that may be gone.
    pub unwitnessed: Option<Zxid>,
    /// The history holds a reconfig at or before this.
    reconfigured: Option<Zxid>,
}

impl Roster {
    pub fn new(file: Membership, is_dynamic: bool) -> Self {
        Self {
            is_dynamic,
            file: Arc::new(file),
            view: View::default(),
            unwitnessed: None,
            reconfigured: None,
        }
    }

    pub fn current(&self) -> &Arc<Membership> {
        self.view.committed.as_ref().unwrap_or(&self.file)
    }

    pub fn latest(&self) -> &Membership {
        self.view.latest().unwrap_or(&self.file)
    }

    /// Each of these must have a quorum.
    pub fn in_force(&self) -> impl Iterator<Item = &Membership> {
        [&**self.current()].into_iter().chain(self.view.pending.iter().map(|(_, next)| &**next))
    }

    #[inline]
    pub fn is_quorum(&self, agrees: impl Fn(ServerId) -> bool) -> bool {
        self.in_force().all(|membership| membership.is_quorum(&agrees))
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.in_force().any(|membership| membership.is_voter(id))
    }

    pub fn is_reconfigured(&self) -> bool {
        self.reconfigured.is_some()
    }

    /// Whether `file` has the quorums that the history has. A membership that opens an epoch came
    /// from its leader's file, and a reconfig that is still open needs the old quorum too.
    pub fn agrees_with(&self, file: &Membership) -> bool {
        let agrees = |it: &Membership| it.voters().eq(file.voters()) && it.groups == file.groups;
        let is_changing = self.view.pending.last().is_some_and(|(zxid, _)| zxid.counter() > 0);
        if is_changing { self.in_force().all(agrees) } else { agrees(self.latest()) }
    }

    /// What peers are told.
    pub fn announcement(&self) -> View {
        if self.is_dynamic {
            return self.view.clone();
        }
        View { is_file: true, committed: Some(self.file.clone()), pending: Vec::new() }
    }

    /// Starts afresh from a state, and the batches after it.
    pub fn restart<'a>(&mut self, state: &State, batches: impl Iterator<Item = &'a Batch>) {
        let committed = state.membership().filter(|_| self.is_dynamic).map(Arc::new);
        // The record that makes a membership dynamic opens an epoch, and changes no voter.
        let node = state.tree().find(path::CONFIG).filter(|_| committed.is_some());
        self.reconfigured = node.filter(|it| it.stat().mzxid.counter() > 0).map(|_| state.zxid());
        (self.view, self.unwitnessed) = (View { committed, ..View::default() }, None);
        batches.for_each(|batch| self.on_appended(batch));
    }

    pub fn on_appended(&mut self, batch: &Batch) {
        if !self.is_dynamic {
            return;
        }
        self.unwitnessed.take_if(|change| *change <= batch.committed);
        if let Some(next) = membership_in(batch)
            && self.view.latest() != Some(&next)
        {
            self.view.pending.push((batch.last, Arc::new(next)));
            if batch.last.counter() > 0 {
                self.reconfigured.get_or_insert(batch.last);
            }
        }
    }

    pub fn on_truncated(&mut self, last: Zxid) {
        self.view.pending.retain(|(zxid, _)| *zxid <= last);
        self.reconfigured.take_if(|zxid| *zxid > last);
    }

    pub fn on_committed(&mut self, committed: Zxid) {
        while self.view.pending.first().is_some_and(|(zxid, _)| *zxid <= committed) {
            let (zxid, membership) = self.view.pending.remove(0);
            (self.view.committed, self.unwitnessed) = (Some(membership), Some(zxid));
        }
    }

    /// The newest committed membership that this server or any of `others` knows of, and all that
    /// may have followed it.
    pub fn newest<'a>(&'a self, others: impl Iterator<Item = &'a View>) -> Vec<&'a Membership> {
        let views: Vec<_> = others.filter(|_| self.is_dynamic).chain([&self.view]).collect();
        let floor = views.iter().filter_map(|view| Some(view.committed.as_ref()?.version)).max();
        let logged = views.into_iter().flat_map(View::memberships);
        let file = Some(&*self.file).filter(|file| Some(file.version) > floor);
        logged.filter(|membership| Some(membership.version) >= floor).chain(file).collect()
    }
}

/// The membership that a batch sets, if it is a change or the opening of an epoch.
pub(crate) fn membership_in(batch: &Batch) -> Option<Membership> {
    if batch.first != batch.last {
        return None;
    }
    match Reader::new(batch.payload()).read::<Txn>().ok()?.body {
        TxnBody::NewLeader { config } | TxnBody::Reconfig { config, .. } => {
            Membership::from_config_text(config)
        }
        _ => None,
    }
}

impl View {
    fn memberships(&self) -> impl Iterator<Item = &Membership> {
        self.committed.iter().chain(self.pending.iter().map(|(_, next)| next)).map(|it| &**it)
    }

    pub(super) fn latest(&self) -> Option<&Membership> {
        self.memberships().last()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_bool(self.is_file);
        let committed = self.committed.as_ref().map(|membership| membership.config_text());
        out.put_nullable(committed.as_ref().map(String::as_bytes));
        for (zxid, membership) in &self.pending {
            out.put_u64(zxid.0);
            out.put_bytes(membership.config_text().as_bytes());
        }
    }
}

impl Decode<'_> for View {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let parse = |text| Membership::from_config_text(text).map(Arc::new).ok_or(Malformed);
        let is_file = reader.read()?;
        let committed = reader.read::<Option<&[u8]>>()?.map(parse).transpose();
        // A file that cannot be read here is merely unknown.
        let committed = if is_file { committed.unwrap_or(None) } else { committed? };
        let mut pending = Vec::new();
        while !reader.is_empty() {
            pending.push((reader.read()?, parse(reader.read()?)?));
        }
        Ok(Self { is_file, committed, pending })
    }
}
