//! The command line, and the plan that follows from it.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use serde::Serialize;

use crate::client::Server;

/// Loads a server that speaks ZooKeeper's protocol, checks every reply, and reports its speed.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Args {
    #[arg(value_enum, default_value = "set")]
    workload: Workload,

    /// Servers to spread the connections over [default: a throw-away local ensemble of three]
    #[arg(short, long = "server", value_name = "HOST:PORT,...", value_delimiter = ',')]
    pub servers: Vec<Server>,

    /// Connections, each with its own session [default: 32; watch: 1000; lock: 16]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    connections: Option<u32>,

    /// Requests in flight on each connection, at most [default: 64; mix: 16]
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

    /// Stop after N requests, all of them measured [fill: 1000000]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    count: Option<u32>,

    /// Bytes in each value
    #[arg(long, value_name = "BYTES", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u32).range(..=16 << 20))]
    value_size: u32,

    /// Znodes that reads and writes are drawn from [default: 10000]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keys: Option<u32>,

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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// setData on random keys
    Set,
    /// getData on random keys
    Get,
    /// create of new znodes under one parent
    Create,
    /// 45% get, 45% list (100 names of 50 bytes), 8% set, 1% create, 1% delete
    Mix,
    /// One write, timed until the last watching connection hears of it
    Watch,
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
    pub threads: u32,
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
        let keyed = matches!(workload, Set | Get | Mix);
        let pipelined = keyed || matches!(workload, Create | Fill);
        for (option, given, applies) in [
            ("--connections", self.connections.is_some(), workload != Failover),
            ("--count", self.count.is_some(), pipelined),
            ("--depth", self.depth.is_some(), pipelined),
            ("--keys", self.keys.is_some(), keyed),
            ("--rate", self.rate.is_some(), pipelined),
            ("--threads", self.threads.is_some(), pipelined),
            ("--warm-up", self.warm_up.is_some(), workload != Fill),
        ] {
            ensure!(applies || !given, "{option} has no meaning for this workload; leave it out");
        }

        ensure!(
            workload != Failover || !self.servers.is_empty(),
            "failover watches an ensemble that you break yourself; name a survivor with --server"
        );

        let (connections, depth, keys) = match workload {
            Set | Get => (32, 64, 10_000),
            Mix => (32, 16, 10_000),
            Create | Fill => (32, 64, 0),
            Watch => (1000, 1, 1),
            Lock => (16, 1, 0),
            Failover => (1, 1, 1),
        };
        let count = self.count.or((workload == Fill).then_some(1_000_000));
        let cold = count.is_some() || workload == Failover;
        let plan = Plan {
            workload,
            connections: self.connections.unwrap_or(connections),
            depth: self.depth.unwrap_or(depth),
            rate: self.rate,
            value_size: self.value_size,
            keys: self.keys.unwrap_or(keys),
            threads: self.threads.unwrap_or(1),
            warm_up: self.warm_up.unwrap_or(Duration::from_secs(if cold { 0 } else { 2 })),
            duration: self.duration.or(count.is_none().then_some(Duration::from_secs(10))),
            count,
        };
        ensure!(
            plan.threads <= plan.connections,
            "each thread needs a connection; lower --threads or raise --connections"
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
