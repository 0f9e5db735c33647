//! Values addressed by `u32`, in chunks, so that growing never moves what is already there.

use std::ops::{Index, IndexMut};

const CHUNK: usize = 4096;

pub(super) struct Arena<T> {
    chunks: Vec<Vec<T>>,
    vacant: Vec<u32>,
    end: u32,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), vacant: Vec::new(), end: 0 }
    }
}

impl<T: Default> Arena<T> {
    pub fn insert(&mut self, value: T) -> u32 {
        if let Some(index) = self.vacant.pop() {
            self[index] = value;
            return index;
        }
        let index = self.end;
        if (index as usize).is_multiple_of(CHUNK) {
            self.chunks.push(Vec::with_capacity(CHUNK));
        }
        self.chunks[index as usize / CHUNK].push(value);
        self.end += 1;
        index
    }

    /// Leaves the default value in the place.
    pub fn remove(&mut self, index: u32) -> T {
        self.vacant.push(index);
        std::mem::take(&mut self[index])
    }

    pub fn len(&self) -> usize {
        self.end as usize - self.vacant.len()
    }

    /// One past the highest index ever handed out.
    pub fn end(&self) -> u32 {
        self.end
    }
}

impl<T> Index<u32> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.chunks[index as usize / CHUNK][index as usize % CHUNK]
    }
}

impl<T> IndexMut<u32> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.chunks[index as usize / CHUNK][index as usize % CHUNK]
    }
}
