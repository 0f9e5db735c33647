//! Node data that is made and checked in place, without being stored.

use zabra::proto::Put;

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
        let mut next_word = self.words(stamp);
        for word in out[start..].as_chunks_mut().0 {
            *word = next_word().to_le_bytes();
        }
        out.truncate(start + len);
    }

    /// Whether [`put`](Self::put) makes `data` with some stamp.
    #[inline]
    pub(super) fn matches(self, data: &[u8]) -> bool {
        let Some((&stamp, rest)) = data.split_first() else { return self.size == 0 };
        let mut next_word = self.words(stamp);
        let (words, tail) = rest.as_chunks();
        let wrong_bits =
            words.iter().fold(0, |bits, &word| bits | (u64::from_le_bytes(word) ^ next_word()));
        let tail_fits = tail.iter().zip(next_word().to_le_bytes()).all(|(&got, due)| got == due);
        data.len() == self.size as usize && wrong_bits == 0 && tail_fits
    }

    #[inline]
    fn words(self, stamp: u8) -> impl FnMut() -> u64 {
        let mut rng = fastrand::Rng::with_seed(self.key << 8 | u64::from(stamp));
        move || rng.u64(..)
    }
}
