//! The log, tested through its public interface.

mod crashes;
mod mem_disk;
mod os_disk;
mod reader;
mod recovery_table;
mod support;
mod writer;
