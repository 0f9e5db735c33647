//! `zabra-bench`: loads a ZooKeeper-protocol server, checks its replies and reports its speed.

mod args;
mod client;
mod ensemble;
mod interrupt;
mod meter;
mod report;
mod tls;
mod tree;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use args::Args;
use client::Target;
use ensemble::ThrowAway;
use tree::Tree;

/// The throw-away servers run in this binary, and must allocate as `zabra` does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Some(status) = zabra_launcher::serve_if_asked() {
        return status;
    }
    match bench(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("zabra-bench: {error:#}");
            if interrupt::requested() { ExitCode::from(130) } else { ExitCode::FAILURE }
        }
    }
}

fn bench(args: &Args) -> Result<()> {
    let (plan, tls) = (args.plan()?, args.tls.config()?);
    interrupt::install().context("cannot handle signals")?;
    let files = getrlimit(Resource::Nofile);
    // If this is refused, the connection that runs out of descriptors says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let tree = Tree::new(&plan);
    let run = |servers, clean_up| {
        let (patience, session_timeout) = (args.timeout, plan.session_timeout);
        let target = Target { servers, patience, session_timeout, digest: plan.digest, tls };
        workload::run(&plan, &target, &tree, clean_up)
    };
    let report = if args.servers.is_empty() {
        let mut local = ThrowAway::start().context("cannot start a local ensemble")?;
        let outcome = run(local.servers()?, false);
        local.ensemble.check_alive().and(outcome)?
    } else {
        run(args.servers.clone(), !args.keep)?
    };
    let report = if args.keep { report.keeping(tree.root) } else { report };
    let text = if args.json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}").context("cannot print the report")
}
