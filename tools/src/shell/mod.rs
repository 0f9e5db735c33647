//! The commands that read and write nodes, one at a time or in a session of many.

mod acl;
mod complete;
mod deleteall;
mod du;
mod export;
mod find;
mod import;
mod interactive;
mod node;
mod paths;
mod progress;
mod quota;
mod show;
mod tree;
mod walk;
mod wire;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use zabra_recipes::zookeeper_client::Client;

use crate::connection::Connection;
use crate::failure::Status;
use crate::{is_closed_pipe, warn};

/// A quarter of the servers' default limit on a request.
const MULTI_BYTES: usize = 256 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read commands from the terminal or a pipe; the default
    Shell,
    #[command(flatten)]
    Verb(Verb),
}

/// What works both as an argument of `zabractl` and as a line of its shell. The names are zkCli's.
#[derive(clap::Subcommand)]
pub enum Verb {
    /// List a node's children
    Ls(node::List),
    /// Print a node's data
    Get(node::Get),
    /// Replace a node's data
    Set(node::Set),
    /// Create a node
    Create(node::Create),
    /// Delete a node that has no children
    Delete(node::Delete),
    /// Delete a node and all below it
    Deleteall(deleteall::Arguments),
    /// Print a node's versions, times and sizes
    Stat(node::Target),
    /// Print a node's ACL
    #[command(name = "getAcl", alias = "getacl")]
    GetAcl(acl::Get),
    /// Replace a node's ACL
    #[command(name = "setAcl", alias = "setacl")]
    SetAcl(acl::Set),
    /// Wait until the server has caught up with its leader
    Sync(node::Target),
    /// List this session's ephemeral nodes; for anyone's, use find --ephemeral
    #[command(name = "getEphemerals", alias = "getephemerals")]
    GetEphemerals(node::Target),
    /// Count all the nodes below a node
    #[command(name = "getAllChildrenNumber", alias = "getallchildrennumber")]
    GetAllChildrenNumber(node::Target),
    /// List the identities that the server knows this connection by
    Whoami(show::Format),
    /// Set limits on a subtree
    Setquota(quota::Set),
    /// Print a subtree's limits
    Listquota(node::Target),
    /// Remove some or all of a subtree's limits
    Delquota(quota::Delete),
    /// Draw a subtree
    Tree(tree::Arguments),
    /// List the nodes of a subtree that meet every test given
    Find(find::Arguments),
    /// Show which subtrees are largest
    Du(du::Arguments),
    /// Write a subtree's data and ACLs as JSON lines
    Export(export::Arguments),
    /// Create the nodes of an export
    Import(import::Arguments),
}

struct Shell<'a> {
    connection: &'a Connection,
    client: Client,
    /// Where relative paths begin.
    directory: String,
    /// The scheme and credentials of each `addauth`, for further sessions.
    identities: Vec<(String, String)>,
    /// Whether commands come from standard input, so that data cannot.
    reads_commands: bool,
}

/// Returns the exit status.
pub fn run(command: &Command, connection: &Connection) -> u8 {
    let result = connection.run(async |session| {
        let mut shell = Shell {
            connection,
            client: session.client().clone(),
            directory: "/".into(),
            identities: Vec::new(),
            reads_commands: matches!(command, Command::Shell),
        };
        match command {
            Command::Shell => interactive::run(&mut shell).await,
            Command::Verb(verb) => shell.perform(verb).await,
        }
    });
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            warn(format_args!("{error:#}"));
            Status::of(&error) as u8
        }
        _ => 0,
    }
}

impl Shell<'_> {
    async fn perform(&self, verb: &Verb) -> Result<()> {
        match verb {
            Verb::Ls(arguments) => node::list(self, arguments).await,
            Verb::Get(arguments) => node::get(self, arguments).await,
            Verb::Set(arguments) => node::set(self, arguments).await,
            Verb::Create(arguments) => node::create(self, arguments).await,
            Verb::Delete(arguments) => node::delete(self, arguments).await,
            Verb::Deleteall(arguments) => deleteall::run(self, arguments).await,
            Verb::Stat(target) => node::stat(self, target).await,
            Verb::GetAcl(arguments) => acl::get(self, arguments).await,
            Verb::SetAcl(arguments) => acl::set(self, arguments).await,
            Verb::Sync(target) => node::sync(self, target).await,
            Verb::GetEphemerals(target) => node::ephemerals(self, target).await,
            Verb::GetAllChildrenNumber(target) => node::count(self, target).await,
            Verb::Whoami(format) => acl::whoami(self, *format).await,
            Verb::Setquota(arguments) => quota::set(self, arguments).await,
            Verb::Listquota(target) => quota::list(self, target).await,
            Verb::Delquota(arguments) => quota::delete(self, arguments).await,
            Verb::Tree(arguments) => tree::run(self, arguments).await,
            Verb::Find(arguments) => find::run(self, arguments).await,
            Verb::Du(arguments) => du::run(self, arguments).await,
            Verb::Export(arguments) => export::run(self, arguments).await,
            Verb::Import(arguments) => import::run(self, arguments).await,
        }
    }

    fn resolve(&self, path: &str) -> Result<String> {
        paths::resolve(&self.directory, path)
    }

    /// The path that the server knows a node by, which begins with any chroot.
    fn server_path(&self, path: &str) -> String {
        paths::graft(self.client.path(), path)
    }

    /// A file, or standard input for `-`.
    fn input(&self, file: &Path) -> Result<Box<dyn Read>> {
        if file == Path::new("-") {
            ensure!(!self.reads_commands, "standard input holds the commands; name a file");
            return Ok(Box::new(io::stdin()));
        }
        Ok(Box::new(File::open(file).with_context(|| format!("cannot read {file:?}"))?))
    }
}
