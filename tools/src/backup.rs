//! `zabractl backup`: where the data comes from, and giving the file its name once it is verified.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use ureq::http::Method;
use zabra::proto::Zxid;
use zabra::replica::storage::{Backup, Until, back_up};
use zabra_wal::{DirectWriter, Disk, OsDisk};

use crate::connection::Connection;
use crate::live::http::{HttpPort, SNAPSHOT_TIMEOUT};
use crate::live::survey::{DEFAULT_TIMEOUT, leader, survey};
use crate::location::{ServerDirectories, directory_and_name};
use crate::restore::span;
use crate::{Verdict, path_hasher, warn};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write. Only you can read it, since it holds every node and session password
    file: PathBuf,
    /// Read this dataDir, of a server that may be running. Such a backup includes the log, so it
    /// can also be restored to an earlier zxid or time [default: ask the leader for a snapshot]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// That server's dataLogDir, if it has one
    #[arg(long, value_name = "DIR", requires = "data_dir")]
    log_dir: Option<PathBuf>,
    /// Replace the file if it exists, once the new backup is verified
    #[arg(long)]
    force: bool,
}

pub fn run(arguments: &Arguments, connection: &Connection) -> Result<Verdict> {
    let Arguments { file, force, .. } = arguments;
    ensure!(!file.is_dir(), "{file:?} is a directory; name the file to write");
    ensure!(*force || !file.exists(), "{file:?} exists; name another file, or add --force");
    ensure!(file.is_file() || !file.exists(), "{file:?} is not a regular file; name another");
    let (disk, name) = directory_and_name(file)?;
    let draft = format!("{name}.{}.tmp", std::process::id());
    let write = || -> Result<_> {
        match &arguments.data_dir {
            Some(data_dir) => {
                let (data_dir, log_dir) = (data_dir.clone(), arguments.log_dir.clone());
                copy_files(&ServerDirectories { data_dir, log_dir }, connection, &disk, &draft)?;
            }
            None => download(connection, &disk, &draft)?,
        }
        let checked = Backup::check(&disk, &draft, path_hasher(), Until::End)
            .context("the copy is not sound; try again, or back up another server")?;
        disk.rename(&draft, &name)?;
        disk.sync()?;
        Ok(checked)
    };
    let (coverage, nodes) = write().inspect_err(|_| drop(disk.remove(&draft)))?;
    let (bytes, span) = (file.metadata()?.len(), span(coverage));
    writeln!(io::stdout(), "Wrote and verified {file:?}: {nodes} nodes, {bytes} bytes. {span}.")?;
    Ok(Verdict::Sound)
}

/// From the leader, since a follower may lack a write that another server has acknowledged.
fn download(connection: &Connection, disk: &OsDisk, name: &str) -> Result<()> {
    let members = survey(connection, DEFAULT_TIMEOUT)?;
    let port = HttpPort::of(leader(&members)?, connection)?;
    let mut file = DirectWriter::new(disk.create(name)?);
    let mut body = port.send(Method::GET, "snapshot", SNAPSHOT_TIMEOUT)?.into_body().into_reader();
    io::copy(&mut body, &mut file).context("the download is unfinished")?;
    file.finish()?;
    Ok(())
}

fn copy_files(
    directories: &ServerDirectories,
    connection: &Connection,
    disk: &OsDisk,
    name: &str,
) -> Result<()> {
    let (disks, data_dir) = (directories.find()?, &directories.data_dir);
    // A log does not say that its own last batch committed, but a running server does.
    let members = survey(connection, DEFAULT_TIMEOUT).unwrap_or_default();
    let committed = members.iter().filter_map(|member| Some(Zxid(member.figures()?.zxid))).max();
    let now = Timestamp::now().as_millisecond();
    let copied = back_up(&disks, committed.unwrap_or_default(), now, (disk, name))?;
    match committed {
        Some(committed) if committed > copied.last => warn(format_args!(
            "the servers were at {committed}, but {data_dir:?} reaches only {}; its server is \
             behind, or --server names another ensemble",
            copied.last
        )),
        None if copied.left_out > 0 => warn(format_args!(
            "left out the log's last transactions ({}), which only a running server can confirm; \
             name one with --server",
            copied.left_out
        )),
        _ => {}
    }
    Ok(())
}
