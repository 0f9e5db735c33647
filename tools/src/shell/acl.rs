//! ACLs in zkCli's notation, and the commands for them.

use std::str::FromStr;

use anyhow::Result;
use zabra::proto::{AclEntry, Perms, Put};
use zabra_recipes::zookeeper_client::{Acl, AuthId, Error as ClientError, Permission};

use super::Shell;
use super::node::Target;
use super::progress::Progress;
use super::show::{self, Format};
use super::walk::{Order, Walk};
use crate::describe::{self, PERMISSION_LETTERS};
use crate::failure::At;

/// In the order of [`PERMISSION_LETTERS`].
const CLIENT_PERMISSIONS: [Permission; 5] = [
    Permission::CREATE,
    Permission::DELETE,
    Permission::READ,
    Permission::WRITE,
    Permission::ADMIN,
];

#[derive(Clone)]
pub struct AccessList(pub Vec<Entry>);

#[derive(Clone)]
pub struct Entry {
    pub scheme: String,
    pub id: String,
    pub perms: Perms,
}

#[derive(clap::Args)]
pub struct Get {
    /// Also print the stat
    #[arg(short, long)]
    stat: bool,
    /// Show the hashes of digest passwords, in place of x
    #[arg(long)]
    hashes: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Set {
    path: String,
    /// Such as world:anyone:r,auth::cdrwa
    acl: AccessList,
    /// Only if the ACL has this version
    #[arg(short = 'v', long = "if-version", value_name = "VERSION", allow_negative_numbers = true)]
    version: Option<i32>,
    /// Print the new stat
    #[arg(short, long)]
    stat: bool,
    /// Also for every node below it
    #[arg(short = 'R', long, conflicts_with_all = ["version", "stat", "json"])]
    recursive: bool,
    #[command(flatten)]
    format: Format,
}

impl FromStr for Entry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write SCHEME:ID:PERMISSIONS, with permissions from the letters cdrwa";
        let (scheme, rest) = text.split_once(':').ok_or(FORM)?;
        let (id, letters) = rest.rsplit_once(':').ok_or(FORM)?;
        let mut perms = Perms(0);
        for letter in letters.bytes() {
            let known = PERMISSION_LETTERS.iter().find(|(_, known)| *known == letter);
            perms.0 |= known.ok_or(FORM)?.0.0;
        }
        let entry = Self { scheme: scheme.into(), id: id.into(), perms };
        if is_masked(&entry.borrowed()) {
            return Err("the password's hash is hidden as x, and nobody could match that");
        }
        Ok(entry)
    }
}

impl FromStr for AccessList {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split(',').map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl Entry {
    fn from_client(entry: &Acl) -> Self {
        let pairs = CLIENT_PERMISSIONS.into_iter().zip(PERMISSION_LETTERS);
        let granted = pairs.filter(|(theirs, _)| entry.permission().has(*theirs));
        let perms = Perms(granted.map(|(_, (ours, _))| ours.0).sum());
        Self { scheme: entry.scheme().into(), id: entry.id().into(), perms }
    }

    fn for_client(&self) -> Acl {
        let pairs = CLIENT_PERMISSIONS.into_iter().zip(PERMISSION_LETTERS);
        let granted = pairs.filter(|(_, (ours, _))| self.perms.intersects(*ours));
        let permission = granted.fold(Permission::NONE, |all, (theirs, _)| all | theirs);
        Acl::new(permission, AuthId::new(&self.scheme, &self.id))
    }

    fn borrowed(&self) -> AclEntry<'_> {
        let (scheme, id) = (Some(self.scheme.as_bytes()), Some(self.id.as_bytes()));
        AclEntry { perms: self.perms, scheme, id }
    }
}

impl AccessList {
    pub fn for_client(&self) -> Vec<Acl> {
        self.0.iter().map(Entry::for_client).collect()
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_list(&self.0, |bytes, entry| entry.borrowed().encode(bytes));
        bytes
    }
}

/// Whether the server has hidden the hash, as it does from those without the admin permission.
pub fn is_masked(entry: &AclEntry<'_>) -> bool {
    entry.scheme == Some(b"digest") && entry.id.is_some_and(|id| id.ends_with(b":x"))
}

pub async fn get(shell: &Shell<'_>, Get { stat, hashes, target }: &Get) -> Result<()> {
    let path = shell.resolve(&target.path)?;
    let (acl, node_stat) = shell.client.get_acl(&path).await.at(&path)?;
    let text = |entry| describe::acl_entry(&Entry::from_client(entry).borrowed(), *hashes);
    let entries: Vec<_> = acl.iter().map(text).collect();
    let mut out = target.format.output();
    if out.is_json() {
        out.line(|out| {
            out.path(Some(path.as_bytes()));
            out.field("acl").list(entries.iter(), |out, entry| out.text(entry));
            show::stat_field(out, &node_stat);
        })?;
    } else {
        out.line(|out| out.text(&entries.join(&b',')))?;
        if *stat {
            show::stat_lines(&mut out, &node_stat)?;
        }
    }
    Ok(out.flush()?)
}

pub async fn set(shell: &Shell<'_>, arguments: &Set) -> Result<()> {
    let (root, acl) = (shell.resolve(&arguments.path)?, arguments.acl.for_client());
    if !arguments.recursive {
        let stat = shell.client.set_acl(&root, &acl, arguments.version).await.at(&root)?;
        return arguments.format.written(&root, &stat, arguments.stat);
    }
    let progress = Progress::new("changed");
    // The walk lists a node before it is visited, so the new ACL may well shut this user out.
    let walk = Walk { root: &root, order: Order::ParentsFirst, max_depth: None };
    walk.run(shell, &progress, async |nodes| {
        let set = nodes.iter().map(|node| shell.client.set_acl(&node.path, &acl, None));
        for (node, reply) in nodes.iter().zip(set.collect::<Vec<_>>()) {
            match reply.await {
                Err(ClientError::NoNode) => {}
                Ok(_) => _ = progress.readable(node),
                Err(error @ ClientError::NoAuth) => progress.skip(&node.path, &error),
                Err(error) => return Err(error).at(&node.path),
            }
        }
        Ok(())
    })
    .await?;
    progress.finish()
}

pub async fn whoami(shell: &Shell<'_>, format: Format) -> Result<()> {
    let mut out = format.output();
    for user in shell.client.list_auth_users().await.at("/")? {
        out.line(|out| {
            out.column("scheme").text(user.scheme().as_bytes());
            out.column("user").text(user.user().as_bytes());
        })?;
    }
    Ok(out.flush()?)
}
