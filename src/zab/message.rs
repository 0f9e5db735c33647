//! What servers say to each other. A link delivers in order, or breaks.

use bytes::Bytes;

use super::{Batch, View};
use crate::config::ServerId;
use crate::proto::{Decode, Malformed, Put, Reader, Zxid};

/// What a server keeps on disk apart from its history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Promise {
    /// The accepted epoch: the server follows no leader of an earlier one.
    pub epoch: u32,
    pub standing: Standing,
}

/// Whether a server can vouch for everything that it ever acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Sound = 0,
    /// It started with no data. It may be new, or it may have been wiped.
    Blank = 1,
    /// It has lost data that it had flushed.
    Damaged = 2,
}

/// Sent to every peer on each change, and as a heartbeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status {
    pub promise: Promise,
    pub stance: Stance,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stance {
    Looking(Ballot),
    Following(ServerId),
    /// In the epoch of its promise.
    Leading,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ballot {
    pub rank: Rank,
    pub may_vote: bool,
    /// It is in touch with a quorum that could vote for it.
    pub eligible: bool,
    pub vote: Option<ServerId>,
}

/// How far a history reaches. Of two, the greater holds all that either has committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub last: Zxid,
    /// The same, but for an import whose epoch is ahead of its log: there, the end of that log.
    /// ZooKeeper's follower notes its leader's epoch before it logs what it lacks.
    pub logged: Zxid,
}

impl From<Zxid> for Rank {
    fn from(last: Zxid) -> Self {
        Self { last, logged: last }
    }
}

impl Rank {
    /// `logged` ends its message. The first release neither sends it nor minds it.
    fn encode_tail(self, out: &mut Vec<u8>) {
        if self.logged != self.last {
            out.put_u64(self.logged.0);
        }
    }

    fn decode_tail(last: Zxid, reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { last, logged: if reader.is_empty() { last } else { reader.read()? } })
    }
}

/// A state's digest at one zxid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checkpoint {
    pub zxid: Zxid,
    pub digest: u64,
}

/// Part of a snapshot file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chunk {
    pub zxid: Zxid,
    pub offset: u64,
    pub is_last: bool,
    pub bytes: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    Status(Status),
    /// Sent when a link comes up, and on each change. Since version 2 of the link.
    View(View),

    // Discovery: a candidate asks for an epoch.
    NewEpoch {
        epoch: u32,
        rank: Rank,
    },
    EpochAnswer {
        epoch: u32,
        promised: bool,
    },

    /// The leader is stepping down in favour of this server.
    Successor(ServerId),

    // Synchronisation: the leader streams all that follows what the joiner has committed.
    Join {
        epoch: u32,
        attempt: u64,
        committed: Zxid,
        /// If `committed` is not in the leader's history, the joiner wants a snapshot instead.
        is_provisional: bool,
        /// Of a provisional state with nothing logged after it. It wants a snapshot unless the
        /// leader had the same.
        digest: Option<u64>,
    },
    /// Whatever the joiner forwarded earlier is at or before `sync_point`, or never will be.
    Welcome {
        attempt: u64,
        sync_point: Zxid,
    },
    Snapshot(Chunk),
    ChunkStored,
    /// The joiner has committed something that is not in the leader's history.
    Foreign,

    // Broadcast. Acknowledgements and commits are cumulative.
    Forward(Bytes),
    Propose(Batch),
    Ack(Zxid),
    Commit(Zxid),
    /// The leader has flushed this far, and is a quorum together with the receiver. So whatever of
    /// that the receiver flushes is committed. Since version 2 of the link.
    CommitOnFlush(Zxid),

    // Confirmation that the leader still has a quorum, for `sync` and for leases.
    Confirm {
        token: u64,
    },
    Probe {
        round: u64,
    },
    ProbeAck {
        round: u64,
    },
    Confirmed {
        token: u64,
        committed: Zxid,
        applied: Checkpoint,
    },
}

impl Promise {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.epoch);
        out.put_u8(self.standing as u8);
    }
}

impl Decode<'_> for Promise {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let epoch = reader.read()?;
        let standings = [Standing::Sound, Standing::Blank, Standing::Damaged];
        let standing = *standings.get(usize::from(reader.read::<u8>()?)).ok_or(Malformed)?;
        Ok(Self { epoch, standing })
    }
}

impl Stance {
    fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Looking(Ballot { rank, may_vote, eligible, vote }) => {
                out.put_u8(0);
                out.put_u64(rank.last.0);
                out.put_bool(may_vote);
                out.put_bool(eligible);
                out.put_u32(vote.unwrap_or(ServerId::NONE).0);
                rank.encode_tail(out);
            }
            Self::Following(leader) => {
                out.put_u8(1);
                out.put_u32(leader.0);
            }
            Self::Leading => out.put_u8(2),
        }
    }
}

impl Decode<'_> for Stance {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(match reader.read::<u8>()? {
            0 => {
                let (last, may_vote, eligible) = (reader.read()?, reader.read()?, reader.read()?);
                let vote = Some(ServerId(reader.read()?)).filter(|&id| id != ServerId::NONE);
                Self::Looking(Ballot {
                    rank: Rank::decode_tail(last, reader)?,
                    may_vote,
                    eligible,
                    vote,
                })
            }
            1 => Self::Following(ServerId(reader.read()?)),
            2 => Self::Leading,
            _ => return Err(Malformed),
        })
    }
}

impl Message {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |tag, words: &[u64]| {
            out.put_u8(tag);
            words.iter().for_each(|&word| out.put_u64(word));
        };
        match self {
            Self::Status(Status { promise, stance }) => {
                put(0, &[]);
                promise.encode(out);
                stance.encode(out);
            }
            Self::NewEpoch { epoch, rank } => {
                put(1, &[rank.last.0]);
                out.put_u32(*epoch);
                rank.encode_tail(out);
            }
            Self::EpochAnswer { epoch, promised } => {
                put(2, &[]);
                out.put_u32(*epoch);
                out.put_bool(*promised);
            }
            Self::Join { epoch, attempt, committed, is_provisional, digest } => {
                put(3, &[*attempt, committed.0]);
                out.put_u32(*epoch);
                out.put_bool(*is_provisional);
                digest.iter().for_each(|&digest| out.put_u64(digest));
            }
            Self::Welcome { attempt, sync_point } => put(4, &[*attempt, sync_point.0]),
            Self::Snapshot(Chunk { zxid, offset, is_last, bytes }) => {
                put(5, &[zxid.0, *offset]);
                out.put_bool(*is_last);
                out.put_raw(bytes);
            }
            Self::Successor(id) => {
                put(16, &[]);
                out.put_u32(id.0);
            }
            Self::View(view) => {
                put(17, &[]);
                view.encode(out);
            }
            Self::ChunkStored => put(6, &[]),
            Self::Foreign => put(7, &[]),
            Self::Forward(requests) => {
                put(8, &[]);
                out.put_raw(requests);
            }
            Self::Propose(batch) => {
                put(9, &[]);
                out.put_raw(batch.bytes());
            }
            Self::Ack(zxid) => put(10, &[zxid.0]),
            Self::Commit(zxid) => put(11, &[zxid.0]),
            Self::CommitOnFlush(zxid) => put(18, &[zxid.0]),
            Self::Confirm { token } => put(12, &[*token]),
            Self::Probe { round } => put(13, &[*round]),
            Self::ProbeAck { round } => put(14, &[*round]),
            Self::Confirmed { token, committed, applied } => {
                put(15, &[*token, committed.0, applied.zxid.0, applied.digest]);
            }
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let reader = &mut Reader::new(bytes);
        let rest = |reader: &Reader<'_>| Bytes::copy_from_slice(reader.rest());
        Ok(match reader.read::<u8>()? {
            0 => Self::Status(Status { promise: reader.read()?, stance: reader.read()? }),
            1 => {
                let (last, epoch) = (reader.read()?, reader.read()?);
                Self::NewEpoch { epoch, rank: Rank::decode_tail(last, reader)? }
            }
            2 => Self::EpochAnswer { epoch: reader.read()?, promised: reader.read()? },
            3 => Self::Join {
                attempt: reader.read()?,
                committed: reader.read()?,
                epoch: reader.read()?,
                // The first release neither sends these nor minds them.
                is_provisional: !reader.is_empty() && reader.read()?,
                digest: (!reader.is_empty()).then(|| reader.read()).transpose()?,
            },
            4 => Self::Welcome { attempt: reader.read()?, sync_point: reader.read()? },
            5 => Self::Snapshot(Chunk {
                zxid: reader.read()?,
                offset: reader.read()?,
                is_last: reader.read()?,
                bytes: rest(reader),
            }),
            16 => Self::Successor(ServerId(reader.read()?)),
            17 => Self::View(reader.read()?),
            18 => Self::CommitOnFlush(reader.read()?),
            6 => Self::ChunkStored,
            7 => Self::Foreign,
            8 => Self::Forward(rest(reader)),
            9 => Self::Propose(Batch::decode(rest(reader))?),
            10 => Self::Ack(reader.read()?),
            11 => Self::Commit(reader.read()?),
            12 => Self::Confirm { token: reader.read()? },
            13 => Self::Probe { round: reader.read()? },
            14 => Self::ProbeAck { round: reader.read()? },
            15 => Self::Confirmed {
                token: reader.read()?,
                committed: reader.read()?,
                applied: Checkpoint { zxid: reader.read()?, digest: reader.read()? },
            },
            _ => return Err(Malformed),
        })
    }
}
