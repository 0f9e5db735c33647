//! `zabractl migrate check`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use zabra::config::{Config, Level};
use zabra::replica::storage::Course;
use zabra::runtime::Rehearsal;
use zabra::tree::{Lifetime, NodeId, Tree};
use zabra::zookeeper::Loaded;

use crate::Verdict;

/// Any other comes from a provider in Java.
const SCHEMES: [&[u8]; 5] = [b"world", b"digest", b"ip", b"sasl", b"x509"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The server's zoo.cfg
    config: PathBuf,
    /// A key or a system property, as the server would be given it
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

pub fn run(Arguments { config, overrides }: &Arguments) -> Result<Verdict> {
    ensure!(config.is_file(), "there is no file {config:?}; name the server's zoo.cfg");
    let Rehearsal { config, notices, refusals, course, data } = Rehearsal::of(config, overrides);
    let mut lines = Vec::new();
    for notice in notices {
        lines.push((if notice.level == Level::Warning { "differs" } else { "note" }, notice.text));
    }
    match (&config, course, data) {
        (Some(config), Some(course), Some(data)) => describe(config, course, data, &mut lines),
        (Some(config), Some(_), None) => {
            let text = format!("{:?} holds nothing to import", config.data_dir);
            lines.push(("data", text));
        }
        _ => {}
    }
    let (verdict, outcome) = match refusals.len() {
        0 => (Verdict::Sound, "Zabra would start."),
        _ => (Verdict::Damaged, "Zabra would not start."),
    };
    lines.extend(refusals.into_iter().map(|refusal| ("refused", refusal)));
    let mut out = io::stdout().lock();
    lines.iter().try_for_each(|(label, text)| writeln!(out, "{label:<10}{text}"))?;
    writeln!(out, "{outcome} Nothing was changed.")?;
    Ok(verdict)
}

fn describe(config: &Config, course: Course, data: Loaded, lines: &mut Vec<(&str, String)>) {
    let tree = data.state.tree();
    let containers = tree.reapable().filter(|node| node.lifetime() == Lifetime::Container).count();
    let (ephemerals, ttls) = (tree.ephemeral_count(), tree.reapable().len() - containers);
    let mut differences = data.warnings.clone();
    if course == Course::ImportAgain {
        differences
            .push("this was imported before, so it votes only with every voter present".into());
    }
    if ttls > 0 && !config.extended_types {
        differences.push("there are TTL nodes, but extendedTypesEnabled is not set".into());
    }
    differences.extend(out_of_reach(tree, config.max_request_bytes));
    lines.extend(differences.into_iter().map(|text| ("differs", text)));

    lines.extend(data.snapshot.iter().map(|path| ("snapshot", format!("{path:?}"))));
    lines.push(("imports", data.to_string()));
    let bytes = tree.payload_bytes();
    let kinds = format!("{ephemerals} ephemerals, {containers} containers, {ttls} TTL nodes");
    lines.push(("holds", format!("{kinds}, {bytes} bytes of paths and data")));
    lines.push(("epoch", format!("the next is above {}", data.accepted_epoch)));
}

/// Signs of settings that lived in the JVM's flags, or of code that lived in the JVM.
fn out_of_reach(tree: &Tree, max_request_bytes: usize) -> Vec<String> {
    let (mut largest, mut schemes) = (0, BTreeSet::new());
    for node in tree.node(NodeId::ROOT).subtree() {
        largest = largest.max(node.data().map_or(0, <[u8]>::len));
        let named = node.acl().list().iter().filter_map(|entry| entry.scheme);
        schemes.extend(named.filter(|scheme| !SCHEMES.contains(scheme)));
    }
    let unknown = schemes.into_iter().map(String::from_utf8_lossy).map(|scheme| {
        format!("some ACLs name the scheme {scheme:?}, with which no client can log in")
    });
    let oversize = (largest > max_request_bytes).then(|| {
        format!(
            "a node has {largest} bytes, which no client can write unless jute.maxbuffer is set"
        )
    });
    unknown.chain(oversize).collect()
}
