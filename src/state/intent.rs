//! What a server asks of the leader. Each intent is answered by exactly one transaction.

use super::Identities;
use crate::proto::{Decode, Malformed, Password, Put, Reader, SessionId, Zxid, path_of};

/// A session as held by one connection. The leader honours only the latest attachment, so a
/// write that lingers on a former connection cannot overtake those on the new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attachment {
    pub session: SessionId,
    /// The transaction that opened or last moved the session.
    pub since: Zxid,
}

impl Attachment {
    /// For a connection's attachment. A local session numbers its own in epoch 0, which no leader has.
    #[inline]
    pub fn is_local(&self) -> bool {
        self.since.epoch() == 0
    }

    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.session.0);
        out.put_u64(self.since.0);
    }
}

impl Decode<'_> for Attachment {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { session: reader.read()?, since: reader.read()? })
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Intent<'a> {
    /// `request` is the client's own frame, without its length.
    Request {
        attachment: Attachment,
        identities: Identities<'a>,
        request: &'a [u8],
    },
    Open {
        timeout_ms: i32,
        password: Password,
    },
    Attach {
        session: SessionId,
        timeout_ms: i32,
        password: Password,
    },
    /// Opens a session under an id that its server chose: a local one there, or, sent to the
    /// leader, the global one that a local one becomes.
    Adopt {
        session: SessionId,
        timeout_ms: i32,
        password: Password,
    },
    Expire(Attachment),
    /// Deletes a container or TTL node, if it is still due.
    Reap {
        path: &'a [u8],
    },
}

impl<'a> Intent<'a> {
    /// Gives an encoded request an attachment that no session has, if its own `is_stale`.
    pub fn void_if(encoded: &mut [u8], is_stale: impl FnOnce(Attachment) -> bool) {
        if let Ok(Intent::Request { attachment, identities, request }) = Reader::new(encoded).read()
            && is_stale(attachment)
        {
            let (attachment, mut voided) =
                (Attachment { since: Zxid::NONE, ..attachment }, Vec::new());
            Intent::Request { attachment, identities, request }.encode(&mut voided);
            encoded.copy_from_slice(&voided);
        }
    }

    /// A guess at the node that it concerns, without decoding it all.
    #[inline]
    pub fn path(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Request { request, .. } => path_of(request),
            Self::Reap { path } => Some(path),
            _ => None,
        }
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Request { attachment, identities, request } => {
                out.put_u8(0);
                attachment.encode(out);
                identities.encode(out);
                out.put_bytes(request);
            }
            Self::Open { timeout_ms, password } => {
                out.put_u8(1);
                out.put_i32(timeout_ms);
                out.put_raw(&password.0);
            }
            Self::Attach { session, timeout_ms, password }
            | Self::Adopt { session, timeout_ms, password } => {
                out.put_u8(if matches!(self, Self::Attach { .. }) { 2 } else { 5 });
                out.put_u64(session.0);
                out.put_i32(timeout_ms);
                out.put_raw(&password.0);
            }
            Self::Expire(attachment) => {
                out.put_u8(3);
                attachment.encode(out);
            }
            Self::Reap { path } => {
                out.put_u8(4);
                out.put_bytes(path);
            }
        }
    }
}

impl<'a> Decode<'a> for Intent<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match reader.read::<u8>()? {
            0 => Self::Request {
                attachment: reader.read()?,
                identities: reader.read()?,
                request: reader.read()?,
            },
            1 => Self::Open { timeout_ms: reader.read()?, password: reader.read()? },
            2 => Self::Attach {
                session: reader.read()?,
                timeout_ms: reader.read()?,
                password: reader.read()?,
            },
            3 => Self::Expire(reader.read()?),
            4 => Self::Reap { path: reader.read()? },
            5 => Self::Adopt {
                session: reader.read()?,
                timeout_ms: reader.read()?,
                password: reader.read()?,
            },
            _ => return Err(Malformed),
        })
    }
}
