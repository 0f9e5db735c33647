//! SASL as ZooKeeper's clients speak it: DIGEST-MD5, and the names of those who log in.
//!
//! The mechanism is not negotiated, and what follows a login is neither signed nor encrypted.
//! Kerberos needs a library that blocks, so it lives in `runtime`, behind [`Conversation`].

pub mod digest_md5;
mod directives;
mod names;

use std::fmt;

pub use names::{LocalRules, Naming, Principal};

/// No real token comes near this: Active Directory stops at 48,000 bytes.
pub const MAX_TOKEN_BYTES: usize = 64 * 1024;

/// The server's side of one login.
pub trait Conversation: Send {
    fn step(&mut self, token: &[u8]) -> Result<Step, LoginFailure>;
}

/// The answer to one of the client's tokens.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Challenge(Vec<u8>),
    /// `name` is what the client has proved, never one that it merely asked to act as.
    Done {
        name: String,
        last_token: Option<Vec<u8>>,
    },
}

/// Why a login failed. It is for the log: the other side learns no reason.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LoginFailure(pub String);

impl From<&str> for LoginFailure {
    fn from(reason: &str) -> Self {
        Self(reason.into())
    }
}

/// Text that is never shown.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<masked>")
    }
}
