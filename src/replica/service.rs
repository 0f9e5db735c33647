//! Whether this server may serve clients, and the clocks of its sessions that have no connection.
//!
//! A session's time is kept by the server that it last connected to, so the leader needs no
//! report of each session's activity. It expires sessions itself only for a server that stops
//! renewing its lease, and by then that server has long stopped talking to its clients.

use super::Settings;
use super::applier::Mail;
use super::local_sessions::LocalSessions;
use crate::clock::{Uptime, tick_after};
use crate::message::{Notice, Submission};
use crate::proto::SessionId;
use crate::state::{Attachment, Intent, State};
use crate::tree::IdMap;
use crate::zab::{Standing, Zab};

/// Clients are held through an outage of this many timeouts, and then sent to try elsewhere.
const OUTAGE_PATIENCE: u32 = 3;

#[derive(Default)]
pub(super) struct Service {
    pub generation: u64,
    /// The lease that the frontends were last told of; `None` while not serving.
    lease: Option<Uptime>,
    /// Confirmations up to here date from before the last reset.
    void_token: u64,
    /// The oldest renewal that is unanswered, and when it was asked for.
    renewal: Option<(u64, Uptime)>,
    last_renewal: Uptime,
    epoch: u32,
    detached: IdMap<SessionId, (Attachment, Uptime)>,
    /// No detached session expires sooner.
    next_expiry: Option<Uptime>,
    /// After a pause, clients that came back in time may still be waiting to be heard.
    grace_until: Uptime,
    pub local: LocalSessions,
    /// Outlasts a reset, which an outage brings about.
    leaderless_since: Option<Uptime>,
    is_read_only: bool,
    /// A leader that takes no clients keeps its lease to itself, to expire the sessions it had.
    pub is_withheld: bool,
}

impl Service {
    pub fn is_serving(&self) -> bool {
        self.lease.is_some()
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Whether read-only clients must go, since there is a quorum again.
    pub fn is_read_only_over(&self, zab: &Zab) -> bool {
        self.is_read_only && zab.synced_spell().is_some()
    }

    /// A server that may have lost data would show a tree that never was, so it serves nobody.
    pub fn consider_read_only(
        &mut self,
        zab: &Zab,
        settings: &Settings,
        mail: &mut Mail,
        now: Uptime,
    ) {
        self.leaderless_since =
            zab.leader().is_none().then(|| self.leaderless_since.unwrap_or(now));
        let is_due = settings
            .read_only_after
            .zip(self.leaderless_since)
            .is_some_and(|(wait, since)| now > since + wait);
        if is_due
            && !self.is_serving()
            && !self.is_read_only
            && zab.promise().standing == Standing::Sound
        {
            tracing::warn!("there is no leader; serving read-only clients");
            self.is_read_only = true;
            mail.tell_all(|| Notice::ReadOnly);
        }
    }

    pub fn detach(&mut self, attachment: Attachment, deadline: Uptime) {
        if self.local.detach(attachment, deadline) {
            return;
        }
        self.next_expiry = self.next_expiry.into_iter().chain([deadline]).min();
        // Frontends report in no particular order, and only the latest attachment matters.
        let entry = self.detached.entry(attachment.session).or_insert((attachment, deadline));
        if attachment.since > entry.0.since {
            *entry = (attachment, deadline);
        }
    }

    /// A session expires only under a lease from after its deadline, so that one is asked for early.
    pub fn next_renewal(&self, settings: &Settings) -> Uptime {
        let due = self.next_expiry.filter(|_| self.renewal.is_none());
        tick_after(self.last_renewal, settings.tick, due.unwrap_or(Uptime::MAX))
    }

    pub fn renew(&mut self, zab: &mut Zab, settings: &Settings, now: Uptime) {
        if now > std::mem::replace(&mut self.last_renewal, now) + 2 * settings.tick {
            self.grace_until = now + settings.tick;
        }
        let token = zab.request_confirmation();
        self.renewal.get_or_insert((token, now));
    }

    pub fn has_lost_patience(&self, settings: &Settings, now: Uptime) -> bool {
        let patience = OUTAGE_PATIENCE * settings.zab.timeout;
        self.is_serving() && self.renewal.is_some_and(|(_, since)| now > since + patience)
    }

    pub fn reset(&mut self, zab: &mut Zab, mail: &mut Mail) {
        let generation = self.generation + 1;
        let void_token = zab.request_confirmation() - 1;
        let Self { leaderless_since, last_renewal, .. } = *self;
        *self = Self { generation, void_token, leaderless_since, last_renewal, ..Self::default() };
        mail.listings = Default::default();
        mail.tell_all(|| Notice::Reset { generation });
    }

    /// Passes a new confirmation on as a lease, and returns whether there was one.
    pub fn update(
        &mut self,
        zab: &Zab,
        state: &State,
        settings: &Settings,
        mail: &mut Mail,
        now: Uptime,
    ) -> bool {
        let Some(confirmation) = zab.confirmation().filter(|c| c.token > self.void_token) else {
            return false;
        };
        self.renewal.take_if(|(token, _)| *token <= confirmation.token);
        let since = confirmation.as_of;
        if self.lease.is_some_and(|told| since < told + settings.tick / 8) {
            return false;
        }
        if self.lease.replace(since).is_none() {
            tracing::info!("serving clients at {}", state.zxid());
            for session in state.sessions().iter().filter(|s| s.owner == settings.zab.id) {
                self.detach(session.attachment(), now + session.timeout());
            }
        }
        if !self.is_withheld {
            mail.tell_all(|| Notice::Lease { since });
        }
        true
    }

    /// The expiries that are due, to be submitted like any client's request.
    pub fn expire(&mut self, zab: &Zab, state: &State, now: Uptime) -> Submission {
        let mut expiries = Submission { submitted: now, ..Submission::default() };
        // Only time during which a client could have come back counts, so not the present time.
        let Some(leased) =
            self.lease.filter(|&since| zab.synced_spell().is_some() && since >= self.grace_until)
        else {
            return expiries;
        };
        let is_new_epoch = std::mem::replace(&mut self.epoch, zab.promise().epoch) != self.epoch;
        self.detached.retain(|&id, (attachment, deadline)| {
            let Some(session) = state.sessions().get(id).filter(|s| s.attachment() == *attachment)
            else {
                return false;
            };
            // The client may have had nowhere to reconnect to while there was no leader.
            if is_new_epoch {
                *deadline = now + session.timeout();
            }
            if leased >= *deadline {
                tracing::info!("session {id} expires after {:?} of silence", session.timeout());
                expiries.push_unasked(&Intent::Expire(*attachment));
            }
            leased < *deadline
        });
        self.next_expiry = self.detached.values().map(|&(_, deadline)| deadline).min();
        expiries
    }
}
