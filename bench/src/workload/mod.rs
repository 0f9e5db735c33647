//! The course of a run: build the tree, apply one workload, remove the tree.

mod calls;
mod events;
mod failover;
mod lock;
mod sessions;
mod stream;
mod watch;

use std::panic::resume_unwind;
use std::thread;

use anyhow::{Context, Error, Result, anyhow, ensure};
use zabra::proto::WatchEvent;

use crate::args::{Plan, Workload};
use crate::client::Target;
use crate::interrupt;
use crate::meter::{Measured, Meter};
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
    if plan.cue {
        interrupt::wait_for_cue()?;
    }
    let report = match plan.workload {
        Set | Get | SetGet | Multi | List | Mix | Create | Sequential | Fill | Delete | Churn => {
            stream::run(plan, target, tree)
        }
        Watches | Recursive => events::run(plan, target, tree),
        Sessions => sessions::churn(plan, target),
        Expiry => sessions::expiry(plan, target, tree),
        Watch => watch::run(plan, target, tree),
        Lock => lock::run(plan, target, tree),
        Failover => failover::run(plan, target, tree),
    }?;
    interrupt::check()?;
    ensure!(!report.is_empty(), "nothing completed while measuring; raise --duration");
    Ok(report)
}

/// Gives each share a thread and a clone of the meter. A failure in one ends the load for all.
fn in_threads<T: Send>(
    meter: Meter,
    shares: impl Iterator<Item = T>,
    work: impl Fn(T, &mut Meter) -> Result<()> + Sync,
) -> Result<Measured> {
    thread::scope(|scope| {
        let spawn = |share| {
            let (mut meter, work) = (meter.clone(), &work);
            scope.spawn(move || {
                let outcome = work(share, &mut meter).inspect_err(|_| interrupt::end_load());
                outcome.map(|()| meter.finish())
            })
        };
        let threads: Vec<_> = shares.map(spawn).collect();
        threads.into_iter().try_fold(meter.clone().finish(), |total, thread| {
            Ok(total.join(thread.join().unwrap_or_else(|panic| resume_unwind(panic))?))
        })
    })
}

fn unasked(event: WatchEvent) -> Error {
    anyhow!("a {:?} event for {} that no watch called for", event.kind, event.path.escape_ascii())
}
