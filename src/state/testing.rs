//! A planner and a state joined by a queue, with a source of random writes.

use std::collections::VecDeque;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::config::ServerId;
use crate::proto::{
    Acl, Create, MultiHeader, OpCode, Password, Put, Reader, SessionId, Step, put_request,
};

pub const HASH_KEY: [u8; 16] = [3; 16];

pub struct Machine {
    pub state: State,
    planner: Planner,
    planned: VecDeque<(Stamp, Vec<u8>)>,
    last_planned: Zxid,
}

impl Machine {
    pub fn new() -> Self {
        let rules = Rules {
            schemes: Default::default(),
            extended_types: true,
            enforce_quotas: false,
            reconfig: Default::default(),
            unused_container_lifetime: None,
        };
        Self {
            state: State::new(PathHasher::new(HASH_KEY)),
            planner: Planner::new(rules),
            planned: VecDeque::new(),
            last_planned: Zxid::new(1, 0),
        }
    }

    /// Time advances by a millisecond with each transaction.
    pub fn plan(&mut self, intent: Intent<'_>) -> Planned {
        self.last_planned = self.last_planned.next();
        let stamp = Stamp { zxid: self.last_planned, unix_ms: self.last_planned.counter().into() };
        let mut txn = Vec::new();
        let planned = self.planner.plan(&self.state, stamp, ServerId(1), &intent, &mut txn);
        self.planned.push_back((stamp, txn));
        planned.unwrap()
    }

    pub fn plan_open(&mut self) -> Attachment {
        self.plan(Intent::Open { timeout_ms: 4_000, password: Password([9; 16]) });
        Attachment { session: SessionId(1 << 56 | self.last_planned.0), since: self.last_planned }
    }

    pub fn plan_request(&mut self, attachment: Attachment, frame: &[u8]) -> Planned {
        let credentials = Credentials::new([127, 0, 0, 1].into(), false);
        let identities = credentials.identities();
        self.plan(Intent::Request { attachment, identities, request: &frame[4..] })
    }

    /// Applies the oldest planned transaction, and returns its reply.
    pub fn apply_one(&mut self, observer: &mut impl Observer) -> Option<Vec<u8>> {
        let (stamp, bytes) = self.planned.pop_front()?;
        let txn = Reader::new(&bytes).read().unwrap();
        let mut reply = Vec::new();
        self.state.apply(stamp, &txn, observer, Some(&mut reply)).unwrap();
        Some(reply)
    }

    pub fn apply_all(&mut self, observer: &mut impl Observer) -> Vec<Vec<u8>> {
        std::iter::from_fn(|| self.apply_one(observer)).collect()
    }

    /// Plans one write among a few dozen paths, so that writes often depend on each other.
    pub fn plan_random(&mut self, random: &mut ChaCha8Rng, sessions: &mut [Attachment]) {
        let session = &mut sessions[random.random_range(0..sessions.len())];
        let mut frame = Vec::new();
        match random.random_range(0..40) {
            0 => {
                self.plan(Intent::Expire(*session));
                *session = self.plan_open();
                return;
            }
            1 | 2 => {
                self.plan(Intent::Reap { path: &random_path(random) });
                return;
            }
            3..6 => put_request(&mut frame, 1, OpCode::SetAcl, |out| {
                out.put_bytes(&random_path(random));
                out.put_raw(random_acl(random).encoded());
                out.put_i32(-1);
            }),
            6..14 => put_request(&mut frame, 1, OpCode::Multi, |out| {
                for _ in 0..random.random_range(0..4) {
                    let path = random_path(random);
                    let step = random_step(random, &path);
                    MultiHeader::step(step.opcode()).encode(out);
                    step.encode(out);
                }
                MultiHeader::END.encode(out);
            }),
            _ => {
                let path = random_path(random);
                frame = frame_of(random_step(random, &path));
            }
        }
        self.plan_request(*session, &frame);
    }
}

pub fn frame_of(step: Step<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    put_request(&mut frame, 1, step.opcode(), |out| step.encode(out));
    frame
}

pub fn create(path: &[u8], flags: i32) -> Create<'_> {
    let (opcode, ttl_ms) = match flags {
        4 => (OpCode::CreateContainer, -1),
        5 | 6 => (OpCode::CreateTtl, 50),
        _ => (OpCode::Create2, -1),
    };
    Create { opcode, path: Some(path), data: None, acl: Some(Acl::OPEN), flags, ttl_ms }
}

fn random_path(random: &mut ChaCha8Rng) -> Vec<u8> {
    (0..random.random_range(1..4)).flat_map(|_| [b'/', random.random_range(b'a'..=b'c')]).collect()
}

fn random_acl(random: &mut ChaCha8Rng) -> Acl<'static> {
    const LOCAL: &[u8] = b"\0\0\0\x01\0\0\0\x1f\0\0\0\x02ip\0\0\0\x09127.0.0.1";
    const LOOPBACK: &[u8] = b"\0\0\0\x01\0\0\0\x1f\0\0\0\x02ip\0\0\0\x0b127.0.0.0/8";
    [Acl::OPEN, Acl::from_encoded(LOCAL), Acl::from_encoded(LOOPBACK)][random.random_range(0..3)]
}

fn random_step<'a>(random: &mut ChaCha8Rng, path: &'a [u8]) -> Step<'a> {
    let version = random.random_range(-4..2).max(-1);
    let data = Some(&[b'x'; 1_500][..random.random_range(0..1_500)]);
    match random.random_range(0..3) {
        0 => Step::Delete { path: Some(path), version },
        1 => Step::SetData { path: Some(path), data, version },
        _ => {
            let flags = [0, 0, 0, 1, 1, 3, 4, 5][random.random_range(0..8)];
            Step::Create(Create { data, acl: Some(random_acl(random)), ..create(path, flags) })
        }
    }
}
