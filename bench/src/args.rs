//! The command line, and the plan that follows from it.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use serde::Serialize;

use crate::client::Server;
use crate::tls::TlsArgs;

/// Loads a server that speaks ZooKeeper's protocol, checks every reply, and reports its speed.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Args {
    #[arg(value_enum, default_value = "set")]
    workload: Workload,

    /// Servers to spread the connections over [default: a throw-away local ensemble of three]
    #[arg(short, long = "server", value_name = "HOST:PORT,...", value_delimiter = ',')]
    pub servers: Vec<Server>,

    /// Connections, each with its own session [default: by workload]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    connections: Option<u32>,

    /// Requests in flight on each connection, at most [default: by workload]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536))]
    depth: Option<u32>,

    /// Send N requests a second in all, and time each from when it was due
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,

    /// Seconds to measure for [default: 10, or with --count no limit]
    #[arg(short = 't', long, value_name = "SECONDS", value_parser = positive_seconds)]
    duration: Option<Duration>,

    /// Seconds of load before measuring [default: 2; failover: 0]
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "count")]
    warm_up: Option<Duration>,

    /// Stop after N requests, all of them measured [fill: 1000000; delete: 100000]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    count: Option<u32>,

    /// Bytes in each value
    #[arg(long, value_name = "BYTES", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u32).range(..=16 << 20))]
    value_size: u32,

    /// Znodes that reads and writes are drawn from [default: by workload]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keys: Option<u32>,

    /// Operations in each multi [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    steps: Option<u32>,

    /// Levels of znodes between the run's root and those that it works on
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=10_000))]
    nesting: Option<u32>,

    /// Parents to spread the znodes over [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536))]
    parents: Option<u32>,

    /// Log in with the digest scheme, and give new znodes an ACL that requires it
    #[arg(long)]
    digest: bool,

    /// Seconds of session timeout to ask for [default: 30; expiry: 4]
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    session_timeout: Option<Duration>,

    /// Print "ready" before the load; a line on standard input starts it, and another ends it
    #[arg(long)]
    cue: bool,

    /// Threads that generate the load [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,

    /// Seconds to wait for a silent server before failing
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = positive_seconds)]
    pub timeout: Duration,

    /// Leave the run's znodes on the server
    #[arg(long, requires = "servers")]
    pub keep: bool,

    /// Report as one JSON object
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub tls: TlsArgs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// setData on random keys
    Set,
    /// getData on random keys
    Get,
    /// setData on a random key, and getData of it right behind
    SetGet,
    /// multi of --steps setData on random keys
    Multi,
    /// getChildren of a znode that has --keys children
    List,
    /// create of new znodes under one parent
    Create,
    /// create of sequential znodes under one parent
    Sequential,
    /// delete of --count znodes
    Delete,
    /// create of a new znode and delete of an old one, in turn
    Churn,
    /// 45% get, 45% list (100 names of 50 bytes), 8% set, 1% create, 1% delete
    Mix,
    /// One write, timed until the last watching connection hears of it
    Watch,
    /// Every connection watches every key, and then each key is set once
    Watches,
    /// The same, with one persistent recursive watch on each connection
    Recursive,
    /// Connecting, getting a session and closing it
    Sessions,
    /// Sessions with --keys ephemerals each fall silent together; timed from their timeout
    Expiry,
    /// Hand-overs of a herd-free lock that every connection contends for
    Lock,
    /// create of --count znodes with 15-byte names; add --keep to leave them
    Fill,
    /// One client writes without pause; reports its longest wait and dropped connections
    Failover,
}

/// What to run, with every default filled in.
#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    pub workload: Workload,
    pub connections: u32,
    pub depth: u32,
    pub rate: Option<u32>,
    pub value_size: u32,
    pub keys: u32,
    pub steps: u32,
    pub nesting: u32,
    pub parents: u32,
    pub digest: bool,
    pub threads: u32,
    #[serde(skip)]
    pub cue: bool,
    #[serde(skip)]
    pub session_timeout: Duration,
    #[serde(skip)]
    pub warm_up: Duration,
    #[serde(skip)]
    pub duration: Option<Duration>,
    #[serde(skip)]
    pub count: Option<u32>,
}

impl Args {
    pub fn plan(&self) -> Result<Plan> {
        use Workload::*;
        let workload = self.workload;
        let one_pass = matches!(workload, Watches | Recursive | Expiry);
        let pipelined = !one_pass && !matches!(workload, Watch | Lock | Failover | Sessions);
        let keyed = one_pass || pipelined && !matches!(workload, Delete | Sequential);
        let placed = !matches!(workload, List | Sequential | Lock | Sessions | Expiry);
        for (option, given, applies) in [
            ("--connections", self.connections.is_some(), workload != Failover),
            ("--count", self.count.is_some(), pipelined),
            ("--depth", self.depth.is_some(), pipelined || matches!(workload, Watches | Recursive)),
            ("--duration", self.duration.is_some(), !one_pass),
            ("--keys", self.keys.is_some(), keyed),
            ("--nesting", self.nesting.is_some(), placed),
            ("--parents", self.parents.is_some(), placed),
            ("--rate", self.rate.is_some(), pipelined),
            ("--steps", self.steps.is_some(), workload == Multi),
            ("--threads", self.threads.is_some(), pipelined),
            ("--warm-up", self.warm_up.is_some(), !one_pass && !matches!(workload, Fill | Delete)),
        ] {
            ensure!(applies || !given, "{option} has no meaning for this workload; leave it out");
        }

        ensure!(
            workload != Failover || !self.servers.is_empty(),
            "failover watches an ensemble that you break yourself; name a survivor with --server"
        );

        let count = self.count.or(match workload {
            Fill => Some(1_000_000),
            Delete => Some(100_000),
            _ => None,
        });
        let (connections, depth, keys) = match workload {
            Set | Get | SetGet => (32, 64, 10_000),
            Mix | Multi => (32, 16, 10_000),
            List => (32, 16, 100),
            Create | Sequential | Churn | Fill => (32, 64, 0),
            Delete => (32, 64, count.unwrap_or_default()),
            Watch => (1000, 1, 1),
            Watches | Recursive => (100, 64, 10_000),
            Lock | Sessions => (16, 1, 0),
            Expiry => (1000, 1, 10),
            Failover => (1, 1, 1),
        };
        let cold = count.is_some() || one_pass || workload == Failover;
        let session_timeout = Duration::from_secs(if workload == Expiry { 4 } else { 30 });
        let plan = Plan {
            workload,
            connections: self.connections.unwrap_or(connections),
            depth: self.depth.unwrap_or(depth),
            rate: self.rate,
            value_size: self.value_size,
            keys: self.keys.unwrap_or(keys),
            steps: self.steps.unwrap_or(if workload == Multi { 10 } else { 1 }),
            nesting: self.nesting.unwrap_or(0),
            parents: self.parents.unwrap_or(1),
            digest: self.digest,
            cue: self.cue,
            session_timeout: self.session_timeout.unwrap_or(session_timeout),
            threads: self.threads.unwrap_or(1),
            warm_up: self.warm_up.unwrap_or(Duration::from_secs(if cold { 0 } else { 2 })),
            duration: self.duration.or(count.is_none().then_some(Duration::from_secs(10))),
            count,
        };
        ensure!(
            plan.threads <= plan.connections,
            "each thread needs a connection; lower --threads or raise --connections"
        );
        ensure!(
            workload != Sessions || plan.connections <= 1024,
            "sessions takes a thread for each connection; give --connections 1024 or fewer"
        );
        Ok(plan)
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds, up to a million")
}

fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("give more than zero seconds")
}
