//! What a long command tells meanwhile: how far it is, and which nodes it had to leave out.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use zabra_recipes::zookeeper_client::{Error as ClientError, Stat};

use super::walk::Node;
use crate::failure::{Status, refusal};
use crate::warn;

/// A command that ends sooner shows nothing.
const QUIET_TIME: Duration = Duration::from_millis(300);
const MAX_NAMED_PROBLEMS: u64 = 20;

pub struct Progress {
    bar: ProgressBar,
    /// Whether the bar is yet to appear.
    is_waiting: Cell<bool>,
    problems: Cell<u64>,
    first_status: Cell<Option<Status>>,
}

impl Progress {
    /// `done` completes "1,000 nodes ...".
    pub fn new(done: &'static str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {human_pos} nodes {msg} in {elapsed}");
        let bar = ProgressBar::hidden().with_style(style.expect("the template is valid"));
        Self {
            bar: bar.with_message(done).with_finish(ProgressFinish::AndClear),
            is_waiting: Cell::new(io::stderr().is_terminal()),
            problems: Cell::new(0),
            first_status: Cell::new(None),
        }
    }

    pub fn advance(&self, nodes: usize) {
        if self.bar.elapsed() > QUIET_TIME && self.is_waiting.replace(false) {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(nodes as u64);
    }

    /// Keeps the bar out of the way of what `print` prints.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    /// The node's stat, or else a problem is noted.
    pub fn readable<'a>(&self, node: &'a Node) -> Option<&'a Stat> {
        if node.stat.is_none() {
            self.skip(&node.path, &ClientError::NoAuth);
        }
        node.stat.as_ref()
    }

    pub fn skip(&self, path: &str, error: &ClientError) {
        self.note(refusal(path, error));
    }

    /// The command goes on, but will fail in the end.
    pub fn note(&self, problem: anyhow::Error) {
        self.first_status.update(|first| first.or(Some(Status::of(&problem))));
        self.problems.update(|count| count + 1);
        if self.problems.get() <= MAX_NAMED_PROBLEMS {
            self.aside(|| warn(problem));
        }
    }

    pub fn finish(self) -> Result<()> {
        let Some(status) = self.first_status.get() else { return Ok(()) };
        Err(status.because(format!("incomplete, because of {} of the nodes", self.problems.get())))
    }
}
