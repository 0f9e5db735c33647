//! Which request a pipelined workload makes next.

use std::collections::VecDeque;

use crate::args::{Plan, Workload};
use crate::client::{Call, Steps};
use crate::tree::{Numbered, Tree};

/// How many nodes each connection of `churn` keeps alive.
const CHURN_BACKLOG: usize = 500;

/// One thread's source of requests.
pub struct Calls<'a> {
    plan: &'a Plan,
    tree: &'a Tree,
    rng: fastrand::Rng,
    key_paths: Numbered,
    new_paths: Numbered,
    multi: Steps,
    /// For each connection, the nodes that it wrote and will come back to, oldest first. Only the
    /// same session is sure to find them there.
    written: Vec<VecDeque<u64>>,
}

impl<'a> Calls<'a> {
    pub fn new(plan: &'a Plan, tree: &'a Tree, seed: u64, connections: usize) -> Self {
        Self {
            plan,
            tree,
            rng: fastrand::Rng::with_seed(seed),
            key_paths: tree.key_paths(),
            new_paths: tree.new_paths(),
            multi: Steps::new(plan.digest),
            written: vec![VecDeque::new(); connections],
        }
    }

    #[inline(always)]
    pub fn next(&mut self, connection: usize) -> Call<'_> {
        let tree = self.tree;
        let workload = match self.plan.workload {
            Workload::Mix => match self.rng.u32(..100) {
                0..45 => Workload::Get,
                45..90 => Workload::List,
                90..98 => Workload::Set,
                _ => return self.create_or_delete(connection, 0),
            },
            only => only,
        };
        match workload {
            Workload::Get => {
                let key = self.draw_key();
                Call::Get(self.key_paths.path(key), tree.value(key))
            }
            Workload::Set => {
                let key = self.draw_key();
                Call::Set(self.key_paths.path(key), tree.value(key))
            }
            Workload::SetGet => match self.written[connection].pop_front() {
                Some(key) => Call::GetOwn(self.key_paths.path(key), tree.value(key)),
                None => {
                    let key = self.draw_key();
                    self.written[connection].push_back(key);
                    Call::Set(self.key_paths.path(key), tree.value(key))
                }
            },
            Workload::Multi => {
                self.multi.clear();
                for _ in 0..self.plan.steps {
                    let key = self.draw_key();
                    self.multi.push(Call::Set(self.key_paths.path(key), tree.value(key)));
                }
                Call::Multi(&self.multi)
            }
            Workload::List => Call::ListFixed(tree.list.as_bytes(), tree.listed),
            Workload::Delete => Call::Delete(self.key_paths.path(tree.claim())),
            Workload::Sequential => Call::Append(tree.turn.as_bytes(), tree.value(tree.claim())),
            Workload::Churn => self.create_or_delete(connection, CHURN_BACKLOG),
            _ => {
                let number = tree.claim();
                Call::Create(self.new_paths.path(number), tree.value(number))
            }
        }
    }

    #[inline]
    fn draw_key(&mut self) -> u64 {
        self.rng.u32(..self.plan.keys).into()
    }

    fn create_or_delete(&mut self, connection: usize, backlog: usize) -> Call<'_> {
        let alive = &mut self.written[connection];
        if alive.len() > backlog
            && let Some(oldest) = alive.pop_front()
        {
            return Call::Delete(self.new_paths.path(oldest));
        }
        let number = self.tree.claim();
        alive.push_back(number);
        Call::Create(self.new_paths.path(number), self.tree.value(number))
    }
}
