//! Gathers what reports need from the loops and the process, and answers four-letter words.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::statvfs;
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::Clock;
use super::mailbox::{Letter, Mailbox};
use super::workers::LogHandle;
use crate::admin::{Reporter, Resources, Server, SessionStatus, Status};
use crate::config::Config;
use crate::frontend::{Command, ConnectionReport, Frontend, WatchReport};
use crate::message::Exchange;
use crate::proto::Zxid;
use crate::replica::storage::{LOG_DIRECTORY, STATE_DIRECTORY, snapshot_zxid};
use crate::state::Session;
use crate::tree::Node;

pub(super) struct Inspector {
    pub config: Arc<Config>,
    pub clock: Clock,
    pub exchange: Arc<Exchange>,
    pub loops: Vec<Mailbox>,
    pub log: LogHandle,
    pub reporter: Reporter,
}

impl Inspector {
    pub fn answer_words(&self, commands: flume::Receiver<(usize, Command)>) {
        for (index, Command { connection, word, argument }) in commands {
            let text = self.reporter.word(self, word, &argument).into_bytes();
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
            Some(Status::of(&config, replica?, &exchange.read(), clock.now().uptime))
        })??;
        self.ask_each(|frontend| frontend.summary()).for_each(|part| status.clients.add(&part));
        status.flush_latency = self.log.flush_latency();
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
        let state_directory = self.config.data_dir.join(STATE_DIRECTORY);
        let snapshot = |entry: std::fs::DirEntry| -> Option<(Zxid, i64)> {
            Some((snapshot_zxid(entry.file_name().to_str()?)?, entry.metadata().ok()?.mtime()))
        };
        let memory = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let resident_pages = memory.split(' ').nth(1).and_then(|pages| pages.parse().ok());
        let processor = clock_gettime(ClockId::ProcessCPUTime);
        let free = |path| statvfs(path).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        Resources {
            last_snapshot: entries(&state_directory).filter_map(snapshot).max(),
            resident_bytes: resident_pages.unwrap_or(0) * page_size() as u64,
            processor_time: processor.try_into().unwrap_or_default(),
            free_bytes: free(&self.config.data_dir).min(free(&self.config.data_log_dir)),
            open_files: entries(Path::new("/proc/self/fd")).count() as u64,
            max_open_files: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            state_bytes: size(&state_directory),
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
