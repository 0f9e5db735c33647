//! Threads, sockets, files, clocks and signals.

pub mod driver;
