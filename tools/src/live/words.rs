//! Asks one server about itself, on its client port.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use zabra::admin::{FIGURES_WORD, Figures, Mode};

use crate::connection::Tls;

const MAX_ANSWER_BYTES: u64 = 1 << 20;

pub enum Answer {
    Zabra(Box<Figures>, Route),
    /// All that ZooKeeper tells by default.
    Summary(Summary),
    /// Why there is none.
    None(String),
}

/// The two ends of the connection that got an answer.
#[derive(Clone, Copy)]
pub struct Route {
    pub local: IpAddr,
    pub server: SocketAddr,
}

impl Route {
    pub fn is_on_this_host(self) -> bool {
        self.server.ip().is_loopback() || self.server.ip() == self.local
    }
}

/// The answer to `srvr`. A server that is looking gives no numbers.
pub struct Summary {
    pub mode: Mode,
    pub zxid: Option<u64>,
    pub nodes: Option<u64>,
    pub connections: Option<u64>,
    pub outstanding: Option<u64>,
    pub received: Option<u64>,
    pub at: Instant,
}

/// Begins with `srvr`, since ZooKeeper logs a warning for each word that it does not know.
pub fn ask(address: &str, tls: Option<&Tls>, timeout: Duration) -> Answer {
    let tls = tls.zip(Some(address));
    let (text, route) =
        match connect(address, timeout).and_then(|s| exchange(s, tls, "srvr", timeout)) {
            Ok(answered) => answered,
            Err(error) => return Answer::None(cause(&error)),
        };
    let Some(summary) = summary(&text) else {
        return Answer::None("it does not answer as a client port does".into());
    };
    if summary.mode == Mode::Looking || text.contains("-zabra-") {
        let stream = TcpStream::connect_timeout(&route.server, timeout);
        let text = stream.and_then(|stream| exchange(stream, tls, FIGURES_WORD, timeout));
        if let Some(figures) = text.ok().and_then(|(text, _)| serde_json::from_str(&text).ok()) {
            return Answer::Zabra(figures, route);
        }
    }
    Answer::Summary(summary)
}

fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let unknown = || io::Error::other("its name does not resolve");
    let mut result = Err(unknown());
    for address in address.to_socket_addrs().map_err(|_| unknown())? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    result
}

fn exchange(
    stream: TcpStream,
    tls: Option<(&Tls, &str)>,
    word: &str,
    timeout: Duration,
) -> io::Result<(String, Route)> {
    let route = Route { local: stream.local_addr()?.ip(), server: stream.peer_addr()? };
    stream.set_read_timeout(Some(timeout))?;
    let text = match tls {
        Some((tls, address)) => say(tls.wrap(stream, address)?, word),
        None => say(stream, word),
    };
    Ok((text?, route))
}

fn say(mut stream: impl Read + Write, word: &str) -> io::Result<String> {
    stream.write_all(word.as_bytes())?;
    let mut bytes = Vec::new();
    stream.take(MAX_ANSWER_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

pub const LATE: &str = "no answer in time";

fn cause(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => LATE.into(),
        io::ErrorKind::Other | io::ErrorKind::InvalidData => error.to_string(),
        kind => kind.to_string(),
    }
}

fn summary(text: &str) -> Option<Summary> {
    let value = |prefix| text.lines().find_map(|line| line.strip_prefix(prefix));
    let number = |prefix| value(prefix)?.parse().ok();
    let mode = match value("Mode: ") {
        Some("read-only") => Mode::ReadOnly,
        Some(mode) => serde_json::from_value(mode.into()).ok()?,
        None => text.contains("not currently serving").then_some(Mode::Looking)?,
    };
    Some(Summary {
        mode,
        zxid: value("Zxid: 0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()),
        nodes: number("Node count: "),
        connections: number("Connections: "),
        outstanding: number("Outstanding: "),
        received: number("Received: "),
        at: Instant::now(),
    })
}
