//! Whole servers on their production code, in one thread, with simulated clients, clocks, links
//! and disks. `docs/simulation.md` is the manual.

/// An enum with the list of its values.
macro_rules! listed_enum {
    ($name:ident: $($value:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($value,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$value,)*];
        }
    };
}

mod client;
mod faults;
mod oracle;
mod scenarios;
mod seeds;
mod server;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
