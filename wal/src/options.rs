//! The log's settings.

/// How a log sizes its segments. Options may differ from one opening of a log to the next.
#[derive(Clone, Copy)]
pub struct Options {
    /// A random number that keys a new log's checksums, so that no payload can pose as a record.
    /// Keep it from whoever writes the payloads. An existing log keeps the salt that it has.
    pub salt: u64,
    /// The size of the first segment, and of one that the writer has to make in a hurry.
    /// Held between 512 B and 1 GiB.
    pub min_segment_bytes: u64,
    /// Segments double up to this size. Held between the minimum and 1 GiB.
    pub max_segment_bytes: u64,
    /// Released segments are kept for reuse up to this total.
    pub max_spare_bytes: u64,
}

impl Options {
    /// Segments of 1 to 16 MiB, and up to 256 MiB of spares.
    pub fn new(salt: u64) -> Self {
        Self {
            salt,
            min_segment_bytes: 1 << 20,
            max_segment_bytes: 16 << 20,
            max_spare_bytes: 256 << 20,
        }
    }

    pub(crate) fn within_limits(self) -> Self {
        let size = |bytes: u64, least| bytes.clamp(least, 1 << 30).next_multiple_of(512);
        let min_segment_bytes = size(self.min_segment_bytes, 512);
        let max_segment_bytes = size(self.max_segment_bytes, min_segment_bytes);
        Self { min_segment_bytes, max_segment_bytes, ..self }
    }

    /// The size of the segment to follow one of `bytes`.
    pub(crate) fn grown(&self, bytes: u64) -> u64 {
        (2 * bytes).clamp(self.min_segment_bytes, self.max_segment_bytes)
    }
}
