//! State to bytes and back, a slice at a time.
//!
//! A [`Capture`] turns a changing state into slices of records. A [`Packer`] makes each slice a
//! compressed, checksummed block; a file is [`HEADER`] and then the blocks. A [`Loader`] turns the
//! file back into the state. `docs/data-format.md` gives the layout.

mod block;
mod capture;
mod load;
mod record;
#[cfg(test)]
mod tests;

pub use block::{HEADER, Packer, Unpacker};
pub use capture::Capture;
pub use load::Loader;

/// Why bytes are not a usable snapshot.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SnapshotError {
    #[error("it has format version {0}, which needs a newer release of Zabra")]
    UnknownVersion(u32),
    #[error("it is damaged at offset {offset}: {problem}")]
    Damaged { offset: u64, problem: &'static str },
}
