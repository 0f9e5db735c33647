//! Finds the paths that requests name most, while an operator asks.
//!
//! It looks at requests after they were served, so serving has no branch for it. It starts with
//! every request, and halves its rate each time that it is full: a quiet server is counted
//! exactly, and a busy one pays for a few thousand samples.

use rand::{Rng, RngExt};

use crate::clock::Uptime;
use crate::proto::{
    Multi, MultiStep, Read, Reader, Request, RequestHeader, Write, path_of, split_frame,
};

const MAX_SAMPLES: usize = 2048;
const MAX_PATH_BYTES: usize = 256;

#[derive(Debug, Clone)]
pub struct Sample {
    pub path: Vec<u8>,
    pub is_write: bool,
}

#[derive(Debug)]
pub struct Sampler {
    pub samples: Vec<Sample>,
    /// How many requests each sample stands for.
    pub weight: u32,
    pub(super) until: Uptime,
    to_skip: u32,
}

impl Sampler {
    pub(super) fn new(until: Uptime) -> Self {
        Self { samples: Vec::new(), weight: 1, until, to_skip: 0 }
    }

    pub(super) fn look_at(&mut self, mut frames: &[u8], random: &mut impl Rng) {
        while let Ok(Some(frame)) = split_frame(frames, frames.len()) {
            frames = &frames[4 + frame.len()..];
            if self.to_skip > 0 {
                self.to_skip -= 1;
                continue;
            }
            self.samples.extend(sample(frame));
            if self.samples.len() >= MAX_SAMPLES {
                self.samples.retain(|_| random.random());
                self.weight *= 2;
            }
            // Even gaps would fall in step with a client that repeats itself.
            self.to_skip = random.random_range(0..2 * self.weight - 1);
        }
    }
}

/// A multi counts for the path of its first step.
fn sample(frame: &[u8]) -> Option<Sample> {
    let mut reader = Reader::new(frame);
    let header: RequestHeader = reader.read().ok()?;
    let first_path = |multi: Multi<'_>| match multi.steps().next()? {
        MultiStep::Write(step) => step.path().map(shortened),
        MultiStep::GetData { path } | MultiStep::GetChildren { path } => Some(shortened(path)),
    };
    let (path, is_write) = match Request::decode(header.opcode, &mut reader).ok()? {
        Request::Read(Read::Multi(multi)) => (first_path(multi)?, false),
        Request::Write(Write::Multi(body)) => (first_path(Reader::new(body).read().ok()?)?, true),
        Request::Read(_) => (shortened(path_of(frame)?), false),
        Request::Write(_) => (shortened(path_of(frame)?), true),
        _ => return None,
    };
    Some(Sample { path, is_write })
}

fn shortened(path: &[u8]) -> Vec<u8> {
    path[..path.len().min(MAX_PATH_BYTES)].to_vec()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha20Rng;

    use super::*;
    use crate::proto::{OpCode, Put};

    fn get_data(path: &[u8]) -> Vec<u8> {
        let (mut request, mut frame) = (Vec::new(), Vec::new());
        request.put_i32(1);
        request.put_i32(OpCode::GetData as i32);
        request.put_bytes(path);
        request.put_bool(false);
        frame.put_bytes(&request);
        frame
    }

    #[test]
    fn a_repeating_client_is_estimated_fairly_in_bounded_memory() {
        let round = [b"/a", b"/b", b"/b", b"/b"].map(|path| get_data(path)).concat();
        let (mut sampler, mut random) = (Sampler::new(Uptime::MAX), ChaCha20Rng::seed_from_u64(1));
        sampler.look_at(&round, &mut random);
        assert_eq!((sampler.samples.len(), sampler.weight), (4, 1));
        (1..50_000).for_each(|_| sampler.look_at(&round, &mut random));
        let seen = sampler.samples.iter().filter(|sample| sample.path == b"/a").count() as u32;
        assert!((42_000..58_000).contains(&(seen * sampler.weight)), "{seen} × {}", sampler.weight);
        assert!(sampler.samples.len() < MAX_SAMPLES);
    }
}
