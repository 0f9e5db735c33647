//! The bodies of the fuzz targets. Each takes any bytes, and panics on a finding.
//!
//! `tests/fuzz_corpus.rs` includes this module too, so it uses only what the server depends on.

pub mod client;
pub mod config;
pub mod import;
pub mod log;
pub mod peer;
pub mod snapshot;

mod clients;
mod input;
mod lies;
mod requests;
mod server;
mod txns;
