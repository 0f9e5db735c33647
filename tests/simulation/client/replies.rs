//! Each frame that a client receives, held against the history.

use zabra::proto::{
    ConnectResponse, EVENT_XID, ErrorCode, List, PING_XID, Put, Reader, ReplyHeader, SessionId,
    WatchEvent, Zxid,
};

use super::watches::RESTORE_XID;
use super::{Call, Client, Edit, LOCK, Pending, View};
use crate::oracle::{Change, Outcome};
use crate::world::agenda::Time;
use crate::world::{Env, Seen};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    pub zxid: Zxid,
    pub outcome: Outcome,
}

impl Client {
    /// The server wrote the frame's last byte no earlier than `written`.
    pub(super) fn on_frame(&mut self, frame: &[u8], written: Time, env: &mut Env) {
        let mut reader = Reader::new(frame);
        if self.is_settled() {
            let header: ReplyHeader = reader.read().expect("a reply has a header");
            if header.xid == EVENT_XID {
                self.on_event(header.zxid, reader.read().expect("an event is whole"), env);
            } else {
                let error = ErrorCode::from_code(header.error);
                let outcome = error.map_or_else(|| Ok(reader.rest().to_vec()), Err);
                self.on_reply(header.xid, Reply { zxid: header.zxid, outcome }, env);
            }
        } else {
            self.on_handshake(reader.read().expect("a handshake is whole"), env);
        }
        if let (Some((session, _)), Some(connection)) = (self.session, &self.connection)
            && !connection.is_closing
        {
            // The client counts from when the bytes arrive. No server can make up for a long
            // journey, so only a twentieth of the timeout is allowed for it.
            let heard = env.agenda.now.min(written + self.timeout / 20);
            let until = heard + self.timeout * 2 / 3;
            env.oracle.trust(session, env.agenda.now, until, self.holds_lock);
        }
    }

    fn on_handshake(&mut self, response: ConnectResponse, env: &mut Env) {
        let asked = self.session.map(|(session, _)| session);
        if response.session == SessionId::NONE {
            let session = asked.expect("session: a new session is said to have expired");
            assert!(!env.oracle.is_live(session), "session: {session} is said to have expired");
            tracing::info!("is told that session {session} has expired");
            env.coverage.count(Seen::ClientToldExpired);
            self.expiries += 1;
            self.disconnect(env);
            return self.forget_session();
        }
        let is_same = asked.is_none_or(|session| session == response.session);
        assert!(is_same, "session: asked for {asked:?}, and got {}", response.session);
        self.session = Some((response.session, response.password));
        self.connections += 1;
        env.oracle.on_connected(response.session);

        let connection = self.connection.as_mut().expect("it has just received");
        tracing::info!("has session {} on server {}", response.session, connection.server);
        connection.is_open = true;
        let mut out = Vec::new();
        self.watches.restore(self.last_zxid, &mut out);
        if !out.is_empty() {
            env.write(connection.socket, out);
        }
    }

    fn on_event(&mut self, zxid: Zxid, event: WatchEvent<'_>, env: &mut Env) {
        let path = str::from_utf8(event.path).expect("paths are text").into();
        let change = Change { zxid, kind: event.kind, path };
        tracing::trace!("hears {change:?}");
        env.coverage.count(Seen::WatchFired);
        self.watches.on_event(change, &env.oracle.model);
    }

    fn on_reply(&mut self, xid: i32, mut reply: Reply, env: &mut Env) {
        let zxid = reply.zxid;
        tracing::trace!("gets {xid} at {zxid}: {:?}", reply.outcome.as_ref().map(Vec::len));
        let before = std::mem::replace(&mut self.last_zxid, zxid);
        assert!(
            zxid >= before,
            "session order: client {} went from {before} to {zxid}",
            self.number
        );
        assert!(env.oracle.is_committed(zxid), "dirty read: {zxid} is not committed");
        if xid == RESTORE_XID {
            if self.watches.on_restored(zxid, &env.oracle.model) {
                env.coverage.count(Seen::WatchFiredOnRestore);
            }
            return;
        }
        self.watches.on_reply(zxid, &env.oracle.model);

        let connection = self.connection.as_mut().expect("it has just received");
        let pending = connection.pending.pop_front().expect("session order: an unasked reply");
        let expected_xid = if matches!(pending.call, Call::Ping) { PING_XID } else { pending.xid };
        assert_eq!(xid, expected_xid, "session order: a reply is out of turn");
        let Pending { call, tip, .. } = pending;
        match &call {
            Call::Ping => return,
            Call::Sync => {
                env.coverage.count(Seen::Sync);
                assert!(zxid >= tip, "stale sync: it ended at {zxid}, but began after {tip}");
            }
            Call::AddWatch { path, is_recursive: true } => {
                self.watches.recursive.insert(path.clone());
            }
            Call::AddWatch { path, is_recursive: false } => {
                self.watches.persistent.insert(path.clone());
            }
            Call::Read { view, path, watch } => {
                env.coverage.count(Seen::Read);
                if let (View::Children, Ok(body)) = (view, &mut reply.outcome) {
                    *body = with_sorted_children(body);
                }
                let expected = env.oracle.model.read(*view, path, zxid);
                assert_eq!(reply.outcome, expected, "wrong read: {call:?} at {zxid}");
                let list = match (view, expected.is_ok()) {
                    (View::Data | View::Exists, true) => Some(&mut self.watches.data),
                    (View::Exists, false) => Some(&mut self.watches.exist),
                    (View::Children, true) => Some(&mut self.watches.child),
                    (View::Data | View::Children, false) => None,
                };
                if let Some(list) = list.filter(|_| *watch) {
                    list.insert(path.clone());
                }
            }
            _ => {
                assert!(zxid > before, "session order: an earlier reply showed the write {zxid}");
                assert!(zxid > tip, "stale write: it is {zxid}, but was sent after {tip}");
                self.on_write_reply(xid, &call, &reply, env);
                if zxid.epoch() > tip.epoch() {
                    env.coverage.count(Seen::WriteAnsweredAcrossEpochs);
                }
            }
        }
        self.last_reply = Some(reply);
    }

    fn on_write_reply(&mut self, xid: i32, call: &Call, reply: &Reply, env: &mut Env) {
        let (session, _) = self.session.expect("it is connected");
        let expected = env.oracle.take_reply(session, xid);
        assert_eq!(Some(reply), expected.as_ref(), "wrong reply: {call:?} of {session}");
        env.coverage.count(Seen::WriteAcknowledged);
        match call {
            Call::Edit(Edit::Create { path, .. }) if &**path == LOCK && reply.outcome.is_ok() => {
                env.coverage.count(Seen::LockTaken);
                self.holds_lock = true;
            }
            Call::Close => self.disconnect(env),
            _ => {}
        }
    }
}

/// A server lists children in any order.
fn with_sorted_children(body: &[u8]) -> Vec<u8> {
    let mut reader = Reader::new(body);
    let mut names: Vec<_> = reader.read::<List<&[u8]>>().expect("a list is whole").iter().collect();
    names.sort();
    let mut sorted = Vec::new();
    sorted.put_list(names, |out, name| out.put_bytes(name));
    sorted.put_raw(reader.rest());
    sorted
}
