//! `zabractl import`.

mod file;

use std::path::PathBuf;

use anyhow::{Context, Result};
use zabra::proto::{Acl, Create, CreateMode, MultiHeader, OpCode, Perms, Put, Reader, Step};
use zabra_recipes::zookeeper_client::{Acls, AuthUser, Error as ClientError};

use super::acl::{AccessList, Entry};
use super::progress::Progress;
use super::show::Format;
use super::wire::{Requests, Wire};
use super::{MULTI_BYTES, Shell, node, paths};
use crate::failure::{At, Status};
use file::{ExportFile, Record};

const MULTI_STEPS: usize = 1000;
/// What a create takes in a multi, besides its path, data and ACL.
const STEP_BYTES: usize = 21;

#[derive(clap::Args)]
pub struct Arguments {
    /// What export wrote, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Where the exported subtree's root goes [default: where it was]
    #[arg(long, value_name = "PATH")]
    to: Option<String>,
    /// What to do about a node that exists
    #[arg(long, value_enum, default_value_t = Existing::Fail)]
    existing: Existing,
    /// Give every node this ACL in place of its own
    #[arg(long)]
    acl: Option<AccessList>,
    /// Create the root's missing parents
    #[arg(short, long)]
    parents: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Existing {
    /// Stop
    Fail,
    /// Leave it as it is
    Skip,
    /// Replace its data and ACL
    Overwrite,
}

/// A node as it goes on the wire.
struct NewNode {
    path: String,
    data: Option<Vec<u8>>,
    acl: Vec<u8>,
    /// Its real ACL, if `acl` has a further entry that lets the import create its children.
    final_acl: Option<Vec<u8>>,
}

struct Importer<'a> {
    shell: &'a Shell<'a>,
    wire: Wire<'a>,
    existing: Existing,
    users: Vec<AuthUser>,
    /// The path and the real ACL of each node that was written with a further entry.
    loosened: Vec<(String, Vec<u8>)>,
    created: usize,
    found: usize,
}

pub async fn run(shell: &Shell<'_>, arguments: &Arguments) -> Result<()> {
    let mut file = ExportFile::open(shell.input(&arguments.file)?)?;
    let root = shell.resolve(arguments.to.as_ref().unwrap_or(&file.root))?;
    if arguments.parents {
        node::make_parents(shell, &root, Acls::anyone_all()).await?;
    }
    let mut importer = Importer {
        shell,
        wire: Wire::new(shell),
        existing: arguments.existing,
        users: shell.client.list_auth_users().await.at(&root)?,
        loosened: Vec::new(),
        created: 0,
        found: 0,
    };
    let imported = importer.read(&mut file, &root, arguments.acl.as_ref()).await;
    let restored = importer.restore_acls();
    let Importer { created, found, existing, .. } = importer;
    restored.context("some ACLs still let this user in; import again with --existing overwrite")?;
    imported.with_context(|| format!("stopped after creating {created} nodes"))?;
    // So that the shell's own session sees what the other one wrote.
    shell.client.sync(&root).await.at(&root)?;

    let mut out = arguments.format.output();
    let overwritten = if existing == Existing::Overwrite { found } else { 0 };
    out.line(|out| {
        out.field("created").number(created);
        out.field("overwritten").number(overwritten);
        out.field("skipped").number(found - overwritten);
    })?;
    Ok(out.flush()?)
}

impl Importer<'_> {
    async fn read(
        &mut self,
        file: &mut ExportFile,
        root: &str,
        acl: Option<&AccessList>,
    ) -> Result<()> {
        let progress = Progress::new("imported");
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        while let Some(record) = file.next(acl)? {
            let node = self.prepare(root, record);
            if node.path == "/" && self.existing != Existing::Overwrite {
                // There is always a root, so it is no sign of a mistake.
                self.found += 1;
                continue;
            }
            let path_bytes = self.shell.client.path().len() + node.path.len();
            let bytes =
                STEP_BYTES + path_bytes + node.acl.len() + node.data.as_ref().map_or(0, Vec::len);
            if batch.len() == MULTI_STEPS || batch_bytes + bytes > MULTI_BYTES {
                self.write(&batch)?;
                progress.advance(batch.len());
                batch.clear();
                batch_bytes = 0;
                // Lets Ctrl-C through.
                tokio::task::yield_now().await;
            }
            batch.push(node);
            batch_bytes += bytes;
        }
        self.write(&batch)
    }

    fn prepare(&self, root: &str, Record { path, is_leaf, mut acl, data }: Record) -> NewNode {
        let is_mine = |entry: &Entry, user: &AuthUser| {
            let name = if entry.scheme == "digest" {
                entry.id.split(':').next()
            } else {
                Some(&*entry.id)
            };
            entry.scheme == user.scheme() && name == Some(user.user())
        };
        let lets_me_create = |entry: &Entry| {
            entry.perms.intersects(Perms::CREATE)
                && (entry.scheme == "world" || self.users.iter().any(|user| is_mine(entry, user)))
        };
        let mut final_acl = None;
        if !is_leaf && !acl.0.iter().any(lets_me_create) {
            final_acl = Some(acl.encoded());
            // Every connection has an address. Any other identity is narrower.
            let (scheme, id) = match &self.users[..] {
                [only] if only.scheme() == "ip" => ("ip", only.user()),
                _ => ("auth", ""),
            };
            let perms = Perms(Perms::CREATE.0 | Perms::ADMIN.0);
            acl.0.push(Entry { scheme: scheme.into(), id: id.into(), perms });
        }
        NewNode { path: paths::graft(root, &path), data, acl: acl.encoded(), final_acl }
    }

    fn write(&mut self, nodes: &[NewNode]) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        let mut multi = Requests::default();
        multi.push(OpCode::Multi, |out| {
            for node in nodes {
                MultiHeader::step(OpCode::Create).encode(out);
                put_create(out, self.shell, node);
            }
            MultiHeader::END.encode(out);
        });
        // Each step of a multi that failed has an error in the place of its result.
        let is_done = |body: &Vec<u8>| {
            Reader::new(body).read::<MultiHeader>().is_ok_and(|first| first.opcode > 0)
        };
        if self.wire.exchange(&multi)?[0].as_ref().is_ok_and(is_done) {
            self.created += nodes.len();
            nodes.iter().for_each(|node| self.note_written(node));
            return Ok(());
        }
        // Where one node is to stop the import, none after it may be under way.
        let at_once = if self.existing == Existing::Fail { 1 } else { nodes.len() };
        nodes.chunks(at_once).try_for_each(|nodes| self.write_each(nodes))
    }

    fn write_each(&mut self, nodes: &[NewNode]) -> Result<()> {
        let mut creates = Requests::default();
        nodes
            .iter()
            .for_each(|node| creates.push(OpCode::Create, |out| put_create(out, self.shell, node)));
        let (mut present, mut failure) = (Vec::new(), None);
        for (node, reply) in nodes.iter().zip(self.wire.exchange(&creates)?) {
            let path = &node.path;
            let result = match reply {
                Ok(_) => {
                    self.created += 1;
                    self.note_written(node);
                    continue;
                }
                Err(ClientError::NoNode) => Err(node::missing_parent(path)),
                // The server checks the parent's ACL before it looks for the node.
                Err(ClientError::NoAuth) if self.exists(path)? => self.accept_existing(path),
                Err(ClientError::NodeExists) => self.accept_existing(path),
                Err(_) if path == "/" => self.accept_existing(path),
                Err(error) => Err(error).at(path),
            };
            match result {
                Ok(()) => present.push(node),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        self.found += present.len();
        if self.existing == Existing::Overwrite { self.overwrite(&present) } else { Ok(()) }
    }

    fn accept_existing(&self, path: &str) -> Result<()> {
        if self.existing != Existing::Fail {
            return Ok(());
        }
        let remedy = "choose another place with --to, or give --existing skip or overwrite";
        Err(Status::Exists.because(format!("{path:?} exists; {remedy}")))
    }

    fn exists(&mut self, path: &str) -> Result<bool> {
        let mut request = Requests::default();
        request.push(OpCode::GetAcl, |out| out.put_bytes(self.shell.server_path(path).as_bytes()));
        Ok(self.wire.exchange(&request)?[0] != Err(ClientError::NoNode))
    }

    fn overwrite(&mut self, nodes: &[&NewNode]) -> Result<()> {
        let mut requests = Requests::default();
        for node in nodes {
            let path = self.shell.server_path(&node.path);
            let step = Step::SetData {
                path: Some(path.as_bytes()),
                data: node.data.as_deref(),
                version: -1,
            };
            requests.push(OpCode::SetData, |out| step.encode(out));
            push_set_acl(&mut requests, &path, &node.acl);
        }
        let replies = self.wire.exchange(&requests)?;
        let mut result = Ok(());
        for (node, [data, acl]) in nodes.iter().zip(replies.as_chunks().0) {
            if acl.is_ok() {
                self.note_written(node);
            }
            result = result.and_then(|()| data.clone().and(acl.clone()).map(drop).at(&node.path));
        }
        result
    }

    fn note_written(&mut self, node: &NewNode) {
        self.loosened.extend(node.final_acl.clone().map(|acl| (node.path.clone(), acl)));
    }

    fn restore_acls(&mut self) -> Result<()> {
        for nodes in self.loosened.chunks(MULTI_STEPS) {
            let mut requests = Requests::default();
            for (path, acl) in nodes {
                push_set_acl(&mut requests, &self.shell.server_path(path), acl);
            }
            for ((path, _), reply) in nodes.iter().zip(self.wire.exchange(&requests)?) {
                if reply != Err(ClientError::NoNode) {
                    reply.at(path)?;
                }
            }
        }
        Ok(())
    }
}

fn put_create(out: &mut Vec<u8>, shell: &Shell, node: &NewNode) {
    let path = shell.server_path(&node.path);
    let create = Create {
        opcode: OpCode::Create,
        path: Some(path.as_bytes()),
        data: node.data.as_deref(),
        acl: Some(Acl::from_encoded(&node.acl)),
        flags: CreateMode::Persistent as i32,
        ttl_ms: -1,
    };
    Step::Create(create).encode(out);
}

fn push_set_acl(requests: &mut Requests, server_path: &str, acl: &[u8]) {
    requests.push(OpCode::SetAcl, |out| {
        out.put_bytes(server_path.as_bytes());
        out.put_raw(acl);
        out.put_i32(-1);
    });
}
