//! The layout of an audit line: ZooKeeper's, with `key=value` pairs between tabs.

use std::io::Write;

use jiff::Timestamp;

use crate::proto::{Acl, CreateMode, Perms, SessionId};
use crate::state::masked_id;

/// As ZooKeeper's own logging configuration prints it, so that what parses those lines parses ours.
const LOGGER: &str = "o.a.z.a.Slf4jAuditLogger";
/// Clients choose their names, and each line of a multi repeats them.
const MAX_USER_BYTES: usize = 1024;
/// No value can imitate this, since its backslash would be doubled.
const CUT_MARK: &[u8] = b"\\...";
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

/// The value of the `user` field, escaped once for all the lines that have it.
pub(super) struct Users(Vec<u8>);

impl Users {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut text = Vec::new();
        for name in names.into_iter().filter(|name| !name.trim_ascii().is_empty()) {
            if !text.is_empty() {
                text.push(b',');
            }
            if !put_escaped(&mut text, name, MAX_USER_BYTES) {
                text.extend(CUT_MARK);
                break;
            }
        }
        Self(text)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub session: Option<SessionId>,
    pub users: Option<&'a Users>,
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
            users: None,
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
        if let Some(Users(text)) = line.users.filter(|users| !users.0.is_empty()) {
            [b"user=", &text[..], b"\t"].iter().for_each(|part| out.extend_from_slice(part));
        }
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
    put_escaped(out, value.as_ref(), usize::MAX);
    out.push(b'\t');
}

/// Stops before a character that would take `out` past `limit`. Returns whether all of it fitted.
fn put_escaped(out: &mut Vec<u8>, value: &[u8], limit: usize) -> bool {
    let units = value
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars().map(Ok).chain(chunk.invalid().iter().map(Err)));
    for unit in units {
        let before = out.len();
        match unit {
            Ok(c @ ' '..='~') if c != '\\' => out.push(c as u8),
            Ok(c) => drop(write!(out, "{}", c.escape_debug())),
            Err(byte) => out.extend(byte.escape_ascii()),
        }
        if out.len() > limit {
            out.truncate(before);
            return false;
        }
    }
    true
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_user_names_are_cut_between_characters_and_marked() {
        let field = |names: &[&str]| {
            String::from_utf8(Users::new(names.iter().map(|name| name.as_bytes())).0).unwrap()
        };
        assert_eq!(field(&["ann", " ", "b\tb\\..."]), r"ann,b\tb\\...");
        let full = "x".repeat(1024);
        assert_eq!(field(&[&full]), full);
        assert_eq!(
            field(&["ip", &"é".repeat(30_000), "z"]),
            format!(r"ip,{}\...", "é".repeat(510))
        );
        assert_eq!(field(&["ip", &"\0".repeat(600)]), format!(r"ip,{}\...", r"\0".repeat(510)));
    }
}
