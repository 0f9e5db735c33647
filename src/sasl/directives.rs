//! The `name=value` lists that DIGEST-MD5's tokens are (RFC 2831, section 7).

use super::LoginFailure;

/// The RFC's limit for a response. A challenge has a lower one.
const MAX_BYTES: usize = 4096;

pub(super) struct Directives<'a>(Vec<(&'a [u8], Vec<u8>)>);

impl<'a> Directives<'a> {
    pub fn parse(token: &'a [u8]) -> Result<Self, LoginFailure> {
        if token.len() > MAX_BYTES {
            return Err(LoginFailure(format!("the token is longer than {MAX_BYTES} bytes")));
        }
        split(token).map(Self).ok_or_else(|| "the token is not one of DIGEST-MD5".into())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self.0.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name.as_bytes()));
        named.map(|(_, value)| &value[..])
    }

    pub fn optional(&self, name: &str) -> Result<Option<&[u8]>, LoginFailure> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value),
            _ => Err(LoginFailure(format!("the token repeats its {name}"))),
        }
    }

    pub fn required(&self, name: &str) -> Result<&[u8], LoginFailure> {
        self.optional(name)?.ok_or_else(|| LoginFailure(format!("the token has no {name}")))
    }
}

fn split(mut rest: &[u8]) -> Option<Vec<(&[u8], Vec<u8>)>> {
    let mut directives = Vec::new();
    loop {
        while let [b',', after @ ..] = rest.trim_ascii_start() {
            rest = after;
        }
        if rest.trim_ascii().is_empty() {
            return Some(directives);
        }
        let (name, after) = rest.split_at(rest.iter().position(|&byte| byte == b'=')?);
        let value;
        (value, rest) = match after[1..].trim_ascii_start() {
            [b'"', quoted @ ..] => unquote(quoted)?,
            plain => {
                let end = plain.iter().position(|&byte| byte == b',').unwrap_or(plain.len());
                (plain[..end].trim_ascii().to_vec(), &plain[end..])
            }
        };
        if !matches!(rest.trim_ascii_start(), [] | [b',', ..]) {
            return None;
        }
        directives.push((name.trim_ascii(), value));
    }
}

/// The text up to the closing quote, and what follows that.
fn unquote(mut rest: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut value = Vec::new();
    loop {
        match rest {
            [b'"', after @ ..] => return Some((value, after)),
            [b'\\', byte, after @ ..] | [byte, after @ ..] => {
                value.push(*byte);
                rest = after;
            }
            [] => return None,
        }
    }
}

pub(super) fn put_quoted(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    out.extend([name, "=\""].concat().bytes());
    for &byte in value {
        if matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(byte);
    }
    out.extend(b"\",");
}
