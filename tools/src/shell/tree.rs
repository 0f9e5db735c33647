//! `zabractl tree`.

use anyhow::Result;

use super::node::Target;
use super::progress::Progress;
use super::walk::{Node, Order, Walk};
use super::{Shell, paths, show};

#[derive(clap::Args)]
pub struct Arguments {
    /// Go only this many levels down
    #[arg(short, short_alias = 'L', long)]
    depth: Option<usize>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(shell: &Shell<'_>, Arguments { depth, target }: &Arguments) -> Result<()> {
    let (root, mut out) = (shell.resolve(&target.path)?, target.format.output());
    let progress = Progress::new("read");
    // What each ancestor below the root draws beside its descendants.
    let mut margins = Vec::new();
    let walk = Walk { root: &root, order: Order::ParentsFirst, max_depth: *depth };
    walk.run(shell, &progress, async |nodes| {
        nodes.iter().for_each(|node| _ = progress.readable(node));
        progress.aside(|| {
            for node in nodes {
                if out.is_json() {
                    show::node(&mut out, &node.path, node.stat.as_ref())?;
                } else {
                    let line = branch(node, &mut margins) + &remarks(node, *depth);
                    out.line(|out| out.prose(line.as_bytes()))?;
                }
            }
            Ok(out.flush()?)
        })
    })
    .await?;
    progress.finish()
}

fn branch(node: &Node, margins: &mut Vec<&str>) -> String {
    let Some(ancestors) = node.depth.checked_sub(1) else { return node.path.clone() };
    let (twig, margin) =
        if node.is_last { ("└── ", "    ") } else { ("├── ", "│   ") };
    margins.truncate(ancestors);
    let line = margins.concat() + twig + paths::name(&node.path);
    margins.push(margin);
    line
}

fn remarks(node: &Node, max_depth: Option<usize>) -> String {
    let Some(stat) = node.stat else { return "  (no permission)".into() };
    let is_cut = max_depth == Some(node.depth) && stat.num_children > 0;
    let remarks = [
        (stat.data_length > 0).then(|| format!("{} B", stat.data_length)),
        (stat.ephemeral_owner != 0).then(|| "ephemeral".into()),
        is_cut.then(|| format!("{} more", stat.num_children)),
    ];
    let remarks: Vec<String> = remarks.into_iter().flatten().collect();
    if remarks.is_empty() { String::new() } else { format!("  ({})", remarks.join(", ")) }
}
