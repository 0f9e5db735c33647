//! Which transactions a dump shows.

use jiff::{Span, SpanRelativeTo, Timestamp};
use zabra::proto::{SessionId, Zxid, path};
use zabra::state::{Stamp, Txn};

use crate::describe::{Operation, for_each_path, is_failure};

/// A transaction must meet every option, and any one of an option's values.
#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// The first zxid to show, such as 0x100000001
    #[arg(long, value_name = "ZXID", value_parser = |text: &str| id(text).map(Zxid))]
    pub from: Option<Zxid>,
    /// The last zxid to show
    #[arg(long, value_name = "ZXID", value_parser = |text: &str| id(text).map(Zxid))]
    pub to: Option<Zxid>,
    /// The earliest time to show: RFC 3339, or an age such as 90s, 10m or 2d
    #[arg(long, value_name = "TIME", value_parser = unix_ms, allow_hyphen_values = true)]
    since: Option<i64>,
    /// The latest time to show
    #[arg(long, value_name = "TIME", value_parser = unix_ms, allow_hyphen_values = true)]
    until: Option<i64>,
    /// Only these sessions
    #[arg(long, value_name = "ID", allow_negative_numbers = true, value_delimiter = ',', value_parser = |text: &str| id(text).map(SessionId))]
    session: Vec<SessionId>,
    /// Only these operations, such as create,delete; also as a step of a multi
    #[arg(long, value_delimiter = ',', value_parser = operation)]
    op: Vec<Operation>,
    /// Only this node and those below it; may be repeated
    #[arg(long = "path", value_name = "PATH", value_parser = subtree)]
    subtrees: Vec<String>,
    /// Only requests that failed
    #[arg(long)]
    failed: bool,
}

impl Filter {
    pub fn admits(&self, Stamp { zxid, unix_ms }: Stamp, txn: &Txn<'_>) -> bool {
        self.from.is_none_or(|from| zxid >= from)
            && self.to.is_none_or(|to| zxid <= to)
            && self.since.is_none_or(|since| unix_ms >= since)
            && self.until.is_none_or(|until| unix_ms <= until)
            && (self.session.is_empty() || self.session.contains(&txn.header.session))
            && (!self.failed || is_failure(&txn.body))
            && self.admits_body(txn)
    }

    /// Where only a step has the operation, that same step must have the path.
    fn admits_body(&self, Txn { body, .. }: &Txn<'_>) -> bool {
        let has_op = self.op.is_empty() || self.op.contains(&Operation::of(body));
        let mut found = has_op && self.subtrees.is_empty();
        if !found {
            for_each_path(body, |op, path| {
                found |= (has_op || self.op.contains(&op)) && self.admits_path(path);
            });
        }
        found
    }

    fn admits_path(&self, path: &[u8]) -> bool {
        let mut rests = self.subtrees.iter().map(|top| path.strip_prefix(top.as_bytes()));
        self.subtrees.is_empty() || rests.any(|rest| matches!(rest, Some([] | [b'/', ..])))
    }
}

pub fn id(text: &str) -> Result<u64, &'static str> {
    let parsed = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        // Java prints the sessions of servers 128 and up as negative numbers.
        None => text.parse().or_else(|_| text.parse().map(i64::cast_unsigned)),
    };
    parsed.map_err(|_| "give a 64-bit number, in decimal or after 0x")
}

pub fn unix_ms(text: &str) -> Result<i64, &'static str> {
    let ago = || {
        let age = text.parse::<Span>()?.abs().to_duration(SpanRelativeTo::days_are_24_hours())?;
        Timestamp::now().checked_sub(age)
    };
    let time = text.parse().or_else(|_| ago());
    time.map(Timestamp::as_millisecond)
        .map_err(|_| "give a time such as 2027-01-31T09:00:00Z, or an age such as 90s, 10m or 2d")
}

fn operation(text: &str) -> Result<Operation, String> {
    let found = Operation::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
    found
        .map(|(operation, _)| *operation)
        .ok_or_else(|| format!("give one of {}", Operation::NAMES.map(|(_, name)| name).join(", ")))
}

/// Without a final slash, so the root is empty.
fn subtree(text: &str) -> Result<String, &'static str> {
    let top = text.strip_suffix('/').unwrap_or(text);
    let is_valid = text == "/" || path::is_valid(top.as_bytes());
    is_valid.then(|| top.to_owned()).ok_or("give a node's full path, such as /app/locks")
}
