//! Whole servers on their production code, in one thread, with simulated clients, clocks, links
//! and disks. `docs/simulation.md` is the manual.

mod client;
mod faults;
mod oracle;
mod scenarios;
mod seeds;
mod server;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
