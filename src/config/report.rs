//! What the operator is told: errors and notices, each one printable line.

use std::fmt::{self, Display};

/// Why a configuration cannot be used: the place, the key, the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn new(place: impl Display, problem: impl Display) -> Self {
        Self(one_line(place, problem))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Info,
    Warning,
}

/// Something to know about a configuration that does not stop the start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub level: Level,
    pub text: String,
}

impl Notice {
    pub(super) fn new(level: Level, place: impl Display, remark: impl Display) -> Self {
        Self { level, text: one_line(place, remark) }
    }
}

impl Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Escapes control and invisible characters, which keys, values and paths may all hold.
fn one_line(place: impl Display, remark: impl Display) -> String {
    let mut line = String::new();
    for c in format!("{place}: {remark}").chars() {
        match c {
            ' '..='~' => line.push(c),
            _ => line.extend(c.escape_debug()),
        }
    }
    line
}
