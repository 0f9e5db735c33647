//! Applies committed batches under the write lock, and stages what the frontends must hear.

use std::sync::atomic::Ordering::Relaxed;

use super::Stop;
use super::local_sessions::LocalSessions;
use super::outbox::{Asker, Outbox};
use super::txns::groups_of;
use crate::config::ServerId;
use crate::message::{Delivery, Exchange, Notice, SocketId};
use crate::proto::{OpCode, Put, Reader, Request, RequestHeader, SessionId, Write, put_reply};
use crate::snapshot::Capture;
use crate::state::{Caller, Event, Intent, Listings, Observer, Stamp, State, Txn, TxnBody};
use crate::tree::{IdMap, Node, NodeId};
use crate::zab::Batch;

/// A frontend can only estimate the replies to the reads that it sends here, and they cannot wait.
/// A connection whose replies run this far over is closed.
const MAX_OVERDRAFT_BYTES: usize = 64 << 20;

/// Notices that have not been published yet, for each frontend.
pub(super) struct Mail {
    staged: Vec<Delivery>,
    /// The frontends that want events.
    watching: Vec<usize>,
    /// A write's reply, which must wait for the events that the write causes.
    reply: Vec<u8>,
    pub listings: Listings,
    /// How far each connection's replies have run over their charges since the last tick.
    overdrafts: IdMap<(usize, SocketId), usize>,
}

impl Mail {
    pub fn new(frontends: usize) -> Self {
        let staged = std::iter::repeat_with(Delivery::default).take(frontends).collect();
        Self {
            staged,
            watching: Vec::new(),
            reply: Vec::new(),
            listings: Listings::default(),
            overdrafts: IdMap::default(),
        }
    }

    pub fn forgive_overdrafts(&mut self) {
        self.overdrafts.clear();
    }

    pub fn tell_all(&mut self, notice: impl Fn() -> Notice) {
        self.staged.iter_mut().for_each(|delivery| delivery.push(notice(), &[]));
    }

    /// The replica is the only sender, so room that is there now is still there later.
    pub fn has_room(exchange: &Exchange) -> bool {
        exchange.ports.iter().all(|port| !port.deliveries.is_full())
    }

    pub fn is_empty(&self) -> bool {
        self.staged.iter().all(Delivery::is_empty)
    }

    pub fn len_bytes(&self) -> usize {
        self.staged.iter().map(Delivery::len_bytes).sum()
    }

    pub fn publish(&mut self, exchange: &Exchange) {
        for (delivery, port) in self.staged.iter_mut().zip(&exchange.ports) {
            if !delivery.is_empty() {
                port.deliver(delivery);
            }
        }
        if self.reply.capacity() > 1 << 20 {
            self.reply = Vec::new();
        }
    }
}

/// One hold of the write lock.
pub(super) struct Applier<'a> {
    pub id: ServerId,
    pub exchange: &'a Exchange,
    pub state: &'a mut State,
    pub outbox: &'a mut Outbox,
    pub local: &'a mut LocalSessions,
    pub mail: &'a mut Mail,
    pub capture: Option<&'a mut Capture>,
}

impl Applier<'_> {
    pub fn begin(&mut self) {
        let ports = self.exchange.ports.iter().enumerate();
        self.mail.watching.clear();
        self.mail
            .watching
            .extend(ports.filter(|(_, p)| p.is_watching.load(Relaxed)).map(|(i, _)| i));
    }

    pub fn apply(&mut self, batch: &Batch) -> Result<(), Stop> {
        let mut groups = groups_of(batch);
        while let Some(group) =
            groups.next(self.state).map_err(|_| Stop::MalformedBatch(batch.last))?
        {
            group.iter().try_for_each(|(stamp, txn)| self.apply_txn(*stamp, txn))?;
        }
        Ok(())
    }

    #[inline]
    fn apply_txn(&mut self, stamp: Stamp, txn: &Txn<'_>) -> Result<(), Stop> {
        let asker = if txn.header.origin == self.id && self.outbox.awaits_txn() {
            // This write committed after any sync before it was asked for, which confirms that too.
            self.answer_local(u64::MAX);
            if let Some(trail) = &self.exchange.audit {
                trail.record(stamp.unix_ms, txn, self.outbox.oldest_intent());
            }
            let asker = self.outbox.pop(|_, _| {}).filter(|asker| could_answer(txn, asker));
            Some(asker.ok_or(Stop::FalseAnswer(stamp.zxid))?)
        } else {
            if let Some(trail) = &self.exchange.audit {
                trail.record(stamp.unix_ms, txn, None);
            }
            None
        };
        let session = txn.header.session;
        let evicts =
            matches!(
                txn.body,
                TxnBody::AttachSession { .. } | TxnBody::CloseSession { complete: true, .. }
            ) && self.state.sessions().get(session).is_some_and(|held| held.owner == self.id);

        let Mail { staged, watching, reply, .. } = &mut *self.mail;
        let mut observer = Observers { capture: self.capture.as_deref_mut(), staged, watching };
        reply.clear();
        self.state.apply(stamp, txn, &mut observer, asker.map(|_| &mut *reply))?;

        let attached = match txn.body {
            TxnBody::OpenSession { .. } | TxnBody::AttachSession { .. } => session,
            TxnBody::Failed { opcode: OpCode::CreateSession, .. } => SessionId::NONE,
            _ => {
                if let Some(Asker { port, receipt }) = asker {
                    staged[port].push_reply(receipt, stamp.zxid, |out| out.put_raw(reply));
                }
                if evicts {
                    self.mail.tell_all(|| Notice::Evict(session));
                }
                return Ok(());
            }
        };
        // A local session that has become global may have moved to another connection meanwhile.
        let asking = asker.map(|asker| (asker.port, asker.receipt.connection));
        if self.local.remove(attached).is_some_and(|holder| Some(holder) != asking) || evicts {
            self.mail.tell_all(|| Notice::Evict(session));
        }
        if let Some(Asker { port, receipt }) = asker {
            let session = self.state.sessions().get(attached).copied().map(Box::new);
            self.mail.staged[port].push(Notice::Attached { receipt, session }, &[]);
        }
        Ok(())
    }

    /// Answers the local items that have become the oldest.
    #[inline]
    pub fn answer_local(&mut self, confirmed_token: u64) {
        let Self { exchange, state, outbox, local, mail, .. } = self;
        while outbox.has_local(confirmed_token) {
            outbox.pop(|asker, intent| match Reader::new(intent).read() {
                Ok(Intent::Request { attachment, identities, request }) => {
                    let caller = Caller { session: attachment.session, identities };
                    answer(exchange, state, local, mail, asker, caller, request);
                }
                Ok(intent) => attach_locally(state, local, mail, asker, intent),
                Err(_) => unreachable!("a frontend has encoded it"),
            });
        }
    }
}

/// A failed multi's reply grows with a mere count, which its request's length has to bear out.
#[inline]
fn could_answer(txn: &Txn<'_>, asker: &Asker) -> bool {
    !matches!(txn.body, TxnBody::FailedMulti { steps, .. } if steps as usize > asker.receipt.charge)
}

fn attach_locally(
    state: &State,
    local: &mut LocalSessions,
    mail: &mut Mail,
    asker: Asker,
    intent: Intent<'_>,
) {
    let Asker { port, receipt } = asker;
    let session = match intent {
        Intent::Adopt { session, timeout_ms, password } => {
            Some(local.open(asker, session, timeout_ms, password))
        }
        Intent::Attach { session, .. } if state.sessions().get(session).is_some() => {
            let reason = "its session became global as it reconnected";
            return mail.staged[port].push(Notice::Refused { receipt, reason }, &[]);
        }
        Intent::Attach { session, timeout_ms, password } => {
            local.accepts(session, password).then(|| {
                mail.tell_all(|| Notice::Evict(session));
                local.open(asker, session, timeout_ms, password)
            })
        }
        _ => unreachable!("{intent:?} is for the leader"),
    };
    mail.staged[port].push(Notice::Attached { receipt, session: session.map(Box::new) }, &[]);
}

fn answer(
    exchange: &Exchange,
    state: &State,
    local: &mut LocalSessions,
    mail: &mut Mail,
    asker: Asker,
    caller: Caller<'_>,
    request: &[u8],
) {
    let mut reader = Reader::new(request);
    let RequestHeader { xid, opcode } = reader.read().expect("the frontend has decoded it");
    let Asker { port, receipt } = asker;
    let Mail { staged, watching, listings, overdrafts, .. } = mail;
    let account = (port, receipt.connection);
    if overdrafts.get(&account).is_some_and(|&bytes| bytes > MAX_OVERDRAFT_BYTES) {
        let reason = "the replies to its pipelined reads are too large";
        return staged[port].push(Notice::Refused { receipt, reason }, &[]);
    }
    let (zxid, mut watch) = (state.zxid(), None);
    let len =
        staged[port].push_reply(receipt, zxid, |out| match Request::decode(opcode, &mut reader) {
            Ok(Request::Sync { path }) => put_reply(out, xid, zxid, |out| out.put_nullable(path)),
            Ok(Request::Read(read)) => watch = state.answer(caller, xid, &read, listings, out),
            Ok(Request::Write(Write::CloseSession)) => {
                local.remove(caller.session);
                put_reply(out, xid, zxid, |_| {});
            }
            _ => unreachable!("other requests are not local"),
        });
    if let Some((kind, path)) = watch {
        staged[port].push(Notice::Watch { connection: receipt.connection, kind }, path);
        if !exchange.ports[port].is_watching.swap(true, Relaxed) {
            watching.push(port);
        }
    }
    if len > receipt.charge {
        *overdrafts.entry(account).or_default() += len - receipt.charge;
    }
}

struct Observers<'a> {
    capture: Option<&'a mut Capture>,
    staged: &'a mut [Delivery],
    watching: &'a [usize],
}

impl Observer for Observers<'_> {
    #[inline]
    fn before_change(&mut self, node: Node<'_>) {
        if let Some(capture) = &mut self.capture {
            capture.before_change(node);
        }
    }

    #[inline]
    fn created(&mut self, node: NodeId) {
        if let Some(capture) = &mut self.capture {
            capture.created(node);
        }
    }

    #[inline]
    fn event(&mut self, Event { kind, path, zxid, acl }: Event<'_>) {
        for &port in self.watching {
            self.staged[port].push(Notice::Event { kind, zxid, acl: acl.clone() }, path);
        }
    }
}
