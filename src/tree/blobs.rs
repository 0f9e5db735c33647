//! Storage for each node's name and data, which lie side by side in one blob.
//!
//! A blob's length decides its size class, so a `u32` and the length find it. Each class stays
//! dense: a freed cell is filled with the class's last one, which is why a cell names its owner.
//! Memory therefore follows the data exactly, however values change in size.

use xxhash_rust::xxh3::xxh3_64;

use super::NodeId;
use super::arena::Arena;

const OWNER_BYTES: usize = 4;
/// Enough that what the allocator adds to a chunk is mostly whole pages, which are never touched.
const CELLS_PER_CHUNK: usize = 2048;
/// Cell sizes rise in fine steps up to here, then in coarse ones.
const FINE_LIMIT: usize = 256;
const FINE_STEP: usize = 8;
const COARSE_STEP: usize = 32;
/// Anything larger has an allocation of its own.
const LARGEST_CELL: usize = 1024;

pub(super) struct Blobs {
    /// Indexed by cell size over `FINE_STEP`.
    classes: Vec<Class>,
    large: Arena<Large>,
}

#[derive(Default)]
struct Large {
    bytes: Box<[u8]>,
    /// Kept, so that replacing a blob need not fetch all of the old one from memory.
    hash: u64,
}

#[derive(Default, Clone)]
struct Class {
    chunks: Vec<Vec<u8>>,
    cells: u32,
}

#[inline]
fn cell_size(len: usize) -> Option<usize> {
    match len + OWNER_BYTES {
        needed @ ..=FINE_LIMIT => Some(needed.next_multiple_of(FINE_STEP)),
        needed @ ..=LARGEST_CELL => Some(needed.next_multiple_of(COARSE_STEP)),
        _ => None,
    }
}

/// The chunk that holds a cell, and the cell's offset in it.
#[inline]
fn locate(handle: u32, size: usize) -> (usize, usize) {
    (handle as usize / CELLS_PER_CHUNK, handle as usize % CELLS_PER_CHUNK * size)
}

impl Default for Blobs {
    fn default() -> Self {
        let classes = vec![Class::default(); LARGEST_CELL / FINE_STEP + 1];
        Self { classes, large: Arena::default() }
    }
}

impl Blobs {
    /// Whether a blob keeps its handle when its length changes from `old` to `new`.
    pub fn fits(old: usize, new: usize) -> bool {
        old == new || cell_size(old).is_some_and(|size| Some(size) == cell_size(new))
    }

    pub fn insert(&mut self, owner: NodeId, name: &[u8], data: &[u8]) -> u32 {
        let Some(size) = cell_size(name.len() + data.len()) else {
            let bytes = [name, data].concat().into_boxed_slice();
            return self.large.insert(Large { hash: xxh3_64(&bytes), bytes });
        };
        let class = &mut self.classes[size / FINE_STEP];
        let handle = class.cells;
        class.cells += 1;
        let (chunk, offset) = locate(handle, size);
        if chunk == class.chunks.len() {
            class.chunks.push(Vec::with_capacity(CELLS_PER_CHUNK * size));
        }
        let chunk = &mut class.chunks[chunk];
        chunk.extend_from_slice(&owner.0.to_ne_bytes());
        chunk.extend_from_slice(name);
        chunk.extend_from_slice(data);
        chunk.resize(offset + size, 0);
        handle
    }

    /// Returns the node, if any, whose blob has moved to `handle`.
    pub fn remove(&mut self, handle: u32, len: usize) -> Option<NodeId> {
        let Some(size) = cell_size(len) else {
            self.large.remove(handle);
            return None;
        };
        let class = &mut self.classes[size / FINE_STEP];
        class.cells -= 1;
        let (last_chunk, last_offset) = locate(class.cells, size);
        let moved = (handle != class.cells).then(|| {
            let (chunk, offset) = locate(handle, size);
            match class.chunks.get_disjoint_mut([chunk, last_chunk]) {
                Ok([to, from]) => to[offset..][..size].copy_from_slice(&from[last_offset..]),
                Err(_) => class.chunks[chunk].copy_within(last_offset.., offset),
            }
            let owner = class.chunks[chunk][offset..].first_chunk().expect("a cell has an owner");
            NodeId(u32::from_ne_bytes(*owner))
        });
        class.chunks[last_chunk].truncate(last_offset);
        // One empty chunk is kept, so that churn at a chunk's edge does not allocate.
        class.chunks.truncate(last_chunk + 1);
        moved
    }

    #[inline]
    pub fn get(&self, handle: u32, len: usize) -> &[u8] {
        let Some(size) = cell_size(len) else { return &self.large[handle].bytes };
        let (chunk, offset) = locate(handle, size);
        &self.classes[size / FINE_STEP].chunks[chunk][offset + OWNER_BYTES..][..len]
    }

    #[inline]
    pub fn hash(&self, handle: u32, len: usize) -> u64 {
        match cell_size(len) {
            Some(_) => xxh3_64(self.get(handle, len)),
            None => self.large[handle].hash,
        }
    }

    /// Replaces what follows the name. The new length must [fit](Self::fits).
    #[inline]
    pub fn set_data(&mut self, handle: u32, name_len: usize, data: &[u8]) {
        let Some(size) = cell_size(name_len + data.len()) else {
            let large = &mut self.large[handle];
            large.bytes[name_len..].copy_from_slice(data);
            large.hash = xxh3_64(&large.bytes);
            return;
        };
        let (chunk, offset) = locate(handle, size);
        let cell = &mut self.classes[size / FINE_STEP].chunks[chunk][offset + OWNER_BYTES..];
        cell[name_len..][..data.len()].copy_from_slice(data);
    }
}
