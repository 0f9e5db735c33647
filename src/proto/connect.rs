//! The first frame in each direction.

use std::fmt;

use super::{Decode, Malformed, Put, Reader, SessionId, Zxid};

/// The secret with which a client resumes its session.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Password(pub [u8; 16]);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

impl Decode<'_> for Password {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.read().map(Self)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ConnectRequest {
    pub last_zxid_seen: Zxid,
    pub timeout_ms: i32,
    pub session: SessionId,
    /// `None` for a null or one of the wrong length, which opens no session.
    pub password: Option<Password>,
    /// Older clients leave this byte out, and then expect a response without it.
    pub read_only: Option<bool>,
}

impl ConnectRequest {
    /// Appends the whole frame.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_frame(|out| {
            out.put_i32(PROTOCOL_VERSION);
            out.put_u64(self.last_zxid_seen.0);
            let password = self.password.unwrap_or_default();
            put_session(out, self.timeout_ms, self.session, password, self.read_only);
        });
    }
}

impl Decode<'_> for ConnectRequest {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let _protocol_version: i32 = reader.read()?;
        Ok(Self {
            last_zxid_seen: reader.read()?,
            timeout_ms: reader.read()?,
            session: reader.read()?,
            password: read_password(reader)?,
            read_only: reader.read().ok(),
        })
    }
}

/// The default value, all zeros, tells a client that its session has expired.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ConnectResponse {
    pub timeout_ms: i32,
    pub session: SessionId,
    pub password: Password,
    pub read_only: Option<bool>,
}

impl ConnectResponse {
    /// Appends the whole frame.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_frame(|out| {
            out.put_i32(PROTOCOL_VERSION);
            put_session(out, self.timeout_ms, self.session, self.password, self.read_only);
        });
    }
}

impl Decode<'_> for ConnectResponse {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let _protocol_version: i32 = reader.read()?;
        Ok(Self {
            timeout_ms: reader.read()?,
            session: reader.read()?,
            password: read_password(reader)?.ok_or(Malformed)?,
            read_only: reader.read().ok(),
        })
    }
}

const PROTOCOL_VERSION: i32 = 0;

fn read_password(reader: &mut Reader<'_>) -> Result<Option<Password>, Malformed> {
    let bytes: Option<&[u8]> = reader.read()?;
    Ok(bytes.and_then(|bytes| bytes.try_into().ok()).map(Password))
}

fn put_session(
    out: &mut Vec<u8>,
    timeout_ms: i32,
    session: SessionId,
    password: Password,
    read_only: Option<bool>,
) {
    out.put_i32(timeout_ms);
    out.put_u64(session.0);
    out.put_bytes(&password.0);
    if let Some(read_only) = read_only {
        out.put_bool(read_only);
    }
}
