//! Election and discovery: choosing a candidate, and winning it an epoch.
//!
//! Ballots are advice. They cost no disk write and raise no epoch, so a server that returns or is
//! half connected disturbs nobody. Safety rests on promises alone: a voter promises an epoch once,
//! and only to a candidate whose history is at least its own.

use std::collections::BTreeMap;

use super::member::Member;
use super::{Ballot, Message, Promise, Rank, Stance, Standing, Status};
use crate::config::ServerId;
use crate::proto::Zxid;

/// In timeouts: long enough to dial, and to be dialled by, every server that is up.
const FOUNDING_PATIENCE: u32 = 2;

#[derive(Default)]
pub(super) struct Election {
    campaign: Option<Campaign>,
    pledge: Option<Pledge>,
}

/// This server's own bid for the epoch of its promise.
struct Campaign {
    own_promise: u64,
    /// Those who were asked and have not refused, and whether they have promised.
    asked: BTreeMap<ServerId, bool>,
}

/// The epoch of this server's promise was given to another.
struct Pledge {
    candidate: ServerId,
    /// The log operation to wait for, until the candidate has been answered.
    unanswered: Option<u64>,
}

pub(super) enum Outcome {
    Undecided(Ballot),
    Follow { leader: ServerId, epoch: u32 },
    Lead,
}

fn ballot_of(member: &Member, id: ServerId) -> Option<Ballot> {
    match member.status_of(id)?.stance {
        Stance::Looking(ballot) => Some(ballot),
        Stance::Following(_) | Stance::Leading => None,
    }
}

/// The least history that a candidate needs for this server's vote; `None` if it may not vote.
fn required_history(member: &Member) -> Option<Rank> {
    let own = member.history.rank();
    match member.promise.standing {
        // The candidate decides whose votes count: its log may make this server a voter.
        _ if !member.roster.is_dynamic && !member.roster.is_voter(member.id()) => None,
        Standing::Sound => Some(own),
        Standing::Damaged => None,
        // It may have acknowledged writes before it was wiped. So it votes only where no history
        // is in sight, or where every voter is present and the best history is therefore known.
        Standing::Blank => {
            let mut best = own;
            for (_, status) in member.statuses() {
                match status.stance {
                    Stance::Looking(ballot) if status.promise.standing != Standing::Damaged => {
                        best = best.max(ballot.rank);
                    }
                    _ => return None,
                }
            }
            (best.last == Zxid::ZERO || hears_every_voter(member)).then_some(best)
        }
    }
}

fn hears_every_voter(member: &Member) -> bool {
    let is_present = |id| id == member.id() || member.status_of(id).is_some();
    member.newest_memberships().iter().all(|it| it.voters().all(is_present))
}

/// Joiners' files may name a quorum of joiners. So a server without history founds an ensemble
/// only if it finds no history: on any voter, or anywhere for some time.
fn may_found(member: &mut Member) -> bool {
    let has_history = |(_, status): (_, Status)| match status.stance {
        Stance::Looking(ballot) => ballot.rank.last > Zxid::ZERO,
        Stance::Following(_) | Stance::Leading => true,
    };
    if member.statuses().any(has_history) {
        member.alone_since = None;
        return false;
    }
    let has_waited =
        |since| member.now.uptime > since + FOUNDING_PATIENCE * member.settings.timeout;
    hears_every_voter(member) || member.alone_since.is_some_and(has_waited)
}

/// A change that a peer knows to be committed no longer needs the quorum that it replaced.
fn learn_commits(member: &mut Member) {
    let is_committed = |zxid: Zxid| {
        member.views().any(|view| view.committed.as_ref().is_some_and(|it| it.version == zxid.0))
    };
    let mut changes = member.roster.view.pending.iter().map(|(zxid, _)| *zxid);
    if let Some(zxid) = changes.rfind(|&zxid| is_committed(zxid)) {
        member.commit(zxid);
    }
}

fn latest_epoch(member: &Member) -> u32 {
    // The history is ahead of the promise if its files came from elsewhere.
    let own = member.promise.epoch.max(member.history.last().epoch());
    member.statuses().map(|(_, status)| status.promise.epoch).fold(own, u32::max)
}

/// A blank server has forgotten its promises too, and must not give an epoch a second leader.
/// Any epoch that it helped to win is known to some other voter, so it takes all those as given.
fn recall_promises(member: &mut Member) {
    if member.promise.standing == Standing::Blank
        && !member.has_recalled_promises
        && hears_every_voter(member)
    {
        member.has_recalled_promises = true;
        let epoch = latest_epoch(member);
        if epoch > member.promise.epoch {
            member.make_promise(Promise { epoch, ..member.promise });
        }
    }
}

impl Election {
    pub fn step(&mut self, member: &mut Member) -> Outcome {
        let leaders = member
            .statuses()
            .filter(|&(id, status)| status.stance == Stance::Leading && member.may_back(id));
        if let Some((epoch, leader)) = leaders.map(|(id, status)| (status.promise.epoch, id)).max()
            && epoch >= member.promise.epoch
            && !member.retired
            && member.has_room_to_follow()
        {
            return Outcome::Follow { leader, epoch };
        }
        learn_commits(member);
        recall_promises(member);
        self.answer_pledge(member);
        let is_founder = member.roster.is_dynamic && member.history.last() == Zxid::ZERO;
        let may_stand = member.roster.is_voter(member.id()) && (!is_founder || may_found(member));
        let ballot = self.ballot(member, may_stand);
        if !ballot.eligible || self.campaign.as_ref().is_some_and(|c| !c.can_win(member)) {
            self.campaign = None;
        }
        let me = member.id();
        let votes_for_me = |id| if id == me { Some(ballot) } else { ballot_of(member, id) };
        if self.campaign.is_none()
            && ballot.vote == Some(me)
            && member.is_quorum(|id| votes_for_me(id).is_some_and(|b| b.vote == Some(me)))
        {
            self.pledge = None;
            self.campaign = Campaign::start(member);
        }
        match &self.campaign {
            Some(campaign) if campaign.has_won(member) => Outcome::Lead,
            _ => Outcome::Undecided(ballot),
        }
    }

    fn ballot(&self, member: &Member, may_stand: bool) -> Ballot {
        let (me, rank) = (member.id(), member.history.rank());
        let required = required_history(member);
        let could_vote_for_me =
            |id| id == me || ballot_of(member, id).is_some_and(|b| b.may_vote && b.rank <= rank);
        let eligible = may_stand
            && required.is_some_and(|required| rank >= required)
            && member.is_fit_to_lead()
            && member.is_quorum(could_vote_for_me);

        let vote = required.and_then(|required| {
            let others = member.peers.keys().filter_map(|&id| {
                let ballot = ballot_of(member, id)?;
                (ballot.eligible && ballot.rank >= required && member.may_back(id))
                    .then_some((ballot.rank, id))
            });
            // A bid under way is seen through, or two good candidates could outbid each other.
            let pledged = self.pledge.as_ref().map(|pledge| pledge.candidate);
            let backed = if self.campaign.is_some() { Some(me) } else { pledged };
            let still_bids =
                |id| id == me || ballot_of(member, id).is_some_and(|b| b.vote == Some(id));
            let candidates = others
                .chain(eligible.then_some((rank, me)))
                .filter(|&(_, id)| member.successor().is_none_or(|successor| id == successor));
            let best = candidates
                .max_by_key(|&(rank, id)| (backed == Some(id) && still_bids(id), rank, id));
            best.map(|(_, id)| id)
        });
        Ballot { rank, may_vote: required.is_some(), eligible, vote }
    }

    pub fn on_new_epoch(
        &mut self,
        member: &mut Member,
        candidate: ServerId,
        epoch: u32,
        rank: Rank,
    ) {
        recall_promises(member);
        if let Some(required) = required_history(member)
            && rank >= required
            && member.may_back(candidate)
            && epoch > member.promise.epoch
        {
            // A blank server stays so until it has the history that it saw.
            let has_it = member.history.rank() >= required;
            let standing = if has_it { Standing::Sound } else { Standing::Blank };
            let operation = member.make_promise(Promise { epoch, standing });
            member.vouched_epoch = Some(epoch);
            self.campaign = None;
            self.pledge = Some(Pledge { candidate, unanswered: Some(operation) });
        } else {
            member.send(candidate, Message::EpochAnswer { epoch, promised: false });
        }
    }

    fn answer_pledge(&mut self, member: &mut Member) {
        if let Some(Pledge { candidate, unanswered }) = &mut self.pledge
            && unanswered.take_if(|operation| member.is_durable(*operation)).is_some()
        {
            let epoch = member.promise.epoch;
            member.send(*candidate, Message::EpochAnswer { epoch, promised: true });
        }
    }

    pub fn on_answer(&mut self, member: &Member, voter: ServerId, epoch: u32, promised: bool) {
        if epoch != member.promise.epoch {
            return;
        }
        match self.campaign.as_mut().and_then(|campaign| campaign.asked.get_mut(&voter)) {
            Some(answer) if promised => *answer = true,
            _ => self.forget(voter),
        }
    }

    /// A voter whose link broke may have been wiped since, so its promise no longer counts.
    pub fn forget(&mut self, voter: ServerId) {
        if let Some(campaign) = &mut self.campaign {
            campaign.asked.remove(&voter);
        }
    }
}

impl Campaign {
    fn start(member: &mut Member) -> Option<Self> {
        let epoch = latest_epoch(member).checked_add(1)?;
        let own_promise = member.make_promise(Promise { epoch, standing: Standing::Sound });
        let voters = member.peers.keys().filter(|&&id| member.roster.is_voter(id));
        let asked: BTreeMap<_, _> = voters.map(|&id| (id, false)).collect();
        for &voter in asked.keys() {
            member.send(voter, Message::NewEpoch { epoch, rank: member.history.rank() });
        }
        Some(Self { own_promise, asked })
    }

    fn has_won(&self, member: &Member) -> bool {
        member.is_durable(self.own_promise)
            && member.is_quorum(|id| id == member.id() || self.asked.get(&id) == Some(&true))
    }

    /// No timer ends a campaign, since a slow disk would then never finish one.
    fn can_win(&self, member: &Member) -> bool {
        let is_outbid = member.statuses().any(|(_, s)| s.promise.epoch > member.promise.epoch);
        let may_promise = |id| match self.asked.get(&id) {
            Some(true) => true,
            Some(false) => ballot_of(member, id).is_some_and(|b| b.vote == Some(member.id())),
            None => id == member.id(),
        };
        !is_outbid && member.is_quorum(may_promise)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::{Now, Uptime};
    use crate::config::Config;
    use crate::replica::Settings;
    use crate::zab::{Checkpoint, Recovered, Zab};

    #[test]
    fn an_import_promises_only_to_one_whose_log_is_as_long() {
        let (lifted, peer) = (Zxid::new(4, 0), ServerId(2));
        for (logged, epoch) in [(8, 4), (9, 5)] {
            let recovered = Recovered {
                promise: Promise { epoch: 4, standing: Standing::Sound },
                applied: Checkpoint { zxid: lifted, digest: 0 },
                unapplied: [].into(),
            };
            let now = Now { uptime: Uptime::ZERO, unix_ms: 0 };
            let mut zab = Zab::new(Settings::from(&Config::default()).zab, recovered, now);
            zab.member.history.imported = Some(Rank { last: lifted, logged: Zxid::new(3, 9) });
            zab.on_link_up(peer);
            let (rank, mut bytes) = (Rank { last: lifted, logged: Zxid::new(3, logged) }, vec![]);
            Message::NewEpoch { epoch: 5, rank }.encode(&mut bytes);
            zab.on_message(peer, Message::decode(&bytes).unwrap());
            assert_eq!(zab.promise().epoch, epoch);
        }
    }

    #[test]
    fn a_new_epoch_is_later_than_a_history_that_is_ahead_of_the_promise() {
        let recovered = Recovered {
            promise: Promise { epoch: 1, standing: Standing::Sound },
            applied: Checkpoint { zxid: Zxid::new(7, 3), digest: 0 },
            unapplied: [].into(),
        };
        let now = Now { uptime: Uptime::ZERO, unix_ms: 0 };
        let mut zab = Zab::new(Settings::from(&Config::default()).zab, recovered, now);
        zab.step();
        zab.on_durable(1);
        zab.step();
        assert_eq!((zab.leader(), zab.promise().epoch), (Some(ServerId(1)), 8));
    }
}
