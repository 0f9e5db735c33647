//! `zabra-bench`: loads a ZooKeeper-protocol server, checks its replies and reports its speed.

mod args;
mod client;
mod interrupt;
mod meter;
mod report;
mod tree;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use args::Args;
use client::Target;

fn main() -> ExitCode {
    match bench(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("zabra-bench: {error:#}");
            if interrupt::requested() { ExitCode::from(130) } else { ExitCode::FAILURE }
        }
    }
}

fn bench(args: &Args) -> Result<()> {
    let plan = args.plan()?;
    interrupt::install().context("cannot handle signals")?;
    let files = getrlimit(Resource::Nofile);
    // If this is refused, the connection that runs out of descriptors says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    anyhow::ensure!(!args.servers.is_empty(), "name a server with --server HOST:PORT");
    let target = Target { servers: args.servers.clone(), patience: args.timeout };
    let report = workload::run(&plan, &target, args.keep)?;
    let text = if args.json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}").context("cannot print the report")
}
