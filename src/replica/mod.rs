//! One server's copy of the data: joins ZAB, the log, the state and snapshots.
//!
//! The caller feeds in what happened, calls [`Replica::turn`], and carries out the [`Work`].

mod applier;
mod calls;
mod links;
mod local_sessions;
mod meter;
mod outbox;
mod proposer;
mod service;
mod settings;
mod snapshotter;
pub mod storage;
mod txns;

use std::net::SocketAddr;
use std::sync::Arc;

pub use calls::Dial;
pub use meter::Measurements;
pub use proposer::BatchSizes;
pub use settings::Settings;
pub use snapshotter::{SnapshotPolicy, SnapshotRecord};
pub use txns::txns_of;

use crate::clock::{Now, Uptime};
use crate::config::{Membership, ServerId};
use crate::message::{Exchange, ExchangeHandle, SocketId, SocketOp};
use crate::proto::Zxid;
use crate::state::{Diverged, State};
use crate::zab::link::Identity;
use crate::zab::{Checkpoint, Effect, Fault, Fetched, HandOverError, LogOp, Recovered, Zab};
use applier::{Applier, Mail};
use links::Links;
use meter::Meter;
use outbox::Outbox;
use proposer::Proposer;
use service::Service;
use snapshotter::{RETRY_AFTER, Snapshotter};
use storage::{FileJob, FileResult, LogJob};

/// The write lock is given up after about this much of batches and replies, to let reads in.
const APPLY_BYTES: usize = 512 * 1024;

/// Why the server must stop rather than serve what may be wrong.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error(transparent)]
    Diverged(#[from] Diverged),
    #[error("the batch that ends at {0} is malformed")]
    MalformedBatch(Zxid),
    #[error("transaction {0} answers a request that this server did not make")]
    FalseAnswer(Zxid),
    #[error("server {0} forwarded a malformed request")]
    MalformedRequest(ServerId),
}

/// What the replica wants done. The caller drains it after each turn.
#[derive(Default)]
pub struct Work {
    pub sockets: Vec<SocketOp>,
    pub dial: Vec<Dial>,
    /// A new membership, for the config files and the ports.
    pub membership: Option<Arc<Membership>>,
    pub log: Vec<LogJob>,
    pub files: Vec<FileJob>,
}

/// What a replica starts from.
pub struct Start {
    pub settings: Settings,
    pub recovered: Recovered,
    pub replayed_bytes: u64,
    pub secret: Vec<u8>,
    pub seed: [u8; 32],
}

pub struct Replica {
    settings: Settings,
    exchange: ExchangeHandle,
    now: Now,
    next_tick: Uptime,
    /// There is more to propose; more to deliver, as soon as the frontends have room for it.
    has_more: bool,
    has_mail: bool,
    zab: Zab,
    links: Links,
    outbox: Outbox,
    mail: Mail,
    service: Service,
    proposer: Option<Proposer>,
    snapshotter: Snapshotter,
    meter: Meter,
    /// A leader's snapshot, with the attempt that stored it.
    received: Option<(u64, Box<State>)>,
    /// An attempt whose snapshot could not be stored, and when to give it up. The next attempt
    /// begins at once, so without the wait a full disk would have the leader send without pause.
    failed_store: Option<(u64, Uptime)>,
    reported_membership: Option<Arc<Membership>>,
    pub work: Work,
}

impl Replica {
    pub fn new(start: Start, exchange: Arc<Exchange>, now: Now) -> Self {
        let Start { settings, recovered, replayed_bytes, secret, seed } = start;
        let (id, membership) = (settings.zab.id, settings.zab.membership.clone());
        let mut zab = Zab::new(settings.zab.clone(), recovered, now);
        zab.start_from(&exchange.read());
        Self {
            now,
            next_tick: now.uptime,
            has_more: true,
            has_mail: false,
            zab,
            links: Links::new(
                Identity { id, membership, is_dynamic: settings.zab.is_dynamic, secret },
                seed,
            ),
            outbox: Outbox::default(),
            mail: Mail::new(exchange.ports.len()),
            service: Service::default(),
            proposer: None,
            snapshotter: Snapshotter::new(settings.snapshots, replayed_bytes),
            meter: Meter::default(),
            received: None,
            failed_store: None,
            reported_membership: None,
            work: Work::default(),
            settings,
            exchange: Arc::new(exchange.into()),
        }
    }

    /// Call before feeding in a turn's inputs.
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
        self.zab.set_time(now);
    }

    /// A peer has called, or `dialled` has answered.
    pub fn on_connected(&mut self, address: SocketAddr, dialled: Option<ServerId>) -> SocketId {
        self.links.open(&mut self.zab, self.now.uptime, address, dialled)
    }

    pub fn on_received(&mut self, socket: SocketId, bytes: &[u8]) {
        self.links.on_received(&mut self.zab, self.now.uptime, socket, bytes);
    }

    pub fn on_sent(&mut self, socket: SocketId, buffer: Vec<u8>) {
        self.links.on_sent(socket, buffer);
    }

    pub fn on_disconnected(&mut self, socket: SocketId) {
        self.links.close(&mut self.zab, socket);
    }

    /// Takes what [`storage::LogWriter::flush`] returned.
    pub fn on_flushed(&mut self, operations: u64) {
        self.zab.on_durable(operations);
    }

    pub fn on_file_result(&mut self, result: FileResult) {
        match result {
            FileResult::SliceWritten => self.snapshotter.on_slice_written(),
            FileResult::Published(released) => {
                self.snapshotter.on_published(released.is_some(), self.now.uptime);
                let released = released
                    .map(|zxid| self.snapshotter.releasable(zxid, self.zab.slowest_cursor()));
                self.work.log.extend(released.map(LogJob::Release));
            }
            FileResult::Fetched(fetch, fetched) => {
                // A fresh snapshot gets around whatever could not be read.
                if matches!(fetched, Fetched::Failed) {
                    self.snapshotter.request();
                }
                self.zab.on_fetched(fetch, fetched);
            }
            FileResult::ChunkStored { attempt } => self.zab.on_chunk_stored(attempt),
            FileResult::StoreFailed { attempt } => {
                self.failed_store = Some((attempt, self.now.uptime + RETRY_AFTER));
            }
            FileResult::SnapshotStored { attempt, state } => {
                if let Some((attempt, state)) = self.received.replace((attempt, state)) {
                    self.work.files.extend([FileJob::Discard { attempt }, FileJob::Free(state)]);
                }
            }
        }
    }

    pub fn turn(&mut self) -> Result<(), Stop> {
        let exchange = Arc::clone(&self.exchange);
        self.has_more = false;
        self.take_submissions(&exchange);
        if Mail::has_room(&exchange) {
            self.apply(&exchange)?;
        }
        let state = exchange.read();
        if self.now.uptime >= self.next_tick {
            self.next_tick = self.now.uptime + self.settings.tick;
            self.tick(&state);
        } else if self.now.uptime >= self.service.next_renewal(&self.settings) {
            self.service.renew(&mut self.zab, &self.settings, self.now.uptime);
        }
        if self.service.is_read_only_over(&self.zab) {
            self.drop_clients();
        }
        self.outbox.send(&mut self.zab);
        self.propose(&state)?;
        self.meter.set_looking(self.zab.leader().is_none());
        self.zab.step();
        self.meter.set_looking(self.zab.leader().is_none());
        self.withhold_service();
        if self.service.update(&self.zab, &state, &self.settings, &mut self.mail, self.now.uptime) {
            let expiries = self.service.expire(&self.zab, &state, self.now.uptime);
            self.has_more |= !expiries.is_empty();
            self.outbox.push(&mut self.zab, 0, expiries);
        }
        self.snapshotter.step(&state, self.zab.durable(), self.now.uptime, &mut self.work.files);
        drop(state);

        self.take_effects()?;
        self.links.pull_bulk(&mut self.zab);
        self.take_effects()?;
        self.links.flush(self.now.uptime);
        self.work.sockets.append(&mut self.links.ops);
        self.links.review_calls(&self.zab, &mut self.work.dial);
        self.report_membership();
        self.has_mail = self.can_apply() || !self.mail.is_empty();
        Ok(())
    }

    /// When the next turn is due, even if nothing happens.
    pub fn deadline(&self) -> Uptime {
        let can_go_on = self.has_more || (self.has_mail && Mail::has_room(&self.exchange));
        if can_go_on {
            self.now.uptime
        } else {
            self.next_tick.min(self.service.next_renewal(&self.settings))
        }
    }

    /// Makes way for another leader, if this server is the leader, before it shuts down.
    pub fn retire(&mut self) {
        self.zab.retire();
    }

    /// See [`Zab::hand_over`].
    pub fn hand_over(&mut self, successor: Option<ServerId>) -> Result<ServerId, HandOverError> {
        self.zab.hand_over(successor)
    }

    /// Has a snapshot begin as soon as none is under way.
    pub fn request_snapshot(&mut self) {
        self.snapshotter.request();
    }

    pub fn snapshots(&self) -> SnapshotRecord {
        self.snapshotter.record
    }

    pub fn measurements(&self) -> &Measurements {
        &self.meter.measurements
    }

    /// The leader, while this server is up to date with one and serves clients.
    pub fn serving_leader(&self) -> Option<ServerId> {
        self.zab.leader().filter(|_| self.is_serving() && self.zab.synced_spell().is_some())
    }

    pub fn is_serving(&self) -> bool {
        self.service.is_serving()
    }

    pub fn is_read_only(&self) -> bool {
        self.service.is_read_only()
    }

    pub fn local_session_count(&self) -> usize {
        self.service.local.len()
    }

    /// On a leader: since when it has led, and what it has proposed.
    pub fn leadership(&self) -> Option<(Uptime, Option<BatchSizes>)> {
        self.proposer.as_ref().map(|proposer| (proposer.since, proposer.sizes))
    }

    pub fn zab(&self) -> &Zab {
        &self.zab
    }

    fn take_submissions(&mut self, exchange: &Exchange) {
        for (index, port) in exchange.ports.iter().enumerate() {
            for _ in 0..port.submissions.len() {
                let Some(mut submission) = port.submissions.pop() else { break };
                // The requests before it may have been dropped, so it must not run either.
                if submission.generation != self.service.generation {
                    continue;
                }
                for (attachment, deadline) in submission.detached.drain(..) {
                    self.service.detach(attachment, deadline);
                }
                self.service.local.void_superseded(&mut submission);
                self.outbox.push(&mut self.zab, index, submission);
            }
        }
    }

    fn confirmed_token(&self) -> u64 {
        self.zab.confirmation().map_or(0, |confirmation| confirmation.token)
    }

    fn can_apply(&mut self) -> bool {
        self.received.is_some()
            || self.outbox.has_local(self.confirmed_token())
            || (self.zab.next_to_apply().is_some() && !self.snapshotter.is_backlogged())
    }

    fn apply(&mut self, exchange: &Exchange) -> Result<(), Stop> {
        if !self.can_apply() {
            self.mail.publish(exchange);
            return Ok(());
        }
        let mut state = exchange.write();
        self.install(&mut state);
        let (confirmed_token, is_held) = (self.confirmed_token(), self.snapshotter.is_backlogged());
        let mut applier = Applier {
            id: self.settings.zab.id,
            exchange,
            state: &mut state,
            outbox: &mut self.outbox,
            local: &mut self.service.local,
            mail: &mut self.mail,
            capture: self.snapshotter.capture(),
        };
        applier.begin();
        let (mut txns, mut bytes) = (0, 0);
        while !is_held
            && bytes + applier.mail.len_bytes() < APPLY_BYTES
            && let Some(batch) = self.zab.next_to_apply()
        {
            applier.apply(batch)?;
            txns += batch.last.0 - batch.first.0 + 1;
            bytes += batch.bytes().len();
            let applied = checkpoint(applier.state);
            self.meter.on_applied(batch, applied, self.now.uptime);
            self.zab.on_applied(applied);
        }
        applier.answer_local(confirmed_token);
        self.snapshotter.on_applied(txns, bytes as u64);
        self.mail.publish(exchange);
        Ok(())
    }

    fn install(&mut self, state: &mut State) {
        let Some((attempt, mut received)) = self.received.take() else { return };
        if self.zab.install(attempt, checkpoint(&received)) {
            tracing::info!("installed the leader's snapshot at {}", received.zxid());
            std::mem::swap(state, &mut received);
            self.zab.start_from(state);
            self.snapshotter.abandon(&mut self.work.files);
            self.reset();
        } else {
            self.work.files.push(FileJob::Discard { attempt });
        }
        self.work.files.push(FileJob::Free(received));
    }

    fn drop_clients(&mut self) {
        self.outbox = Outbox::default();
        self.service.reset(&mut self.zab, &mut self.mail);
    }

    /// Drops every client, and every request that is unanswered.
    fn reset(&mut self) {
        self.drop_clients();
        // The leader may yet answer those requests. Joining it afresh marks where that ends.
        if self.zab.synced_spell().is_some() {
            self.zab.look("its lease was not renewed");
        }
    }

    /// A new leader has not sent its outbox yet, so no answer to it can come after the sync point.
    fn withhold_service(&mut self) {
        let is_withheld =
            !self.settings.leader_serves && self.zab.leader() == Some(self.settings.zab.id);
        if is_withheld && !self.service.is_withheld {
            self.drop_clients();
        }
        self.service.is_withheld = is_withheld;
    }

    fn tick(&mut self, state: &State) {
        let now = self.now.uptime;
        self.links.tick(&mut self.zab, now);
        self.mail.forgive_overdrafts();
        if let Some((attempt, _)) = self.failed_store.take_if(|(_, due)| now >= *due) {
            self.zab.on_snapshot_failed(attempt);
        }
        if self.service.has_lost_patience(&self.settings, now) {
            tracing::warn!("closing all client connections: no leader has confirmed a quorum");
            self.reset();
        }
        self.service.renew(&mut self.zab, &self.settings, now);
        self.service.consider_read_only(&self.zab, &self.settings, &mut self.mail, now);
        self.service.local.expire(now);
        if let Some(proposer) = &mut self.proposer
            && self.zab.synced_spell() == Some(proposer.spell)
        {
            proposer.find_chores(&self.zab, state, &self.settings, self.now);
        }
    }

    fn propose(&mut self, state: &State) -> Result<(), Stop> {
        let is_leader = self.zab.leader() == Some(self.settings.zab.id);
        let spell = self.zab.synced_spell().filter(|_| is_leader);
        if spell != self.proposer.as_ref().map(|proposer| proposer.spell) {
            self.proposer = spell.map(|spell| Proposer::new(spell, &self.settings, self.now));
        }
        if let Some(proposer) = &mut self.proposer {
            let more = proposer.propose(&mut self.zab, state, self.settings.share_bytes, self.now);
            self.has_more |= more.map_err(Stop::MalformedRequest)?;
        }
        Ok(())
    }

    fn report_membership(&mut self) {
        if let Some(settled) = self.zab.settled_membership()
            && self.reported_membership.as_ref().is_none_or(|it| !Arc::ptr_eq(it, settled))
        {
            let (voters, observers): (Vec<_>, Vec<_>) = settled
                .members
                .keys()
                .map(|id| id.0)
                .partition(|&id| settled.is_voter(ServerId(id)));
            let version = settled.version;
            tracing::info!("membership {version:x} has voters {voters:?}, observers {observers:?}");
            self.reported_membership = Some(settled.clone());
            self.work.membership = Some(settled.clone());
        }
    }

    fn take_effects(&mut self) -> Result<(), Fault> {
        while let Some(effect) = self.zab.next_effect() {
            match effect {
                Effect::Send(peer, message) => self.links.send(peer, &message),
                Effect::Log(operation) => {
                    if let LogOp::Append(batch) = &operation {
                        self.meter.on_logged(batch, self.now.uptime);
                    }
                    self.work.log.push(LogJob::Op(operation));
                }
                Effect::Fetch(fetch) => self.work.files.push(FileJob::Fetch(fetch)),
                Effect::Store { attempt, chunk } => {
                    self.work.files.push(FileJob::Store { attempt, chunk });
                }
                Effect::Stop(fault) => return Err(fault),
            }
        }
        Ok(())
    }
}

fn checkpoint(state: &State) -> Checkpoint {
    Checkpoint { zxid: state.zxid(), digest: state.digest() }
}
