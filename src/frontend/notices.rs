//! Acts on what the replica delivers.

use super::Frontend;
use super::connection::Phase;
use crate::message::{Notice, Receipt};
use crate::proto::{EventType, Perms, SessionId, WatchEvent, Zxid};
use crate::state::Session;
use crate::tree::SharedAcl;

impl Frontend {
    pub(super) fn on_notice(&mut self, notice: Notice, bytes: &[u8]) {
        match notice {
            Notice::Replies { receipt, zxid } => {
                // After an eviction, its writes fail with errors that clients are not meant to see.
                if self.settle(receipt, zxid)
                    && let connection = &mut self.connections[receipt.connection]
                    && connection.session.is_some()
                {
                    connection.writer(&mut self.common.pool).extend_from_slice(bytes);
                    self.common.touch(receipt.connection, connection);
                }
            }
            Notice::Refused { receipt, reason } => {
                if self.settle(receipt, Zxid::ZERO) {
                    self.refuse(receipt.connection, reason);
                }
            }
            Notice::Attached { receipt, session } => self.on_attached(receipt, session.map(|s| *s)),
            Notice::Watch { connection, kind } => {
                if self.connections.contains_key(connection) {
                    self.common.watches.add(connection, bytes, kind.into());
                }
            }
            Notice::Event { kind, zxid, acl } => self.on_event(kind, bytes, zxid, &acl),
            Notice::Evict(session) => self.evict(session),
            Notice::Lease { since } => {
                self.common.lease = Some(since);
                self.common.should_retry = true;
            }
            Notice::ReadOnly => self.common.is_read_only = true,
            Notice::Reset { generation } => self.reset(generation),
        }
    }

    /// Returns whether the connection is still there.
    fn settle(&mut self, receipt: Receipt, zxid: Zxid) -> bool {
        let Receipt { connection: id, count, charge, submitted } = receipt;
        let common = &mut self.common;
        common.totals.in_flight_bytes -= charge;
        common.should_retry = true;
        let Some(connection) = self.connections.get_mut(id) else { return false };
        connection.outstanding -= count;
        connection.in_flight_bytes -= charge;
        if connection.outstanding == 0 {
            connection.largest_write = 0;
        }
        connection.heard = common.now.uptime;
        let latency = common.now.uptime.saturating_sub(submitted);
        common.count_replies(connection, count, latency, zxid);
        common.latencies.writes.record(latency, count);
        common.schedule(id, connection);
        true
    }

    fn on_attached(&mut self, receipt: Receipt, session: Option<Session>) {
        let id = receipt.connection;
        let global = session.filter(|session| !session.attachment().is_local());
        let is_there = self.settle(receipt, global.map_or(Zxid::ZERO, |session| session.attached));
        let common = &mut self.common;
        let session = match (is_there.then(|| self.connections[id].phase), session) {
            (Some(Phase::Attaching { read_only }), Some(session)) => {
                let response = session.connect_response(read_only.and(Some(common.is_read_only)));
                response.encode(self.connections[id].writer(&mut common.pool));
                session
            }
            (Some(Phase::Upgrading), Some(session)) => session,
            (Some(Phase::Attaching { read_only }), None) => {
                return common.tell_expired(&mut self.connections[id], read_only);
            }
            (Some(Phase::Upgrading), None) => return self.close(id),
            (_, session) => {
                let left = session.map(|s| (s.attachment(), common.now.uptime + s.timeout()));
                return common.submission.detached.extend(left);
            }
        };
        let connection = &mut self.connections[id];
        (connection.phase, connection.password) = (Phase::Open, session.password);
        connection.session = Some((session.attachment(), session.timeout()));
        self.by_session.insert(session.id, id);
    }

    fn on_event(&mut self, kind: EventType, path: &[u8], zxid: Zxid, acl: &SharedAcl) {
        let mut hearers = std::mem::take(&mut self.hearers);
        self.common.watches.fire(kind, path, &mut hearers);
        for &id in &hearers {
            let common = &mut self.common;
            let Some(connection) = self.connections.get_mut(id) else { continue };
            if connection.session.is_none()
                || !connection.credentials.identities().may(Perms::READ, acl)
            {
                continue;
            }
            let limits = &common.settings.limits;
            let is_crowded = common.totals.output_bytes >= 2 * limits.total_output_bytes;
            let allowance = if is_crowded { limits.input_bytes } else { limits.event_bytes };
            if connection.output.len() > allowance && connection.sending.is_some() {
                self.refuse(id, "it does not keep up with its watch events");
                continue;
            }
            WatchEvent { kind, path }.encode(zxid, connection.writer(&mut common.pool));
            connection.traffic.sent += 1;
            common.traffic.sent += 1;
            common.touch(id, connection);
        }
        self.hearers = hearers;
    }

    fn evict(&mut self, session: SessionId) {
        let Some(id) = self.by_session.remove(&session) else { return };
        let connection = &mut self.connections[id];
        // What the lease held back would now tell the client that its session is alive.
        if connection.session.is_some_and(|(_, timeout)| !self.common.may_talk(timeout)) {
            connection.output.clear();
        }
        (connection.session, connection.phase) = (None, Phase::Finishing);
        self.common.touch(id, connection);
    }

    fn reset(&mut self, generation: u64) {
        let with_replica =
            self.connections.iter().filter(|(_, c)| c.session.is_some() || c.outstanding > 0);
        let ids: Vec<_> = with_replica.map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.close(id));
        let common = &mut self.common;
        (common.generation, common.lease, common.is_read_only) = (generation, None, false);
        common.submission = Default::default();
        // The state may have been replaced.
        common.listings = Default::default();
        common.totals.in_flight_bytes = 0;
    }
}
