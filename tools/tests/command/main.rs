//! Runs `zabractl` on directories that the server's storage layer wrote.

mod backup;
mod dump;
mod follow;
mod inspect;
mod migrate;
mod salvage;
mod support;
