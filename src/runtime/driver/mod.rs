//! Socket I/O for one event loop.
