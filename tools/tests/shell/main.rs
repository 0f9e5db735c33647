//! Runs the shell's commands against real servers.

mod nodes;
mod session;
mod subtrees;
mod support;
mod terminal;
mod tls;
mod transfer;
