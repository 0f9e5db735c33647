//! A pipelining client that checks everything it is sent.

mod call;
mod channel;
mod connection;
mod pool;
mod session;
mod value;

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use zabra::runtime::tls::rustls::ClientConfig;

pub use call::{Call, Steps, listed_name};
pub use connection::{Connection, Dropped, Handshake};
pub use pool::Pool;
pub use session::{Incoming, Session};
pub use value::Value;

/// The servers under test.
#[derive(Debug)]
pub struct Target {
    pub servers: Vec<Server>,
    /// How long a server may keep a request waiting.
    pub patience: Duration,
    pub session_timeout: Duration,
    /// Sessions log in, and the nodes that they create admit nobody else.
    pub digest: bool,
    pub tls: Option<Arc<ClientConfig>>,
}

/// One server, as the user named it and as that name resolved.
#[derive(Debug, Clone)]
pub struct Server {
    name: String,
    addresses: Vec<SocketAddr>,
}

impl Server {
    fn host(&self) -> &str {
        self.name.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']'])
    }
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
