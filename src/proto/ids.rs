//! The two identifiers that clients see.

use std::fmt;

use super::{Decode, Malformed, Reader};

/// A transaction's place in history: its leader's epoch, then a counter.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Zxid(pub u64);

impl Zxid {
    /// Before every transaction.
    pub const ZERO: Self = Self(0);
    /// The −1 that stands in a reply or event that belongs to no transaction.
    pub const NONE: Self = Self(u64::MAX);

    pub const fn new(epoch: u32, counter: u32) -> Self {
        Self((epoch as u64) << 32 | counter as u64)
    }

    pub const fn epoch(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub const fn counter(self) -> u32 {
        self.0 as u32
    }

    /// Whether this is where a restored history begins: in epoch 0, which no leader uses.
    pub const fn is_restored(self) -> bool {
        self.epoch() == 0 && self.0 != 0
    }

    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

impl SessionId {
    /// Asks for a new session in a handshake, and marks what a server does on its own account.
    pub const NONE: Self = Self(0);
}

macro_rules! hexadecimal_ids {
    ($($id:ident),*) => {$(
        impl Decode<'_> for $id {
            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                reader.read().map(Self)
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}
hexadecimal_ids!(Zxid, SessionId);
