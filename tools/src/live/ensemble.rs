//! `zabractl ensemble`: shows and changes the membership, through a session like any client's.

use std::io::{self, Write};

use anyhow::{Context, Result, anyhow, ensure};
use zabra::config::{Member, Membership, ServerId};
use zabra::proto::ErrorCode;
use zabra_recipes::zookeeper_client::{Client, EnsembleUpdate, Error as ClientError};

use super::table::{cell, heading, table};
use crate::Verdict;
use crate::connection::Connection;
use crate::failure::{At, is_unanswered, refusal};

const CONFIG: &str = "/zookeeper/config";
const SERVER_FORM: &str = "ID=HOST:QUORUM_PORT:ELECTION_PORT[:observer];[HOST:]CLIENT_PORT";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the members, their roles and their addresses
    List,
    /// Add servers, or change the role or addresses of members. Start a new server first
    Add {
        /// As in '4=zk4:2888:3888;2181' or '5=zk5:2888:3888:observer;2181'
        #[arg(required = true, value_name = "SERVER", value_parser = server)]
        servers: Vec<(ServerId, Member)>,
    },
    /// Remove servers. They go on running, without a vote, until they are stopped
    Remove {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<u32>,
    },
}

fn server(text: &str) -> Result<(ServerId, Member), String> {
    let parsed = || {
        let (id, line) = text.trim().trim_start_matches("server.").split_once('=')?;
        let member = Member::parse(line).filter(|member| member.client.is_some())?;
        Some((ServerId(id.trim().parse().ok()?), member))
    };
    parsed().ok_or(format!("write it in quotes, as {SERVER_FORM}"))
}

pub fn run(command: &Command, connection: &Connection) -> Result<Verdict> {
    let membership = connection.run(async |session| {
        let client = session.client();
        client.sync("/").await.at("/")?;
        let current = parse(&client.get_config().await.at(CONFIG)?.0)?;
        let mut next = current.clone();
        match command {
            Command::List => return Ok(current),
            Command::Add { servers } => next.members.extend(servers.iter().cloned()),
            Command::Remove { ids } => {
                for id in ids.iter().copied().map(ServerId) {
                    ensure!(
                        current.members.contains_key(&id),
                        "server {id} is not a member; `zabractl ensemble list` shows who is"
                    );
                    next.members.remove(&id);
                }
            }
        }
        if next == current {
            writeln!(io::stdout(), "Nothing to do: the membership is already so.")?;
            return Ok(current);
        }
        change(client, &current, &next).await
    })?;
    write!(io::stdout(), "{}", describe(&membership))?;
    Ok(Verdict::Sound)
}

fn parse(text: &[u8]) -> Result<Membership> {
    Membership::from_config_text(text)
        .context("this server is standalone, so it has no membership; check --server")
}

/// Conditional on `current`, so that it cannot undo another operator's change unseen.
async fn change(client: &Client, current: &Membership, next: &Membership) -> Result<Membership> {
    ensure!(
        current.groups.is_empty(),
        "this ensemble has groups, so a change must list the whole new membership; \
         use a client's reconfig call, as `zkCli.sh reconfig -file FILE` does"
    );
    let lines = next.dynamic_text();
    let update = EnsembleUpdate::New { ensemble: lines.lines() };
    match client.update_ensemble(update, Some(current.version as i64)).await {
        Ok((text, _)) => parse(&text),
        Err(error) => Err(explain(&error)),
    }
}

fn explain(error: &ClientError) -> anyhow::Error {
    let is = |code| *error == ClientError::UnexpectedErrorCode(code as i32);
    anyhow!(match error {
        ClientError::ReconfigDisabled => {
            "reconfig is disabled; every member must run this release with reconfigEnabled=true"
        }
        ClientError::NoAuth => {
            "no permission to write /zookeeper/config; \
             give --auth-file for the super user, or for a user whom its ACL allows"
        }
        ClientError::BadVersion =>
            "the membership has changed meanwhile; look at it, and try again",
        ClientError::BadArguments(_) => {
            "the new membership is not valid: it needs two voters (one with \
             standaloneEnabled=false), each at its own address; the leader's log has the cause"
        }
        _ if is(ErrorCode::ReconfigInProgress) => "another change is under way; try again",
        _ if is(ErrorCode::NewConfigNoQuorum) => {
            "too few voters of the new membership are running and up to date; \
             start them, wait until they serve, and try again"
        }
        _ if is_unanswered(error) => {
            "the connection was lost, and the change may or may not have been made; \
             see `zabractl ensemble list`"
        }
        _ => return refusal(CONFIG, error),
    })
}

fn describe(membership: &Membership) -> String {
    let row = |(id, member): (&ServerId, &Member)| {
        let addresses: Vec<_> = member.addresses.iter().map(|(at, _)| at.to_string()).collect();
        let mut row = vec![id.to_string(), member.role.to_string(), addresses.join("|")];
        row.push(cell(member.client.as_ref()));
        if !membership.groups.is_empty() {
            let mut groups = membership.groups.iter();
            let place = groups.find_map(|(number, group)| Some((number, group.get(id)?)));
            row.extend(<[_; 2]>::from(place.unzip()).map(cell));
        }
        row
    };
    let weights = if membership.groups.is_empty() { "" } else { ",GROUP,WEIGHT" };
    let rows = [heading(&format!("ID,ROLE,PEERS,CLIENTS{weights}"))];
    format!(
        "{}Version {:x}. Voters: {}. Observers: {}.\n",
        table(rows.into_iter().chain(membership.members.iter().map(row))),
        membership.version,
        membership.voters().count(),
        membership.observers().count()
    )
}
