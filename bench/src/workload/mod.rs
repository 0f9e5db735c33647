//! The course of a run: build the tree, apply one workload, remove the tree.

mod failover;
mod lock;
mod stream;
mod watch;

use anyhow::{Context, Error, Result, anyhow, ensure};
use zabra::proto::WatchEvent;

use crate::args::{Plan, Workload};
use crate::client::Target;
use crate::interrupt;
use crate::report::Report;
use crate::tree::Tree;

pub fn run(plan: &Plan, target: &Target, tree: &Tree, clean_up: bool) -> Result<Report> {
    tree.plant(target)?;
    let outcome = tree.populate(target).and_then(|()| measure(plan, target, tree));
    if !clean_up {
        return outcome;
    }
    let left_behind = || format!("{} is left behind; remove it with `deleteall`", tree.root);
    match (outcome, tree.remove(target)) {
        (outcome, Ok(())) => outcome,
        (Ok(_), Err(error)) => Err(error).with_context(left_behind),
        (Err(error), Err(_)) => Err(anyhow!("{error:#} ({})", left_behind())),
    }
}

fn measure(plan: &Plan, target: &Target, tree: &Tree) -> Result<Report> {
    use Workload::*;
    let report = match plan.workload {
        Set | Get | Create | Mix | Fill => stream::run(plan, target, tree),
        Watch => watch::run(plan, target, tree),
        Lock => lock::run(plan, target, tree),
        Failover => failover::run(plan, target, tree),
    }?;
    interrupt::check()?;
    ensure!(!report.is_empty(), "nothing completed while measuring; raise --duration");
    Ok(report)
}

fn unasked(event: WatchEvent) -> Error {
    anyhow!("a {:?} event for {} that no watch called for", event.kind, event.path.escape_ascii())
}
