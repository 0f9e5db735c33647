//! `zabractl watch`.

use std::ffi::OsString;

use anyhow::Result;
use zabra_recipes::{Cache, Change, Session, Subtree};

use super::job::Job;
use super::signals::Signals;
use crate::output::{Output, Style};
use crate::warn;

/// Half of what Linux allows one environment variable.
const MAX_CHANGED_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The top of the subtree, which need not exist
    path: String,
    #[command(flatten)]
    style: Style,
    /// Runs at the start and after changes, one run at a time, with their paths in $ZABRA_CHANGED
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(arguments: &Arguments, session: Session, signals: &mut Signals) -> Result<u8> {
    let Arguments { path, style, command } = arguments;
    let mut output = Output::new(*style);
    let mut cache = signals.unless_caught(Cache::open(&session, path)).await?;
    let mut changes = cache.reported().changes_since(&Subtree::default());
    let mut new = "present";
    loop {
        if command.is_empty() {
            changes.iter().try_for_each(|change| print(&mut output, change, new))?;
            output.flush()?;
        } else {
            let paths: Vec<_> = changes.iter().map(|change| &*change.path).collect();
            let paths = paths.join("\n");
            let paths = if paths.len() <= MAX_CHANGED_BYTES { &paths } else { path };
            let ending = Job::new(command).env("ZABRA_CHANGED", paths).run(signals).await?;
            if ending.is_last {
                return Ok(ending.status);
            } else if ending.status != 0 {
                warn(format_args!("the command ended with status {}", ending.status));
            }
        }
        changes = signals.unless_caught(cache.changed()).await?;
        new = "created";
    }
}

fn print(output: &mut Output, change: &Change, new: &str) -> std::io::Result<()> {
    output.line(|line| {
        line.column("event").word(match (&change.before, &change.after) {
            (_, None) => "deleted",
            (Some(before), Some(after)) if before.czxid == after.czxid => "changed",
            _ => new,
        });
        line.path(Some(change.path.as_bytes()));
        if let Some(entry) = &change.after {
            line.field("version").number(entry.version);
            line.data(Some(&entry.data));
        }
    })
}
