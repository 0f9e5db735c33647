//! The commands that concern one node.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use zabra_recipes::zookeeper_client::{Acls, CreateMode, Error as ClientError, Stat};

use super::acl::{self, AccessList};
use super::show::{self, Format};
use super::{Shell, find, paths};
use crate::failure::{At, Status};

/// The most that a server can be set to accept.
pub const MAX_DATA_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Target {
    #[arg(default_value = ".")]
    pub path: String,
    #[command(flatten)]
    pub format: Format,
}

#[derive(clap::Args)]
pub struct List {
    /// Also print the node's stat, or with -R each node's
    #[arg(short, long)]
    stat: bool,
    /// List the full path of every node in the subtree
    #[arg(short = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Get {
    /// Also print the stat
    #[arg(short, long)]
    stat: bool,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Set {
    path: String,
    #[arg(required_unless_present = "file", allow_negative_numbers = true)]
    data: Option<OsString>,
    /// Take the data from this file, or from standard input for -
    #[arg(short, long, conflicts_with = "data")]
    file: Option<PathBuf>,
    /// Only if the data has this version
    #[arg(short = 'v', long = "if-version", value_name = "VERSION", allow_negative_numbers = true)]
    version: Option<i32>,
    /// Print the new stat
    #[arg(short, long)]
    stat: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Create {
    path: String,
    #[arg(allow_negative_numbers = true)]
    data: Option<OsString>,
    /// Such as world:anyone:r,auth::cdrwa [default: world:anyone:cdrwa]
    #[arg(value_name = "ACL")]
    acl_after_data: Option<AccessList>,
    /// The ACL, where no DATA comes before it
    #[arg(long, conflicts_with = "acl_after_data")]
    acl: Option<AccessList>,
    /// Take the data from this file, or from standard input for -
    #[arg(short, long, conflicts_with = "data")]
    file: Option<PathBuf>,
    /// Delete it when this session ends
    #[arg(short, long)]
    ephemeral: bool,
    /// Append a rising number to the name
    #[arg(short, long)]
    sequential: bool,
    /// Delete it once its last child has gone
    #[arg(short, long, conflicts_with_all = ["ephemeral", "sequential", "ttl"])]
    container: bool,
    /// Delete it once it has no children and has gone this long without a write
    #[arg(short, long, value_name = "MILLISECONDS", conflicts_with = "ephemeral")]
    ttl: Option<u64>,
    /// Create missing parents, empty and with the same ACL
    #[arg(short, long)]
    parents: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Delete {
    path: String,
    /// Only if the data has this version
    #[arg(short = 'v', long = "if-version", value_name = "VERSION", allow_negative_numbers = true)]
    version: Option<i32>,
}

pub async fn list(shell: &Shell<'_>, List { stat, recursive, target }: &List) -> Result<()> {
    if *recursive {
        return find::run(shell, &find::Arguments::everything(target, *stat)).await;
    }
    let path = shell.resolve(&target.path)?;
    let (mut names, node_stat) = shell.client.get_children(&path).await.at(&path)?;
    names.sort_unstable();
    let mut out = target.format.output();
    if out.is_json() {
        out.line(|out| {
            out.path(Some(path.as_bytes()));
            out.field("children").list(names.iter(), |out, name| out.text(name.as_bytes()));
            show::stat_field(out, &node_stat);
        })?;
    } else {
        names.iter().try_for_each(|name| show::node(&mut out, name, None))?;
        if *stat {
            show::stat_lines(&mut out, &node_stat)?;
        }
    }
    Ok(out.flush()?)
}

pub async fn get(shell: &Shell<'_>, Get { stat, output, target }: &Get) -> Result<()> {
    let path = shell.resolve(&target.path)?;
    let (data, node_stat) = shell.client.get_data(&path).await.at(&path)?;
    let mut out = target.format.output_to(output.as_deref())?;
    if out.is_json() {
        out.line(|out| {
            out.path(Some(path.as_bytes()));
            out.data(Some(&data));
            show::stat_field(out, &node_stat);
        })?;
    } else if *stat || (output.is_none() && io::stdout().is_terminal()) {
        out.line(|out| out.prose(data.strip_suffix(b"\n").unwrap_or(&data)))?;
        if *stat {
            show::stat_lines(&mut out, &node_stat)?;
        }
    } else {
        out.exact(&data);
    }
    Ok(out.flush()?)
}

pub async fn set(shell: &Shell<'_>, arguments: &Set) -> Result<()> {
    let Set { path, data, file, version, stat, format } = arguments;
    let (path, data) = (shell.resolve(path)?, contents(shell, data, file)?);
    let new_stat = shell.client.set_data(&path, &data, *version).await.at(&path)?;
    format.written(&path, &new_stat, *stat)
}

pub async fn create(shell: &Shell<'_>, arguments: &Create) -> Result<()> {
    let Create { ephemeral, sequential, container, format, .. } = *arguments;
    let mut path = shell.resolve(&arguments.path)?;
    if sequential && arguments.path.ends_with('/') {
        // The number is then the whole name.
        path = paths::child(&path, "");
    }
    let data = contents(shell, &arguments.data, &arguments.file)?;
    let given_acl = arguments.acl.as_ref().or(arguments.acl_after_data.as_ref());
    let acl = given_acl.map_or_else(|| Acls::anyone_all().to_vec(), acl::AccessList::for_client);
    let mode = match (ephemeral, sequential) {
        _ if container => CreateMode::Container,
        (false, false) => CreateMode::Persistent,
        (false, true) => CreateMode::PersistentSequential,
        (true, false) => CreateMode::Ephemeral,
        (true, true) => CreateMode::EphemeralSequential,
    };
    let mut options = mode.with_acls(Acls::new(&acl));
    if let Some(ms) = arguments.ttl {
        options = options.with_ttl(Duration::from_millis(ms));
    }
    if arguments.parents {
        make_parents(shell, &path, Acls::new(&acl)).await?;
    }
    let (stat, sequence) = match shell.client.create(&path, &data, &options).await {
        Err(ClientError::NoNode) => return Err(missing_parent(&path)),
        result => result.at(&path)?,
    };
    if sequential {
        path += &sequence.to_string();
    }
    let mut out = format.output();
    show::node(&mut out, &path, format.json.then_some(&stat))?;
    Ok(out.flush()?)
}

pub async fn make_parents(shell: &Shell<'_>, path: &str, acl: Acls<'_>) -> Result<()> {
    let parent = paths::parent(path);
    // Creating what exists would need a permission on its parent that the user may lack.
    if parent == "/" || shell.client.check_stat(parent).await != Ok(None) {
        return Ok(());
    }
    shell.client.mkdir(parent, &CreateMode::Persistent.with_acls(acl)).await.at(parent)
}

pub fn missing_parent(path: &str) -> anyhow::Error {
    Status::NoNode.because(format!("{path:?}: the parent does not exist; -p creates parents"))
}

pub async fn delete(shell: &Shell<'_>, Delete { path, version }: &Delete) -> Result<()> {
    let path = shell.resolve(path)?;
    shell.client.delete(&path, *version).await.at(&path)
}

pub async fn stat(shell: &Shell<'_>, target: &Target) -> Result<()> {
    let path = shell.resolve(&target.path)?;
    target.format.written(&path, &existing(shell, &path).await?, true)
}

pub async fn existing(shell: &Shell<'_>, path: &str) -> Result<Stat> {
    shell.client.check_stat(path).await.and_then(|stat| stat.ok_or(ClientError::NoNode)).at(path)
}

pub async fn sync(shell: &Shell<'_>, target: &Target) -> Result<()> {
    let path = shell.resolve(&target.path)?;
    shell.client.sync(&path).await.at(&path)
}

pub async fn ephemerals(shell: &Shell<'_>, target: &Target) -> Result<()> {
    let prefix = shell.resolve(&target.path)?;
    let mut paths = shell.client.list_ephemerals(&prefix).await.at(&prefix)?;
    paths.sort_unstable();
    let mut out = target.format.output();
    paths.iter().try_for_each(|path| show::node(&mut out, path, None))?;
    Ok(out.flush()?)
}

pub async fn count(shell: &Shell<'_>, target: &Target) -> Result<()> {
    let path = shell.resolve(&target.path)?;
    let count = shell.client.count_descendants_number(&path).await.at(&path)?;
    let mut out = target.format.output();
    out.line(|out| out.column("descendants").number(count))?;
    Ok(out.flush()?)
}

fn contents(shell: &Shell, data: &Option<OsString>, file: &Option<PathBuf>) -> Result<Vec<u8>> {
    let mut bytes = data.as_ref().map_or_else(Vec::new, |data| data.as_bytes().into());
    if let Some(file) = file {
        let read = shell.input(file)?.take(MAX_DATA_BYTES + 1).read_to_end(&mut bytes);
        let size = read.with_context(|| format!("cannot read {file:?}"))?;
        ensure!(size as u64 <= MAX_DATA_BYTES, "{file:?} holds over 1 GiB, which no node can");
    }
    Ok(bytes)
}
