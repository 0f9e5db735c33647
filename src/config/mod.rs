//! `zoo.cfg` text to typed settings and membership.

mod membership;
mod settings;

pub use membership::{Endpoint, Member, Membership, Role, ServerId};
pub use settings::{Config, DriverChoice};
