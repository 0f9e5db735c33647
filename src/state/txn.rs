//! Transactions: what the leader decided, in the bytes that the log keeps.
//!
//! A transaction holds results and not requests, so applying it needs no checks. Its zxid and
//! time come from its batch. `docs/data-format.md` gives the layout.

use crate::config::ServerId;
use crate::proto::{
    Acl, Decode, ErrorCode, List, Malformed, OpCode, Password, Put, Reader, SessionId, Zxid,
};
use crate::tree::Lifetime;

#[derive(Debug, Clone, Copy)]
pub struct Txn<'a> {
    pub header: TxnHeader,
    pub body: TxnBody<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TxnHeader {
    /// The server whose oldest unanswered request this answers, or [`ServerId::NONE`].
    pub origin: ServerId,
    pub session: SessionId,
    /// The client's own number for the request.
    pub xid: i32,
}

impl TxnHeader {
    /// For what the leader does on its own account.
    pub const UNASKED: Self = Self { origin: ServerId::NONE, session: SessionId::NONE, xid: 0 };
}

#[derive(Debug, Clone, Copy)]
pub enum TxnBody<'a> {
    /// ZAB's NEWLEADER, the first transaction of each epoch, with the text of `/zookeeper/config`.
    NewLeader {
        config: &'a [u8],
    },
    /// A new membership, as the text of `/zookeeper/config`. It is a batch of its own.
    Reconfig {
        config: &'a [u8],
        version: Zxid,
    },
    OpenSession {
        timeout_ms: i32,
        password: Password,
    },
    /// The session has moved to a new connection, on the origin server.
    AttachSession {
        timeout_ms: i32,
    },
    /// Deletes these ephemerals. A session that has too many for one transaction takes several,
    /// of which only the last is `complete`.
    CloseSession {
        complete: bool,
        ephemerals: List<'a, &'a [u8]>,
    },
    Change(Change<'a>),
    Multi(List<'a, Change<'a>>),
    FailedMulti {
        steps: u32,
        failed_step: u32,
        error: ErrorCode,
    },
    /// A failure is a transaction too, since it may rest on writes that are not yet committed.
    Failed {
        opcode: OpCode,
        error: ErrorCode,
        path: Option<&'a [u8]>,
    },
}

/// What a write, or one step of a multi, does to one node.
#[derive(Debug, Clone, Copy)]
pub enum Change<'a> {
    Create {
        path: &'a [u8],
        data: Option<&'a [u8]>,
        acl: Acl<'a>,
        lifetime: Lifetime,
        reply_with_stat: bool,
    },
    Delete {
        path: &'a [u8],
    },
    SetData {
        path: &'a [u8],
        data: Option<&'a [u8]>,
        version: i32,
    },
    SetAcl {
        path: &'a [u8],
        acl: Acl<'a>,
        aversion: i32,
    },
    Check {
        path: &'a [u8],
    },
}

mod tag {
    pub const CREATE: u8 = 1;
    pub const DELETE: u8 = 2;
    pub const SET_DATA: u8 = 3;
    pub const SET_ACL: u8 = 4;
    pub const CHECK: u8 = 5;
    pub const NEW_LEADER: u8 = 16;
    pub const OPEN_SESSION: u8 = 17;
    pub const ATTACH_SESSION: u8 = 18;
    pub const CLOSE_SESSION: u8 = 19;
    pub const MULTI: u8 = 20;
    pub const FAILED_MULTI: u8 = 21;
    pub const FAILED: u8 = 22;
    pub const RECONFIG: u8 = 23;
}

impl Txn<'_> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.header.origin.0);
        out.put_u64(self.header.session.0);
        out.put_i32(self.header.xid);
        match self.body {
            TxnBody::Change(change) => change.encode(out),
            TxnBody::NewLeader { config } => {
                out.put_u8(tag::NEW_LEADER);
                out.put_bytes(config);
            }
            TxnBody::Reconfig { config, version } => {
                out.put_u8(tag::RECONFIG);
                out.put_bytes(config);
                out.put_u64(version.0);
            }
            TxnBody::OpenSession { timeout_ms, password } => {
                out.put_u8(tag::OPEN_SESSION);
                out.put_i32(timeout_ms);
                out.put_raw(&password.0);
            }
            TxnBody::AttachSession { timeout_ms } => {
                out.put_u8(tag::ATTACH_SESSION);
                out.put_i32(timeout_ms);
            }
            TxnBody::CloseSession { complete, ephemerals } => {
                out.put_u8(tag::CLOSE_SESSION);
                out.put_bool(complete);
                out.put_raw(ephemerals.encoded());
            }
            TxnBody::Multi(changes) => {
                out.put_u8(tag::MULTI);
                out.put_raw(changes.encoded());
            }
            TxnBody::FailedMulti { steps, failed_step, error } => {
                out.put_u8(tag::FAILED_MULTI);
                out.put_u32(steps);
                out.put_u32(failed_step);
                out.put_i32(error as i32);
            }
            TxnBody::Failed { opcode, error, path } => {
                out.put_u8(tag::FAILED);
                out.put_i32(opcode as i32);
                out.put_i32(error as i32);
                out.put_nullable(path);
            }
        }
    }
}

impl<'a> Decode<'a> for Txn<'a> {
    #[inline(always)]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let origin = ServerId(reader.read()?);
        let header = TxnHeader { origin, session: reader.read()?, xid: reader.read()? };
        let body = match reader.read()? {
            tag::NEW_LEADER => TxnBody::NewLeader { config: reader.read()? },
            tag::RECONFIG => TxnBody::Reconfig { config: reader.read()?, version: reader.read()? },
            tag::OPEN_SESSION => {
                TxnBody::OpenSession { timeout_ms: reader.read()?, password: reader.read()? }
            }
            tag::ATTACH_SESSION => TxnBody::AttachSession { timeout_ms: reader.read()? },
            tag::CLOSE_SESSION => {
                TxnBody::CloseSession { complete: reader.read()?, ephemerals: reader.read()? }
            }
            tag::MULTI => TxnBody::Multi(reader.read()?),
            tag::FAILED_MULTI => TxnBody::FailedMulti {
                steps: reader.read()?,
                failed_step: reader.read()?,
                error: reader.read()?,
            },
            tag::FAILED => TxnBody::Failed {
                opcode: reader.read()?,
                error: reader.read()?,
                path: reader.read()?,
            },
            tag => TxnBody::Change(Change::decode_tagged(tag, reader)?),
        };
        Ok(Self { header, body })
    }
}

impl<'a> Change<'a> {
    pub fn path(&self) -> &'a [u8] {
        let (Self::Create { path, .. }
        | Self::Delete { path }
        | Self::SetData { path, .. }
        | Self::SetAcl { path, .. }
        | Self::Check { path }) = self;
        path
    }

    #[inline]
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let mut begin = |tag| {
            out.put_u8(tag);
            out.put_bytes(self.path());
        };
        match *self {
            Self::Create { data, acl, lifetime, reply_with_stat, .. } => {
                begin(tag::CREATE);
                out.put_nullable(data);
                // The usual list is stored as null.
                if acl == Acl::OPEN {
                    out.put_i32(-1)
                } else {
                    out.put_raw(acl.encoded())
                }
                lifetime.encode(out);
                out.put_bool(reply_with_stat);
            }
            Self::Delete { .. } => begin(tag::DELETE),
            Self::SetData { data, version, .. } => {
                begin(tag::SET_DATA);
                out.put_nullable(data);
                out.put_i32(version);
            }
            Self::SetAcl { acl, aversion, .. } => {
                begin(tag::SET_ACL);
                out.put_raw(acl.encoded());
                out.put_i32(aversion);
            }
            Self::Check { .. } => begin(tag::CHECK),
        }
    }

    #[inline(always)]
    fn decode_tagged(tag: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let path = reader.read()?;
        Ok(match tag {
            tag::CREATE => Self::Create {
                path,
                data: reader.read()?,
                acl: reader.read::<Option<Acl>>()?.unwrap_or(Acl::OPEN),
                lifetime: reader.read()?,
                reply_with_stat: reader.read()?,
            },
            tag::DELETE => Self::Delete { path },
            tag::SET_DATA => Self::SetData { path, data: reader.read()?, version: reader.read()? },
            tag::SET_ACL => Self::SetAcl { path, acl: reader.read()?, aversion: reader.read()? },
            tag::CHECK => Self::Check { path },
            _ => return Err(Malformed),
        })
    }
}

impl<'a> Decode<'a> for Change<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let tag = reader.read()?;
        Self::decode_tagged(tag, reader)
    }
}
