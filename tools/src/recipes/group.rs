//! `zabractl group`.

use std::ffi::OsString;
use std::future::pending;

use anyhow::{Result, ensure};
use zabra_recipes::{Group, Member, Session};

use super::job::Job;
use super::signals::Signals;
use crate::output::{Output, Style};
use crate::warn;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Be a live member, until a signal or until a command ends
    Join(Join),
    /// Print every known member, and whether it is live
    List(List),
    /// Remove a member that is not live from those known
    Forget {
        /// The group
        path: String,
        /// The member
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Join {
    /// The group; missing parents are created
    path: String,
    /// The member
    name: String,
    /// What others should know, such as an address
    #[arg(long, default_value = "", hide_default_value = true)]
    data: String,
    /// The service; it goes on running while the servers are out of reach
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct List {
    /// The group
    path: String,
    /// Go on to print each member whose state changes
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    style: Style,
}

pub async fn run(command: &Command, session: Session, signals: &mut Signals) -> Result<u8> {
    match command {
        Command::Join(arguments) => join(arguments, session, signals).await,
        Command::List(arguments) => signals.unless_caught(list(arguments, session)).await,
        Command::Forget { path, name } => {
            let is_gone = signals.unless_caught(Group::new(&session, path).forget(name)).await?;
            ensure!(is_gone, "{name:?} is live; stop it first");
            Ok(0)
        }
    }
}

async fn join(arguments: &Join, mut session: Session, signals: &mut Signals) -> Result<u8> {
    let Join { path, name, data, command } = arguments;
    let join =
        |session| async move { Group::new(&session, path).join(name, data.as_bytes()).await };
    let mut membership = signals.unless_caught(session.renewing(join)).await?;
    let stay = async {
        loop {
            let loss = membership.lost().await;
            warn(format_args!("joining {path:?} again: {loss}"));
            // The old node stays until there is a new one, so that a doubt leaves no gap.
            membership = session.renewing(join).await?;
        }
    };
    let serve = async {
        if command.is_empty() {
            signals.unless_caught(pending::<Result<u8>>()).await
        } else {
            Ok(Job::new(command).run(signals).await?.status)
        }
    };
    tokio::select! {
        failure = stay => failure,
        status = serve => status,
    }
}

async fn list(&List { ref path, watch, style }: &List, session: Session) -> Result<u8> {
    let (group, mut output) = (Group::new(&session, path), Output::new(style));
    if !watch {
        return print(&mut output, &[], &group.members().await?).map(|()| 0);
    }
    let (mut roster, mut before) = (group.watch().await?, Vec::new());
    loop {
        let members = roster.members();
        print(&mut output, &before, &members)?;
        before = members;
        roster.changed().await?;
    }
}

/// Prints what differs. Both lists are sorted by name.
fn print(output: &mut Output, before: &[Member], after: &[Member]) -> Result<()> {
    let forgotten = before.iter().filter(|member| find(after, member).is_none());
    let forgotten = forgotten.map(|member| (&member.name, "forgotten", None));
    let changed = after.iter().filter(|member| find(before, member) != Some(member));
    let changed = changed.map(|Member { name, data }| {
        (name, if data.is_some() { "live" } else { "down" }, data.as_deref())
    });
    for (name, state, data) in forgotten.chain(changed) {
        output.line(|line| {
            line.column("name").text(name.as_bytes());
            line.column("state").word(state);
            if data.is_some() {
                line.data(data);
            }
        })?;
    }
    Ok(output.flush()?)
}

fn find<'a>(members: &'a [Member], wanted: &Member) -> Option<&'a Member> {
    let index = members.binary_search_by_key(&&wanted.name, |member| &member.name);
    index.ok().map(|index| &members[index])
}
