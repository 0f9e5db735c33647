//! The `zabractl wal` commands.

pub mod dump;
pub mod filter;
pub mod salvage;
mod source;
pub mod stats;
pub mod verify;
mod zookeeper;
