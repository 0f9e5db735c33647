//! `zabractl du`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;

use anyhow::Result;
use indicatif::{BinaryBytes, HumanCount};

use super::Shell;
use super::node::Target;
use super::progress::Progress;
use super::walk::{Order, Walk};

#[derive(clap::Args)]
pub struct Arguments {
    /// Rank subtrees down to this many levels; all below them is still counted
    #[arg(short, long, default_value_t = 1)]
    depth: usize,
    /// How many to show, besides the total
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    top: usize,
    /// What to rank by
    #[arg(long, value_enum, default_value_t = Measure::Bytes)]
    by: Measure,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Measure {
    Bytes,
    Nodes,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Size {
    nodes: u64,
    bytes: u64,
}

impl Size {
    fn add(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.bytes += other.bytes;
    }

    /// The largest is least.
    fn rank(self, by: Measure) -> Reverse<[u64; 2]> {
        Reverse(match by {
            Measure::Bytes => [self.bytes, self.nodes],
            Measure::Nodes => [self.nodes, self.bytes],
        })
    }
}

pub async fn run(
    shell: &Shell<'_>,
    Arguments { depth, top, by, target }: &Arguments,
) -> Result<()> {
    let root = shell.resolve(&target.path)?;
    let progress = Progress::new("counted");
    // For each depth, the sum of the finished subtrees whose parent is yet to come.
    let mut sums: Vec<Size> = Vec::new();
    // The smallest is on top. The root is the largest, so it always stays.
    let mut largest = BinaryHeap::<(_, String, Size)>::new();
    let walk = Walk { root: &root, order: Order::ChildrenFirst, max_depth: None };
    walk.run(shell, &progress, async |nodes| {
        for node in nodes {
            let bytes = progress.readable(node).map_or(0, |stat| stat.data_length as u64);
            sums.resize(node.depth + 2, Size::default());
            let mut size = mem::take(&mut sums[node.depth + 1]);
            size.add(Size { nodes: 1, bytes });
            sums[node.depth].add(size);
            let rank = size.rank(*by);
            let is_full = largest.len() > *top;
            if node.depth <= *depth
                && !(is_full && largest.peek().is_some_and(|(last, ..)| rank >= *last))
            {
                largest.push((rank, node.path.clone(), size));
                if is_full {
                    largest.pop();
                }
            }
        }
        Ok(())
    })
    .await?;

    let outcome = progress.finish();
    let mut out = target.format.output();
    let row = |nodes: &str, bytes: &str, path: &str| format!("{nodes:>13} {bytes:>11}  {path}");
    if !out.is_json() {
        out.line(|out| out.prose(row("NODES", "DATA", "PATH").as_bytes()))?;
    }
    for (_, path, Size { nodes, bytes }) in largest.into_sorted_vec() {
        out.line(|out| {
            if out.is_json() {
                out.path(Some(path.as_bytes()));
                out.field("nodes").number(nodes);
                out.field("bytes").number(bytes);
            } else {
                let (nodes, bytes) =
                    (HumanCount(nodes).to_string(), BinaryBytes(bytes).to_string());
                out.prose(row(&nodes, &bytes, &path).as_bytes());
            }
        })?;
    }
    out.flush()?;
    outcome
}
