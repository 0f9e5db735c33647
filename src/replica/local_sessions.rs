//! Sessions that only this server knows. They cost no transaction, and can own no ephemeral.

use super::outbox::Asker;
use crate::clock::Uptime;
use crate::config::ServerId;
use crate::message::{Route, SocketId, Submission};
use crate::proto::{Password, SessionId, Zxid};
use crate::state::{Attachment, Intent, Session};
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
        self.attachments = self.attachments.checked_add(1).unwrap_or(1);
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

    /// The leader cannot tell a local session's latest connection from its former ones. So their
    /// writes are marked here for it to refuse, before they can overtake newer ones.
    pub fn void_superseded(&self, submission: &mut Submission) {
        if self.attachments == 0 {
            return;
        }
        let is_current = |attachment: Attachment| {
            self.by_id
                .get(&attachment.session)
                .is_some_and(|entry| entry.session.attachment() == attachment)
        };
        let mut rest = &mut submission.for_leader[..];
        for item in submission.items.iter().filter(|item| item.route == Route::Leader) {
            let intent = rest.split_off_mut(..item.len as usize).expect("each item has its intent");
            Intent::void_if(intent, |attachment| attachment.is_local() && !is_current(attachment));
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Receipt;
    use crate::proto::Reader;
    use crate::state::Credentials;

    #[test]
    fn only_the_latest_connection_of_a_local_session_may_write() {
        let connection = SocketId::default();
        let receipt = Receipt { connection, count: 1, charge: 0, submitted: Uptime::ZERO };
        let mut sessions = LocalSessions::default();
        let [former, latest] = [0, 1].map(|port| {
            sessions
                .open(Asker { port, receipt }, SessionId(7), 1_000, Password::default())
                .attachment()
        });
        let credentials = Credentials::new([127, 0, 0, 1].into(), false);
        let mut submission = Submission::default();
        for attachment in [former, latest] {
            let intent =
                Intent::Request { attachment, identities: credentials.identities(), request: b"" };
            submission.push(connection, Route::Leader, &intent, 0);
        }
        sessions.void_superseded(&mut submission);
        let mut reader = Reader::new(&submission.for_leader);
        for since in [Zxid::NONE, latest.since] {
            assert!(
                matches!(reader.read(), Ok(Intent::Request { attachment, .. }) if attachment.since == since)
            );
        }
    }
}
