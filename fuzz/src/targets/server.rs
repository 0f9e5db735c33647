//! A whole server in one thread, on disks in memory, driven as the runtime's event loop drives it.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use zabra::admin::{self, Host, Reporter, Resources, SessionStatus, Status};
use zabra::clock::Now;
use zabra::config::Config;
use zabra::frontend::{self, Command, ConnectionReport, Frontend, WatchReport};
use zabra::message::Exchange;
use zabra::proto::Zxid;
use zabra::replica::storage::{Disks, FileWorker, LogWriter, Opened, RecoveryOptions, recover};
use zabra::replica::{self, Replica, Start};
use zabra::tree::{Node, PathHasher};
use zabra_wal::MemDisk;

pub const SECRET: &[u8] = b"the ensemble's secret";
pub const LOG_OPTIONS: zabra_wal::Options = zabra_wal::Options {
    salt: 7,
    min_segment_bytes: 1024,
    max_segment_bytes: 2048,
    max_spare_bytes: 4096,
};
/// A server that still has work after this many turns, with no new input, is spinning.
const MAX_TURNS: usize = 10_000;

/// The reason that a server gives for exiting.
pub type Exit = Box<dyn Error>;

pub fn hasher() -> PathHasher {
    PathHasher::new([1; 16])
}

pub fn empty_disks() -> Disks<MemDisk> {
    Disks { state: MemDisk::new("state"), log: MemDisk::new("wal") }
}

pub fn standalone_config() -> Config {
    Config {
        allowed_words: vec!["*".into()],
        extended_types: true,
        max_request_bytes: 32 << 10,
        reap_interval: Duration::from_secs(1),
        unused_container_lifetime: Some(Duration::from_secs(10)),
        snap_count: Some(5),
        ..Config::default()
    }
}

pub fn open(config: &Config, disks: &Disks<MemDisk>) -> Result<Opened<MemDisk>, Exit> {
    let options = RecoveryOptions {
        hasher: hasher(),
        log: LOG_OPTIONS,
        retained_snapshots: 1,
        fetch_bytes: 200,
        can_repair: !config.standalone,
        dynamic: None,
        is_new: false,
    };
    Ok(recover(disks, &options)?)
}

pub struct Server {
    pub config: Config,
    pub disks: Disks<MemDisk>,
    pub frontend: Frontend,
    pub replica: Replica,
    pub exchange: Arc<Exchange>,
    /// While set, the log's and the files' jobs wait.
    pub is_disk_stalled: bool,
    log_writer: LogWriter<MemDisk>,
    file_worker: FileWorker<MemDisk>,
    now: Now,
}

impl Server {
    /// With `is_cramped`, the limits are so low that a short input reaches them.
    pub fn start(config: Config, disks: Disks<MemDisk>, is_cramped: bool) -> Result<Self, Exit> {
        let Opened { state, recovered, replayed_bytes, log_writer, file_worker } =
            open(&config, &disks)?;
        let mut settings = replica::Settings::from(&config);
        let mut frontend_settings = frontend::Settings::from(&config);
        if is_cramped {
            cramp(&mut settings, &mut frontend_settings.limits);
        }
        let now = Now { uptime: Duration::ZERO, unix_ms: 1 << 40 };
        let exchange = Arc::new(Exchange::new(state, 1));
        let seed = [config.id.0 as u8; 32];
        let start = Start { settings, recovered, replayed_bytes, secret: SECRET.into(), seed };
        Ok(Self {
            frontend: Frontend::new(frontend_settings, exchange.clone(), 0, seed, now),
            replica: Replica::new(start, exchange.clone(), now),
            is_disk_stalled: false,
            config,
            disks,
            exchange,
            log_writer,
            file_worker,
            now,
        })
    }

    pub fn zxid(&self) -> Zxid {
        self.exchange.read().zxid()
    }

    pub fn pass_time(&mut self, time: Duration) {
        self.now.uptime += time;
        self.now.unix_ms += time.as_millis() as i64;
        self.frontend.set_time(self.now);
        self.replica.set_time(self.now);
    }

    pub fn cut_power(&self) {
        self.disks.state.crash(&mut || false);
        self.disks.log.crash(&mut || false);
    }

    /// Runs until the server would sleep. What it wants of its sockets is left for the caller.
    pub fn settle(&mut self) -> Result<(), Exit> {
        for _ in 0..MAX_TURNS {
            self.frontend.turn();
            self.replica.turn()?;
            self.frontend.turn();
            for Command { connection, word, argument } in self.frontend.take_commands() {
                let reporter = Reporter::new(self.config.clone().into(), Host::default(), [0; 16]);
                let text = reporter.word(self, word, &argument);
                self.frontend.answer(connection, text.into_bytes());
            }
            let has_news = !self.is_disk_stalled && self.work_disks()?;
            let is_due = self.frontend.deadline().min(self.replica.deadline()) <= self.now.uptime;
            if !has_news && !is_due && self.exchange.ports[0].submissions.is_empty() {
                return Ok(());
            }
        }
        panic!("the server spins");
    }

    /// Returns whether there was any job.
    fn work_disks(&mut self) -> Result<bool, Exit> {
        let log_jobs = std::mem::take(&mut self.replica.work.log);
        let file_jobs = std::mem::take(&mut self.replica.work.files);
        if log_jobs.is_empty() && file_jobs.is_empty() {
            return Ok(false);
        }
        log_jobs.into_iter().try_for_each(|job| self.log_writer.write(job))?;
        self.replica.on_flushed(self.log_writer.flush()?);
        if let Some(housekeeper) = self.log_writer.housekeeping() {
            housekeeper.run()?;
        }
        for result in file_jobs.into_iter().filter_map(|job| self.file_worker.run(job)) {
            self.replica.on_file_result(result);
        }
        Ok(true)
    }
}

fn cramp(replica: &mut replica::Settings, frontend: &mut frontend::Limits) {
    replica.share_bytes = 100;
    let zab = &mut replica.zab.limits;
    (zab.recent_bytes, zab.lagging_bytes, zab.window_bytes, zab.last_counter) = (0, 500, 200, 20);
    (frontend.small_bytes, frontend.input_bytes, frontend.output_bytes) = (128, 256, 256);
    (frontend.in_flight_bytes, frontend.event_bytes, frontend.watch_bytes) = (512, 64, 1024);
    (frontend.total_input_bytes, frontend.total_output_bytes) = (1024, 512);
    frontend.total_in_flight_bytes = 1024;
}

impl admin::Server for Server {
    fn status(&self) -> Option<Status> {
        let status =
            Status::of(&self.config, &self.replica, &self.exchange.read(), self.now.uptime);
        Some(Status { clients: self.frontend.summary(), ..status })
    }

    fn connections(&self) -> Vec<ConnectionReport> {
        self.frontend.connections().collect()
    }

    fn watches(&self) -> Vec<WatchReport> {
        self.frontend.watches().collect()
    }

    fn sessions(&self) -> Vec<SessionStatus> {
        let state = self.exchange.read();
        let statuses = state.sessions().iter().map(|session| SessionStatus {
            id: session.id,
            timeout: session.timeout(),
            ephemerals: state.tree().ephemerals(session.id).map(Node::path).collect(),
        });
        statuses.collect()
    }

    fn resources(&self) -> Resources {
        Resources::default()
    }

    fn reset_traffic(&self) {}

    fn reset_connection_traffic(&self) {}
}
