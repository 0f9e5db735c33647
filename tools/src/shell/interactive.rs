//! A session of many commands, typed at a terminal or read from a pipe.

use std::env;
use std::fs;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{CommandFactory, Parser};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use super::complete::Completion;
use super::show::{self, Format};
use super::{Shell, Verb, node};
use crate::failure::Status;
use crate::{usage_line, warn};

const HISTORY_LINES: usize = 1000;
const MAX_LINE_BYTES: u64 = 16 << 20;

/// A line is one of these, with quotes and backslashes as in sh.
#[derive(Parser)]
#[command(multicall = true, help_template = "{all-args}")]
enum Line {
    #[command(flatten)]
    Verb(Verb),
    /// Add an identity to this session
    Addauth {
        /// Such as digest
        scheme: String,
        /// For digest, USER:PASSWORD
        credentials: String,
    },
    /// Change where relative paths begin
    Cd {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Print where relative paths begin
    Pwd,
    /// End the session
    #[command(visible_alias = "exit")]
    Quit,
}

#[derive(PartialEq, Eq)]
enum Next {
    Continue,
    Quit,
}

pub async fn run(shell: &mut Shell<'_>) -> Result<()> {
    if io::stdin().is_terminal() { converse(shell).await } else { follow_script(shell).await }
}

/// Stops at the first failure, since later lines may depend on it.
async fn follow_script(shell: &mut Shell<'_>) -> Result<()> {
    for number in 1_u64.. {
        let mut line = String::new();
        let step = async {
            let size = io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line)?;
            ensure!((size as u64) < MAX_LINE_BYTES, "it is over 16 MiB; give data with --file");
            let line = line.trim_end_matches(['\r', '\n']);
            if size == 0 { Ok(Next::Quit) } else { execute(shell, line).await }
        };
        if step.await.with_context(|| format!("line {number}"))? == Next::Quit {
            break;
        }
    }
    Ok(())
}

async fn converse(shell: &mut Shell<'_>) -> Result<()> {
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .history_ignore_space(true)
        .max_history_size(HISTORY_LINES)?;
    let mut editor = Editor::<Completion, FileHistory>::with_config(config.build())?;
    // The shell works as well without a history.
    let history = history_file();
    history.iter().for_each(|file| _ = editor.load_history(file));
    loop {
        editor.set_helper(Some(Completion::new(Line::command(), shell)));
        let prompt = format!("zabra {}> ", shell.directory.escape_debug());
        let line = match tokio::task::block_in_place(|| editor.readline(&prompt)) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        if !may_hold_credentials(&line) && editor.add_history_entry(&line)? {
            history.iter().for_each(|file| _ = editor.append_history(file));
        }
        let outcome = tokio::select! {
            outcome = async { revive(shell).await?; execute(shell, &line).await } => outcome,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted; what was sent still takes effect")),
        };
        match outcome {
            Ok(Next::Continue) => {}
            Ok(Next::Quit) => return Ok(()),
            Err(error) => warn(format_args!("{error:#}")),
        }
    }
}

/// Replaces a session that has ended.
async fn revive(shell: &mut Shell<'_>) -> Result<()> {
    if !shell.client.state().is_terminated() {
        return Ok(());
    }
    let client = shell.connection.connect().await?.client().clone();
    for (scheme, credentials) in &shell.identities {
        client.auth(scheme, credentials.as_bytes()).await?;
    }
    shell.client = client;
    warn("this is a new session; the old one has ended, and its ephemeral nodes with it");
    Ok(())
}

async fn execute(shell: &mut Shell<'_>, line: &str) -> Result<Next> {
    let words =
        shlex::split(line).context("a quote is not closed, or a backslash ends the line")?;
    if words.is_empty() {
        return Ok(Next::Continue);
    }
    match Line::try_parse_from(words) {
        Ok(Line::Verb(verb)) => shell.perform(&verb).await?,
        Ok(Line::Addauth { scheme, credentials }) => {
            if shell.client.auth(&scheme, credentials.as_bytes()).await.is_err() {
                let cause = "the server did not accept the credentials; check the scheme";
                return Err(Status::NoPermission.because(cause));
            }
            shell.identities.push((scheme, credentials));
        }
        Ok(Line::Cd { path }) => {
            let path = shell.resolve(&path)?;
            match node::existing(shell, &path).await {
                // What is below it may be readable all the same.
                Err(error) if Status::of(&error) != Status::NoPermission => return Err(error),
                _ => shell.directory = path,
            }
        }
        Ok(Line::Pwd) => {
            let mut out = Format { json: false }.output();
            show::node(&mut out, &shell.directory, None)?;
            out.flush()?;
        }
        Ok(Line::Quit) => return Ok(Next::Quit),
        Err(help) if !help.use_stderr() => help.print()?,
        // Clap would quote the word that it stumbled on.
        Err(_) if may_hold_credentials(line) => {
            bail!(
                "the line is not understood, and not repeated in case it holds a password; see help"
            )
        }
        Err(error) => return Err(usage_line(&error)),
    }
    Ok(Next::Continue)
}

/// Also true of a mistyped `addauth`, and of an ACL with a password or its hash.
fn may_hold_credentials(line: &str) -> bool {
    let line = line.to_lowercase().replace("auth::", "");
    let mut words = line.split_whitespace().filter(|word| !word.starts_with('/'));
    words.any(|word| word.contains("auth") || word.contains("digest"))
}

fn history_file() -> Option<PathBuf> {
    let given = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let directory = given.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("zabra");
    fs::create_dir_all(&directory).ok()?;
    Some(directory.join("history"))
}
