//! Access control lists as they go on the wire.

use super::{Decode, List, Malformed, Put, Reader};

/// Permission bits. Those that have no name are stored and returned unchanged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Perms(pub i32);

impl Perms {
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const CREATE: Self = Self(4);
    pub const DELETE: Self = Self(8);
    pub const ADMIN: Self = Self(16);
    pub const READ_OR_ADMIN: Self = Self(Self::READ.0 | Self::ADMIN.0);
    pub const ALL: Self = Self(31);

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// Null occurs only in requests: some clients send it for an empty string.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AclEntry<'a> {
    pub perms: Perms,
    pub scheme: Option<&'a [u8]>,
    pub id: Option<&'a [u8]>,
}

impl AclEntry<'_> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i32(self.perms.0);
        out.put_nullable(self.scheme);
        out.put_nullable(self.id);
    }
}

impl<'a> Decode<'a> for AclEntry<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self { perms: Perms(reader.read()?), scheme: reader.read()?, id: reader.read()? })
    }
}

pub type Acl<'a> = List<'a, AclEntry<'a>>;

impl Acl<'_> {
    /// Anyone may do anything.
    pub const OPEN: Self =
        Self::from_encoded(b"\0\0\0\x01\0\0\0\x1f\0\0\0\x05world\0\0\0\x06anyone");
    /// Anyone may read.
    pub const READ_ONLY: Self =
        Self::from_encoded(b"\0\0\0\x01\0\0\0\x01\0\0\0\x05world\0\0\0\x06anyone");
}
