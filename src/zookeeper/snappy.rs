//! The stream format of snappy-java, which is not Snappy's own framing: a header, then raw blocks
//! behind their lengths.

use std::io::{self, BufRead, Cursor, ErrorKind, Read};

const MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic number and two versions.
const HEADER_BYTES: usize = 16;
/// ZooKeeper writes blocks of 32 KiB.
const MAX_BLOCK_BYTES: usize = 16 << 20;

pub(super) struct SnappyReader<R> {
    source: R,
    has_header: bool,
    packed: Vec<u8>,
    block: Cursor<Vec<u8>>,
}

impl<R: BufRead> SnappyReader<R> {
    pub fn new(source: R) -> Self {
        Self { source, has_header: false, packed: Vec::new(), block: Cursor::default() }
    }

    fn next_block(&mut self) -> io::Result<()> {
        let require = |holds: bool| if holds { Ok(()) } else { Err(ErrorKind::InvalidData) };
        if !std::mem::replace(&mut self.has_header, true) {
            let mut header = [0; HEADER_BYTES];
            self.source.read_exact(&mut header)?;
            require(header.starts_with(MAGIC))?;
        }
        let mut prefix = [0; 4];
        self.source.read_exact(&mut prefix)?;
        let packed_len = u32::from_be_bytes(prefix) as usize;
        require(packed_len <= MAX_BLOCK_BYTES)?;
        self.packed.resize(packed_len, 0);
        self.source.read_exact(&mut self.packed)?;
        let len = snap::raw::decompress_len(&self.packed)?;
        require(len <= MAX_BLOCK_BYTES)?;
        self.block.set_position(0);
        self.block.get_mut().resize(len, 0);
        snap::raw::Decoder::new().decompress(&self.packed, self.block.get_mut())?;
        Ok(())
    }
}

impl<R: BufRead> Read for SnappyReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && !self.source.fill_buf()?.is_empty() {
            self.next_block()?;
        }
        self.block.read(buffer)
    }
}
