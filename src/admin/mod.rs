//! What operators can ask a running server: one model of its status, and the four-letter words.

mod monitor;
mod status;
mod words;

pub use status::{Host, Mode, Resources, Server, SessionStatus, Status};
pub use words::Words;

/// Clients take the leading digits for the ZooKeeper release whose behaviour they can expect, and
/// tools parse the rest in this shape. The date is that of the release.
pub const VERSION: &str =
    concat!("3.9.4-zabra-", env!("CARGO_PKG_VERSION"), ", built on 2027-01-02 00:00 UTC");
