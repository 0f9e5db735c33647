//! Quotas, which clients keep as two nodes in a shadow of the tree under `/zookeeper/quota`.

use anyhow::{Result, bail, ensure};
use zabra::state::QuotaText;
use zabra_recipes::zookeeper_client::{Acls, CreateMode, CreateOptions, Error as ClientError};

use super::node::{self, Target};
use super::progress::Progress;
use super::walk::{Order, Walk};
use super::{Shell, paths};
use crate::failure::{At, Status};

const SHADOW_ROOT: &str = "/zookeeper/quota";
const LIMITS: &str = QuotaText::LIMITS_NODE;
const USAGE: &str = QuotaText::USAGE_NODE;
const OPEN: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());

/// The fields of a [`QuotaText`], in order.
type Values = [Option<u64>; 4];

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("limit").required(true).multiple(true)))]
pub struct Set {
    path: String,
    /// A soft limit on nodes, the subtree's root included
    #[arg(short = 'n', long, group = "limit", value_parser = limit())]
    nodes: Option<u64>,
    /// A soft limit on data
    #[arg(short = 'b', long, group = "limit", value_parser = limit())]
    bytes: Option<u64>,
    /// A hard limit on nodes
    #[arg(short = 'N', long, group = "limit", value_parser = limit(), value_name = "NODES")]
    hard_nodes: Option<u64>,
    /// A hard limit on data
    #[arg(short = 'B', long, group = "limit", value_parser = limit(), value_name = "BYTES")]
    hard_bytes: Option<u64>,
}

#[derive(clap::Args)]
pub struct Delete {
    path: String,
    /// Only the soft limit on nodes
    #[arg(short = 'n', long)]
    nodes: bool,
    /// Only the soft limit on data
    #[arg(short = 'b', long)]
    bytes: bool,
    /// Only the hard limit on nodes
    #[arg(short = 'N', long)]
    hard_nodes: bool,
    /// Only the hard limit on data
    #[arg(short = 'B', long)]
    hard_bytes: bool,
}

pub async fn set(shell: &Shell<'_>, arguments: &Set) -> Result<()> {
    let (path, shadow) = locate(shell, &arguments.path)?;
    node::existing(shell, &path).await?;
    let (client, limits_path) = (&shell.client, paths::child(&shadow, LIMITS));
    let given = [arguments.nodes, arguments.bytes, arguments.hard_nodes, arguments.hard_bytes];
    if let Some((old, version)) = read(shell, &limits_path).await? {
        let new = format(std::array::from_fn(|index| given[index].or(old[index])));
        return client
            .set_data(&limits_path, new.as_bytes(), Some(version))
            .await
            .map(drop)
            .at(&path);
    }
    refuse_nesting(shell, &shadow).await?;
    client.mkdir(&shadow, &OPEN).await.at(&shadow)?;
    // In this order: ZooKeeper counts the usage when the second node appears.
    client.create(&limits_path, format(given).as_bytes(), &OPEN).await.at(&limits_path)?;
    let (usage_path, unused) =
        (paths::child(&shadow, USAGE), format([Some(0), Some(0), None, None]));
    client.create(&usage_path, unused.as_bytes(), &OPEN).await.map(drop).at(&usage_path)
}

pub async fn list(shell: &Shell<'_>, target: &Target) -> Result<()> {
    let (path, shadow) = locate(shell, &target.path)?;
    let (limits, _) = limits_of(shell, &path, &shadow).await?;
    let usage = read(shell, &paths::child(&shadow, USAGE)).await?.unwrap_or_default().0;
    let names = ["nodes", "bytes", "hardNodes", "hardBytes", "usedNodes", "usedBytes"];
    let mut out = target.format.output();
    out.lines(|out| {
        for (name, value) in names.into_iter().zip(limits.into_iter().chain(usage)) {
            match value {
                Some(value) => out.field(name).number(value),
                None => out.field(name).null(),
            }
        }
    })?;
    Ok(out.flush()?)
}

pub async fn delete(shell: &Shell<'_>, arguments: &Delete) -> Result<()> {
    let (path, shadow) = locate(shell, &arguments.path)?;
    let (old, version) = limits_of(shell, &path, &shadow).await?;
    let (client, limits_path) = (&shell.client, paths::child(&shadow, LIMITS));
    let chosen = [arguments.nodes, arguments.bytes, arguments.hard_nodes, arguments.hard_bytes];
    if chosen.contains(&true) {
        let new = format(std::array::from_fn(|index| old[index].filter(|_| !chosen[index])));
        return client
            .set_data(&limits_path, new.as_bytes(), Some(version))
            .await
            .map(drop)
            .at(&path);
    }
    let mut doomed = vec![limits_path, paths::child(&shadow, USAGE)];
    doomed.extend(lineage(&shadow).map(String::from));
    for node in doomed {
        match client.delete(&node, None).await {
            Err(ClientError::NotEmpty) => break,
            Err(ClientError::NoNode) => {}
            result => result.at(&node)?,
        }
    }
    Ok(())
}

fn limit() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(..=i64::MAX as u64)
}

/// The node's full path, and its shadow's.
fn locate(shell: &Shell, path: &str) -> Result<(String, String)> {
    ensure!(shell.client.path() == "/", "quotas are kept outside any chroot; connect without one");
    let path = shell.resolve(path)?;
    let is_special = path == "/" || paths::within("/zookeeper", &path).is_some();
    ensure!(!is_special, "{path:?} cannot have a quota; name a node of your own");
    let shadow = paths::graft(SHADOW_ROOT, &path);
    Ok((path, shadow))
}

/// A shadow and its ancestors, short of [`SHADOW_ROOT`].
fn lineage(shadow: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(shadow), |path| Some(paths::parent(path)))
        .take_while(|path| *path != SHADOW_ROOT)
}

/// Servers count a node towards the nearest quota only, so an outer one would be wrong.
async fn refuse_nesting(shell: &Shell<'_>, shadow: &str) -> Result<()> {
    let walk = Walk { root: SHADOW_ROOT, order: Order::ParentsFirst, max_depth: None };
    walk.run(shell, &Progress::new("checked"), async |nodes| {
        let limits = nodes.iter().filter(|node| paths::name(&node.path) == LIMITS);
        for other in limits.map(|node| paths::parent(&node.path)) {
            if paths::within(other, shadow).or(paths::within(shadow, other)).is_some() {
                let other = &other[SHADOW_ROOT.len()..];
                bail!("{other:?} has a quota, and quotas cannot nest; remove it with delquota");
            }
        }
        Ok(())
    })
    .await
}

async fn limits_of(shell: &Shell<'_>, path: &str, shadow: &str) -> Result<(Values, i32)> {
    let limits = read(shell, &paths::child(shadow, LIMITS)).await?;
    limits.ok_or_else(|| Status::NoNode.because(format!("{path:?} has no quota")))
}

/// The values and the version of one of a quota's nodes.
async fn read(shell: &Shell<'_>, path: &str) -> Result<Option<(Values, i32)>> {
    let (data, stat) = match shell.client.get_data(path).await {
        Err(ClientError::NoNode) => return Ok(None),
        result => result.at(path)?,
    };
    let QuotaText { nodes, bytes, hard_nodes, hard_bytes } = QuotaText::parse(&data);
    Ok(Some(([nodes, bytes, hard_nodes, hard_bytes], stat.version)))
}

fn format([nodes, bytes, hard_nodes, hard_bytes]: Values) -> String {
    QuotaText { nodes, bytes, hard_nodes, hard_bytes }.to_string()
}
