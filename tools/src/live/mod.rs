//! The commands that ask running servers about themselves. But for `ensemble` they open no
//! session, so they also work without a quorum.

pub mod ensemble;
pub mod http;
pub mod leader;
pub mod status;
pub mod survey;
mod table;
pub mod take_snapshot;
pub mod top;
mod words;
