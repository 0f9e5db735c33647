//! `zabractl dev`: an ensemble on this machine, until a signal ends it.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;
use zabra::state::digest_id;
use zabra_launcher::{Addresses, Ensemble};
use zabra_wal::{Disk, Flushing, OsDisk};

use crate::location::take;
use crate::{Verdict, random, warn};

const AUTH_FILE: &str = "super.auth";
const DEFAULT_PORT: u16 = 2181;
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the data is kept between runs; server N has DIR/N as its dataDir
    #[arg(long, value_name = "DIR", default_value = "zabra-dev")]
    dir: PathBuf,
    /// Start empty, and throw the data away at the end
    #[arg(long, conflicts_with = "dir")]
    temporary: bool,
    /// The first client port. Peer ports begin 10 above it, and HTTP ports 20 above it
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1024..))]
    port: u16,
    /// The loopback address to listen on
    #[arg(long, default_value = "127.0.0.1", value_parser = loopback)]
    address: Ipv4Addr,
    /// The number of servers [default: as many as DIR has, or 3]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=9))]
    size: Option<u16>,
    /// Set a zoo.cfg key on every server
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

fn loopback(text: &str) -> Result<Ipv4Addr, &'static str> {
    text.parse().ok().filter(Ipv4Addr::is_loopback).ok_or("give an address such as 127.0.0.2")
}

pub fn run(arguments: &Arguments) -> Result<Verdict> {
    let is_ending = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_ending.clone())?;
    }
    let temporary = arguments.temporary.then(|| TempDir::with_prefix("zabra-dev-")).transpose();
    let temporary = temporary.context("cannot make a temporary directory; check TMPDIR")?;
    let directory = path::absolute(temporary.as_ref().map_or(&*arguments.dir, TempDir::path))?;
    let addresses = Addresses::counting_from(
        arguments.address,
        arguments.port,
        size(arguments, &directory)?,
    )
    .map_err(|cause| anyhow!("{cause}; stop what listens there, or choose another --port"))?;
    let disk = OsDisk::new(&directory, Flushing::Durable)?;
    let _lock = take(&disk)?;
    let settings = format!(
        "tickTime=2000\n4lw.commands.whitelist=*\nextendedTypesEnabled=true\n\
         DigestAuthenticationProvider.superDigest={}\n{}",
        super_digest(&disk)?,
        arguments.settings.join("\n"),
    );
    let mut ensemble = Ensemble::new(&env::current_exe()?, &directory, &addresses, &settings);
    ensemble.start(|| {
        ensure!(!is_ending.load(Relaxed), "interrupted");
        Ok(())
    })?;
    // With nobody left to read it, the ensemble is still of use.
    announce(&ensemble, &directory, arguments.temporary).ok();

    while !is_ending.load(Relaxed) {
        // The others go on, since killing a server is a fair thing to try here.
        if let Err(ended) = ensemble.check_alive() {
            warn(ended);
            let any_runs = ensemble.members.iter().any(|member| member.is_running());
            ensure!(any_runs, "every server has ended; their logs are in {directory:?}");
        }
        thread::sleep(POLL);
    }
    ensemble.stop();
    Ok(Verdict::Sound)
}

/// With other voters than before, a quorum could lack acknowledged writes.
fn size(arguments: &Arguments, directory: &Path) -> Result<u16> {
    let before = (1..=9).rfind(|id| directory.join(format!("{id}.cfg")).exists());
    let restored = (1..=9).rfind(|id: &u16| directory.join(id.to_string()).exists());
    let size = arguments.size.or(before).unwrap_or(restored.unwrap_or(0).max(3));
    ensure!(
        before.is_none_or(|before| before == size),
        "{directory:?} holds an ensemble of another size; leave out --size, or choose another --dir"
    );
    Ok(size)
}

/// Makes the super user's credentials, unless an earlier run has.
fn super_digest(disk: &OsDisk) -> Result<String> {
    let fresh = format!("super:{:032x}\n", u128::from_ne_bytes(random())).into_bytes();
    let credentials = match disk.read_file(AUTH_FILE, 4096)? {
        Some(kept) => kept,
        None => disk.replace_file(AUTH_FILE, &fresh).map(|()| fresh)?,
    };
    Ok(String::from_utf8(digest_id(credentials.trim_ascii_end()))?)
}

fn announce(ensemble: &Ensemble, directory: &Path, is_temporary: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for member in &ensemble.members {
        let (id, Addresses { client, http, .. }) = (member.id, member.addresses);
        let (mode, pid) = (member.mode().unwrap_or_default(), member.pid().unwrap_or_default());
        writeln!(out, "server {id}  {mode:<10}  {client}  http://{http}  pid {pid}")?;
    }
    let auth_file = directory.join(AUTH_FILE).to_string_lossy().replace('\'', r"'\''");
    let auth_file = auth_file.replace(char::is_control, "?");
    let fate = if is_temporary { "removed at the end" } else { "kept" };
    write!(
        out,
        "\nIn another terminal, to use every server and act as the super user:\n\n    \
         export ZABRA_SERVER={} ZABRA_AUTH_FILE='{auth_file}'\n    \
         zabractl status\n\n\
         The data and the servers' logs are in {directory:?}, which is {fate}. Ctrl-C stops it.\n",
        ensemble.connect_string(),
    )
}
