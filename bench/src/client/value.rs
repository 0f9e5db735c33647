//! Node data that is made and checked in place, without being stored.

use std::sync::LazyLock;

use zabra::proto::Put;

/// Each run of a value is this noise under a random mask of its own. That is as good as fresh
/// randomness to a compressor, and leaves more of the processor to the servers.
static NOISE: LazyLock<[u64; RUN_WORDS]> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(u64::MAX);
    std::array::from_fn(|_| rng.u64(..))
});
const RUN_WORDS: usize = 512;

/// Stands for a node's data: a stamp byte, then random bytes seeded by the key and the stamp.
///
/// So writes differ and do not compress, yet a reader can tell another key's data, or a torn
/// value, without knowing which write came last.
#[derive(Debug, Clone, Copy)]
pub struct Value {
    pub key: u64,
    pub size: u32,
}

impl Value {
    pub const EMPTY: Self = Self { key: 0, size: 0 };

    /// Appends the data, behind its length.
    #[inline]
    pub(super) fn put(self, stamp: u8, out: &mut Vec<u8>) {
        out.put_u32(self.size);
        if self.size == 0 {
            return;
        }
        out.put_u8(stamp);
        let (start, len) = (out.len(), self.size as usize - 1);
        out.resize(start + len.next_multiple_of(8), 0);
        for (run, mask) in
            out[start..].as_chunks_mut().0.chunks_mut(RUN_WORDS).zip(self.masks(stamp))
        {
            run.iter_mut()
                .zip(&*NOISE)
                .for_each(|(word, noise)| *word = (noise ^ mask).to_le_bytes());
        }
        out.truncate(start + len);
    }

    /// Whether [`put`](Self::put) makes `data` with some stamp.
    #[inline]
    pub(super) fn matches(self, data: &[u8]) -> bool {
        let Some((&stamp, rest)) = data.split_first() else { return self.size == 0 };
        let is_right = |(run, mask): (&[u8], u64)| {
            let (words, tail) = run.as_chunks();
            let wrong_bits = words
                .iter()
                .zip(&*NOISE)
                .fold(0, |bits, (&word, noise)| bits | (u64::from_le_bytes(word) ^ noise ^ mask));
            let last = (NOISE[words.len() % RUN_WORDS] ^ mask).to_le_bytes();
            wrong_bits == 0 && tail.iter().zip(last).all(|(&got, due)| got == due)
        };
        data.len() == self.size as usize
            && rest.chunks(8 * RUN_WORDS).zip(self.masks(stamp)).all(is_right)
    }

    #[inline]
    fn masks(self, stamp: u8) -> impl Iterator<Item = u64> {
        let mut rng = fastrand::Rng::with_seed(self.key << 8 | u64::from(stamp));
        std::iter::repeat_with(move || rng.u64(..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_matches_only_its_own_key_and_every_byte_counts() {
        for size in [9, 100, 4097, 4098, 8200] {
            let (value, mut out) = (Value { key: 5, size }, Vec::new());
            value.put(3, &mut out);
            let data = &mut out[4..];
            assert!(value.matches(data) && !Value { key: 6, size }.matches(data));
            for offset in (0..data.len()).rev().step_by(61) {
                data[offset] ^= 1;
                assert!(!value.matches(data), "byte {offset} of {size}");
                data[offset] ^= 1;
            }
        }
    }
}
