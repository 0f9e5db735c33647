//! Zabra, a coordination server that speaks ZooKeeper's client protocol.
//!
//! Only [`runtime`] reads a clock, draws randomness, starts a thread or makes a system call.
//! Everything else takes time and seeds as arguments, so a simulator can run whole servers.
//! `docs/architecture.md` is the map.

pub mod admin;
pub mod audit;
pub mod clock;
pub mod config;
pub mod frontend;
pub mod histogram;
pub mod message;
pub mod proto;
pub mod replica;
pub mod runtime;
pub mod sasl;
pub mod snapshot;
pub mod state;
pub mod tree;
pub mod zab;
pub mod zookeeper;
