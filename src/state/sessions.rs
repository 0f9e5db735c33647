//! The replicated table of sessions. When they expire is decided elsewhere, by clocks.

use std::num::Wrapping;
use std::time::Duration;

use subtle::ConstantTimeEq;
use xxhash_rust::xxh3::xxh3_64;

use super::Attachment;
use crate::config::ServerId;
use crate::proto::{Password, SessionId, Zxid};
use crate::tree::{IdMap, digest_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Session {
    pub id: SessionId,
    pub password: Password,
    pub timeout_ms: i32,
    /// The server that it last connected to, which keeps its time.
    pub owner: ServerId,
    pub attached: Zxid,
    /// Some of its ephemerals are gone, and the rest will follow.
    pub closing: bool,
}

impl Session {
    pub fn attachment(&self) -> Attachment {
        Attachment { session: self.id, since: self.attached }
    }

    /// Whether a client that gives this password may take the session.
    pub fn accepts(&self, password: Password) -> bool {
        !self.closing && self.password.0.ct_eq(&password.0).into()
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.unsigned_abs().into())
    }

    fn digest(&self) -> u64 {
        digest_of([
            self.id.0,
            xxh3_64(&self.password.0),
            self.timeout_ms as u64,
            self.owner.0.into(),
            self.attached.0,
            self.closing.into(),
        ])
    }
}

#[derive(Default)]
pub struct Sessions {
    by_id: IdMap<SessionId, Session>,
    digest: Wrapping<u64>,
}

impl Sessions {
    #[inline]
    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Session> {
        self.by_id.values()
    }

    /// Adds a session, or replaces the one that has its id.
    pub fn put(&mut self, session: Session) {
        self.remove(session.id);
        self.digest += session.digest();
        self.by_id.insert(session.id, session);
    }

    pub(super) fn remove(&mut self, id: SessionId) {
        if let Some(session) = self.by_id.remove(&id) {
            self.digest -= session.digest();
        }
    }

    pub(super) fn digest(&self) -> u64 {
        self.digest.0
    }
}
