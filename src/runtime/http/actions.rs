//! What HTTP requests ask of the server, without ever blocking the HTTP thread.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::fs::File;
use tokio::io::AsyncRead;
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::io::InspectReader;
use zabra_wal::{Disk, DiskFile, OsDisk};

use super::WAITERS;
use crate::admin::{Activity, Server};
use crate::config::ServerId;
use crate::frontend::Frontend;
use crate::proto::Zxid;
use crate::replica::Replica;
use crate::replica::storage::{STATE_DIRECTORY, snapshot_name};
use crate::runtime::inspect::Inspector;
use crate::runtime::mailbox::{Letter, Mailbox};

const LOOP_PATIENCE: Duration = Duration::from_secs(5);
const REPORT_PATIENCE: Duration = Duration::from_secs(30);
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(3600);
const LONGEST_SAMPLING: Duration = Duration::from_secs(10);
/// In units of `quorum.timeoutMs`: one to catch up, and the rest for the election.
const TRANSFER_PATIENCE: u32 = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, reason.into())
    }

    pub fn stuck() -> Self {
        Self::unavailable("the server is stopping, or is too busy to answer")
    }
}

pub(super) struct Operations {
    pub inspector: Arc<Inspector>,
    /// Keeps abandoned requests from queueing work, and leaves one waiter for files.
    reports: Arc<Semaphore>,
    sampling: Mutex<()>,
}

impl Operations {
    pub fn new(inspector: Arc<Inspector>) -> Self {
        Self { inspector, reports: Arc::new(Semaphore::new(WAITERS - 1)), sampling: Mutex::new(()) }
    }

    /// Runs `report` where it may block.
    pub async fn inspect<T: Send + 'static>(
        &self,
        report: impl FnOnce(&Inspector) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (inspector, reports) = (self.inspector.clone(), self.reports.clone());
        let run = async move {
            let permit = reports.acquire_owned().await.ok()?;
            let task = tokio::task::spawn_blocking(move || (report(&inspector), permit).0);
            task.await.ok()
        };
        timeout(REPORT_PATIENCE, run).await.ok().flatten().ok_or_else(Refusal::stuck)
    }

    pub async fn ask_each<T: Send + 'static>(
        &self,
        errand: fn(&mut Frontend) -> T,
    ) -> Result<Vec<T>, Refusal> {
        let mut answers = Vec::new();
        for mailbox in &self.inspector.loops {
            answers.push(ask(mailbox, move |frontend, _| errand(frontend)).await?);
        }
        Ok(answers)
    }

    async fn ask_replica<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Replica) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let answer = ask(&self.inspector.loops[0], |_, replica| replica.map(errand)).await?;
        Ok(answer.expect("the first loop has the replica"))
    }

    pub async fn serving_leader(&self) -> Result<Option<ServerId>, Refusal> {
        self.ask_replica(|replica| replica.serving_leader()).await
    }

    /// Takes a snapshot that holds all that is applied now. Returns its zxid, file and size.
    pub async fn snapshot(&self) -> Result<(Zxid, impl AsyncRead + use<>, u64), Refusal> {
        let config = &self.inspector.config;
        if !config.http.allows_snapshots {
            return Err(Refusal::unavailable("admin.snapshot.enabled is false on this server"));
        }
        let wanted = self.inspector.exchange.read().zxid();
        if wanted == Zxid::ZERO {
            return Err(Refusal::unavailable("this server has no data yet"));
        }
        let request = |replica: &mut Replica| {
            replica.request_snapshot();
            replica.snapshots()
        };
        let before = self.ask_replica(request).await?;
        let deadline = Instant::now() + SNAPSHOT_PATIENCE;
        let failure = |reason: String| Refusal(StatusCode::INTERNAL_SERVER_ERROR, reason);
        let zxid = loop {
            sleep(POLL_INTERVAL).await;
            let record = self.ask_replica(|replica| replica.snapshots()).await?;
            if record.taken > before.taken && record.zxid >= wanted {
                break record.zxid;
            }
            if record.failed > before.failed || Instant::now() > deadline {
                return Err(failure("the snapshot was not written; see the server's log".into()));
            }
        };
        let open = async {
            let disk = OsDisk::existing(config.data_dir.join(STATE_DIRECTORY));
            let file = File::open(disk.path(&snapshot_name(zxid))).await?;
            let size = file.metadata().await?.len();
            let (cached, mut offset) = (disk.open(&snapshot_name(zxid)).ok(), 0);
            let file = InspectReader::new(file, move |bytes| {
                cached.iter().for_each(|it| it.move_past(offset..offset + bytes.len() as u64));
                offset += bytes.len() as u64;
            });
            std::io::Result::Ok((zxid, file, size))
        };
        open.await.map_err(|error| failure(format!("cannot read the snapshot: {error}")))
    }

    /// Returns once this server serves clients under the new leader.
    pub async fn transfer_leader(&self, to: Option<ServerId>) -> Result<ServerId, Refusal> {
        let conflict = |reason: String| Refusal(StatusCode::CONFLICT, reason);
        let chosen = self.ask_replica(move |replica| replica.hand_over(to)).await?;
        let chosen = chosen.map_err(|error| conflict(error.to_string()))?;
        let deadline = Instant::now() + TRANSFER_PATIENCE * self.inspector.config.quorum_timeout;
        loop {
            match self.serving_leader().await? {
                Some(leader) if leader == chosen => return Ok(leader),
                _ if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
                Some(leader) => {
                    return Err(conflict(format!(
                        "server {chosen} did not take over; {leader} leads"
                    )));
                }
                None => return Err(Refusal::unavailable("no leader has been elected yet")),
            }
        }
    }

    /// Watches the traffic for `period`. Those who ask at the same time take turns.
    pub async fn activity(&self, period: Duration) -> Result<Activity, Refusal> {
        if period > LONGEST_SAMPLING {
            let reason = format!("millis is at most {}", LONGEST_SAMPLING.as_millis());
            return Err(Refusal(StatusCode::BAD_REQUEST, reason));
        }
        let _turn =
            timeout(REPORT_PATIENCE, self.sampling.lock()).await.map_err(|_| Refusal::stuck())?;
        let before = self.inspect(Inspector::connections).await?;
        let began = Instant::now();
        self.ask_each(|frontend| frontend.start_sampling(LONGEST_SAMPLING + LOOP_PATIENCE)).await?;
        sleep(period).await;
        let samplers = self.ask_each(Frontend::take_samples).await?;
        let (samplers, period) = (Vec::from_iter(samplers.into_iter().flatten()), began.elapsed());
        self.inspect(move |server| Activity::of(period, &samplers, &before, &server.connections()))
            .await
    }
}

async fn ask<T: Send + 'static>(
    mailbox: &Mailbox,
    errand: impl FnOnce(&mut Frontend, Option<&mut Replica>) -> T + Send + 'static,
) -> Result<T, Refusal> {
    let (sender, answer) = oneshot::channel();
    mailbox.post(Letter::Errand(Box::new(move |frontend, replica| {
        sender.send(errand(frontend, replica)).ok();
    })));
    timeout(LOOP_PATIENCE, answer).await.ok().and_then(Result::ok).ok_or_else(Refusal::stuck)
}
