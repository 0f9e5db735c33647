//! The payload of a record in ZooKeeper's log, and its likeness among our transactions.

use super::digest;
use super::owner::MAX_TTL_MS;
use crate::config::ServerId;
use crate::proto::{
    Decode, ErrorCode, List, Malformed, OpCode, Password, Put, Reader, SessionId, Zxid, path,
};
use crate::state::{Change, Stamp, Txn, TxnBody, TxnHeader};
use crate::tree::Lifetime;

/// The session, its number for the request, the zxid, the time and the type.
pub(super) const HEADER_BYTES: usize = 32;
pub(super) const ZXID_OFFSET: usize = 12;
/// A version and a sum.
const DIGEST_BYTES: usize = 12;

mod kind {
    pub const CREATE: i32 = 1;
    pub const DELETE: i32 = 2;
    pub const SET_DATA: i32 = 5;
    pub const SET_ACL: i32 = 7;
    pub const CHECK: i32 = 13;
    pub const MULTI: i32 = 14;
    pub const CREATE2: i32 = 15;
    pub const RECONFIG: i32 = 16;
    pub const CREATE_CONTAINER: i32 = 19;
    pub const DELETE_CONTAINER: i32 = 20;
    pub const CREATE_TTL: i32 = 21;
    pub const ERROR: i32 = -1;
    pub const OPEN_SESSION: i32 = -10;
    pub const CLOSE_SESSION: i32 = -11;
}

/// One of ZooKeeper's transactions.
pub struct Record<'a> {
    pub stamp: Stamp,
    pub(super) session: SessionId,
    xid: i32,
    pub(super) body: Body<'a>,
    /// The digest that the tree should have afterwards.
    pub(super) digest: Option<u64>,
}

pub(super) enum Body<'a> {
    OpenSession {
        timeout_ms: i32,
    },
    /// Before 3.6 the list is empty, whatever the session owns.
    CloseSession {
        ephemerals: List<'a, &'a [u8]>,
    },
    Step(Step<'a>),
    /// Sets the data of `/zookeeper/config`.
    Reconfig(Step<'a>),
    Multi(Vec<Step<'a>>),
    FailedMulti {
        steps: u32,
        failed_step: u32,
        error: i32,
    },
    Failed(i32),
}

pub(super) struct Step<'a> {
    pub change: Change<'a>,
    /// For a create: how many children the parent has ever had. The oldest logs do not say.
    pub children_created: Option<i32>,
}

impl<'a> Decode<'a> for Record<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (session, xid) = (reader.read()?, reader.read()?);
        let stamp = Stamp { zxid: reader.read()?, unix_ms: reader.read()? };
        let body = match reader.read()? {
            kind::OPEN_SESSION => Body::OpenSession { timeout_ms: reader.read()? },
            kind::CLOSE_SESSION => Body::CloseSession { ephemerals: ephemerals(reader)? },
            kind::ERROR => Body::Failed(reader.read()?),
            kind::MULTI => multi(reader, session)?,
            kind::RECONFIG => Body::Reconfig(step(reader, kind::SET_DATA, session)?),
            kind => Body::Step(step(reader, kind, session)?),
        };
        if stamp.zxid > Zxid(i64::MAX as u64) {
            return Err(Malformed);
        }
        let has_digest = reader.read() == Ok(digest::VERSION);
        let digest = reader.read().ok().filter(|_| has_digest);
        Ok(Self { stamp, session, xid, body, digest })
    }
}

fn ephemerals<'a>(reader: &mut Reader<'a>) -> Result<List<'a, &'a [u8]>, Malformed> {
    // The digest's version could pass for a count, but two paths would not fit behind it.
    let rest = reader.rest();
    let is_digest = rest.len() == DIGEST_BYTES && rest.starts_with(&digest::VERSION.to_be_bytes());
    let listed = if rest.is_empty() || is_digest { None } else { reader.read()? };
    Ok(listed.unwrap_or(List::from_encoded(&[0; 4])))
}

fn multi<'a>(reader: &mut Reader<'a>, session: SessionId) -> Result<Body<'a>, Malformed> {
    let count = reader.read::<i32>()?.max(0) as u32;
    let (mut steps, mut failure) = (Vec::new(), None);
    for index in 0..count {
        let (kind, mut body) = (reader.read()?, Reader::new(reader.read()?));
        if kind == kind::ERROR {
            let error = body.read()?;
            failure.get_or_insert(Body::FailedMulti { steps: count, failed_step: index, error });
        } else {
            steps.push(step(&mut body, kind, session)?);
        }
    }
    Ok(failure.unwrap_or(Body::Multi(steps)))
}

fn step<'a>(reader: &mut Reader<'a>, kind: i32, session: SessionId) -> Result<Step<'a>, Malformed> {
    let path = reader.read()?;
    let mut children_created = None;
    let change = match kind {
        kind::CREATE | kind::CREATE2 | kind::CREATE_CONTAINER | kind::CREATE_TTL => {
            let (data, acl) = (reader.read()?, reader.read()?);
            let is_ephemeral = matches!(kind, kind::CREATE | kind::CREATE2) && reader.read()?;
            children_created = reader.read().ok().filter(|&count| count != -1);
            let lifetime = match kind {
                kind::CREATE_CONTAINER => Lifetime::Container,
                kind::CREATE_TTL => {
                    Lifetime::Ttl { ms: reader.read::<u64>()?.min(MAX_TTL_MS) as _ }
                }
                _ if is_ephemeral && session != SessionId::NONE => Lifetime::Ephemeral(session),
                _ => Lifetime::Persistent,
            };
            split(path)?;
            Change::Create { path, data, acl, lifetime, reply_with_stat: kind != kind::CREATE }
        }
        kind::DELETE | kind::DELETE_CONTAINER => Change::Delete { path },
        kind::SET_DATA => Change::SetData { path, data: reader.read()?, version: reader.read()? },
        kind::SET_ACL => Change::SetAcl { path, acl: reader.read()?, aversion: reader.read()? },
        kind::CHECK => reader.read::<i32>().map(|_| Change::Check { path })?,
        _ => return Err(Malformed),
    };
    Ok(Step { change, children_created })
}

/// The parent and the name. Which characters a name may have has varied, and is not judged.
pub(super) fn split(path: &[u8]) -> Result<(&[u8], &[u8]), Malformed> {
    path::split(path)
        .filter(|(_, name)| !name.is_empty() && !path.starts_with(b"//"))
        .ok_or(Malformed)
}

impl Record<'_> {
    /// For showing, not for applying. A multi's steps are encoded in `scratch`.
    pub fn as_txn<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Txn<'a> {
        let code = |error| ErrorCode::from_code(error).unwrap_or(ErrorCode::RuntimeInconsistency);
        let body = match &self.body {
            &Body::OpenSession { timeout_ms } => {
                TxnBody::OpenSession { timeout_ms, password: Password::default() }
            }
            &Body::CloseSession { ephemerals } => {
                TxnBody::CloseSession { complete: true, ephemerals }
            }
            &Body::Reconfig(Step { change: Change::SetData { data, .. }, .. }) => {
                TxnBody::Reconfig { config: data.unwrap_or_default(), version: self.stamp.zxid }
            }
            Body::Step(step) | Body::Reconfig(step) => TxnBody::Change(step.change),
            Body::Multi(steps) => {
                scratch.clear();
                scratch.put_list(steps, |out, step| step.change.encode(out));
                TxnBody::Multi(List::from_encoded(scratch))
            }
            &Body::FailedMulti { steps, failed_step, error } => {
                TxnBody::FailedMulti { steps, failed_step, error: code(error) }
            }
            // ZooKeeper does not record what was asked.
            &Body::Failed(error) => {
                TxnBody::Failed { opcode: OpCode::Ping, error: code(error), path: None }
            }
        };
        let origin = ServerId((self.session.0 >> 56) as u32);
        Txn { header: TxnHeader { origin, session: self.session, xid: self.xid }, body }
    }
}
