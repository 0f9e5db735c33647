//! `zabractl elect`.

use std::ffi::OsString;

use anyhow::Result;
use zabra_recipes::{Election, Leader, Session};

use super::host_and_process;
use super::job::Job;
use super::signals::Signals;
use crate::output::{Output, Style};
use crate::warn;

/// The status when asked who leads, and nobody does.
const NO_LEADER: u8 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// The election; missing parents are created
    path: String,
    /// What others see as the leader's name [default: HOST:PID]
    #[arg(long, value_name = "NAME", requires = "command")]
    id: Option<String>,
    /// Print the leader again each time that it changes
    #[arg(long, conflicts_with = "command")]
    watch: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "command")]
    json: bool,
    /// Runs whenever this candidate leads, with $ZABRA_FENCING_TOKEN, until it ends by itself
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(arguments: &Arguments, mut session: Session, signals: &mut Signals) -> Result<u8> {
    let Arguments { path, id, command, .. } = arguments;
    if command.is_empty() {
        return signals.unless_caught(show(arguments, session)).await;
    }
    let id = &id.clone().unwrap_or_else(host_and_process);
    let campaign = |session| async move { Election::new(&session, path).campaign(id).await };
    loop {
        let lease = signals.unless_caught(session.renewing(campaign)).await?;
        let ending = Job::new(command).run_under(lease, signals).await?;
        match ending.loss {
            Some(loss) if !ending.is_last => {
                warn(format_args!("stopped the command, and standing by in {path:?}: {loss}"));
            }
            _ => return Ok(ending.status),
        }
    }
}

async fn show(arguments: &Arguments, mut session: Session) -> Result<u8> {
    let &Arguments { ref path, watch, json, .. } = arguments;
    let mut output = Output::new(Style { json, full: false });
    let mut leader = Election::new(&session, path).leader().await?;
    loop {
        output.line(|line| match &leader {
            Some(Leader { id, token }) => {
                line.field("leader").text(id.as_bytes());
                line.field("token").word(&token.to_string());
            }
            None if json => line.field("leader").null(),
            None => line.column("leader").word("no leader"),
        })?;
        output.flush()?;
        if !watch {
            return Ok(if leader.is_some() { 0 } else { NO_LEADER });
        }
        let known = leader.as_ref();
        let next = |session| async move { Election::new(&session, path).leader_after(known).await };
        leader = session.renewing(next).await?;
    }
}
