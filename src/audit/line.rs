//! The layout of an audit line: ZooKeeper's, with `key=value` pairs between tabs.

use std::io::Write;

use jiff::Timestamp;

use crate::proto::{Acl, CreateMode, Perms, SessionId};
use crate::state::masked_id;

/// As ZooKeeper's own logging configuration prints it, so that what parses those lines parses ours.
const LOGGER: &str = "o.a.z.a.Slf4jAuditLogger";
const PERMISSIONS: [(Perms, u8); 5] = [
    (Perms::CREATE, b'c'),
    (Perms::DELETE, b'd'),
    (Perms::READ, b'r'),
    (Perms::WRITE, b'w'),
    (Perms::ADMIN, b'a'),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Success,
    Failure,
    Invoked,
}

#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub session: Option<SessionId>,
    pub users: &'a [&'a [u8]],
    pub ip: Option<&'a [u8]>,
    pub operation: &'static str,
    pub path: Option<&'a [u8]>,
    pub create_flags: Option<i32>,
    pub acl: Option<Acl<'a>>,
    pub lost: Option<u64>,
    pub outcome: Outcome,
}

impl Line<'_> {
    pub fn new(operation: &'static str, outcome: Outcome) -> Self {
        Self {
            session: None,
            users: &[],
            ip: None,
            operation,
            path: None,
            create_flags: None,
            acl: None,
            lost: None,
            outcome,
        }
    }
}

#[derive(Default)]
pub(super) struct Lines {
    pub text: Vec<u8>,
    /// The last time written. A batch's transactions share theirs.
    time: Option<(i64, String)>,
}

impl Lines {
    pub fn push(&mut self, unix_ms: i64, line: &Line<'_>) {
        self.time.take_if(|(last, _)| *last != unix_ms);
        let (_, time) = self.time.get_or_insert_with(|| {
            let time = Timestamp::from_millisecond(unix_ms).unwrap_or_default();
            (unix_ms, time.strftime("%F %T,%3f").to_string())
        });
        let (level, result) = match line.outcome {
            Outcome::Success => ("INFO", "success"),
            Outcome::Failure => ("ERROR", "failure"),
            Outcome::Invoked => ("INFO", "invoked"),
        };
        let out = &mut self.text;
        write!(out, "{time} {level} {LOGGER}: ").ok();
        if let Some(session) = line.session {
            write!(out, "session={:#x}\t", session.0).ok();
        }
        put_field(out, "user", (!line.users.is_empty()).then(|| line.users.join(&b',')));
        put_field(out, "ip", line.ip);
        put_field(out, "operation", Some(line.operation));
        put_field(out, "znode", line.path);
        put_field(out, "znode_type", line.create_flags.and_then(CreateMode::from_code).map(kind));
        put_field(out, "acl", line.acl.map(acl_text));
        put_field(out, "lost", line.lost.map(|count| count.to_string()));
        writeln!(out, "result={result}").ok();
    }
}

/// A value cannot end its field or its line, since control characters are escaped.
fn put_field(out: &mut Vec<u8>, key: &str, value: Option<impl AsRef<[u8]>>) {
    let Some(value) = value else { return };
    out.extend(key.bytes().chain([b'=']));
    for chunk in value.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                ' '..='~' if c != '\\' => out.push(c as u8),
                _ => drop(write!(out, "{}", c.escape_debug())),
            }
        }
        out.extend(chunk.invalid().escape_ascii());
    }
    out.push(b'\t');
}

fn kind(mode: CreateMode) -> &'static str {
    match mode {
        CreateMode::Persistent => "persistent",
        CreateMode::Ephemeral => "ephemeral",
        CreateMode::PersistentSequential => "persistent_sequential",
        CreateMode::EphemeralSequential => "ephemeral_sequential",
        CreateMode::Container => "container",
        CreateMode::Ttl => "persistent_with_ttl",
        CreateMode::TtlSequential => "persistent_sequential_with_ttl",
    }
}

/// ZooKeeper puts nothing between the entries.
fn acl_text(acl: Acl<'_>) -> Vec<u8> {
    let mut text = Vec::new();
    for entry in acl.iter() {
        text.extend([entry.scheme.unwrap_or_default(), b":", &masked_id(&entry), b":"].concat());
        let granted = PERMISSIONS.iter().filter(|(perm, _)| entry.perms.intersects(*perm));
        text.extend(granted.map(|(_, letter)| letter));
    }
    text
}
