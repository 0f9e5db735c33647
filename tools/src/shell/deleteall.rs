//! `zabractl deleteall`.

use anyhow::{Result, ensure};
use zabra_recipes::zookeeper_client::{Client, Error as ClientError};

use super::progress::Progress;
use super::walk::{Node, Order, Walk, answer};
use super::{MULTI_BYTES, Shell, paths};
use crate::failure::{At, Status, is_unanswered};

/// What a delete takes in a multi, besides its path.
const STEP_BYTES: usize = 17;

#[derive(clap::Args)]
pub struct Arguments {
    path: String,
    /// The most nodes to delete in one transaction
    #[arg(short, long, value_name = "COUNT", default_value = "1000")]
    batch: std::num::NonZeroUsize,
}

pub async fn run(shell: &Shell<'_>, Arguments { path, batch }: &Arguments) -> Result<()> {
    let root = shell.resolve(path)?;
    let is_permanent = matches!(&*shell.server_path(&root), "/zookeeper" | "/zookeeper/quota");
    ensure!(root != "/" && !is_permanent, "{root:?} cannot be deleted; name the nodes below it");
    let (client, progress) = (&shell.client, Progress::new("deleted"));
    // The latest node that stays. Its ancestors then stay too, which is no news.
    let mut kept = String::new();
    let walk = Walk { root: &root, order: Order::PathsOnly, max_depth: None };
    walk.run(shell, &progress, async |nodes| {
        let mut multis = Vec::new();
        for group in groups(client, nodes, batch.get()) {
            let mut multi = client.new_multi_writer();
            group.iter().try_for_each(|node| multi.add_delete(&node.path, None).at(&node.path))?;
            multis.push((group, multi.commit()));
        }
        for (group, reply) in multis {
            if reply.await.is_err() {
                delete_each(client, group, &progress, &mut kept).await?;
            }
        }
        Ok(())
    })
    .await?;
    progress.finish()
}

/// Runs of nodes that each fit one multi.
fn groups<'a>(client: &Client, mut rest: &'a [Node], most: usize) -> Vec<&'a [Node]> {
    let mut groups = Vec::new();
    while !rest.is_empty() {
        let mut bytes = 0;
        let fitting = rest.iter().take(most).take_while(|node| {
            bytes += STEP_BYTES + client.path().len() + node.path.len();
            bytes <= MULTI_BYTES
        });
        groups.extend(rest.split_off(..fitting.count().max(1)));
    }
    groups
}

/// One step that fails undoes its whole multi, so this does what can be done.
async fn delete_each(
    client: &Client,
    nodes: &[Node],
    progress: &Progress,
    kept: &mut String,
) -> Result<()> {
    let ask = |node: &Node| client.delete(&node.path, None);
    for (node, reply) in nodes.iter().zip(nodes.iter().map(ask).collect::<Vec<_>>()) {
        let path = &node.path;
        match answer(reply, || ask(node)).await {
            Ok(()) | Err(ClientError::NoNode) => continue,
            Err(error) if is_unanswered(&error) => return Err(error).at(path),
            Err(ClientError::NotEmpty) if paths::within(path, kept).is_some() => {}
            Err(ClientError::NotEmpty)
                if client.list_children(path).await == Err(ClientError::NoAuth) =>
            {
                progress.skip(path, &ClientError::NoAuth);
            }
            Err(ClientError::NotEmpty) => progress.note(Status::NotEmpty.because(format!(
                "{path:?} gained a child meanwhile; stop what creates them, and run this again"
            ))),
            Err(error) => progress.skip(path, &error),
        }
        kept.clone_from(path);
    }
    Ok(())
}
