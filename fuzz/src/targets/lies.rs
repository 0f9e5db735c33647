//! Makes messages that a member might send if it had gone mad: any kind, with plausible numbers.

use zabra::config::ServerId;
use zabra::proto::{Password, SessionId, Zxid};
use zabra::state::{Attachment, Credentials, Intent, Session, State};
use zabra::zab::{Ballot, Batch, Checkpoint, Chunk, Message, Promise, Stance, Standing, Status};

use super::clients::ADDRESS;
use super::input::Input;
use super::requests::request;
use super::server::Server;
use super::{snapshot, txns};

/// The latest numbers that have passed over a link, in either direction.
#[derive(Default)]
pub struct Overheard {
    attempt: u64,
    token: u64,
    round: u64,
    proposed: Zxid,
}

impl Overheard {
    pub fn note(&mut self, message: &Message) {
        match *message {
            Message::Join { attempt, committed, .. } => {
                (self.attempt, self.proposed) = (attempt, committed);
            }
            Message::Confirm { token } => self.token = token,
            Message::Probe { round } => self.round = round,
            Message::Propose(ref batch) => self.proposed = batch.last,
            _ => {}
        }
    }

    /// A proposal that carries on from the last, and its commit.
    pub fn commit_lies(&mut self, input: &mut Input<'_>, hearer: &Server) -> Vec<Message> {
        let session = attachment(input, &hearer.exchange.read()).session;
        let bytes =
            txns::batch(input, self.proposed, hearer.replica.zab().promise().epoch, session);
        let Ok(batch) = Batch::decode(bytes.into()) else { return Vec::new() };
        self.proposed = batch.last;
        vec![Message::Propose(batch), Message::Commit(input.zxid(self.proposed))]
    }

    pub fn lie(&self, input: &mut Input<'_>, hearer: &Server) -> Option<Message> {
        let state = hearer.exchange.read();
        let held = attachment(input, &state);
        let epoch = input.near(hearer.replica.zab().promise().epoch.into()) as u32;
        let usual_zxid = input.pick(&[self.proposed, state.zxid(), Zxid::ZERO]);
        let zxid = input.zxid(usual_zxid);
        Some(match input.below(20) {
            0 => Message::Status(status(input, epoch, zxid)),
            1 => Message::NewEpoch { epoch, rank: zxid.into() },
            2 => Message::EpochAnswer { epoch, promised: input.flag() },
            3 => Message::Join {
                epoch,
                attempt: input.near(self.attempt),
                committed: zxid,
                is_provisional: false,
                digest: None,
            },
            4 => Message::Welcome { attempt: input.near(self.attempt), sync_point: zxid },
            5 => {
                let state = snapshot::state(input);
                let bytes = snapshot::file(input, &state).into();
                Message::Snapshot(Chunk {
                    zxid,
                    offset: input.near(0),
                    is_last: !input.flag(),
                    bytes,
                })
            }
            6 => Message::ChunkStored,
            7 => Message::Foreign,
            8 => Message::Ack(zxid),
            9 => Message::Commit(zxid),
            10 => Message::Confirm { token: input.near(self.token) },
            11 => Message::Probe { round: input.near(self.round) },
            12 => Message::ProbeAck { round: input.near(self.round) },
            13 => {
                let applied = Checkpoint { zxid: state.zxid(), digest: input.near(state.digest()) };
                Message::Confirmed { token: input.near(self.token), committed: zxid, applied }
            }
            16 => Message::Successor(ServerId(input.below(5) as u32)),
            14 | 15 => Message::Forward(intents(input, held).into()),
            _ => Message::Propose(
                Batch::decode(txns::batch(input, zxid, epoch, held.session).into()).ok()?,
            ),
        })
    }
}

fn attachment(input: &mut Input<'_>, state: &State) -> Attachment {
    let session = state.sessions().iter().nth(input.below(4)).map(Session::attachment);
    session.unwrap_or(Attachment { session: SessionId(9), since: Zxid::ZERO })
}

fn status(input: &mut Input<'_>, epoch: u32, last: Zxid) -> Status {
    let standing = input.pick(&[Standing::Sound, Standing::Blank, Standing::Damaged]);
    let server = ServerId(input.below(5) as u32);
    let stance = match input.below(3) {
        0 => Stance::Leading,
        1 => Stance::Following(server),
        _ => {
            let (may_vote, eligible) = (input.flag(), input.flag());
            Stance::Looking(Ballot { rank: last.into(), may_vote, eligible, vote: Some(server) })
        }
    };
    Status { promise: Promise { epoch, standing }, stance }
}

fn intents(input: &mut Input<'_>, held: Attachment) -> Vec<u8> {
    let credentials = Credentials::new(ADDRESS.ip(), false);
    let mut out = Vec::new();
    for _ in 0..input.pick(&[1, 2, 3, 0]) {
        let attachment = Attachment { since: input.zxid(held.since), ..held };
        let (password, identities) = (Password::default(), credentials.identities());
        match input.below(8) {
            0..4 => {
                let request = &request(input, held.since);
                Intent::Request { attachment, identities, request }.encode(&mut out);
            }
            4 => Intent::Open { timeout_ms: input.int(5000), password }.encode(&mut out),
            5 => Intent::Attach { session: held.session, timeout_ms: 1, password }.encode(&mut out),
            6 => Intent::Expire(attachment).encode(&mut out),
            _ => Intent::Reap { path: input.path() }.encode(&mut out),
        }
    }
    input.rarely_mangle(&mut out);
    out
}
