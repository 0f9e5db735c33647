//! A pipelining client that checks everything it is sent.

mod call;
mod connection;
mod pool;
mod session;

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

pub use call::{Call, LISTED_NODES, Value, listed_name};
pub use connection::{Connection, Dropped};
pub use pool::Pool;
pub use session::{Incoming, Session};

/// The servers under test.
#[derive(Debug)]
pub struct Target {
    pub servers: Vec<Server>,
    /// How long a server may keep a request waiting.
    pub patience: Duration,
}

/// One server, as the user named it and as that name resolved.
#[derive(Debug, Clone)]
pub struct Server {
    name: String,
    addresses: Vec<SocketAddr>,
}

impl FromStr for Server {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_socket_addrs() {
            Ok(addresses) => Ok(Self { name: name.into(), addresses: addresses.collect() }),
            Err(error) => Err(format!("{error}; write HOST:PORT, such as 127.0.0.1:2181")),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.escape_debug().fmt(f)
    }
}
