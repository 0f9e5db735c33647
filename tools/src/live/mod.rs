//! The commands that ask running servers about themselves. They open no session, so they also
//! work without a quorum.

pub mod http;
pub mod leader;
pub mod status;
pub mod survey;
mod table;
pub mod take_snapshot;
pub mod top;
mod words;
