//! One connection between two servers: the proof of membership, then checksummed frames.
//!
//! Each side sends a hello with a fresh nonce, then an HMAC
//! of both hellos under the ensemble's secret. That proves membership at connection time. It does
//! not encrypt what follows, or defend it against someone who can alter packets.
//!
//! A proof lets its reader test guesses of the secret, so the called side gives its own only once
//! the caller's has verified.

use std::ops::RangeInclusive;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use xxhash_rust::xxh3::xxh3_64;

use super::Message;
use crate::config::{Membership, ServerId};
use crate::proto::{Malformed, Put, Reader};

const MAGIC: [u8; 8] = *b"ZABRALNK";
/// The protocol versions that this release speaks. A link uses the highest that both sides do.
const VERSIONS: RangeInclusive<u32> = 1..=2;

/// The length, its complement, and the checksum of the body.
const FRAME_HEADER_BYTES: usize = 16;
/// A stranger can make a server hold no more than this.
const MAX_HANDSHAKE_BYTES: usize = 256;
const MAX_MESSAGE_BYTES: usize = zabra_wal::MAX_PAYLOAD_BYTES + 64;

/// What one server needs to open and accept links.
#[derive(Clone)]
pub struct Identity {
    pub id: ServerId,
    pub membership: Membership,
    /// Any server with the secret may call, since it may be a joiner. Otherwise only members with
    /// higher ids may.
    pub is_dynamic: bool,
    /// Empty only where all peers are on loopback.
    pub secret: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("it sent a damaged frame, or is not a Zabra server")]
    BadFrame,
    #[error("it speaks protocol versions {0:?}, and this release speaks {VERSIONS:?}")]
    NoCommonVersion(RangeInclusive<u32>),
    #[error(
        "it says that it is server {from} calling server {to}; compare the server.N lines and myid"
    )]
    WrongMember { from: ServerId, to: ServerId },
    #[error(
        "it does not have this ensemble's secret; compare quorum.secretFile, or the JAAS passwords"
    )]
    WrongSecret,
}

impl From<Malformed> for LinkError {
    fn from(_: Malformed) -> Self {
        Self::BadFrame
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum LinkEvent {
    /// The other side has proved that it is this member.
    Established(ServerId),
    Message(ServerId, Message),
}

enum Phase {
    /// `dialled` is the server that this side called, if it did.
    AwaitingHello {
        dialled: Option<ServerId>,
    },
    AwaitingProof {
        peer: ServerId,
        expected: Box<Hmac<Sha256>>,
        /// The called side's own proof.
        withheld: Option<[u8; 32]>,
    },
    Established(ServerId),
}

pub struct Link {
    phase: Phase,
    version: u32,
    nonce: [u8; 16],
    input: Vec<u8>,
    consumed: usize,
    /// Bytes for the socket.
    pub output: Vec<u8>,
}

impl Link {
    pub fn new(identity: &Identity, dialled: Option<ServerId>, nonce: [u8; 16]) -> Self {
        let phase = Phase::AwaitingHello { dialled };
        let mut link =
            Self { phase, version: 0, nonce, input: Vec::new(), consumed: 0, output: Vec::new() };
        if let Some(peer) = dialled {
            let hello = link.hello(identity, peer);
            put_frame(&mut link.output, |out| out.put_raw(&hello));
        }
        link
    }

    pub fn peer(&self) -> Option<ServerId> {
        if let Phase::Established(peer) = self.phase { Some(peer) } else { None }
    }

    pub fn send(&mut self, message: &Message) {
        // A peer of version 1 does without these.
        if self.version > 1 || !matches!(message, Message::View(_) | Message::CommitOnFlush(_)) {
            put_frame(&mut self.output, |out| message.encode(out));
        }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.input.drain(..std::mem::take(&mut self.consumed));
        self.input.extend_from_slice(bytes);
    }

    /// After an error the link is only fit to be closed.
    pub fn next_event(&mut self, identity: &Identity) -> Result<Option<LinkEvent>, LinkError> {
        loop {
            let limit = if self.peer().is_some() { MAX_MESSAGE_BYTES } else { MAX_HANDSHAKE_BYTES };
            let Some(body) = split_frame(&self.input[self.consumed..], limit)? else {
                return Ok(None);
            };
            self.consumed += FRAME_HEADER_BYTES + body.len();
            match &self.phase {
                Phase::Established(peer) => {
                    return Ok(Some(LinkEvent::Message(*peer, Message::decode(body)?)));
                }
                Phase::AwaitingHello { dialled } => {
                    let hello = body.to_vec();
                    self.on_hello(identity, *dialled, &hello)?;
                }
                Phase::AwaitingProof { peer, expected, withheld } => {
                    let peer = *peer;
                    expected.clone().verify_slice(body).map_err(|_| LinkError::WrongSecret)?;
                    if let Some(proof) = withheld {
                        put_frame(&mut self.output, |out| out.put_raw(proof));
                    }
                    self.phase = Phase::Established(peer);
                    return Ok(Some(LinkEvent::Established(peer)));
                }
            }
        }
    }

    fn hello(&self, identity: &Identity, to: ServerId) -> Vec<u8> {
        let mut hello = MAGIC.to_vec();
        for word in [*VERSIONS.start(), *VERSIONS.end(), identity.id.0, to.0] {
            hello.put_u32(word);
        }
        hello.put_raw(&self.nonce);
        hello
    }

    fn on_hello(
        &mut self,
        identity: &Identity,
        dialled: Option<ServerId>,
        theirs: &[u8],
    ) -> Result<(), LinkError> {
        let mut reader = Reader::new(theirs);
        if reader.read::<[u8; 8]>()? != MAGIC {
            return Err(LinkError::BadFrame);
        }
        let versions: RangeInclusive<u32> = reader.read()?..=reader.read()?;
        if versions.start() > VERSIONS.end() || versions.end() < VERSIONS.start() {
            return Err(LinkError::NoCommonVersion(versions));
        }
        let (from, to) = (ServerId(reader.read()?), ServerId(reader.read()?));
        self.version = *versions.end().min(VERSIONS.end());
        let may_call = match identity.is_dynamic {
            true => from != identity.id && from != ServerId::NONE,
            false => from > identity.id && identity.membership.members.contains_key(&from),
        };
        if to != identity.id || !dialled.map_or(may_call, |dialled| dialled == from) {
            return Err(LinkError::WrongMember { from, to });
        }
        let ours = self.hello(identity, from);
        if dialled.is_none() {
            put_frame(&mut self.output, |out| out.put_raw(&ours));
        }
        // Each side's own hello goes first, so that a proof cannot be reflected.
        let proof = |first: &[u8], second: &[u8]| {
            let keyed = Hmac::<Sha256>::new_from_slice(&identity.secret);
            keyed.expect("HMAC takes any key").chain_update(first).chain_update(second)
        };
        let own_proof: [u8; 32] = proof(&ours, theirs).finalize().into_bytes().into();
        if dialled.is_some() {
            put_frame(&mut self.output, |out| out.put_raw(&own_proof));
        }
        let (expected, withheld) =
            (proof(theirs, &ours).into(), dialled.is_none().then_some(own_proof));
        self.phase = Phase::AwaitingProof { peer: from, expected, withheld };
        Ok(())
    }
}

fn put_frame(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_raw(&[0; FRAME_HEADER_BYTES]);
    body(out);
    let (header, body) = out[start..].split_at_mut(FRAME_HEADER_BYTES);
    let len = body.len() as u32;
    header[..4].copy_from_slice(&len.to_be_bytes());
    header[4..8].copy_from_slice(&(!len).to_be_bytes());
    header[8..].copy_from_slice(&xxh3_64(body).to_be_bytes());
}

/// The complement catches a damaged length at once, and not after waiting for a body of that size.
fn split_frame(bytes: &[u8], limit: usize) -> Result<Option<&[u8]>, Malformed> {
    let mut reader = Reader::new(bytes);
    let (Ok(len), Ok(complement)) = (reader.read::<u32>(), reader.read::<u32>()) else {
        return Ok(None);
    };
    if complement != !len || len as usize > limit {
        return Err(Malformed);
    }
    match (reader.read::<u64>(), reader.take(len as usize)) {
        (Ok(checksum), Ok(body)) if checksum == xxh3_64(body) => Ok(Some(body)),
        (Ok(_), Ok(_)) => Err(Malformed),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Zxid;

    fn identity(id: u32, secret: &str) -> Identity {
        let membership = Membership::unaddressed([1, 2, 3].map(ServerId));
        Identity { id: ServerId(id), membership, is_dynamic: false, secret: secret.into() }
    }

    fn pass(
        from: &mut Link,
        to: &mut Link,
        identity: &Identity,
    ) -> Result<Option<LinkEvent>, LinkError> {
        to.receive(&std::mem::take(&mut from.output));
        to.next_event(identity)
    }

    fn connect(caller: &Identity, callee: &Identity) -> Result<(Link, Link), LinkError> {
        let mut out = Link::new(caller, Some(ServerId(1)), [1; 16]);
        let mut back = Link::new(callee, None, [2; 16]);
        pass(&mut out, &mut back, callee)?;
        assert_eq!(pass(&mut back, &mut out, caller)?, None);
        assert_eq!(pass(&mut out, &mut back, callee)?, Some(LinkEvent::Established(caller.id)));
        assert_eq!(pass(&mut back, &mut out, caller)?, Some(LinkEvent::Established(callee.id)));
        Ok((out, back))
    }

    #[test]
    fn only_members_with_the_secret_get_a_link() {
        let refusal = |caller, callee| connect(&caller, &callee).err();
        assert_eq!(refusal(identity(2, "s"), identity(1, "s")), None);
        assert_eq!(refusal(identity(2, "guess"), identity(1, "s")), Some(LinkError::WrongSecret));
        assert_eq!(refusal(identity(2, ""), identity(1, "s")), Some(LinkError::WrongSecret));
        let stranger = LinkError::WrongMember { from: ServerId(9), to: ServerId(1) };
        assert_eq!(refusal(identity(9, "s"), identity(1, "s")), Some(stranger));
        let misdialled = LinkError::WrongMember { from: ServerId(3), to: ServerId(1) };
        assert_eq!(refusal(identity(3, "s"), identity(2, "s")), Some(misdialled));
    }

    #[test]
    fn a_caller_without_the_secret_gets_nothing_that_depends_on_it() {
        let heard_from = |secret| {
            let (caller, callee) = (identity(2, "guess"), identity(1, secret));
            let mut out = Link::new(&caller, Some(callee.id), [1; 16]);
            let mut back = Link::new(&callee, None, [2; 16]);
            assert_eq!(pass(&mut out, &mut back, &callee), Ok(None));
            let heard = back.output.clone();
            assert_eq!(pass(&mut back, &mut out, &caller), Ok(None));
            assert_eq!(pass(&mut out, &mut back, &callee), Err(LinkError::WrongSecret));
            [heard, back.output].concat()
        };
        assert_eq!(heard_from("one"), heard_from("another"));
    }

    #[test]
    fn every_flipped_bit_is_refused_at_once() {
        let (caller, callee) = (identity(2, "s"), identity(1, "s"));
        let message = Message::Ack(Zxid::new(3, 4));
        for bit in 0..8 * (FRAME_HEADER_BYTES + 9) {
            let (mut out, mut back) = connect(&caller, &callee).unwrap();
            out.send(&message);
            let delivered = Some(LinkEvent::Message(caller.id, message.clone()));
            assert_eq!(pass(&mut out, &mut back, &callee), Ok(delivered));
            out.send(&message);
            out.output[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(pass(&mut out, &mut back, &callee), Err(LinkError::BadFrame));
        }
    }
}
