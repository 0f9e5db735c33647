//! The primitive encoding: big-endian integers, length-prefixed bytes, counted lists and frames.

use std::marker::PhantomData;

/// Bytes that end early, or hold a value that their place does not allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed record")]
pub struct Malformed;

/// A frame whose length is negative or over the limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("frame length {0} is out of range")]
pub struct BadLength(pub i32);

/// The payload of the frame that `bytes` begins with, once all of it has arrived.
#[inline]
pub fn split_frame(bytes: &[u8], limit: usize) -> Result<Option<&[u8]>, BadLength> {
    let Some((prefix, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let declared = i32::from_be_bytes(*prefix);
    match usize::try_from(declared) {
        Ok(len) if len <= limit => Ok(rest.get(..len)),
        _ => Err(BadLength(declared)),
    }
}

/// A record that can be read from the front of a [`Reader`].
pub trait Decode<'a>: Sized {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
}

/// A cursor over encoded bytes.
#[derive(Debug, Clone)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// What has not been read yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn read<T: Decode<'a>>(&mut self) -> Result<T, Malformed> {
        T::decode(self)
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    /// The bytes read since `earlier`, a clone of this reader, was made.
    #[inline]
    pub fn since(&self, earlier: &Self) -> &'a [u8] {
        &earlier.0[..earlier.0.len() - self.0.len()]
    }
}

impl<const N: usize> Decode<'_> for [u8; N] {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (head, rest) = reader.0.split_first_chunk().ok_or(Malformed)?;
        reader.0 = rest;
        Ok(*head)
    }
}

macro_rules! decode_integers {
    ($($int:ty),*) => {$(
        impl Decode<'_> for $int {
            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                reader.read().map(Self::from_be_bytes)
            }
        }
    )*};
}
decode_integers!(u8, i32, u32, i64, u64);

impl Decode<'_> for bool {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(reader.read::<u8>()? != 0)
    }
}

/// A buffer or string that may be null, which is not the same as empty.
impl<'a> Decode<'a> for Option<&'a [u8]> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        match reader.read::<i32>()? {
            -1 => Ok(None),
            len => reader.take(usize::try_from(len).map_err(|_| Malformed)?).map(Some),
        }
    }
}

/// A buffer or string that must not be null.
impl<'a> Decode<'a> for &'a [u8] {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.read::<Option<Self>>()?.ok_or(Malformed)
    }
}

/// A counted list that was checked when it was read, and whose items are decoded on demand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct List<'a, T> {
    encoded: &'a [u8],
    item: PhantomData<T>,
}

impl<'a, T: Decode<'a>> List<'a, T> {
    /// Wraps what [`encoded`](Self::encoded) returned earlier.
    #[inline]
    pub const fn from_encoded(encoded: &'a [u8]) -> Self {
        Self { encoded, item: PhantomData }
    }

    /// The list as it goes on the wire, count included.
    #[inline]
    pub fn encoded(&self) -> &'a [u8] {
        self.encoded
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = T> + use<'a, T> {
        let mut reader = Reader::new(self.encoded);
        let count = reader.read::<i32>().unwrap_or(0);
        (0..count).map_while(move |_| reader.read().ok())
    }
}

/// As in ZooKeeper, any negative count stands for null.
impl<'a, T: Decode<'a>> Decode<'a> for Option<List<'a, T>> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let start = reader.clone();
        let count = reader.read::<i32>()?;
        for _ in 0..count {
            reader.read::<T>()?;
        }
        Ok((count >= 0).then(|| List::from_encoded(reader.since(&start))))
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for List<'a, T> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.read::<Option<Self>>()?.ok_or(Malformed)
    }
}

/// Appends encoded values to a buffer.
pub trait Put {
    fn put_raw(&mut self, bytes: &[u8]);

    /// Whatever `body` writes, behind its length.
    fn put_frame<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R;

    /// A list whose count is known only once `put_item` has run for each item.
    fn put_list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        put_item: impl FnMut(&mut Self, T),
    );

    #[inline]
    fn put_u8(&mut self, value: u8) {
        self.put_raw(&[value]);
    }

    #[inline]
    fn put_bool(&mut self, value: bool) {
        self.put_u8(value.into());
    }

    #[inline]
    fn put_i32(&mut self, value: i32) {
        self.put_raw(&value.to_be_bytes());
    }

    #[inline]
    fn put_u32(&mut self, value: u32) {
        self.put_raw(&value.to_be_bytes());
    }

    #[inline]
    fn put_i64(&mut self, value: i64) {
        self.put_raw(&value.to_be_bytes());
    }

    #[inline]
    fn put_u64(&mut self, value: u64) {
        self.put_raw(&value.to_be_bytes());
    }

    /// A buffer or string, behind its length.
    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_u32(bytes.len() as u32);
        self.put_raw(bytes);
    }

    #[inline]
    fn put_nullable(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.put_bytes(bytes),
            None => self.put_i32(-1),
        }
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn put_raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_frame<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        let start = self.len();
        self.put_u32(0);
        let result = body(self);
        let len = (self.len() - start - 4) as u32;
        self[start..start + 4].copy_from_slice(&len.to_be_bytes());
        result
    }

    #[inline]
    fn put_list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut put_item: impl FnMut(&mut Self, T),
    ) {
        let start = self.len();
        self.put_u32(0);
        let mut count = 0u32;
        for item in items {
            put_item(self, item);
            count += 1;
        }
        self[start..start + 4].copy_from_slice(&count.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_is_not_empty() {
        let mut bytes = Vec::new();
        bytes.put_nullable(None);
        bytes.put_nullable(Some(b""));
        bytes.put_i32(-2);
        let mut reader = Reader::new(&bytes);
        assert_eq!(reader.read::<Option<&[u8]>>(), Ok(None));
        assert_eq!(reader.read::<Option<&[u8]>>(), Ok(Some(&b""[..])));
        assert_eq!(reader.read::<Option<&[u8]>>(), Err(Malformed));
    }

    #[test]
    fn a_list_that_claims_more_than_it_holds_is_malformed() {
        let mut bytes = Vec::new();
        bytes.put_i32(i32::MAX);
        bytes.put_bytes(b"only");
        assert_eq!(Reader::new(&bytes).read::<List<&[u8]>>(), Err(Malformed));
    }

    #[test]
    fn a_frame_is_judged_by_its_length_before_it_has_arrived() {
        assert_eq!(split_frame(&[0, 0, 0], 2), Ok(None));
        assert_eq!(split_frame(&[0, 0, 0, 2, 7], 2), Ok(None));
        assert_eq!(split_frame(&[0, 0, 0, 2, 7, 8, 9], 2), Ok(Some(&[7, 8][..])));
        assert_eq!(split_frame(&[0, 0, 0, 3], 2), Err(BadLength(3)));
        assert_eq!(split_frame(&[255; 4], 2), Err(BadLength(-1)));
    }
}
