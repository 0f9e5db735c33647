//! A connection's first bytes: a handshake, or a four-letter word.

use std::time::Duration;

use super::connection::{Connection, Phase};
use super::{Common, Halt};
use crate::message::SocketId;
use crate::proto::{ConnectRequest, ConnectResponse, OpCode, Reader, SessionId, split_frame};
use crate::state::{Intent, State};

/// A real handshake has 45 bytes.
const MAX_HANDSHAKE_BYTES: usize = 4096;
/// A server that has just started is about to have a leader, so it keeps its first clients waiting
/// instead of sending them into their back-off.
const START_GRACE: Duration = Duration::from_secs(1);

/// A four-letter word, for the caller to answer with [`Frontend::answer`](super::Frontend::answer).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    pub connection: SocketId,
    pub word: [u8; 4],
    /// What had arrived after the word.
    pub argument: Vec<u8>,
}

impl Common {
    pub(super) fn greet(
        &mut self,
        id: SocketId,
        connection: &mut Connection,
        state: &State,
    ) -> Halt {
        let pending = connection.input.pending();
        if let Some((&word, argument)) = pending.split_first_chunk()
            && word.iter().all(u8::is_ascii_lowercase)
        {
            self.commands.push(Command { connection: id, word, argument: argument.to_vec() });
            connection.phase = Phase::Commanded;
            self.count_requests(connection, 1);
            return Halt::ForReplica;
        }
        let frame = match split_frame(pending, MAX_HANDSHAKE_BYTES) {
            Ok(Some(frame)) => frame,
            Ok(None) => return Halt::ForInput,
            Err(error) => return Halt::Refused(format!("its handshake's {error}")),
        };
        let Ok(request) = Reader::new(frame).read::<ConnectRequest>() else {
            return Halt::Refused("its handshake is malformed".into());
        };
        let is_welcome =
            self.lease.is_some() || (self.is_read_only && request.read_only == Some(true));
        if !is_welcome || self.is_stopping {
            let is_starting = self.now.uptime < self.started + START_GRACE && !self.is_stopping;
            return if is_starting { Halt::ForFrontend } else { Halt::Done };
        }
        if request.last_zxid_seen.0 as i64 > state.zxid().0 as i64 {
            let (seen, own) = (request.last_zxid_seen, state.zxid());
            return Halt::Refused(format!("it has seen zxid {seen}, and this server is at {own}"));
        }
        connection.input.handled += 4 + frame.len();
        connection.latest.opcode = Some(OpCode::CreateSession);
        self.count_requests(connection, 1);

        let (shortest, longest) = self.settings.session_timeouts.clone().into_inner();
        let asked = Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
        let timeout_ms = asked.clamp(shortest, longest).as_millis().try_into().unwrap_or(i32::MAX);
        let (route, intent) = match (request.session, request.password) {
            (SessionId::NONE, _) => self.opening(timeout_ms),
            (session, Some(password)) => match self.route_to(session, state) {
                Some(route) => (route, Intent::Attach { session, timeout_ms, password }),
                None => return Halt::Done,
            },
            (_, None) => {
                self.tell_expired(connection, request.read_only);
                return Halt::Done;
            }
        };
        connection.phase = Phase::Attaching { read_only: request.read_only };
        let charge = self.submission.push(id, route, &intent, 0);
        self.charge(connection, charge);
        Halt::ForReplica
    }

    pub(super) fn tell_expired(&mut self, connection: &mut Connection, read_only: Option<bool>) {
        let expired =
            ConnectResponse { read_only: read_only.and(Some(false)), ..Default::default() };
        expired.encode(connection.writer(&mut self.pool));
        connection.phase = Phase::Finishing;
    }
}
