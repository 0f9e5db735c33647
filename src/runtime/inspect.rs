//! The thread that answers four-letter words, from what it gathers of the loops and the process.

use std::path::Path;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use super::Clock;
use super::mailbox::{Letter, Mailbox};
use crate::admin::{Host, Resources, Server, SessionStatus, Status, Words};
use crate::config::Config;
use crate::frontend::{Command, ConnectionReport, Frontend, WatchReport};
use crate::message::Exchange;
use crate::replica::storage::{LOG_DIRECTORY, STATE_DIRECTORY};
use crate::state::Session;
use crate::tree::Node;

pub(super) struct Inspector {
    pub config: Arc<Config>,
    pub clock: Clock,
    pub exchange: Arc<Exchange>,
    pub loops: Vec<Mailbox>,
}

impl Inspector {
    pub fn answer_words(&self, host: Host, commands: flume::Receiver<(usize, Command)>) {
        let mut words = Words::new(Config::clone(&self.config), host);
        for (index, Command { connection, word, argument }) in commands {
            let text = words.answer(self, word, &argument).into_bytes();
            let answer = Box::new(move |frontend: &mut Frontend, _: Option<&mut _>| {
                frontend.answer(connection, text);
            });
            self.loops[index].post(Letter::Errand(answer));
        }
    }

    pub fn ask_each<T: Send + 'static>(
        &self,
        errand: fn(&mut Frontend) -> T,
    ) -> impl Iterator<Item = T> {
        self.loops
            .iter()
            .filter_map(move |mailbox| mailbox.ask(move |frontend, _| errand(frontend)))
    }
}

impl Server for Inspector {
    fn status(&self) -> Option<Status> {
        let (config, exchange, clock) = (self.config.clone(), self.exchange.clone(), self.clock);
        let mut status = self.loops[0].ask(move |_, replica| {
            Status::of(&config, replica?, &exchange.read(), clock.now().uptime)
        })??;
        self.ask_each(|frontend| frontend.summary()).for_each(|part| status.clients.add(&part));
        Some(status)
    }

    fn connections(&self) -> Vec<ConnectionReport> {
        self.ask_each(|frontend| frontend.connections().collect::<Vec<_>>()).flatten().collect()
    }

    fn watches(&self) -> Vec<WatchReport> {
        self.ask_each(|frontend| frontend.watches().collect::<Vec<_>>()).flatten().collect()
    }

    fn sessions(&self) -> Vec<SessionStatus> {
        let sessions: Vec<_> = self.exchange.read().sessions().iter().copied().collect();
        // The lock is taken afresh for each, so that writes go on.
        let ephemerals = |id| self.exchange.read().tree().ephemerals(id).map(Node::path).collect();
        let status = |s: Session| SessionStatus {
            id: s.id,
            timeout: s.timeout(),
            ephemerals: ephemerals(s.id),
        };
        sessions.into_iter().map(status).collect()
    }

    fn resources(&self) -> Resources {
        let entries = |path: &Path| path.read_dir().into_iter().flatten().flatten();
        let size = |path: &Path| entries(path).filter_map(|e| Some(e.metadata().ok()?.len())).sum();
        Resources {
            open_files: entries(Path::new("/proc/self/fd")).count() as u64,
            max_open_files: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            state_bytes: size(&self.config.data_dir.join(STATE_DIRECTORY)),
            log_bytes: size(&self.config.data_log_dir.join(LOG_DIRECTORY)),
        }
    }

    fn reset_traffic(&self) {
        self.ask_each(Frontend::reset_traffic).for_each(drop);
    }

    fn reset_connection_traffic(&self) {
        self.ask_each(Frontend::reset_connection_traffic).for_each(drop);
    }
}
