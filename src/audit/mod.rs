//! The audit log's lines, from the replica that makes them to the thread that writes them.
//!
//! As in ZooKeeper, a write is recorded by the server that its client talks to, and the end of an
//! ephemeral by every server.

mod line;

use std::sync::{Mutex, MutexGuard};

use crate::proto::{Multi, MultiStep, Reader, Request, RequestHeader, Step, Write};
use crate::state::{Change, Intent, Txn, TxnBody};
use line::{Line, Lines, Outcome, Users};

/// Lines beyond this are counted and not kept, so that a stalled disk cannot stop the server.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServerEvent {
    Started,
    FailedToStart,
    Stopping,
}

pub struct Trail {
    /// Whom the server's own doings are put down to.
    server_user: Users,
    backlog: Mutex<Backlog>,
    /// Called when the first line after a [`Trail::take`] is there.
    wake: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Backlog {
    lines: Lines,
    lost: u64,
}

impl Trail {
    pub fn new(server_user: String, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let server_user = Users::new([server_user.as_bytes()]);
        Self { server_user, backlog: Mutex::default(), wake: Box::new(wake) }
    }

    /// Takes the lines so far. Returns how many were lost after them, which a last line says too.
    pub fn take(&self, unix_ms: i64) -> (Vec<u8>, u64) {
        let Backlog { mut lines, lost } = std::mem::take(&mut *self.backlog());
        if lost > 0 {
            lines.push(
                unix_ms,
                &Line { lost: Some(lost), ..Line::new("auditGap", Outcome::Failure) },
            );
        }
        (lines.text, lost)
    }

    pub fn record_server(&self, unix_ms: i64, event: ServerEvent) {
        let line = match event {
            ServerEvent::Started => Line::new("serverStart", Outcome::Success),
            ServerEvent::FailedToStart => Line::new("serverStart", Outcome::Failure),
            ServerEvent::Stopping => Line::new("serverStop", Outcome::Invoked),
        };
        self.push(unix_ms, &Line { users: Some(&self.server_user), ..line });
    }

    /// `intent` is what `txn` answers, if this server asked for it.
    pub fn record(&self, unix_ms: i64, txn: &Txn<'_>, intent: Option<&[u8]>) {
        if let TxnBody::CloseSession { ephemerals, .. } = txn.body {
            let line = Line {
                session: Some(txn.header.session),
                users: Some(&self.server_user),
                ..Line::new("ephemeralZNodeDeletionOnSessionCloseOrExpire", Outcome::Success)
            };
            ephemerals
                .iter()
                .for_each(|path| self.push(unix_ms, &Line { path: Some(path), ..line }));
        } else if let Some(Ok(Intent::Request { attachment, identities, request })) =
            intent.map(|intent| Reader::new(intent).read())
            && let Some(write) = write_of(request)
        {
            let users = Users::new(identities.users().map(|(_, name)| name));
            let (session, ip) = (attachment.session, identities.address());
            describe(write, txn.body, |line| {
                self.push(
                    unix_ms,
                    &Line { session: Some(session), users: Some(&users), ip, ..line },
                )
            });
        }
    }

    fn push(&self, unix_ms: i64, line: &Line<'_>) {
        let mut backlog = self.backlog();
        let before = backlog.lines.text.len();
        if before < MAX_BACKLOG_BYTES {
            backlog.lines.push(unix_ms, line);
        } else {
            backlog.lost += 1;
        }
        drop(backlog);
        if before == 0 {
            (self.wake)();
        }
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().expect("a panic stops the server")
    }
}

fn write_of(request: &[u8]) -> Option<Write<'_>> {
    let mut reader = Reader::new(request);
    match Request::decode(reader.read::<RequestHeader>().ok()?.opcode, &mut reader) {
        Ok(Request::Write(write)) => Some(write),
        _ => None,
    }
}

/// A multi that succeeds has a line for each of its changes, and one that fails has one line.
fn describe<'a>(write: Write<'a>, result: TxnBody<'a>, mut emit: impl FnMut(Line<'a>)) {
    let (outcome, change) = match result {
        TxnBody::Failed { .. } | TxnBody::FailedMulti { .. } => (Outcome::Failure, None),
        TxnBody::Change(change) => (Outcome::Success, Some(change)),
        _ => (Outcome::Success, None),
    };
    match (write, result) {
        (Write::Step(step), _) => describe_step(step, change).into_iter().for_each(emit),
        (Write::Multi(body), TxnBody::Multi(changes)) => {
            let steps =
                Reader::new(body).read::<Multi>().into_iter().flat_map(|multi| multi.steps());
            let lines = steps.zip(changes.iter()).filter_map(|(step, change)| match step {
                MultiStep::Write(step) => describe_step(step, Some(change)),
                _ => None,
            });
            lines.for_each(emit);
        }
        (Write::Multi(_), _) => emit(Line::new("multiOperation", outcome)),
        (Write::SetAcl { path, acl, .. }, _) => {
            emit(Line { path, acl, ..Line::new("setAcl", outcome) })
        }
        (Write::DeleteContainer { path }, _) => emit(Line { path, ..Line::new("delete", outcome) }),
        (Write::Reconfig { .. }, _) => {
            let path = (outcome == Outcome::Success).then_some(&b"/zookeeper/config"[..]);
            emit(Line { path, ..Line::new("reconfig", outcome) })
        }
        (Write::CloseSession, _) => {}
    }
}

/// `change` is missing if the step failed. Its path has a sequential node's number.
fn describe_step<'a>(step: Step<'a>, change: Option<Change<'a>>) -> Option<Line<'a>> {
    let (operation, create_flags) = match step {
        Step::Create(create) => ("create", Some(create.flags)),
        Step::Delete { .. } => ("delete", None),
        Step::SetData { .. } => ("setData", None),
        Step::Check { .. } => return None,
    };
    let outcome = if change.is_some() { Outcome::Success } else { Outcome::Failure };
    let path = change.map(|change| change.path()).or(step.path());
    Some(Line { path, create_flags, ..Line::new(operation, outcome) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_find_no_room_are_counted_in_the_log() {
        let trail = Trail::new("zk".into(), || {});
        trail.backlog().lines.text.resize(MAX_BACKLOG_BYTES - 1, b'\n');
        (0..4).for_each(|_| trail.record_server(1_500, ServerEvent::Started));
        let (text, lost) = trail.take(86_400_007);
        assert_eq!(lost, 3);
        assert_eq!(
            str::from_utf8(&text[MAX_BACKLOG_BYTES - 1..]).unwrap(),
            "1970-01-01 00:00:01,500 INFO o.a.z.a.Slf4jAuditLogger: \
             user=zk\toperation=serverStart\tresult=success\n\
             1970-01-02 00:00:00,007 ERROR o.a.z.a.Slf4jAuditLogger: \
             operation=auditGap\tlost=3\tresult=failure\n"
        );
        assert_eq!(trail.take(0), (Vec::new(), 0));
    }
}
