//! A run of transactions under consecutive zxids. It is encoded once, by the leader, and the same
//! bytes go to every log and every follower, so all logs have the same batch boundaries.

use bytes::Bytes;

use crate::proto::{Malformed, Put, Reader, Zxid};

const HEADER_BYTES: usize = 36;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch {
    /// The last zxid of the batch before.
    pub previous: Zxid,
    pub first: Zxid,
    pub last: Zxid,
    /// What the leader had committed when it proposed this.
    pub committed: Zxid,
    pub unix_ms: i64,
    bytes: Bytes,
}

impl Batch {
    pub fn decode(bytes: Bytes) -> Result<Self, Malformed> {
        let mut reader = Reader::new(&bytes);
        let (previous, first, count): (Zxid, Zxid, u32) =
            (reader.read()?, reader.read()?, reader.read()?);
        let (committed, unix_ms) = (reader.read()?, reader.read()?);
        let last = count.checked_sub(1).and_then(|more| first.counter().checked_add(more));
        let last = Zxid::new(first.epoch(), last.ok_or(Malformed)?);
        let opens_epoch = first.counter() == 0 && first.epoch() > previous.epoch();
        let follows = opens_epoch || first.0.checked_sub(1) == Some(previous.0);
        if !follows || committed > previous {
            return Err(Malformed);
        }
        Ok(Self { previous, first, last, committed, unix_ms, bytes })
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The zxid of each transaction.
    pub fn zxids(&self) -> impl Iterator<Item = Zxid> + use<> {
        (self.first.0..=self.last.0).map(Zxid)
    }

    /// The transactions, one after the other. ZAB does not look inside.
    pub fn payload(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..]
    }
}

/// The leader's next batch, while transactions are added to it.
pub struct BatchBuilder {
    previous: Zxid,
    first: Zxid,
    count: u32,
    room: u32,
    bytes: Vec<u8>,
}

impl BatchBuilder {
    /// `room` is the number of zxids that the epoch has left.
    pub(super) fn new(previous: Zxid, first: Zxid, room: u32) -> Self {
        Self { previous, first, count: 0, room, bytes: vec![0; HEADER_BYTES] }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// The next transaction's zxid, unless the epoch has run out.
    #[inline]
    pub fn next_zxid(&self) -> Option<Zxid> {
        (self.count < self.room).then(|| Zxid(self.first.0 + u64::from(self.count)))
    }

    /// Adds the one transaction that `encode` appends, unless it fails.
    #[inline]
    pub fn push<T, E>(
        &mut self,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<T, E>,
    ) -> Result<T, E> {
        let result = encode(&mut self.bytes)?;
        self.count += 1;
        Ok(result)
    }

    /// The last zxid that was added, or the one that the batch follows.
    pub fn last(&self) -> Zxid {
        self.count.checked_sub(1).map_or(self.previous, |more| Zxid(self.first.0 + u64::from(more)))
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn len_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// `None` if nothing was added.
    pub(super) fn finish(mut self, committed: Zxid, unix_ms: i64) -> Option<Batch> {
        let mut header = Vec::with_capacity(HEADER_BYTES);
        header.put_u64(self.previous.0);
        header.put_u64(self.first.0);
        header.put_u32(self.count);
        header.put_u64(committed.0);
        header.put_i64(unix_ms);
        self.bytes[..HEADER_BYTES].copy_from_slice(&header);
        // Batches are kept, and accounted by their length.
        self.bytes.shrink_to_fit();
        (self.count > 0).then(|| Batch::decode(self.bytes.into()).expect("the header is sound"))
    }
}
