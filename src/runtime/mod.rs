//! Threads, sockets, files, clocks and signals.

pub mod doorbell;
pub mod driver;
