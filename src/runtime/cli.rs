//! The command line, logging, and the process's life.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::Parser;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::NonBlockingBuilder;

use super::failure::Failure;
use super::server;
use crate::config::{self, Level};

/// Larger than any real configuration, and enough for the parser to see that a file is too long.
const MAX_READ_BYTES: u64 = 2 << 20;
/// Lines beyond this are dropped, so that a reader who stalls cannot stall the server.
const QUEUED_LOG_LINES: usize = 4096;

/// A coordination server that speaks ZooKeeper's client protocol.
#[derive(Parser)]
#[command(name = "zabra", version)]
struct Arguments {
    /// A zoo.cfg. Without one: a single server on 127.0.0.1:2181, with its data in ./zabra-data
    config: Option<PathBuf>,
    /// Sets a zoo.cfg key or a ZooKeeper system property, with or without "zookeeper." in front
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// How much to log: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
}

/// Runs a server until it is told to stop. `arguments` begin with the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments = Arguments::parse_from(arguments);
    // A broken invariant on any thread must end the whole server, also in a build that unwinds.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));
    let (writer, log_guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(QUEUED_LOG_LINES)
        .thread_name("zabra-stderr")
        .finish(io::stderr());
    tracing_subscriber::fmt()
        .with_writer(writer)
        .with_max_level(arguments.log)
        .with_ansi(false)
        .with_target(false)
        .init();

    let result = run(&arguments);
    drop(log_guard);
    let Err(failure) = result else { return ExitCode::SUCCESS };
    eprintln!("zabra: {failure}");
    if failure.is_disk_full() {
        // Starting over is the one recovery path, and it waits until there is room.
        eprintln!("zabra: starting again");
        std::thread::sleep(Duration::from_millis(200));
        let mut own_arguments = std::env::args_os();
        let name = own_arguments.next().unwrap_or_default();
        let program = std::env::current_exe().unwrap_or_default();
        eprintln!("zabra: {}", Command::new(program).arg0(name).args(own_arguments).exec());
    }
    failure.exit_status().into()
}

fn run(arguments: &Arguments) -> Result<(), Failure> {
    let loaded = config::load(arguments.config.as_deref(), &arguments.overrides, read_small_file)?;
    log_notices(&loaded.notices);
    server::run(loaded.config)
}

pub(super) fn log_notices(notices: &[config::Notice]) {
    for notice in notices {
        match notice.level {
            Level::Info => tracing::info!("{}", notice.text),
            Level::Warning => tracing::warn!("{}", notice.text),
        }
    }
}

pub(super) fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
