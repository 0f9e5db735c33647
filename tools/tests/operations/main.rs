//! Runs `zabractl dev`, `backup` and `restore` with real servers.

mod dev;
mod restore;
mod support;
