//! Runs `zabractl` on directories that the server's storage layer wrote.

mod dump;
mod follow;
mod inspect;
mod salvage;
mod support;
