//! The leader's half of a write: one intent in, one transaction out.

use std::time::Duration;

use super::overlay::{Outline, Overlay};
use super::plan_step::{Scratch, StepPlanner};
use super::quota::Complaints;
use super::reconfig::{Outlook, Wish};
use super::{Attachment, Identities, Intent, Session, Stamp, State, Txn, TxnBody, TxnHeader};
use crate::config::{Config, Reconfig, Schemes, ServerId};
use crate::proto::{
    ErrorCode, List, Malformed, Multi, MultiStep, OpCode, Password, Put, Reader, Request,
    RequestHeader, SessionId, Write,
};
use crate::tree::{Lifetime, Lookahead, Node};

/// A close deletes this many ephemerals, or this many bytes of their paths, in one transaction.
const MAX_CLOSE_PATHS: usize = 10_000;
const MAX_CLOSE_BYTES: usize = 1024 * 1024;
/// How far sequence numbers and expanded ACLs may grow a multi past its request.
const MAX_MULTI_GROWTH: usize = 8 * 1024 * 1024;
/// A failure's path is logged only for the operator, and only up to this length.
const MAX_FAILED_PATH: usize = 1024;

/// The settings that decide what a write does.
#[derive(Debug, Clone)]
pub struct Rules {
    pub schemes: Schemes,
    pub extended_types: bool,
    pub enforce_quotas: bool,
    pub unused_container_lifetime: Option<Duration>,
    pub reconfig: Reconfig,
}

impl From<&Config> for Rules {
    fn from(config: &Config) -> Self {
        let Config { extended_types, enforce_quotas, unused_container_lifetime, .. } = *config;
        Self {
            schemes: config.auth.schemes,
            extended_types,
            enforce_quotas,
            reconfig: config.reconfig.clone(),
            unused_container_lifetime,
        }
    }
}

impl Rules {
    /// Whether the node is a container or TTL node whose time has come.
    pub fn should_reap(&self, node: Node<'_>, unix_ms: i64) -> bool {
        node.children().len() == 0 && self.is_due(&node.into(), unix_ms)
    }

    pub(super) fn is_due(&self, empty_node: &Outline, unix_ms: i64) -> bool {
        let age_ms = unix_ms.saturating_sub(empty_node.mtime);
        match empty_node.lifetime {
            Lifetime::Ttl { ms } => age_ms > ms,
            Lifetime::Container if empty_node.children_created != 0 => true,
            Lifetime::Container => {
                self.unused_container_lifetime.is_some_and(|max| age_ms > max.as_millis() as i64)
            }
            Lifetime::Persistent | Lifetime::Ephemeral(_) => false,
        }
    }
}

/// Whether a transaction finished its intent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Planned {
    Whole,
    /// Plan the same intent again, once this transaction is applied.
    Part,
}

/// Lives for one epoch, from when all inherited transactions are applied.
pub struct Planner {
    rules: Rules,
    overlay: Overlay,
    scratch: Scratch,
    complaints: Complaints,
    /// Set it afresh before each reconfig. Without it, reconfig is disabled.
    pub outlook: Option<Outlook>,
}

impl Planner {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            overlay: Overlay::default(),
            scratch: Scratch::default(),
            complaints: Complaints::default(),
            outlook: None,
        }
    }

    /// Appends exactly one transaction to `out`, or nothing if `intent` is malformed.
    #[inline]
    pub fn plan(
        &mut self,
        state: &State,
        stamp: Stamp,
        origin: ServerId,
        intent: &Intent<'_>,
        out: &mut Vec<u8>,
    ) -> Result<Planned, Malformed> {
        let Self { rules, overlay, scratch, complaints, outlook } = self;
        overlay.advance(state.zxid, stamp.zxid);
        let steps = StepPlanner {
            state,
            overlay,
            rules,
            complaints,
            outlook: outlook.as_ref(),
            unix_ms: stamp.unix_ms,
        };
        let header = TxnHeader { origin, ..TxnHeader::UNASKED };
        let mut plan = Plan { steps, stamp, header, out };
        match *intent {
            Intent::Request { attachment, identities, request } => {
                return plan.request(attachment, identities, request, scratch);
            }
            Intent::Expire(attachment) => return Ok(plan.close(attachment)),
            Intent::Open { timeout_ms, password } => plan.open(timeout_ms, password),
            Intent::Attach { session, timeout_ms, password } => {
                plan.attach(session, timeout_ms, password);
            }
            Intent::Adopt { session, timeout_ms, password } => {
                plan.adopt(session, timeout_ms, password);
            }
            Intent::Reap { path } => {
                let result = plan.steps.reap(None, Some(path)).map(TxnBody::Change);
                plan.finish(OpCode::DeleteContainer, Some(path), result);
            }
        }
        Ok(Planned::Whole)
    }
}

/// One transaction in the making.
struct Plan<'p> {
    steps: StepPlanner<'p>,
    stamp: Stamp,
    header: TxnHeader,
    out: &'p mut Vec<u8>,
}

impl Plan<'_> {
    #[inline]
    fn request(
        &mut self,
        attachment: Attachment,
        identities: Identities<'_>,
        request: &[u8],
        scratch: &mut Scratch,
    ) -> Result<Planned, Malformed> {
        let mut reader = Reader::new(request);
        let RequestHeader { xid, opcode } = reader.read()?;
        let (Request::Write(write), Some(opcode)) = (Request::decode(opcode, &mut reader)?, opcode)
        else {
            return Err(Malformed);
        };
        let session = attachment.session;
        (self.header.session, self.header.xid) = (session, xid);
        let owner = if attachment.is_local() { SessionId::NONE } else { session };
        let refusal = match self.session(attachment) {
            _ if attachment.is_local() => None,
            Ok(session) => session.closing.then_some(ErrorCode::SessionExpired),
            Err(error) => Some(error),
        };
        match (write, refusal) {
            (Write::CloseSession, _) => return Ok(self.close(attachment)),
            (_, Some(error)) => self.finish(opcode, None, Err(error)),
            (Write::Step(step), None) => {
                let result = self.steps.step(owner, identities, step, scratch);
                self.finish(opcode, step.path(), result.map(TxnBody::Change));
            }
            (Write::SetAcl { path, acl, version }, None) => {
                let result = self.steps.set_acl(identities, path, acl, version, scratch);
                self.finish(opcode, path, result.map(TxnBody::Change));
            }
            (Write::Multi(body), None) => {
                let mut changes = Vec::with_capacity(body.len());
                self.steps.overlay.begin_multi();
                let result = self.multi(owner, identities, body, scratch, &mut changes);
                self.steps.overlay.end_multi(matches!(result, Ok(TxnBody::Multi(_))));
                self.finish(opcode, None, result);
            }
            (Write::DeleteContainer { path }, None) => {
                let result = self.steps.reap(Some(identities), path);
                self.finish(opcode, path, result.map(TxnBody::Change));
            }
            (Write::Reconfig { joining, leaving, members, from_version }, None) => {
                let (wish, version) =
                    (Wish { joining, leaving, members, from_version }, self.stamp.zxid);
                match self.steps.reconfig(identities, wish, version) {
                    Ok(text) => self.emit(TxnBody::Reconfig { config: text.as_bytes(), version }),
                    Err(error) => self.finish(opcode, None, Err(error)),
                }
            }
        }
        Ok(Planned::Whole)
    }

    fn multi<'c>(
        &mut self,
        owner: SessionId,
        identities: Identities<'_>,
        body: &[u8],
        scratch: &mut Scratch,
        changes: &'c mut Vec<u8>,
    ) -> Result<TxnBody<'c>, ErrorCode> {
        let multi: Multi = Reader::new(body).read()?;
        let steps = multi.steps().count() as u32;
        changes.put_u32(steps);
        let mut lookahead = Lookahead::new(multi.steps().map(|step| match step {
            MultiStep::Write(step) => step.path(),
            _ => None,
        }));
        for (index, step) in (0..).zip(multi.steps()) {
            lookahead.step(&self.steps.state.tree);
            let MultiStep::Write(step) = step else { return Err(ErrorCode::MarshallingError) };
            let error = match self.steps.step(owner, identities, step, scratch) {
                Ok(change) => {
                    change.encode(changes);
                    if changes.len() <= body.len() + MAX_MULTI_GROWTH {
                        continue;
                    }
                    ErrorCode::BadArguments
                }
                Err(ErrorCode::MarshallingError) => return Err(ErrorCode::MarshallingError),
                Err(error) => error,
            };
            return Ok(TxnBody::FailedMulti { steps, failed_step: index, error });
        }
        Ok(TxnBody::Multi(List::from_encoded(changes)))
    }

    /// A session's id is its zxid under ZooKeeper's top byte, the server's id. So it is unique
    /// without trusting any clock.
    fn open(&mut self, timeout_ms: i32, password: Password) {
        let (owner, attached) = (self.header.origin, self.stamp.zxid);
        let mut id = SessionId(u64::from(owner.0) << 56 | attached.0 & (u64::MAX >> 8));
        while id == SessionId::NONE || self.steps.overlay.session(self.steps.state, id).is_some() {
            id.0 = id.0.wrapping_add(1);
        }
        self.adopt(id, timeout_ms, password);
    }

    fn adopt(&mut self, id: SessionId, timeout_ms: i32, password: Password) {
        self.header.session = id;
        if self.steps.overlay.session(self.steps.state, id).is_some() {
            return self.finish(OpCode::CreateSession, None, Err(ErrorCode::SessionExpired));
        }
        let (owner, attached) = (self.header.origin, self.stamp.zxid);
        let session = Session { id, password, timeout_ms, owner, attached, closing: false };
        self.steps.overlay.put_session(id, Some(session));
        self.emit(TxnBody::OpenSession { timeout_ms, password });
    }

    fn attach(&mut self, id: SessionId, timeout_ms: i32, password: Password) {
        self.header.session = id;
        match self.steps.overlay.session(self.steps.state, id) {
            Some(&session) if session.accepts(password) => {
                let (owner, attached) = (self.header.origin, self.stamp.zxid);
                let moved = Session { timeout_ms, owner, attached, ..session };
                self.steps.overlay.put_session(id, Some(moved));
                self.emit(TxnBody::AttachSession { timeout_ms });
            }
            _ => self.finish(OpCode::CreateSession, None, Err(ErrorCode::SessionExpired)),
        }
    }

    fn close(&mut self, attachment: Attachment) -> Planned {
        let id = attachment.session;
        self.header.session = id;
        let session = match self.session(attachment) {
            Ok(session) => *session,
            Err(error) => {
                self.finish(OpCode::CloseSession, None, Err(error));
                return Planned::Whole;
            }
        };
        let (paths, complete) = self.closing_share(id);
        let mut deleted = Vec::new();
        let owned = paths.iter().filter(|path| self.steps.delete_ephemeral(id, path));
        deleted.put_list(owned, |out, path| out.put_bytes(path));
        let remains = (!complete).then_some(Session { closing: true, ..session });
        self.steps.overlay.put_session(id, remains);
        if !complete {
            self.header.origin = ServerId::NONE;
        }
        self.emit(TxnBody::CloseSession { complete, ephemerals: List::from_encoded(&deleted) });
        if complete { Planned::Whole } else { Planned::Part }
    }

    /// As many of the session's possible ephemerals as one transaction takes, and whether that
    /// is all of them.
    fn closing_share(&self, session: SessionId) -> (Vec<Vec<u8>>, bool) {
        let StepPlanner { state, overlay, .. } = &self.steps;
        let is_owned = |path: &Vec<u8>| {
            let node = overlay.node(state, state.tree.hasher().key(path));
            node.is_some_and(|node| node.lifetime == Lifetime::Ephemeral(session))
        };
        let (mut paths, mut bytes) = (Vec::new(), 0);
        for path in overlay.possible_ephemerals(state, session).filter(is_owned) {
            if paths.len() == MAX_CLOSE_PATHS || bytes >= MAX_CLOSE_BYTES {
                return (paths, false);
            }
            bytes += path.len();
            paths.push(path);
        }
        (paths, true)
    }

    #[inline]
    fn session(&self, attachment: Attachment) -> Result<&Session, ErrorCode> {
        match self.steps.overlay.session(self.steps.state, attachment.session) {
            Some(session) if session.attached == attachment.since => Ok(session),
            Some(_) => Err(ErrorCode::SessionMoved),
            None => Err(ErrorCode::SessionExpired),
        }
    }

    #[inline]
    fn finish(
        &mut self,
        opcode: OpCode,
        path: Option<&[u8]>,
        result: Result<TxnBody<'_>, ErrorCode>,
    ) {
        self.emit(result.unwrap_or_else(|error| {
            let path = path.map(|path| &path[..path.len().min(MAX_FAILED_PATH)]);
            TxnBody::Failed { opcode, error, path }
        }));
    }

    #[inline]
    fn emit(&mut self, body: TxnBody<'_>) {
        Txn { header: self.header, body }.encode(self.out);
    }
}
