//! Runs the commands that operate an ensemble, with real servers.

mod dev;
mod live;
mod restore;
mod support;
