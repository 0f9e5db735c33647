//! Decides which sessions stay on this server, and when one of them must become global.

use rand::RngExt;

use super::Common;
use super::connection::{Connection, Phase};
use crate::message::{Route, SocketId};
use crate::proto::{CreateMode, Multi, MultiStep, Password, Reader, SessionId, Step, Write};
use crate::state::{Intent, State};

/// Below the server's byte. A global id has it only after eight million epochs.
const LOCAL_MARK: u64 = 1 << 55;

impl Common {
    fn local_prefix(&self) -> u64 {
        u64::from(self.settings.server.0) << 56 | LOCAL_MARK
    }

    pub(super) fn opening(&mut self, timeout_ms: i32) -> (Route, Intent<'static>) {
        let password = Password(self.random.random());
        if self.settings.local_sessions || self.is_read_only {
            let session = SessionId(self.local_prefix() | self.random.random_range(..LOCAL_MARK));
            (Route::Local, Intent::Adopt { session, timeout_ms, password })
        } else {
            (Route::Leader, Intent::Open { timeout_ms, password })
        }
    }

    /// Who can say whether the session is alive. `None` if that takes a leader, and there is none.
    pub(super) fn route_to(&self, session: SessionId, state: &State) -> Option<Route> {
        let is_global = state.sessions().get(session).is_some();
        if self.is_read_only {
            (session.0 & LOCAL_MARK != 0 && !is_global).then_some(Route::Local)
        } else if session.0 & !(LOCAL_MARK - 1) == self.local_prefix() && !is_global {
            Some(Route::Local)
        } else {
            Some(Route::Leader)
        }
    }

    /// The connection's requests wait meanwhile, since they must carry the new attachment.
    pub(super) fn upgrade(&mut self, id: SocketId, connection: &mut Connection) {
        let (attachment, timeout) = connection.session.expect("an open connection has a session");
        let (session, password) = (attachment.session, connection.password);
        let intent = Intent::Adopt { session, timeout_ms: timeout.as_millis() as i32, password };
        let charge = self.submission.push(id, Route::Leader, &intent, 0);
        self.charge(connection, charge);
        connection.phase = Phase::Upgrading;
    }
}

pub(super) fn creates_ephemeral(write: &Write<'_>) -> bool {
    let is_ephemeral = |step| match step {
        Step::Create(create) => {
            CreateMode::from_code(create.flags).is_some_and(|m| m.is_ephemeral())
        }
        _ => false,
    };
    match *write {
        Write::Step(step) => is_ephemeral(step),
        Write::Multi(body) => Reader::new(body).read::<Multi>().is_ok_and(|multi| {
            multi.steps().any(|step| matches!(step, MultiStep::Write(step) if is_ephemeral(step)))
        }),
        _ => false,
    }
}
