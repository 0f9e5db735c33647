//! Starts a server's threads, waits for a signal or a failure, and stops them.

use std::net::TcpListener;
use std::num::NonZero;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::audit::AuditLog;
use super::cli::read_small_file;
use super::clients::{Census, ClientPort, ConnectionLimits, accept_clients};
use super::data_dirs::DataDirs;
use super::doorbell::Doorbell;
use super::driver::AnyDriver;
use super::event_loop::{Core, ReplicaHost};
use super::failure::Failure;
use super::http::HttpPorts;
use super::inspect::Inspector;
use super::mailbox::{Letter, Mailbox};
use super::peers::{Dialers, PeerPorts};
use super::port::{Port, Serve};
use super::steward::Steward;
use super::tls::{Contexts, Handshakes, PeerGate, SecureDriver};
use super::workers::{LogHandle, start_files, start_log};
use super::{Clock, net, random, spawn};
use crate::admin::{Host, Reporter};
use crate::config::{Config, Transport};
use crate::frontend::Frontend;
use crate::message::Exchange;
use crate::replica::storage::Opened;
use crate::replica::{Replica, Start};

/// More loops than this gain nothing by default: one replica feeds them all.
const MOST_DEFAULT_LOOPS: usize = 16;
/// With this many loops, the replica's takes no clients.
const LOOPS_FOR_A_DEDICATED_REPLICA: usize = 4;
/// Descriptors kept from clients: for files, peers and HTTP, and for each loop's closing sockets.
const RESERVED_DESCRIPTORS: u64 = 192;
const RESERVED_DESCRIPTORS_PER_LOOP: u64 = 260;
const SHORTEST_SECRET_BYTES: usize = 16;
/// How long a stop waits for the answers to requests that it has already taken.
const DRAIN_TIME: Duration = Duration::from_secs(1);
/// A storm of TLS handshakes takes the processors that the loops leave it.
const HANDSHAKE_NICENESS: i32 = 5;
const ROOM_RETRY: Duration = Duration::from_millis(500);

/// Any thread's way to end the server.
#[derive(Clone)]
pub(super) struct Ending(flume::Sender<Result<(), Failure>>);

impl Ending {
    pub fn fail(&self, failure: Failure) {
        self.0.send(Err(failure)).ok();
    }
}

/// What is opened before recovery, so that a fault in it shows at once.
struct Entrances {
    listener: Option<TcpListener>,
    secure_listener: Option<TcpListener>,
    http: HttpPorts,
    tls: Contexts,
}

/// The threads that a clean stop waits for.
struct Running {
    inspector: Arc<Inspector>,
    loops: Vec<JoinHandle<()>>,
    log: (LogHandle, JoinHandle<()>),
}

pub(super) fn run(config: Config) -> Result<(), Failure> {
    #[cfg(feature = "kerberos")]
    super::kerberos::prepare(&config)?;
    let mut audit = AuditLog::open(&config)?;
    let (sender, endings) = flume::unbounded();
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let ending = Ending(sender.clone());
    spawn("zabra-signals", move || signals.forever().try_for_each(|_| sender.send(Ok(())).ok()))?;

    let secret = read_secret(&config)?;
    let tls = Contexts::load(&config)?;
    super::cli::log_notices(&tls.review(&config));
    let directories = DataDirs::lock(&config, &ending)?;
    if !directories.has_room() {
        tracing::error!(
            "the disk of {:?} or {:?} is full; waiting for room",
            config.data_dir,
            config.data_log_dir
        );
    }
    while !directories.has_room() {
        if let Ok(result) = endings.recv_timeout(ROOM_RETRY) {
            return result;
        }
    }
    let listen =
        |at| net::listen(at, config.listen_backlog).map_err(|e| Failure::ClientPort(at.clone(), e));
    let listener = config.client_address.as_ref().map(listen).transpose()?;
    let listen_securely = |at| {
        net::listen(at, config.listen_backlog).map_err(|e| Failure::SecureClientPort(at.clone(), e))
    };
    let secure_listener = config.tls.secure_address.as_ref().map(listen_securely).transpose()?;
    let http = HttpPorts::open(&config.http)?;
    let entrances = Entrances { listener, secure_listener, http, tls };
    let began = Instant::now();
    let opened = directories.recover(&config)?;
    let (nodes, zxid) = (opened.state.tree().node_count(), opened.state.zxid());
    tracing::info!("recovered {nodes} nodes, up to {zxid}, in {:.0?}", began.elapsed());

    super::memory::start_trimmer()?;
    let running = start(Arc::new(config), opened, secret, entrances, audit.as_ref(), &ending)?;
    audit.iter_mut().for_each(AuditLog::record_start);
    // Not waiting for a quorum, which the first unit of an ensemble would never get.
    tell_systemd(NotifyState::Ready);
    endings.recv().expect("this thread holds a sender")?;
    tracing::info!("stopping");
    tell_systemd(NotifyState::Stopping);
    running.stop();
    endings.try_iter().collect()
}

/// Does nothing unless `NOTIFY_SOCKET` is set.
fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd through NOTIFY_SOCKET: {error}");
    }
}

pub(super) fn read_secret(config: &Config) -> Result<Vec<u8>, Failure> {
    if let Some(secret) = &config.auth.peer_secret {
        return Ok(secret.0.clone().into());
    }
    let Some(path) = &config.quorum_secret_file else { return Ok(Vec::new()) };
    let failure = |problem| Failure::Secret { path: path.clone(), problem };
    let bytes = read_small_file(path).map_err(|error| failure(error.to_string()))?;
    let secret = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    if secret.len() < SHORTEST_SECRET_BYTES {
        return Err(failure(format!("it is shorter than {SHORTEST_SECRET_BYTES} bytes")));
    }
    Ok(secret.to_vec())
}

fn start(
    config: Arc<Config>,
    opened: Opened<zabra_wal::OsDisk>,
    secret: Vec<u8>,
    Entrances { listener, secure_listener, http, tls }: Entrances,
    audit: Option<&AuditLog>,
    ending: &Ending,
) -> Result<Running, Failure> {
    let Opened { state, recovered, replayed_bytes, log_writer, file_worker } = opened;
    let clock = Clock(Instant::now());
    // One processor is left for the log thread and the kernel's share of the work.
    let processors = thread::available_parallelism().map_or(1, NonZero::get);
    let threads = config.threads.unwrap_or((processors - 1).clamp(1, MOST_DEFAULT_LOOPS));
    let limits = connection_limits(&config, threads);
    let exchange = Arc::new(Exchange::new(state, threads).audited(audit.map(|a| a.trail.clone())));
    let (senders, inboxes): (Vec<_>, Vec<_>) =
        (0..threads).map(|_| crossbeam::channel::unbounded()).unzip();
    let mailbox = |letters| Ok(Mailbox { letters, doorbell: Arc::new(Doorbell::new()?) });
    let mailboxes = senders.into_iter().map(mailbox).collect::<Result<Vec<_>, Failure>>()?;

    #[cfg(feature = "kerberos")]
    super::kerberos::start(&config, &mailboxes)?;
    let peer_ports = PeerPorts::open(&config, &mailboxes[0])?;
    let (memberships, settled) = flume::unbounded();
    let log = start_log(log_writer, mailboxes[0].clone(), ending.clone())?;
    let fingerprint_key = Reporter::fingerprint_key(&secret);
    let start =
        Start { settings: (&*config).into(), recovered, replayed_bytes, secret, seed: random() };
    let gate = tls.peers.map(|context| PeerGate::start(context, &config, &mailboxes[0]));
    let mut host = Some(ReplicaHost {
        replica: Replica::new(start, exchange.clone(), clock.now()),
        log: log.0.clone(),
        flushed: 0,
        files: start_files(file_worker, mailboxes[0].clone())?,
        gate: gate.transpose()?,
        dialers: Dialers::new(config.clone(), mailboxes[0].clone()),
        memberships,
    });

    let (commands, asked) = flume::unbounded();
    let (mut loops, mut driver) = (Vec::new(), "");
    for (index, letters) in inboxes.into_iter().enumerate() {
        let core = Core {
            index,
            clock,
            busy_poll: config.busy_poll,
            exchange: exchange.clone(),
            mailboxes: mailboxes.clone(),
            letters,
            commands: commands.clone(),
            frontend: Frontend::new(
                (&*config).into(),
                exchange.clone(),
                index,
                random(),
                clock.now(),
            ),
            host: host.take(),
            permits: Default::default(),
        };
        let thread;
        (thread, driver) = start_loop(core, &config, ending.clone())?;
        loops.push(thread);
    }

    let address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let secure_address = secure_listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let clients = match (address, secure_address) {
        (Some(plain), Some(secure)) => format!("clients on {plain}, TLS on {secure}"),
        (Some(plain), None) => format!("clients on {plain}"),
        (None, Some(secure)) => format!("TLS on {secure}"),
        (None, None) => "no client port".into(),
    };
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(
        "Zabra {version}, server {}: {clients}, event loops on {driver}: {threads}",
        config.id
    );
    let start_handshakes = |context| {
        Handshakes::start(context, processors.min(MOST_DEFAULT_LOOPS), HANDSHAKE_NICENESS)
    };
    let handshakes = tls.clients.map(start_handshakes).transpose()?;
    let census = Census::default();
    let client_port = |transport| ClientPort {
        census: census.sibling(),
        limits,
        loops: mailboxes[usize::from(threads >= LOOPS_FOR_A_DEDICATED_REPLICA)..].to_vec(),
        tls: handshakes.clone().filter(|_| transport != Transport::Plain).zip(Some(transport)),
    };
    if let Some(listener) = secure_listener {
        let port = client_port(Transport::Tls);
        spawn("zabra-accept", move || accept_clients(&listener, &port))?;
    }
    let plain = client_port(config.tls.client_port);
    let serve_clients: Serve = Arc::new(move |listener| accept_clients(listener, &plain));
    let open =
        |(listener, at)| Port::open("zabra-accept", at, None, Ok(listener), serve_clients.clone());
    let client_port = listener.zip(config.client_address.clone()).map(open).transpose()?;
    Steward { config: config.clone(), peer_ports, client_port, serve_clients }.start(settled)?;
    let system = rustix::system::uname();
    let host = Host {
        name: system.nodename().to_string_lossy().into(),
        os_version: system.release().to_string_lossy().into(),
        working_directory: std::env::current_dir().unwrap_or_default().to_string_lossy().into(),
        client_port: address.map(|address| address.port()),
        secure_client_port: secure_address.map(|address| address.port()),
        http_address: http.admin_address()?,
        instance: u64::from_ne_bytes(random()),
        driver,
        threads,
    };
    let reporter = Reporter::new(config.clone(), host, fingerprint_key);
    let inspector = Arc::new(Inspector {
        config,
        clock,
        exchange,
        loops: mailboxes,
        log: log.0.clone(),
        reporter,
    });
    http.serve(inspector.clone(), tls.admin)?;
    let answering = inspector.clone();
    spawn("zabra-words", move || answering.answer_words(asked))?;
    Ok(Running { inspector, loops, log })
}

/// Returns once the loop has its driver, with the driver's name.
fn start_loop(
    mut core: Core,
    config: &Config,
    ending: Ending,
) -> Result<(JoinHandle<()>, &'static str), Failure> {
    let (report, opened) = flume::bounded(1);
    let (choice, pin) = (config.driver, config.pin_threads);
    let thread = spawn(format!("zabra-loop-{}", core.index), move || {
        if pin && let Err(error) = pin_to_processor(core.index) {
            tracing::warn!("cannot pin an event loop: {error}");
        }
        let driver = match AnyDriver::open(choice, core.mailboxes[core.index].doorbell.clone()) {
            Ok(driver) => driver,
            Err(error) => return drop(report.send(Err(error))),
        };
        if let Some(reason) = driver.fallback_reason().filter(|_| core.index == 0) {
            tracing::info!("io_uring is not available: {reason}");
        }
        report.send(Ok(driver.name())).ok();
        if let Err(failure) = core.run(&mut SecureDriver::new(driver)) {
            ending.fail(failure);
        }
    })?;
    Ok((thread, opened.recv().expect("the loop reports")?))
}

fn pin_to_processor(index: usize) -> rustix::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let processors: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    let mut own = CpuSet::new();
    own.set(processors[index % processors.len()]);
    sched_setaffinity(None, &own)
}

/// Raises the limit on open files as far as is allowed, as the JVM does.
fn connection_limits(config: &Config, threads: usize) -> ConnectionLimits {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let reserved = RESERVED_DESCRIPTORS + RESERVED_DESCRIPTORS_PER_LOOP * threads as u64;
    ConnectionLimits {
        per_address: config.max_connections_per_address,
        total: config.max_connections,
        by_descriptors: descriptors - reserved.min(descriptors / 2),
    }
}

impl Running {
    /// Answers the requests that were taken, makes way for another leader, and seals the log.
    fn stop(self) {
        let Self { inspector, loops, log: (log, log_thread) } = self;
        inspector.ask_each(Frontend::stop).for_each(drop);
        let deadline = Instant::now() + DRAIN_TIME;
        while Instant::now() < deadline && inspector.ask_each(|f| f.has_sessions()).any(|has| has) {
            thread::sleep(Duration::from_millis(1));
        }
        inspector.loops[0].ask(|_, replica| replica.map(Replica::retire));
        inspector.loops.iter().for_each(|mailbox| mailbox.post(Letter::Exit));
        for thread in loops {
            thread.join().ok();
        }
        log.close();
        log_thread.join().ok();
    }
}
