//! The leader's part: planning every server's requests into batches, and its own chores.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::{Buf, Bytes};

use super::Settings;
use crate::clock::{Now, Uptime};
use crate::config::ServerId;
use crate::proto::{Malformed, OpCode, Reader, RequestHeader, Zxid};
use crate::state::{Intent, Planned, Planner, Stamp, State};
use crate::tree::Lookahead;
use crate::zab::{BatchBuilder, Zab};

/// The lengths of the batches that a leader has proposed.
#[derive(Debug, Clone, Copy)]
pub struct BatchSizes {
    pub last: usize,
    pub min: usize,
    pub max: usize,
}

/// Lives for one spell as leader.
pub(super) struct Proposer {
    pub spell: u64,
    pub since: Uptime,
    pub sizes: Option<BatchSizes>,
    planner: Planner,
    /// Servers whose next request is a close in parts, and the part that it waits for.
    stalled: BTreeMap<ServerId, Zxid>,
    takes_reconfig: bool,
    /// Servers whose next request is a reconfig, which needs a batch of its own.
    reconfiguring: BTreeSet<ServerId>,
    /// Expiries and reaps. They are this leader's judgement, and must not reach another.
    chores: VecDeque<Bytes>,
    last_chore: Zxid,
    next_reap: Uptime,
}

impl Proposer {
    pub fn new(spell: u64, settings: &Settings, now: Now) -> Self {
        Self {
            spell,
            since: now.uptime,
            sizes: None,
            planner: Planner::new(settings.rules.clone()),
            stalled: BTreeMap::new(),
            takes_reconfig: settings.rules.reconfig.is_enabled,
            reconfiguring: BTreeSet::new(),
            chores: VecDeque::new(),
            last_chore: Zxid::ZERO,
            next_reap: now.uptime + settings.reap_interval,
        }
    }

    /// Proposes one batch, with a fair share for each server. Returns whether more could follow.
    pub fn propose(
        &mut self,
        zab: &mut Zab,
        state: &State,
        share_bytes: usize,
        now: Now,
    ) -> Result<bool, ServerId> {
        if self.chores.is_empty() && zab.requests().all(|(_, requests)| requests.is_empty()) {
            return Ok(false);
        }
        let Some(mut batch) = zab.begin_batch() else { return Ok(false) };
        self.stalled.retain(|_, part| *part > state.zxid());
        let mut chores = std::mem::take(&mut self.chores);
        let had_chores = !chores.is_empty();
        let alone = self.reconfiguring.pop_first();
        self.planner.outlook = alone.map(|_| zab.outlook());
        let share_bytes = if alone.is_some() { 1 } else { share_bytes };
        let mut has_more = false;
        for (origin, requests) in zab.requests().chain([(ServerId::NONE, &mut chores)]) {
            let limit = batch.len_bytes() + share_bytes;
            while let Some(intents) = requests.front_mut()
                && !self.stalled.contains_key(&origin)
                && !self.reconfiguring.contains(&origin)
                && alone.is_none_or(|alone| alone == origin)
                && batch.next_zxid().is_some()
            {
                if batch.len_bytes() >= limit {
                    has_more = true;
                    break;
                }
                let planned = self.plan(state, origin, intents, &mut batch, limit, now);
                intents.advance(planned.map_err(|Malformed| origin)?);
                requests.pop_front_if(|intents| intents.is_empty());
            }
        }
        self.chores = chores;
        if had_chores {
            self.last_chore = batch.last();
        }
        if !batch.is_empty() {
            let last = batch.len_bytes();
            let (min, max) =
                self.sizes.map_or((last, last), |s| (s.min.min(last), s.max.max(last)));
            self.sizes = Some(BatchSizes { last, min, max });
            zab.propose(batch);
        }
        Ok(has_more || alone.is_some() || !self.reconfiguring.is_empty())
    }

    /// Plans intents until the batch is `limit` long, and returns the length of those finished.
    fn plan(
        &mut self,
        state: &State,
        origin: ServerId,
        intents: &[u8],
        batch: &mut BatchBuilder,
        limit: usize,
        now: Now,
    ) -> Result<usize, Malformed> {
        batch.reserve(intents.len().min(limit));
        let mut reader = Reader::new(intents);
        let mut ahead = reader.clone();
        let mut lookahead =
            Lookahead::new(std::iter::from_fn(|| Some(ahead.read::<Intent>().ok()?.path())));
        let mut finished = 0;
        while !reader.is_empty()
            && batch.len_bytes() < limit
            && let Some(zxid) = batch.next_zxid()
        {
            lookahead.step(state.tree());
            let (intent, stamp) = (reader.read()?, Stamp { zxid, unix_ms: now.unix_ms });
            if self.takes_reconfig && self.planner.outlook.is_none() && is_reconfig(&intent) {
                self.reconfiguring.insert(origin);
                break;
            }
            if batch.push(|out| self.planner.plan(state, stamp, origin, &intent, out))?
                == Planned::Part
            {
                self.stalled.insert(origin, zxid);
                break;
            }
            finished = intents.len() - reader.rest().len();
        }
        Ok(finished)
    }

    /// Finds the sessions of absent servers that have timed out, and the nodes that are due.
    pub fn find_chores(&mut self, zab: &Zab, state: &State, settings: &Settings, now: Now) {
        // Until the last ones are applied, the same would be found again.
        if !self.chores.is_empty() || state.zxid() < self.last_chore {
            return;
        }
        // Not the present time: a leader that wakes from a pause may long have been replaced.
        let confirmed = zab.confirmation().map_or(Uptime::ZERO, |confirmation| confirmation.as_of);
        let mut intents = Vec::new();
        for session in state.sessions().iter().filter(|s| s.owner != settings.zab.id) {
            if zab.lease_renewed(session.owner).is_some_and(|at| confirmed > at + session.timeout())
            {
                tracing::info!("session {} of absent server {} expires", session.id, session.owner);
                Intent::Expire(session.attachment()).encode(&mut intents);
            }
        }
        if now.uptime >= self.next_reap {
            self.next_reap = now.uptime + settings.reap_interval;
            let due =
                state.tree().reapable().filter(|&n| settings.rules.should_reap(n, now.unix_ms));
            for node in due.take(settings.reaps_per_interval) {
                Intent::Reap { path: &node.path() }.encode(&mut intents);
            }
        }
        if !intents.is_empty() {
            self.chores.push_back(intents.into());
        }
    }
}

fn is_reconfig(intent: &Intent<'_>) -> bool {
    let Intent::Request { request, .. } = intent else { return false };
    Reader::new(request).read::<RequestHeader>().is_ok_and(|it| it.opcode == Some(OpCode::Reconfig))
}
