//! What transactions, ACLs and lifetimes are called, and which fields they show.

use zabra::proto::{Acl, AclEntry, ErrorCode, OpCode, Perms, Stat};
use zabra::state::{Change, Stamp, Txn, TxnBody, masked_id};
use zabra::tree::Lifetime;

use crate::output::Output;

pub const PERMISSION_LETTERS: [(Perms, u8); 5] = [
    (Perms::CREATE, b'c'),
    (Perms::DELETE, b'd'),
    (Perms::READ, b'r'),
    (Perms::WRITE, b'w'),
    (Perms::ADMIN, b'a'),
];

/// ZooKeeper's names, and two for transactions that it does not have.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Create,
    Delete,
    SetData,
    SetAcl,
    Check,
    Multi,
    CreateSession,
    AttachSession,
    CloseSession,
    NewLeader,
    Reconfig,
    /// A failed request of a kind that never makes a change.
    Other,
}

impl Operation {
    pub const NAMES: [(Self, &str); 12] = [
        (Self::Create, "create"),
        (Self::Delete, "delete"),
        (Self::SetData, "setData"),
        (Self::SetAcl, "setACL"),
        (Self::Check, "check"),
        (Self::Multi, "multi"),
        (Self::CreateSession, "createSession"),
        (Self::AttachSession, "attachSession"),
        (Self::CloseSession, "closeSession"),
        (Self::NewLeader, "newLeader"),
        (Self::Reconfig, "reconfig"),
        (Self::Other, "other"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub fn of(body: &TxnBody<'_>) -> Self {
        match body {
            TxnBody::Change(change) => Self::of_change(change),
            TxnBody::Multi(_) | TxnBody::FailedMulti { .. } => Self::Multi,
            TxnBody::OpenSession { .. } => Self::CreateSession,
            TxnBody::AttachSession { .. } => Self::AttachSession,
            TxnBody::CloseSession { .. } => Self::CloseSession,
            TxnBody::NewLeader { .. } => Self::NewLeader,
            TxnBody::Reconfig { .. } => Self::Reconfig,
            TxnBody::Failed { opcode, .. } => match opcode {
                OpCode::Create | OpCode::Create2 | OpCode::CreateContainer | OpCode::CreateTtl => {
                    Self::Create
                }
                OpCode::Delete | OpCode::DeleteContainer => Self::Delete,
                OpCode::SetData => Self::SetData,
                OpCode::SetAcl => Self::SetAcl,
                OpCode::Check => Self::Check,
                OpCode::Multi => Self::Multi,
                OpCode::CreateSession => Self::CreateSession,
                OpCode::CloseSession => Self::CloseSession,
                OpCode::Reconfig => Self::Reconfig,
                _ => Self::Other,
            },
        }
    }

    fn of_change(change: &Change<'_>) -> Self {
        match change {
            Change::Create { .. } => Self::Create,
            Change::Delete { .. } => Self::Delete,
            Change::SetData { .. } => Self::SetData,
            Change::SetAcl { .. } => Self::SetAcl,
            Change::Check { .. } => Self::Check,
        }
    }
}

pub fn is_failure(body: &TxnBody<'_>) -> bool {
    matches!(body, TxnBody::Failed { .. } | TxnBody::FailedMulti { .. })
}

/// Calls `visit` for each node that a transaction names, with what it does or tried to do there.
pub fn for_each_path<'a>(body: &TxnBody<'a>, mut visit: impl FnMut(Operation, &'a [u8])) {
    match body {
        TxnBody::Change(change) => visit(Operation::of_change(change), change.path()),
        TxnBody::Multi(steps) => {
            steps.iter().for_each(|step| visit(Operation::of_change(&step), step.path()));
        }
        TxnBody::CloseSession { ephemerals, .. } => {
            ephemerals.iter().for_each(|path| visit(Operation::Delete, path));
        }
        TxnBody::Failed { path: Some(path), .. } => visit(Operation::of(body), path),
        _ => {}
    }
}

pub fn transaction(out: &mut Output, stamp: Stamp, Txn { header, body }: &Txn<'_>) {
    out.column("zxid").id(stamp.zxid.0);
    out.column("time").time(stamp.unix_ms);
    out.column("session").id(header.session.0);
    out.column("op").word(Operation::of(body).name());
    out.path(match *body {
        TxnBody::Change(change) => Some(change.path()),
        TxnBody::Failed { path, .. } => path,
        _ => None,
    });
    match *body {
        TxnBody::Change(change) => change_details(out, &change),
        TxnBody::Multi(steps) => out.field("steps").list(steps.iter(), |out, step| {
            out.record(|out| {
                out.column("op").word(Operation::of_change(&step).name());
                out.path(Some(step.path()));
                change_details(out, &step);
            });
        }),
        TxnBody::OpenSession { timeout_ms, .. } | TxnBody::AttachSession { timeout_ms } => {
            out.field("timeoutMs").number(timeout_ms);
        }
        TxnBody::CloseSession { complete, ephemerals } => {
            out.field("ephemerals").list(ephemerals.iter(), Output::text);
            if !complete {
                out.field("partial").flag(true);
            }
        }
        TxnBody::NewLeader { config } | TxnBody::Reconfig { config, .. } => {
            out.field("config").text(config)
        }
        TxnBody::Failed { error, .. } => failure(out, error),
        TxnBody::FailedMulti { steps, failed_step, error } => {
            failure(out, error);
            out.field("failedStep").number(failed_step);
            out.field("stepCount").number(steps);
        }
    }
    if out.is_json() {
        out.field("unixMs").number(stamp.unix_ms);
        out.field("server").number(header.origin.0);
        out.field("cxid").number(header.xid);
    }
}

fn failure(out: &mut Output, error: ErrorCode) {
    out.field("error").word(&format!("{error:?}").replace("Acl", "ACL"));
}

fn change_details(out: &mut Output, change: &Change<'_>) {
    match *change {
        Change::Create { data, acl: list, lifetime, .. } => {
            mode(out, lifetime);
            if out.is_json() || list != Acl::OPEN {
                acl(out, list);
            }
            out.data(data);
        }
        Change::SetData { data, version, .. } => {
            out.field("version").number(version);
            out.data(data);
        }
        Change::SetAcl { acl: list, aversion, .. } => {
            out.field("aversion").number(aversion);
            acl(out, list);
        }
        Change::Delete { .. } | Change::Check { .. } => {}
    }
}

pub fn mode(out: &mut Output, lifetime: Lifetime) {
    out.field("mode").word(match lifetime {
        Lifetime::Persistent => "persistent",
        Lifetime::Ephemeral(_) => "ephemeral",
        Lifetime::Container => "container",
        Lifetime::Ttl { .. } => "ttl",
    });
    if let Lifetime::Ttl { ms } = lifetime {
        out.field("ttlMs").number(ms);
    }
}

pub fn stat(out: &mut Output, stat: &Stat) {
    for (name, zxid) in [("czxid", stat.czxid), ("mzxid", stat.mzxid), ("pzxid", stat.pzxid)] {
        out.field(name).id(zxid.0);
    }
    out.field("ctime").time(stat.ctime);
    out.field("mtime").time(stat.mtime);
    out.field("version").number(stat.version);
    out.field("cversion").number(stat.cversion);
    out.field("aversion").number(stat.aversion);
    out.field("ephemeralOwner").id(stat.ephemeral_owner.0);
    out.field("dataLength").number(stat.data_length);
    out.field("numChildren").number(stat.num_children);
}

/// Never with a password's hash.
pub fn acl(out: &mut Output, acl: Acl<'_>) {
    out.field("acl").list(acl.iter(), |out, entry| out.text(&acl_entry(&entry, false)));
}

/// As `zkCli.sh` takes it: `scheme:id:cdrwa`.
pub fn acl_entry(entry: &AclEntry<'_>, with_hash: bool) -> Vec<u8> {
    let id = if with_hash { entry.id.unwrap_or_default() } else { &masked_id(entry) };
    let mut text = [entry.scheme.unwrap_or_default(), id, b""].join(&b':');
    let granted = PERMISSION_LETTERS.iter().filter(|(bit, _)| entry.perms.intersects(*bit));
    text.extend(granted.map(|(_, letter)| letter));
    text
}
