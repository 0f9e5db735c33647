//! Memberships: whose flushes make a batch safe, and what a reconfig must answer.

use std::rc::Rc;

use zabra::config::Membership;
use zabra::proto::{ErrorCode, Put, Stat, Zxid};
use zabra::replica::txns_of;
use zabra::state::{Stamp, TxnBody};
use zabra::zab::Batch;

use super::{Oracle, Outcome};
use crate::client::Reconfig;

/// A membership, as one line of history came to it.
pub(super) struct Regime {
    pub membership: Membership,
    /// The record that set it, and the regime before.
    change: Option<(Zxid, Rc<Regime>)>,
}

impl Regime {
    pub fn first(membership: Membership) -> Rc<Self> {
        Rc::new(Self { membership, change: None })
    }

    pub fn after(self: &Rc<Self>, batch: &Batch) -> Rc<Self> {
        let mut txns = txns_of(batch).map(|txn| txn.expect("a leader has made it"));
        let text = txns.find_map(|(_, txn)| match txn.body {
            TxnBody::Reconfig { config, .. } => Some(config),
            _ => None,
        });
        let Some(text) = text else { return self.clone() };
        let zxid = batch.last;
        assert!(batch.first == zxid, "reconfig: the change in {zxid} shares its batch");
        let is_alone = self.change.as_ref().is_none_or(|(before, _)| *before <= batch.committed);
        assert!(is_alone, "reconfig: {zxid} is proposed before the last change has committed");
        let membership = Membership::from_config_text(text).expect("reconfig: a malformed text");
        Rc::new(Self { membership, change: Some((zxid, self.clone())) })
    }

    /// Until its own record is safe, the regime before it has a say too.
    pub fn is_quorum(&self, servers: u32, safe: Zxid) -> bool {
        let before = self.change.as_ref().filter(|(zxid, _)| *zxid > safe);
        self.membership.is_quorum(|id| servers >> id.0 & 1 == 1)
            && before.is_none_or(|(_, before)| before.is_quorum(servers, safe))
    }
}

impl Oracle {
    pub(super) fn replay_reconfig(
        &mut self,
        call: &Reconfig,
        body: TxnBody<'_>,
        stamp: Stamp,
    ) -> Outcome {
        let is_current = call.from.version == self.membership.version;
        match body {
            TxnBody::Reconfig { .. } if is_current => {}
            TxnBody::Failed { error: error @ ErrorCode::BadVersion, .. } if !is_current => {
                return Err(error);
            }
            // These rest on what the leader saw at that moment.
            TxnBody::Failed {
                error: error @ (ErrorCode::ReconfigInProgress | ErrorCode::NewConfigNoQuorum),
                ..
            } => return Err(error),
            _ => panic!("wrong result: {call:?} became {body:?} at {}", stamp.zxid),
        }
        self.membership = Membership { version: stamp.zxid.0, ..call.to.clone() };
        let (text, mut out) = (self.membership.config_text(), Vec::new());
        out.put_bytes(text.as_bytes());
        let (mzxid, mtime, data_length) = (stamp.zxid, stamp.unix_ms, text.len() as i32);
        Stat { mzxid, mtime, data_length, version: -1, aversion: -1, ..Stat::default() }
            .encode(&mut out);
        Ok(out)
    }
}
