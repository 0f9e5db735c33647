//! Applies committed transactions, and writes the replies to them.

use super::{Change, Session, State, Txn, TxnBody, TxnHeader};
use crate::proto::{
    ConnectResponse, ErrorCode, EventType, MultiHeader, OpCode, Put, Zxid, path, put_error_reply,
    put_reply,
};
use crate::tree::{Lookahead, Node, NodeId, NodeImage, SharedAcl};

/// When a transaction happened.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    pub zxid: Zxid,
    pub unix_ms: i64,
}

/// A change that watches may be waiting for.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    pub kind: EventType,
    pub path: &'a [u8],
    pub zxid: Zxid,
    /// The node's ACL at this transaction, which decides who may hear of it.
    pub acl: &'a SharedAcl,
}

/// Told of what a transaction does, as it happens.
pub trait Observer {
    /// `node` is about to change or go.
    fn before_change(&mut self, _node: Node<'_>) {}
    fn created(&mut self, _node: NodeId) {}
    fn event(&mut self, _event: Event<'_>) {}
}

impl Observer for () {}

/// A committed transaction does not fit the state, so this copy of the data is wrong.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("transaction {zxid} does not fit this server's data: {problem}")]
pub struct Diverged {
    pub zxid: Zxid,
    pub problem: &'static str,
}

impl Stamp {
    fn diverged(self, problem: &'static str) -> Diverged {
        Diverged { zxid: self.zxid, problem }
    }
}

impl State {
    /// With `reply`, appends the frame that answers the transaction's client.
    pub fn apply(
        &mut self,
        stamp: Stamp,
        txn: &Txn<'_>,
        observer: &mut impl Observer,
        reply: Option<&mut Vec<u8>>,
    ) -> Result<(), Diverged> {
        let zxid = stamp.zxid;
        if zxid <= self.zxid {
            return Err(stamp.diverged("it was already applied"));
        }
        self.zxid = zxid;
        let TxnHeader { origin, session: id, xid } = txn.header;
        let known_session = |state: &Self| {
            state.sessions.get(id).copied().ok_or_else(|| stamp.diverged("its session is missing"))
        };
        match txn.body {
            TxnBody::Change(change) => {
                let node = self.change(stamp, &change, observer)?;
                if let Some(out) = reply {
                    put_reply(out, xid, zxid, |out| self.put_result(&change, node, out));
                }
            }
            TxnBody::Multi(changes) => {
                let mut results = Vec::new();
                let mut lookahead =
                    Lookahead::new(changes.iter().map(|change| Some(change.path())));
                for change in changes.iter() {
                    lookahead.step(&self.tree);
                    let node = self.change(stamp, &change, observer)?;
                    if reply.is_some() {
                        MultiHeader::step(result_opcode(&change)).encode(&mut results);
                        self.put_result(&change, node, &mut results);
                    }
                }
                if let Some(out) = reply {
                    MultiHeader::END.encode(&mut results);
                    put_reply(out, xid, zxid, |out| out.put_raw(&results));
                }
            }
            TxnBody::FailedMulti { steps, failed_step, error } => {
                if let Some(out) = reply {
                    put_reply(out, xid, zxid, |out| put_failures(steps, failed_step, error, out));
                }
            }
            TxnBody::Failed { error, .. } => {
                if let Some(out) = reply {
                    put_error_reply(out, xid, zxid, error);
                }
            }
            TxnBody::OpenSession { timeout_ms, password } => self.sessions.put(Session {
                id,
                password,
                timeout_ms,
                owner: origin,
                attached: zxid,
                closing: false,
            }),
            TxnBody::AttachSession { timeout_ms } => {
                let session = known_session(self)?;
                self.sessions.put(Session { timeout_ms, owner: origin, attached: zxid, ..session });
            }
            TxnBody::CloseSession { complete, ephemerals } => {
                let session = known_session(self)?;
                for path in ephemerals.iter() {
                    self.change(stamp, &Change::Delete { path }, observer)?;
                }
                if !complete {
                    self.sessions.put(Session { closing: true, ..session });
                } else if self.tree.ephemerals(id).len() == 0 {
                    self.sessions.remove(id);
                } else {
                    return Err(stamp.diverged("an ephemeral would outlive its session"));
                }
                if let Some(out) = reply {
                    put_reply(out, xid, zxid, |_| {});
                }
            }
            TxnBody::NewLeader { config } => {
                self.publish_config(stamp, config, None, observer)?;
            }
            TxnBody::Reconfig { config, version } => {
                let node = self.publish_config(stamp, config, Some(version), observer)?;
                if let Some(out) = reply {
                    put_reply(out, xid, zxid, |out| {
                        out.put_bytes(config);
                        self.tree.node(node).stat().encode(out);
                    });
                }
            }
        }
        Ok(())
    }

    /// Returns the node that a reply describes.
    #[inline]
    fn change(
        &mut self,
        stamp: Stamp,
        change: &Change<'_>,
        observer: &mut impl Observer,
    ) -> Result<NodeId, Diverged> {
        let Stamp { zxid, unix_ms } = stamp;
        let tree = &mut self.tree;
        let key = tree.hasher().key(change.path());
        let path = key.path;
        let event = |kind, path, acl| Event { kind, path, zxid, acl };
        let split = || path::split(path).ok_or_else(|| stamp.diverged("its path has no parent"));
        match (*change, tree.find_key(key)) {
            (Change::SetData { data, version, .. }, Some(node)) => {
                observer.before_change(node);
                observer.event(event(EventType::DataChanged, path, node.acl()));
                let id = node.id();
                tree.set_data(id, data, version, zxid, unix_ms);
                Ok(id)
            }
            (Change::Create { data, acl, lifetime, .. }, None) => {
                let (parent_path, name) = split()?;
                let parent = tree.find(parent_path);
                let parent = parent.ok_or_else(|| stamp.diverged("its parent is missing"))?;
                observer.before_change(parent);
                let image =
                    NodeImage { data, acl, lifetime, ..NodeImage::new(name, zxid, unix_ms) };
                let id = tree.insert(key, parent.id(), image);
                observer.created(id);
                let node = tree.node(id);
                observer.event(Event { kind: EventType::Created, path, zxid, acl: node.acl() });
                let (kind, acl) = (EventType::ChildrenChanged, node.parent().acl());
                observer.event(Event { kind, path: parent_path, zxid, acl });
                Ok(id)
            }
            (Change::Delete { .. }, Some(node)) => {
                if node.children().len() > 0 || node.id() == NodeId::ROOT {
                    return Err(stamp.diverged("the node to delete is not a leaf"));
                }
                let parent = node.parent();
                observer.before_change(node);
                observer.before_change(parent);
                observer.event(event(EventType::Deleted, path, node.acl()));
                observer.event(event(EventType::ChildrenChanged, split()?.0, parent.acl()));
                let (id, parent) = (node.id(), parent.id());
                tree.remove(key, id, zxid);
                Ok(parent)
            }
            (Change::SetAcl { acl, aversion, .. }, Some(node)) => {
                observer.before_change(node);
                let id = node.id();
                tree.set_acl(id, acl, aversion);
                Ok(id)
            }
            (Change::Check { .. }, Some(node)) => Ok(node.id()),
            (Change::Create { .. }, Some(_)) => Err(stamp.diverged("its node already exists")),
            (_, None) => Err(stamp.diverged("its node is missing")),
        }
    }

    #[inline]
    fn put_result(&self, change: &Change<'_>, node: NodeId, out: &mut Vec<u8>) {
        let with_stat = match *change {
            Change::Create { path, reply_with_stat, .. } => {
                out.put_bytes(path);
                reply_with_stat
            }
            Change::SetData { .. } | Change::SetAcl { .. } => true,
            Change::Delete { .. } | Change::Check { .. } => false,
        };
        if with_stat {
            self.tree.node(node).stat().encode(out);
        }
    }

    fn publish_config(
        &mut self,
        stamp: Stamp,
        config: &[u8],
        version: Option<Zxid>,
        observer: &mut impl Observer,
    ) -> Result<NodeId, Diverged> {
        let node = self.tree.find(path::CONFIG);
        let node = node.ok_or_else(|| stamp.diverged("the config node is missing"))?;
        let id = node.id();
        // A standalone server has no text, and leaves the node as it is.
        if version.is_some() || !(config.is_empty() || node.data() == Some(config)) {
            observer.before_change(node);
            let (kind, zxid) = (EventType::DataChanged, stamp.zxid);
            observer.event(Event { kind, path: path::CONFIG, zxid, acl: node.acl() });
            // Clients take mzxid for the configuration's version, which only a reconfig moves.
            let mzxid = version.unwrap_or(node.stat().mzxid);
            self.tree.set_data(id, Some(config), -1, mzxid, stamp.unix_ms);
        }
        Ok(id)
    }
}

impl Session {
    pub fn connect_response(&self, read_only: Option<bool>) -> ConnectResponse {
        let Self { id, password, timeout_ms, .. } = *self;
        ConnectResponse { timeout_ms, session: id, password, read_only }
    }
}

fn result_opcode(change: &Change<'_>) -> OpCode {
    match change {
        Change::Create { reply_with_stat: false, .. } => OpCode::Create,
        Change::Create { .. } => OpCode::Create2,
        Change::Delete { .. } => OpCode::Delete,
        Change::SetData { .. } => OpCode::SetData,
        Change::SetAcl { .. } => OpCode::SetAcl,
        Change::Check { .. } => OpCode::Check,
    }
}

fn put_failures(steps: u32, failed_step: u32, error: ErrorCode, out: &mut Vec<u8>) {
    for step in 0..steps {
        let error = if step == failed_step { error } else { ErrorCode::RuntimeInconsistency };
        MultiHeader::put_failure(out, (step >= failed_step).then_some(error));
    }
    MultiHeader::END.encode(out);
}
