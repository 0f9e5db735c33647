//! What a server sends: replies, their parts, and watch events.

use super::{Decode, ErrorCode, EventType, Malformed, OpCode, Put, Reader, SessionId, Zxid};

/// The xid of a watch event.
pub const EVENT_XID: i32 = -1;
/// The xid of every ping reply, whatever the request had.
pub const PING_XID: i32 = -2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReplyHeader {
    pub xid: i32,
    pub zxid: Zxid,
    /// Zero, or an [`ErrorCode`].
    pub error: i32,
}

impl ReplyHeader {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let mut bytes = [0; 16];
        bytes[..4].copy_from_slice(&self.xid.to_be_bytes());
        bytes[4..12].copy_from_slice(&self.zxid.0.to_be_bytes());
        bytes[12..].copy_from_slice(&self.error.to_be_bytes());
        out.put_raw(&bytes);
    }
}

impl Decode<'_> for ReplyHeader {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { xid: reader.read()?, zxid: reader.read()?, error: reader.read()? })
    }
}

/// Appends the frame of a successful reply.
#[inline]
pub fn put_reply(out: &mut Vec<u8>, xid: i32, zxid: Zxid, body: impl FnOnce(&mut Vec<u8>)) {
    put_reply_with_error(out, xid, zxid, None, body);
}

/// Only the reply to a SASL token has a body even when it fails.
#[inline]
pub fn put_reply_with_error(
    out: &mut Vec<u8>,
    xid: i32,
    zxid: Zxid,
    error: Option<ErrorCode>,
    body: impl FnOnce(&mut Vec<u8>),
) {
    out.put_frame(|out| {
        ReplyHeader { xid, zxid, error: error.map_or(0, |code| code as i32) }.encode(out);
        body(out);
    });
}

/// Appends the frame of a failed reply.
pub fn put_error_reply(out: &mut Vec<u8>, xid: i32, zxid: Zxid, error: ErrorCode) {
    put_reply_with_error(out, xid, zxid, Some(error), |_| {});
}

/// A node's metadata as clients see it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stat {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub ephemeral_owner: SessionId,
    pub data_length: i32,
    pub num_children: i32,
    pub pzxid: Zxid,
}

impl Stat {
    pub const ENCODED_BYTES: usize = 68;

    /// Builds the record on the stack, which checks the buffer's capacity once and not per field.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut bytes = [0; Self::ENCODED_BYTES];
        bytes[..8].copy_from_slice(&self.czxid.0.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.mzxid.0.to_be_bytes());
        bytes[16..24].copy_from_slice(&self.ctime.to_be_bytes());
        bytes[24..32].copy_from_slice(&self.mtime.to_be_bytes());
        bytes[32..36].copy_from_slice(&self.version.to_be_bytes());
        bytes[36..40].copy_from_slice(&self.cversion.to_be_bytes());
        bytes[40..44].copy_from_slice(&self.aversion.to_be_bytes());
        bytes[44..52].copy_from_slice(&self.ephemeral_owner.0.to_be_bytes());
        bytes[52..56].copy_from_slice(&self.data_length.to_be_bytes());
        bytes[56..60].copy_from_slice(&self.num_children.to_be_bytes());
        bytes[60..].copy_from_slice(&self.pzxid.0.to_be_bytes());
        out.put_raw(&bytes);
    }
}

impl Decode<'_> for Stat {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut reader = Reader::new(reader.take(Self::ENCODED_BYTES)?);
        Ok(Self {
            czxid: reader.read()?,
            mzxid: reader.read()?,
            ctime: reader.read()?,
            mtime: reader.read()?,
            version: reader.read()?,
            cversion: reader.read()?,
            aversion: reader.read()?,
            ephemeral_owner: reader.read()?,
            data_length: reader.read()?,
            num_children: reader.read()?,
            pzxid: reader.read()?,
        })
    }
}

/// Stands before each step of a multi or multiRead, in requests and in replies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MultiHeader {
    pub opcode: i32,
    pub done: bool,
    pub error: i32,
}

impl MultiHeader {
    pub const END: Self = Self { opcode: -1, done: true, error: -1 };

    pub fn step(opcode: OpCode) -> Self {
        Self { opcode: opcode as i32, done: false, error: 0 }
    }

    /// Appends a whole failed step. `None` marks one that was only rolled back.
    pub fn put_failure(out: &mut Vec<u8>, error: Option<ErrorCode>) {
        let error = error.map_or(0, |code| code as i32);
        Self { opcode: -1, done: false, error }.encode(out);
        out.put_i32(error);
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i32(self.opcode);
        out.put_bool(self.done);
        out.put_i32(self.error);
    }
}

impl Decode<'_> for MultiHeader {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { opcode: reader.read()?, done: reader.read()?, error: reader.read()? })
    }
}

/// The body of a frame whose xid is [`EVENT_XID`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WatchEvent<'a> {
    pub kind: EventType,
    pub path: &'a [u8],
}

impl WatchEvent<'_> {
    /// The only connection state that a server ever reports.
    const CONNECTED: i32 = 3;

    /// Appends the whole frame.
    pub fn encode(&self, zxid: Zxid, out: &mut Vec<u8>) {
        put_reply(out, EVENT_XID, zxid, |out| {
            out.put_i32(self.kind as i32);
            out.put_i32(Self::CONNECTED);
            out.put_bytes(self.path);
        });
    }
}

impl<'a> Decode<'a> for WatchEvent<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let kind = reader.read()?;
        let _state: i32 = reader.read()?;
        Ok(Self { kind, path: reader.read()? })
    }
}
