//! `zabractl wal salvage`: the locks, the consent and the report. The storage layer does the work.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use anyhow::{Context, Result};
use zabra::replica::storage::{Loss, Salvage};
use zabra_wal::Options;

use super::verify::{audit, report_damage};
use crate::location::{ServerDirectories, take};
use crate::output::time_text;
use crate::{Verdict, path_hasher, random};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    directories: ServerDirectories,
    /// Do it. Without this, nothing is changed
    #[arg(long)]
    yes: bool,
}

pub fn run(Arguments { directories, yes }: &Arguments) -> Result<Verdict> {
    let disks = directories.find()?;
    let _locks = if *yes { Some([take(&disks.state)?, take(&disks.log)?]) } else { None };
    let audit = audit(&disks)?;
    let mut out = io::stdout();
    if audit.is_sound() {
        writeln!(out, "Nothing is damaged, so there is nothing to salvage.")?;
        return Ok(Verdict::Sound);
    }
    let plan = Salvage::plan(&disks, &audit, path_hasher())?;
    // Not passed on as it is: here a closed pipe must not end the command with success.
    let unreported =
        |error| anyhow::anyhow!("cannot print the plan, so nothing was changed: {error}");
    let summary = summary(&plan)?;
    report_damage(&audit, &mut out).and_then(|()| write!(out, "{summary}")).map_err(unreported)?;
    if !yes {
        let advice = "Nothing was changed. If peers or a backup have this data, use those; \
                      otherwise run again with --yes.";
        writeln!(out, "{advice}").map_err(unreported)?;
        return Ok(Verdict::Damaged);
    }
    plan.carry_out(&disks, Options::new(u64::from_ne_bytes(random())))
        .context("the salvage is unfinished; remove this cause and run it again")?;
    writeln!(
        out,
        "Salvaged. The replaced files are kept as {}*. Start the server.",
        plan.prefix()
    )?;
    Ok(Verdict::Sound)
}

fn summary(plan: &Salvage) -> Result<String, fmt::Error> {
    let Salvage { kept, kept_unix_ms, loss: Loss { readable, span, highest }, epoch, .. } = plan;
    let (zxid, nodes) = (kept.zxid(), kept.tree().node_count());
    let time = kept_unix_ms.map(|time| format!(" ({})", time_text(time))).unwrap_or_default();
    let mut text = format!("keep      everything through {zxid}{time}: {nodes} nodes\n");
    match highest {
        Some(highest) => {
            writeln!(text, "lose      everything after {zxid}, up to at least {highest}")?
        }
        None => writeln!(text, "lose      whatever followed {zxid}; no trace of any is left")?,
    }
    if let Some(span) = span {
        let [first, last] = span.map(|(zxid, time)| format!("{zxid} ({})", time_text(time)));
        writeln!(
            text,
            "          {readable} of those transactions can still be read, from {first} to {last}"
        )?;
    }
    writeln!(text, "epoch     {epoch}, so that no zxid is used twice")?;
    Ok(text)
}
