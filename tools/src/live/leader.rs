//! `zabractl leader transfer`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Deserialize;
use ureq::http::Method;
use zabra::admin::Mode;

use super::http::HttpPort;
use super::survey::{DEFAULT_TIMEOUT, leader, survey};
use crate::Verdict;
use crate::connection::Connection;

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Arguments {
    /// The server that should lead [default: the follower that is furthest along]
    #[arg(long, value_name = "ID")]
    to: Option<u32>,
}

#[derive(Deserialize)]
struct Transferred {
    leader_id: u32,
}

pub fn transfer(Arguments { to }: &Arguments, connection: &Connection) -> Result<Verdict> {
    let members = survey(connection, DEFAULT_TIMEOUT)?;
    let old = leader(&members)?;
    ensure!(
        old.mode() != Some(Mode::Standalone),
        "{} is standalone, so no other can lead; check --server",
        old.name()
    );
    if to.is_some() && *to == old.id {
        writeln!(io::stdout(), "Nothing to do: {} already leads.", old.name())?;
        return Ok(Verdict::Sound);
    }
    let port = HttpPort::of(old, connection)?;
    let query = to.map(|id| format!("?to={id}")).unwrap_or_default();
    let began = Instant::now();
    let Transferred { leader_id } =
        port.call(Method::POST, &format!("transfer_leader{query}"), TRANSFER_TIMEOUT)?;
    let (took, old) = (began.elapsed(), old.name());
    writeln!(
        io::stdout(),
        "Server {leader_id} leads, and {old} follows it. That took {took:.0?}."
    )?;
    Ok(Verdict::Sound)
}
