//! `zabractl find`, and `ls -R`, which is a search without tests.

use anyhow::Result;
use regex::bytes::Regex;
use zabra_recipes::zookeeper_client::{Error as ClientError, Stat};

use super::node::Target;
use super::progress::Progress;
use super::walk::{Node, Order, Walk, answer};
use super::{Shell, paths, show};
use crate::failure::At;
use crate::wal::filter::{id, unix_ms};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print each node's stat
    #[arg(short, long)]
    stat: bool,
    /// Go only this many levels down
    #[arg(short, long)]
    depth: Option<usize>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    tests: Tests,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Tests")]
struct Tests {
    /// The whole name fits this pattern, where * is any text and ? is any character
    #[arg(long, value_name = "PATTERN", value_parser = wildcards)]
    name: Option<Regex>,
    /// The data holds a match of this regular expression
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    data: Option<Regex>,
    /// It is ephemeral
    #[arg(long)]
    ephemeral: bool,
    /// It is an ephemeral of this session
    #[arg(long, value_name = "ID", value_parser = id, allow_negative_numbers = true)]
    session: Option<u64>,
    /// Its data was last written at this time or later: RFC 3339, or an age such as 10m or 2d
    #[arg(long, value_name = "TIME", value_parser = unix_ms)]
    newer: Option<i64>,
    /// Its data was last written at this time or earlier
    #[arg(long, value_name = "TIME", value_parser = unix_ms)]
    older: Option<i64>,
    /// It has at least this much data
    #[arg(long, value_name = "BYTES")]
    min_bytes: Option<i32>,
    /// It has at least this many children
    #[arg(long, value_name = "COUNT")]
    min_children: Option<i32>,
    /// It has no children
    #[arg(long)]
    leaf: bool,
}

impl Arguments {
    pub fn everything(Target { path, format }: &Target, stat: bool) -> Self {
        let target = Target { path: path.clone(), format: *format };
        Self { stat, depth: None, target, tests: Tests::default() }
    }
}

impl Tests {
    /// All but the test of the data.
    fn admit(&self, path: &str, stat: &Stat) -> bool {
        (!self.ephemeral || stat.ephemeral_owner != 0)
            && self.session.is_none_or(|session| stat.ephemeral_owner.cast_unsigned() == session)
            && self.newer.is_none_or(|time| stat.mtime >= time)
            && self.older.is_none_or(|time| stat.mtime <= time)
            && self.min_bytes.is_none_or(|bytes| stat.data_length >= bytes)
            && self.min_children.is_none_or(|count| stat.num_children >= count)
            && (!self.leaf || stat.num_children == 0)
            && self.name.as_ref().is_none_or(|name| name.is_match(paths::name(path).as_bytes()))
    }
}

pub async fn run(shell: &Shell<'_>, arguments: &Arguments) -> Result<()> {
    let Arguments { stat, depth, target, tests } = arguments;
    let (root, mut out) = (shell.resolve(&target.path)?, target.format.output());
    let progress = Progress::new("searched");
    let walk = Walk { root: &root, order: Order::ParentsFirst, max_depth: *depth };
    walk.run(shell, &progress, async |nodes| {
        let is_admitted =
            |node: &&Node| progress.readable(node).is_some_and(|s| tests.admit(&node.path, s));
        let mut found: Vec<_> = nodes.iter().filter(is_admitted).collect();
        if let Some(pattern) = &tests.data {
            found = with_data(shell, &progress, found, pattern).await?;
        }
        progress.aside(|| {
            for node in found {
                let shown = node.stat.as_ref().filter(|_| *stat || out.is_json());
                show::node(&mut out, &node.path, shown)?;
            }
            Ok(out.flush()?)
        })
    })
    .await?;
    progress.finish()
}

async fn with_data<'a>(
    shell: &Shell<'_>,
    progress: &Progress,
    nodes: Vec<&'a Node>,
    pattern: &Regex,
) -> Result<Vec<&'a Node>> {
    let ask = |node: &Node| shell.client.get_data(&node.path);
    let replies: Vec<_> = nodes.iter().map(|node| ask(node)).collect();
    let mut found = Vec::new();
    for (node, reply) in nodes.into_iter().zip(replies) {
        match answer(reply, || ask(node)).await {
            Err(ClientError::NoNode) => {}
            Err(error @ ClientError::NoAuth) => progress.skip(&node.path, &error),
            result => found.extend(pattern.is_match(&result.at(&node.path)?.0).then_some(node)),
        }
    }
    Ok(found)
}

fn wildcards(pattern: &str) -> Result<Regex, regex::Error> {
    let parts = pattern.chars().map(|character| match character {
        '*' => ".*".into(),
        '?' => ".".into(),
        _ => regex::escape(&character.to_string()),
    });
    Regex::new(&format!("^{}$", parts.collect::<String>()))
}
