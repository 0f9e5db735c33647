//! ZooKeeper's digest of a tree: the sum of a CRC-32 for each node.
//!
//! ZooKeeper hashes paths in the JVM's default character set, which no file records. So there is
//! one sum for each likely set, and a digest is right if it equals any of them.

use crc32fast::Hasher;

use crate::proto::path;
use crate::tree::NodeImage;

/// Digests of another version are not compared.
pub(super) const VERSION: i32 = 2;
/// The last characters of ASCII and of Latin-1. Beyond them Java writes a question mark.
const NARROW_SETS: [char; 2] = ['\x7f', '\u{ff}'];

/// For UTF-8, then for each narrow set.
#[derive(Clone, Default)]
pub(super) struct Digest([u64; 3]);

/// A node's path and data, hashed. It serves for as long as only the node's counters change.
pub(super) enum Contents {
    Uncounted,
    Ascii(Hasher),
    ByCharacterSet(Box<[Hasher; 3]>),
}

impl Contents {
    pub fn new(path: &[u8], data: Option<&[u8]>) -> Self {
        let hash = |path: &[u8]| {
            let mut hasher = Hasher::new();
            hasher.update(path);
            hasher.update(data.unwrap_or_default());
            hasher
        };
        if path.starts_with(b"/zookeeper/") {
            Self::Uncounted
        } else if path.is_ascii() {
            Self::Ascii(hash(if path == path::ROOT { b"" } else { path }))
        } else {
            let text = String::from_utf8_lossy(path);
            let [ascii, latin] = NARROW_SETS.map(|last| {
                let narrow = text.chars().map(|c| if c <= last { c as u8 } else { b'?' });
                hash(&narrow.collect::<Vec<_>>())
            });
            Self::ByCharacterSet(Box::new([hash(path), ascii, latin]))
        }
    }

    fn terms(&self, node: &NodeImage<'_>, owner: u64) -> [u64; 3] {
        let mut stat = [0; 60];
        let wide = [node.czxid.0, node.mzxid.0, node.pzxid.0, node.ctime as u64, node.mtime as u64];
        stat[..40].copy_from_slice(wide.map(u64::to_be_bytes).as_flattened());
        let counters = [node.version, node.children_created, node.aversion];
        stat[40..52].copy_from_slice(counters.map(i32::to_be_bytes).as_flattened());
        stat[52..].copy_from_slice(&owner.to_be_bytes());
        let finish = |hasher: &Hasher| {
            let mut hasher = hasher.clone();
            hasher.update(&stat);
            u64::from(hasher.finalize())
        };
        match self {
            Self::Uncounted => [0; 3],
            Self::Ascii(hasher) => [finish(hasher); 3],
            Self::ByCharacterSet(hashers) => hashers.each_ref().map(finish),
        }
    }
}

impl Digest {
    pub fn add(&mut self, contents: &Contents, node: &NodeImage<'_>, owner: u64) {
        self.combine(contents.terms(node, owner), u64::wrapping_add);
    }

    pub fn subtract(&mut self, contents: &Contents, node: &NodeImage<'_>, owner: u64) {
        self.combine(contents.terms(node, owner), u64::wrapping_sub);
    }

    pub fn matches(&self, recorded: u64) -> bool {
        self.0.contains(&recorded)
    }

    fn combine(&mut self, terms: [u64; 3], operation: impl Fn(u64, u64) -> u64) {
        self.0 = std::array::from_fn(|set| operation(self.0[set], terms[set]));
    }
}
