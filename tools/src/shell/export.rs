//! `zabractl export`: a heading, a line for each node with parents first, and a closing count.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use zabra::proto::{Acl, NodeRead, OpCode, Put, Reader};
use zabra_recipes::zookeeper_client::Error as ClientError;

use super::progress::Progress;
use super::show::Format;
use super::walk::{Node, Order, Walk};
use super::wire::{Reply, Requests, Wire};
use super::{Shell, acl, node, paths};
use crate::describe;
use crate::failure::{At, Status};
use crate::output::Output;

pub const FORMAT: u32 = 1;
/// The servers' own subtree, which is exported only when it is named.
const SYSTEM: &str = "/zookeeper";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(default_value = ".")]
    path: String,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

struct Exporter<'a> {
    out: Output,
    progress: &'a Progress,
    count: u64,
    /// The latest node that was left out. Without it, its descendants could not be imported.
    omitted: Option<String>,
}

pub async fn run(shell: &Shell<'_>, Arguments { path, output }: &Arguments) -> Result<()> {
    let root = shell.resolve(path)?;
    // Before an earlier export is overwritten.
    node::existing(shell, &root).await?;
    let (progress, mut wire) = (Progress::new("exported"), Wire::new(shell));
    let out = Format { json: true }.output_to(output.as_deref())?;
    let mut exporter = Exporter { out, progress: &progress, count: 0, omitted: None };
    exporter.out.line(|out| {
        out.field("type").word("export");
        out.field("format").number(FORMAT);
        out.field("root").text(root.as_bytes());
    })?;
    let is_whole_tree = shell.server_path(&root) == "/";
    let is_wanted = |node: &&Node| {
        !(is_whole_tree && paths::within(SYSTEM, &node.path).is_some())
            && progress.readable(node).is_some_and(|stat| stat.ephemeral_owner == 0)
    };
    let walk = Walk { root: &root, order: Order::ParentsFirst, max_depth: None };
    walk.run(shell, &progress, async |nodes| {
        let nodes: Vec<_> = nodes.iter().filter(is_wanted).collect();
        let mut requests = Requests::default();
        for node in &nodes {
            let path = shell.server_path(&node.path).into_bytes();
            requests
                .push(OpCode::GetData, |out| NodeRead { path: &path, watch: false }.encode(out));
            requests.push(OpCode::GetAcl, |out| out.put_bytes(&path));
        }
        let replies = wire.exchange(&requests).or_else(|_| wire.exchange(&requests))?;
        let mut contents = Vec::new();
        for (node, [data, acl]) in nodes.into_iter().zip(replies.as_chunks().0) {
            contents.extend(exporter.read(node, data, acl)?);
        }
        Ok(progress.aside(|| exporter.write(&contents))?)
    })
    .await?;
    let Exporter { mut out, count, .. } = exporter;
    let outcome = progress.finish();
    out.line(|out| {
        out.field("type").word("end");
        out.field("nodes").number(count);
    })?;
    out.flush()?;
    outcome
}

struct Contents<'a> {
    node: &'a Node,
    data: Option<&'a [u8]>,
    acl: Acl<'a>,
}

impl Exporter<'_> {
    fn read<'a>(
        &mut self,
        node: &'a Node,
        data: &'a Reply,
        acl: &'a Reply,
    ) -> Result<Option<Contents<'a>>> {
        let path = &node.path;
        if self.omitted.as_ref().is_some_and(|omitted| paths::within(omitted, path).is_some()) {
            return Ok(None);
        }
        match (data, acl) {
            (Ok(data), Ok(acl)) => {
                let (data, acl): (_, Acl) = (Reader::new(data).read()?, Reader::new(acl).read()?);
                if acl.iter().any(|entry| acl::is_masked(&entry)) {
                    self.progress.note(Status::NoPermission.because(format!(
                        "{path:?}: the server hides the ACL's hashes; export as a user with the \
                         admin permission, or import with --acl"
                    )));
                }
                return Ok(Some(Contents { node, data, acl }));
            }
            (Err(error), _) | (_, Err(error)) => match error {
                ClientError::NoNode => {}
                ClientError::NoAuth => self.progress.skip(path, error),
                _ => return Err(error.clone()).at(path),
            },
        }
        self.omitted = Some(path.clone());
        Ok(None)
    }

    fn write(&mut self, nodes: &[Contents]) -> io::Result<()> {
        for Contents { node, data, acl } in nodes {
            self.out.line(|out| {
                out.field("type").word("node");
                out.path(Some(node.path.as_bytes()));
                out.field("leaf").flag(node.stat.is_some_and(|stat| stat.num_children == 0));
                let entries = acl.iter().map(|entry| describe::acl_entry(&entry, true));
                out.field("acl").list(entries, |out, entry| out.text(&entry));
                out.data(*data);
            })?;
        }
        self.count += nodes.len() as u64;
        self.out.flush()
    }
}
