//! Reads what `export` wrote, and checks that it is whole.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use zabra::proto::path;

use crate::shell::acl::AccessList;
use crate::shell::export::FORMAT;
use crate::shell::node::MAX_DATA_BYTES;
use crate::shell::paths;

const MAX_LINE_BYTES: u64 = 2 * MAX_DATA_BYTES;

pub struct ExportFile {
    input: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    line_number: u64,
    pub root: String,
}

pub struct Record {
    /// As if the exported subtree were the whole tree.
    pub path: String,
    pub is_leaf: bool,
    pub acl: AccessList,
    pub data: Option<Vec<u8>>,
}

/// One struct for the three types, since a tagged enum is parsed twice.
#[derive(serde::Deserialize)]
struct Line {
    r#type: Type,
    format: Option<u32>,
    root: Option<String>,
    path: Option<String>,
    #[serde(default)]
    leaf: bool,
    acl: Option<Vec<String>>,
    data: Option<String>,
    encoding: Option<Encoding>,
}

#[derive(PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    Export,
    Node,
    End,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Base64,
}

impl ExportFile {
    pub fn open(input: Box<dyn Read>) -> Result<Self> {
        let input = BufReader::with_capacity(256 << 10, input);
        let mut file = Self { input, line: Vec::new(), line_number: 0, root: String::new() };
        let Ok(Line { r#type: Type::Export, format, root: Some(root), .. }) = file.read_line()
        else {
            bail!("the input does not begin as an export does; make one with `zabractl export`");
        };
        ensure!(format == Some(FORMAT), "the export has another format; use a newer zabractl");
        ensure!(path::is_valid(root.as_bytes()), "the export's root {root:?} is no path");
        Ok(Self { root, ..file })
    }

    /// `acl` takes the place of the node's own.
    pub fn next(&mut self, acl: Option<&AccessList>) -> Result<Option<Record>> {
        let record = self.read_line().and_then(|line| match line.r#type {
            Type::Node => self.record(line, acl).map(Some),
            Type::End if self.input.fill_buf()?.trim_ascii().is_empty() => Ok(None),
            Type::End | Type::Export => bail!("another export follows; import one at a time"),
        });
        record.with_context(|| format!("line {} of the export", self.line_number))
    }

    fn record(&self, line: Line, acl: Option<&AccessList>) -> Result<Record> {
        let full = line.path.context("there is no path")?;
        let path = paths::within(&self.root, &full).filter(|_| path::is_valid(full.as_bytes()));
        let path = path.with_context(|| format!("{full:?} is no path in {:?}", self.root))?;
        let acl = match acl {
            Some(acl) => acl.clone(),
            None => {
                let entries = line.acl.iter().flatten().map(|entry| entry.parse());
                let entries = entries.collect::<Result<_, &str>>();
                AccessList(entries.map_err(|cause| anyhow!("{cause}; --acl replaces the ACLs"))?)
            }
        };
        let data = match (line.data, line.encoding) {
            (Some(text), Some(Encoding::Base64)) => Some(BASE64_STANDARD.decode(text)?),
            (text, _) => text.map(String::into_bytes),
        };
        Ok(Record { path: path.into(), is_leaf: line.leaf, acl, data })
    }

    fn read_line(&mut self) -> Result<Line> {
        self.line.clear();
        self.line_number += 1;
        let size = (&mut self.input).take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line)?;
        ensure!(size > 0, "it ends too soon; export it again");
        // The parser's own message may quote the line, which may hold a secret.
        serde_json::from_slice(&self.line)
            .map_err(|error| anyhow!("it is damaged at column {}; export it again", error.column()))
    }
}
