//! The receive buffers that io_uring picks from, shared by all sockets of a ring.
#![allow(unsafe_code)]

use std::{io, ptr, slice};

use io_uring::types::BufRingEntry;
use io_uring::{IoUring, cqueue};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

pub(super) const GROUP: u16 = 0;
pub(super) const BUFFER_BYTES: usize = 16 << 10;
/// A power of two, as the kernel demands.
const BUFFERS: u16 = 64;
const ENTRIES_BYTES: usize = (BUFFERS as usize * size_of::<BufRingEntry>()).next_multiple_of(4096);
const MAPPING_BYTES: usize = ENTRIES_BYTES + BUFFERS as usize * BUFFER_BYTES;

/// One mapping: the ring of free buffers, then the buffers. Pages never used are never resident.
pub(super) struct BufferPool {
    mapping: *mut u8,
    tail: u16,
}

impl BufferPool {
    /// # Safety
    ///
    /// The pool must not be dropped while `ring` has a receive in flight, nor may `ring` start one
    /// afterwards.
    pub unsafe fn register(ring: &IoUring) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is affected.
        let mapping =
            unsafe { mmap_anonymous(ptr::null_mut(), MAPPING_BYTES, access, MapFlags::PRIVATE) }?;
        let mut pool = Self { mapping: mapping.cast(), tail: 0 };
        // SAFETY: the mapping is page-aligned and begins with room for `BUFFERS` entries. The
        // caller keeps it for as long as the ring uses it.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(mapping as u64, BUFFERS, GROUP, 0)
        }?;
        (0..BUFFERS).for_each(|id| pool.offer(id));
        Ok(pool)
    }

    /// Shows `read` what a receive brought, then returns its buffer, if any, to the kernel.
    ///
    /// # Safety
    ///
    /// `completion` must come from a receive on this pool's ring, and be passed only once.
    pub unsafe fn consume(&mut self, completion: &cqueue::Entry, read: impl FnOnce(&[u8])) {
        let Some(id) = cqueue::buffer_select(completion.flags()) else { return read(&[]) };
        let length = usize::try_from(completion.result()).unwrap_or(0);
        assert!(id < BUFFERS && length <= BUFFER_BYTES, "{length} bytes in buffer {id}");
        // SAFETY: the range lies in the mapping, and the kernel leaves a buffer alone from its
        // completion until it is offered again.
        read(unsafe { slice::from_raw_parts(self.buffer(id), length) });
        self.offer(id);
    }

    fn buffer(&self, id: u16) -> *mut u8 {
        self.mapping.wrapping_add(ENTRIES_BYTES + usize::from(id) * BUFFER_BYTES)
    }

    fn offer(&mut self, id: u16) {
        let entries = self.mapping.cast::<BufRingEntry>();
        // SAFETY: the entry is in the mapping, where zeroes are a valid value. There are as many
        // entries as buffers and we hold one buffer, so the kernel is done with this entry.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % BUFFERS)) };
        entry.set_addr(self.buffer(id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the ring is registered, and the one new entry was filled in above.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }
}

impl Drop for BufferPool {
    fn drop(&mut self) {
        // SAFETY: this is our mapping, no slice of it outlives `consume`, and by the contract of
        // `register` the kernel will not write to it again.
        let _ = unsafe { munmap(self.mapping.cast(), MAPPING_BYTES) };
    }
}
