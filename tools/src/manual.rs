//! Shell completions and man pages, made from the definition that parses the arguments.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a script that makes your shell complete zabractl's arguments
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// Where to put them, such as /usr/local/share/man/man1
        directory: PathBuf,
    },
}

pub fn run(command: &Command, mut definition: clap::Command) -> Result<()> {
    match command {
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut definition, "zabractl", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Man { directory } => fs::create_dir_all(directory)
            .and_then(|()| clap_mangen::generate_to(definition, directory))
            .with_context(|| format!("cannot write to {directory:?}")),
    }
}
