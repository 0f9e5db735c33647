//! Reads the fuzzer's bytes as choices. Past the end every choice is the first, which is the tame one.

use zabra::proto::{AclEntry, Perms, Put, SessionId, Zxid};
use zabra::tree::Lifetime;

/// Few, so that requests meet on the same nodes.
const PATHS: [&str; 16] = [
    "/a",
    "/b",
    "/a/b",
    "/a/c",
    "/a/b/c",
    "/",
    "/a/",
    "/a0000000000",
    "/a/0000000000",
    "/zookeeper",
    "/zookeeper/config",
    "/zookeeper/quota",
    "/zookeeper/quota/a",
    "",
    "//a",
    "a",
];

const GRANTEES: [(&str, &str); 8] = [
    ("world", "anyone"),
    ("auth", ""),
    ("digest", "user:tpUq/4Pn5A64fVZyQ0gOJ8ZWqkY="),
    ("ip", "127.0.0.1"),
    ("ip", "10.0.0.0/8"),
    ("ip", "::1/64"),
    ("sasl", "user"),
    ("x509", "CN=user"),
];

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        let high = if bound > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % bound.max(1)
    }

    pub fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    pub fn rarely(&mut self) -> bool {
        self.below(16) == 14
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap_or_default()
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.byte();
        self.take(len.into())
    }

    /// Mostly `usual` or close to it, and at times a limit of some integer type, or anything.
    pub fn near(&mut self, usual: u64) -> u64 {
        let (int, long) = (i32::MAX as u64, i64::MAX as u64);
        match self.below(16) {
            0..8 => usual,
            8 | 9 => usual.wrapping_sub(1 + self.below(4) as u64),
            10 | 11 => usual.wrapping_add(1 + self.below(4) as u64),
            12 => usual.wrapping_add(1 << 32) >> 32 << 32,
            13 => self.byte().into(),
            14 => self.pick(&[0, int, int + 1, u32::MAX.into(), long, long + 1, !0 << 32, !0]),
            _ => self.take(8).iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }

    pub fn int(&mut self, usual: i32) -> i32 {
        self.near(usual as u64) as i32
    }

    pub fn zxid(&mut self, usual: Zxid) -> Zxid {
        Zxid(self.near(usual.0))
    }

    pub fn path(&mut self) -> &'a [u8] {
        if self.rarely() { self.bytes() } else { self.pick(&PATHS).as_bytes() }
    }

    pub fn data(&mut self) -> Option<&'a [u8]> {
        static FILLER: [u8; 40_000] = [7; _];
        match self.below(16) {
            15 => None,
            14 => Some(&FILLER[..self.below(FILLER.len())]),
            13 => Some(self.bytes()),
            len => Some(&FILLER[..len * len]),
        }
    }

    /// An encoded list.
    pub fn acl(&mut self) -> Vec<u8> {
        let mut acl = Vec::new();
        acl.put_list(0..self.pick(&[1, 1, 1, 1, 2, 3, 0]), |out, _| {
            let (scheme, id) = self.pick(&GRANTEES);
            let id = if self.rarely() { self.data() } else { Some(id.as_bytes()) };
            let scheme = if self.rarely() { self.data() } else { Some(scheme.as_bytes()) };
            AclEntry { perms: Perms(self.int(Perms::ALL.0)), scheme, id }.encode(out);
        });
        acl
    }

    pub fn lifetime(&mut self, session: SessionId) -> Lifetime {
        match self.below(6) {
            0..3 => Lifetime::Persistent,
            3 => Lifetime::Ephemeral(SessionId(self.near(session.0))),
            4 => Lifetime::Container,
            _ => Lifetime::Ttl { ms: self.near(100) as i64 },
        }
    }

    /// Overwrites, inserts or cuts, somewhere in `bytes`.
    pub fn mangle(&mut self, bytes: &mut Vec<u8>) {
        let at = self.below(bytes.len() + 1);
        let (removed, added) = match self.below(6) {
            0 => (1, vec![self.byte()]),
            1 => (4, self.int(-1).to_be_bytes().into()),
            2 => (8, self.near(0).to_be_bytes().into()),
            3 => (0, self.bytes().into()),
            4 => (self.byte().into(), Vec::new()),
            _ => (bytes.len(), Vec::new()),
        };
        bytes.splice(at..bytes.len().min(at + removed), added);
    }

    /// Returns whether it did.
    pub fn rarely_mangle(&mut self, bytes: &mut Vec<u8>) -> bool {
        self.rarely().then(|| self.mangle(bytes)).is_some()
    }
}
