//! How the shell's commands print what they share.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use zabra::proto::{self, SessionId, Zxid};
use zabra_recipes::zookeeper_client::Stat;

use crate::describe;
use crate::output::{Output, Style};

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn output(self) -> Output {
        Output::new(Style { json: self.json, full: true })
    }

    /// To `file` if there is one. A new file is private, since the data may be.
    pub fn output_to(self, file: Option<&Path>) -> Result<Output> {
        let Some(path) = file else { return Ok(self.output()) };
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        Ok(self.output().into_file(file.with_context(|| format!("cannot write {path:?}"))?))
    }

    /// Reports a write. JSON always says what was written; otherwise only `with_stat` prints.
    pub fn written(self, path: &str, stat: &Stat, with_stat: bool) -> Result<()> {
        let mut out = self.output();
        if self.json {
            node(&mut out, path, Some(stat))?;
        } else if with_stat {
            stat_lines(&mut out, stat)?;
        }
        Ok(out.flush()?)
    }
}

/// One line for a node.
pub fn node(out: &mut Output, path: &str, stat: Option<&Stat>) -> io::Result<()> {
    out.line(|out| {
        out.column("path").prose(path.as_bytes());
        if let Some(stat) = stat {
            stat_field(out, stat);
        }
    })
}

pub fn stat_field(out: &mut Output, stat: &Stat) {
    out.field("stat").record(|out| describe::stat(out, &converted(stat)));
}

pub fn stat_lines(out: &mut Output, stat: &Stat) -> io::Result<()> {
    out.lines(|out| describe::stat(out, &converted(stat)))
}

fn converted(stat: &Stat) -> proto::Stat {
    proto::Stat {
        czxid: Zxid(stat.czxid.cast_unsigned()),
        mzxid: Zxid(stat.mzxid.cast_unsigned()),
        pzxid: Zxid(stat.pzxid.cast_unsigned()),
        ctime: stat.ctime,
        mtime: stat.mtime,
        version: stat.version,
        cversion: stat.cversion,
        aversion: stat.aversion,
        ephemeral_owner: SessionId(stat.ephemeral_owner.cast_unsigned()),
        data_length: stat.data_length,
        num_children: stat.num_children,
    }
}
