//! The `zabractl migrate` commands: from ZooKeeper to Zabra, and back.

mod back;
mod check;

use crate::Verdict;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say what a start on ZooKeeper's zoo.cfg would do, and change nothing; the exit status is 1
    /// if it would be refused
    Check(check::Arguments),
    /// Write a stopped server's data as a directory that ZooKeeper starts from
    Back(back::Arguments),
}

pub fn run(command: &Command) -> anyhow::Result<Verdict> {
    match command {
        Command::Check(arguments) => check::run(arguments),
        Command::Back(arguments) => back::run(arguments),
    }
}
