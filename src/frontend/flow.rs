//! A connection's bytes in and out: back-pressure, the lease that gates output, and timeouts.

use std::time::Duration;

use super::connection::{Connection, Phase};
use super::requests::MAX_SET_WATCHES_BYTES;
use super::{Common, Frontend};
use crate::clock::Uptime;
use crate::message::{SocketId, SocketOp};

impl Common {
    /// Whether the server may talk to the holder of a session that has this timeout.
    ///
    /// A client gives up on a server that is silent for two thirds of the timeout. Falling silent
    /// a quarter of it into the lease therefore tells the client before its session can expire.
    pub(super) fn may_talk(&self, timeout: Duration) -> bool {
        self.lease.map_or(self.is_read_only, |since| self.now.uptime < since + timeout / 4)
    }

    /// Whether there is room for more of the connection's input.
    fn admits_input(&mut self, id: SocketId, connection: &mut Connection) -> bool {
        let limits = &self.settings.limits;
        let pending = connection.input.pending();
        let declared = pending.first_chunk().map_or(0, |prefix| u32::from_be_bytes(*prefix));
        let frame_len = 4 + declared as usize;
        let longest = self.settings.max_request_bytes.max(MAX_SET_WATCHES_BYTES);
        let is_large = (limits.input_bytes + 1..=4 + longest).contains(&frame_len);
        if connection.phase != Phase::Open || !is_large {
            return pending.len() < limits.input_bytes;
        }
        let is_whole = pending.len() >= frame_len;
        if connection.input.reserved == 0 && !is_whole {
            if self.totals.input_bytes >= limits.total_input_bytes {
                self.wait(id, connection);
                return false;
            }
            self.totals.input_bytes += frame_len;
            let missing = frame_len - pending.len();
            connection.input.buffer.reserve(missing);
            connection.input.reserved = frame_len;
        }
        !is_whole
    }
}

impl Frontend {
    /// Sends what the connection has, and closes it if that was all.
    pub(super) fn flush_connection(&mut self, id: SocketId) {
        let common = &mut self.common;
        let Some(connection) = self.connections.get_mut(id) else { return };
        connection.is_touched = false;

        if connection.output.is_empty() {
            common.pool.put(std::mem::take(&mut connection.output));
        } else if connection.session.is_some_and(|(_, timeout)| !common.may_talk(timeout)) {
            common.wait(id, connection);
        } else if connection.sending.is_none() {
            connection.spoken = common.now.uptime;
            connection.sending = Some((connection.output.len(), common.now.uptime));
            self.ops.push(SocketOp::Send(id, std::mem::take(&mut connection.output)));
        }

        if connection.phase == Phase::Finishing {
            connection.input.handled = connection.input.buffer.len();
            common.totals.input_bytes -= std::mem::take(&mut connection.input.reserved);
            let is_answered = connection.outstanding == 0 || connection.session.is_none();
            if is_answered && connection.unsent_bytes() == 0 {
                return self.close(id);
            }
        }
        connection.input.trim(&mut common.pool);
        let should_receive = common.admits_input(id, connection);
        if should_receive != connection.is_receiving {
            connection.is_receiving = should_receive;
            self.ops.push(SocketOp::SetReceiving(id, should_receive));
        }
    }

    /// Closes the connections that have been silent, or have not read, for too long. Returns when
    /// the next will have been silent for too long.
    pub(super) fn close_timed_out(&mut self) -> Uptime {
        let common = &self.common;
        let now = common.now.uptime;
        let (mut timed_out, mut next) = (Vec::new(), Uptime::MAX);
        for (id, connection) in &mut self.connections {
            let timeout = connection.session.map(|(_, timeout)| timeout);
            // A client cannot be blamed for the time that this server keeps it waiting.
            if connection.is_waiting && connection.sending.is_none()
                || connection.outstanding > 0 && !connection.is_receiving
                || timeout.is_some_and(|timeout| !common.may_talk(timeout))
            {
                connection.heard = now;
            }
            let timeout = timeout.unwrap_or(common.settings.handshake_timeout);
            let is_stuck = connection.sending.is_some_and(|(_, since)| now > since + timeout);
            if is_stuck || now >= connection.heard + timeout {
                timed_out.push(id);
            } else {
                next = next.min(connection.heard + timeout);
            }
        }
        timed_out.into_iter().for_each(|id| self.close(id));
        next
    }

    pub(super) fn refuse(&mut self, id: SocketId, reason: &str) {
        self.common.complain(&self.connections[id], reason);
        self.close(id);
    }

    /// Closes at once. The session lives on until its timeout has passed in silence.
    pub(super) fn close(&mut self, id: SocketId) {
        let Some(connection) = self.connections.remove(id) else { return };
        let common = &mut self.common;
        self.ops.push(SocketOp::Close(id));
        common.totals.input_bytes -= connection.input.reserved;
        common.totals.output_bytes -= connection.counted_output;
        common.should_retry = true;
        if common.watches.bytes_of(id) > 0 {
            self.unwatching.push(id);
        }
        if let Some((attachment, timeout)) = connection.session {
            self.by_session.remove(&attachment.session);
            // A client that hears but is not heard trusts its session for as long as it hears.
            let deadline = (connection.heard + timeout).max(connection.spoken + timeout * 3 / 4);
            common.submission.detached.push((attachment, deadline));
        }
    }
}
