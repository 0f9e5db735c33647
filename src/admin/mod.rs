//! What operators can ask a running server: one model of its status, and the reports made from it.

mod access;
mod activity;
mod commands;
mod figures;
mod metrics;
mod monitor;
mod reporter;
mod status;
mod words;

pub use access::{Denial, authorize};
pub use activity::{Activity, BusyClient, HotPath};
pub use commands::{COMMANDS, Command, Fields};
pub use figures::{FIGURES_WORD, Figures, MemberFigures};
pub use metrics::METRICS_TYPE;
pub use reporter::Reporter;
pub use status::{Host, Mode, Resources, Server, SessionStatus, Status};

/// Clients take the leading digits for the ZooKeeper release whose behaviour they can expect, and
/// tools parse the rest in this shape. The date is that of the release.
pub const VERSION: &str =
    concat!("3.9.4-zabra-", env!("CARGO_PKG_VERSION"), ", built on 2027-01-02 00:00 UTC");
