//! Taking over ZooKeeper's data: reading its files, installing them, and serving from them.

mod fixture;
mod installing;
mod reading;
mod replaying;
mod serving;
