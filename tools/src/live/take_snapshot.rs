//! `zabractl snapshot take`.

use std::io::{self, Write};

use anyhow::Result;
use serde::Deserialize;
use ureq::http::Method;

use super::http::{HttpPort, SNAPSHOT_TIMEOUT};
use super::survey::{DEFAULT_TIMEOUT, survey};
use super::table::printable;
use crate::Verdict;
use crate::connection::Connection;

#[derive(Deserialize)]
struct Taken {
    last_zxid: String,
    snapshot_size: u64,
}

/// One server at a time, so that only one disk is busy. None begins unless all can be asked.
pub fn run(connection: &Connection) -> Result<Verdict> {
    let mut members = survey(connection, DEFAULT_TIMEOUT)?;
    members.retain(|member| member.is_named);
    let ports = members.iter().map(|member| HttpPort::of(member, connection));
    for (member, port) in members.iter().zip(ports.collect::<Result<Vec<_>>>()?) {
        let Taken { last_zxid, snapshot_size: bytes } =
            port.call(Method::GET, "snapshot?streaming=false", SNAPSHOT_TIMEOUT)?;
        let (name, zxid) = (member.name(), printable(&last_zxid));
        writeln!(io::stdout(), "{name} took a snapshot of {bytes} bytes at {zxid}")?;
    }
    Ok(Verdict::Sound)
}
