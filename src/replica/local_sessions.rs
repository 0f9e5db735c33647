//! Sessions that only this server knows. They cost no transaction, and can own no ephemeral.

use super::outbox::Asker;
use crate::clock::Uptime;
use crate::config::ServerId;
use crate::message::SocketId;
use crate::proto::{Password, SessionId, Zxid};
use crate::state::{Attachment, Session};
use crate::tree::IdMap;

struct Entry {
    session: Session,
    /// The frontend and the connection that took it last.
    holder: (usize, SocketId),
    /// Set once that connection is gone.
    deadline: Option<Uptime>,
}

#[derive(Default)]
pub(super) struct LocalSessions {
    by_id: IdMap<SessionId, Entry>,
    attachments: u32,
}

impl LocalSessions {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn open(
        &mut self,
        asker: Asker,
        id: SessionId,
        timeout_ms: i32,
        password: Password,
    ) -> Session {
        self.attachments = self.attachments.wrapping_add(1);
        let (owner, attached) = (ServerId::NONE, Zxid::new(0, self.attachments));
        let session = Session { id, password, timeout_ms, owner, attached, closing: false };
        self.by_id.insert(
            id,
            Entry { session, holder: (asker.port, asker.receipt.connection), deadline: None },
        );
        session
    }

    pub fn accepts(&self, id: SessionId, password: Password) -> bool {
        self.by_id.get(&id).is_some_and(|entry| entry.session.accepts(password))
    }

    /// Ends a local session, and returns the connection that held it.
    pub fn remove(&mut self, id: SessionId) -> Option<(usize, SocketId)> {
        self.by_id.remove(&id).map(|entry| entry.holder)
    }

    /// Returns whether the attachment was that of a local session.
    pub fn detach(&mut self, attachment: Attachment, deadline: Uptime) -> bool {
        let entry = self.by_id.get_mut(&attachment.session);
        let current = entry.filter(|entry| entry.session.attachment() == attachment);
        current.map(|entry| entry.deadline = Some(deadline)).is_some()
    }

    pub fn expire(&mut self, now: Uptime) {
        self.by_id.retain(|_, entry| entry.deadline.is_none_or(|deadline| now < deadline));
    }
}
