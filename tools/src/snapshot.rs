//! `zabractl snapshot dump`.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use zabra::config::{Config, ServerId};
use zabra::proto::Zxid;
use zabra::replica::storage::{STATE_DIRECTORY, load_snapshot, snapshot_zxid};
use zabra::state::State;
use zabra::tree::{Node, NodeId};
use zabra::zookeeper::{self, ReadError, SNAPSHOT_MAGIC};
use zabra_wal::{Disk, OsDisk};

use crate::location::Location;
use crate::output::{Output, Style};
use crate::{Verdict, describe, path_hasher, warn};

#[derive(clap::Args)]
pub struct Arguments {
    /// A snapshot of Zabra's or ZooKeeper's, or a dataDir for its newest sound one
    #[arg(value_name = "FILE_OR_DIR")]
    path: PathBuf,
    #[command(flatten)]
    style: Style,
}

pub fn run(Arguments { path, style }: &Arguments) -> Result<Verdict> {
    let has_ours = path.join(STATE_DIRECTORY).is_dir();
    let inner = if has_ours { STATE_DIRECTORY } else { zookeeper::DIRECTORY };
    let Location { disk, file } = Location::find(path, inner)?;
    let zxid_of = |name: &str| snapshot_zxid(name).or(zookeeper::snapshot_zxid(name));
    let mut names = match file {
        Some(name) => vec![name],
        None => disk.list()?.into_iter().filter(|name| zxid_of(name).is_some()).collect(),
    };
    names.sort_by_key(|name| zxid_of(name));
    ensure!(
        !names.is_empty(),
        "there is no snapshot in {path:?}; name a dataDir, or if the server has taken none yet, \
         use `zabractl wal dump`"
    );
    let mut verdict = Verdict::Sound;
    for name in names.iter().rev() {
        if let Some(state) = load(&disk, name)? {
            print(&state, &mut Output::new(*style))?;
            break;
        }
        verdict = Verdict::Damaged;
    }
    Ok(verdict)
}

/// Ours or ZooKeeper's. Names any damage, and then gives `None`.
fn load(disk: &OsDisk, name: &str) -> Result<Option<State>> {
    let has_magic = disk.read_file(name, 4)?.is_some_and(|start| start == SNAPSHOT_MAGIC);
    if let Some(zxid) = zookeeper::snapshot_zxid(name).or(has_magic.then_some(Zxid::ZERO)) {
        let options = zookeeper::Options::new(&Config::default(), path_hasher());
        match zookeeper::read_snapshot(disk.open(name)?, zxid, &options) {
            Err(error @ ReadError::Damaged { .. }) => warn(error),
            loaded => return Ok(Some(loaded?)),
        }
    } else {
        match load_snapshot(disk, name, path_hasher()) {
            Err(error) if error.is_damage() => warn(error),
            loaded => return Ok(Some(loaded?)),
        }
    }
    Ok(None)
}

fn print(state: &State, out: &mut Output) -> io::Result<()> {
    out.line(|out| {
        out.column("type").word("snapshot");
        out.column("zxid").id(state.zxid().0);
        out.field("sessions").number(state.sessions().iter().len());
        out.field("nodes").number(state.tree().node_count());
    })?;
    let mut sessions: Vec<_> = state.sessions().iter().collect();
    sessions.sort_unstable_by_key(|session| session.id);
    for session in sessions {
        out.line(|out| {
            out.column("type").word("session");
            out.column("session").id(session.id.0);
            out.field("timeoutMs").number(session.timeout_ms);
            match session.owner {
                ServerId::NONE => out.field("server").null(),
                owner => out.field("server").number(owner.0),
            }
            out.field("ephemeralCount").number(state.tree().ephemerals(session.id).len());
            out.field("closing").flag(session.closing);
        })?;
    }
    // An explicit stack, since a tree may be deeper than the thread's.
    let mut pending = vec![state.tree().node(NodeId::ROOT)];
    while let Some(node) = pending.pop() {
        out.line(|out| describe_node(out, node))?;
        let first_child = pending.len();
        pending.extend(node.children());
        pending[first_child..].sort_unstable_by(|a, b| b.name().cmp(a.name()));
    }
    out.flush()
}

fn describe_node(out: &mut Output, node: Node<'_>) {
    out.column("type").word("node");
    out.path(Some(&node.path()));
    describe::mode(out, node.lifetime());
    out.field("stat").record(|out| describe::stat(out, &node.stat()));
    describe::acl(out, node.acl().list());
    out.data(node.data());
}
