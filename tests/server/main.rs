//! Real `zabra` processes on loopback, tested as clients and operators meet them.
//!
//! `ZABRA_TEST_FULL_SIZE=1 cargo test --release --test server load -- --nocapture --test-threads 1`
//! runs the load tests at full size, and prints the worst ping and the peak memory of each.

#[macro_use]
mod harness;

mod access;
mod authentication;
mod bad_input;
mod damage;
mod data;
mod durability;
mod failover;
mod formats;
mod http;
mod load;
mod local_sessions;
mod membership;
mod quotas;
mod recipes;
mod reconfig;
mod sessions;
mod start;
mod systemd;
mod takeover;
mod tls;
mod watches;
mod words;
