//! Writes records as readable lines or as JSON lines, from one description of their fields.
//!
//! A dump writes millions of lines a second, so this appends bytes and avoids `std::fmt`.

use std::fs::File;
use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

const FLUSH_BYTES: usize = 64 << 10;
/// How much of a node's data a readable line shows.
const SHOWN_DATA_BYTES: usize = 48;

#[derive(Clone, Copy, clap::Args)]
pub struct Style {
    /// Print one JSON object a line, with data in full
    #[arg(long)]
    pub json: bool,
    /// Do not shorten data
    #[arg(long)]
    pub full: bool,
}

pub struct Output {
    style: Style,
    /// In the place of standard output.
    file: Option<File>,
    buffer: Vec<u8>,
    /// What stands between the fields of a readable record.
    separator: u8,
    /// Whether the next field or item is the first of its record or list.
    is_first: bool,
    /// The transactions of a batch share their time.
    last_time: (i64, String),
}

impl Output {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            file: None,
            buffer: Vec::new(),
            separator: b' ',
            is_first: true,
            last_time: (0, time_text(0)),
        }
    }

    pub fn into_file(self, file: File) -> Self {
        Self { file: Some(file), ..self }
    }

    pub fn is_json(&self) -> bool {
        self.style.json
    }

    pub fn line(&mut self, fields: impl FnOnce(&mut Self)) -> io::Result<()> {
        self.is_first = true;
        if self.style.json {
            self.record(fields)
        } else {
            fields(self)
        }
        self.buffer.push(b'\n');
        if self.buffer.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    /// Like [`Self::line`], but a readable field has a line to itself.
    pub fn lines(&mut self, fields: impl FnOnce(&mut Self)) -> io::Result<()> {
        self.separator = b'\n';
        let written = self.line(fields);
        self.separator = b' ';
        written
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let written = match &mut self.file {
            Some(file) => file.write_all(&self.buffer),
            None => io::stdout().write_all(&self.buffer).and_then(|()| io::stdout().flush()),
        };
        self.buffer.clear();
        written
    }

    /// Begins a field that a readable line shows without its name.
    pub fn column(&mut self, name: &str) -> &mut Self {
        self.item();
        if self.style.json {
            self.raw("\"").raw(name).raw("\":");
        }
        self
    }

    /// Begins a field. One of the methods below gives its value.
    pub fn field(&mut self, name: &str) -> &mut Self {
        self.column(name);
        if self.style.json { self } else { self.raw(name).raw("=") }
    }

    pub fn record(&mut self, fields: impl FnOnce(&mut Self)) {
        self.raw("{").is_first = true;
        fields(self);
        self.raw("}").is_first = false;
    }

    pub fn list<T>(&mut self, items: impl Iterator<Item = T>, mut put: impl FnMut(&mut Self, T)) {
        self.raw("[").is_first = true;
        for item in items {
            self.item();
            put(self, item);
        }
        self.raw("]").is_first = false;
    }

    pub fn number(&mut self, value: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(value));
    }

    pub fn null(&mut self) {
        self.raw("null");
    }

    pub fn flag(&mut self, value: bool) {
        self.raw(if value { "true" } else { "false" });
    }

    /// A zxid or a session. In JSON it is a string, since many readers round large numbers.
    pub fn id(&mut self, id: u64) {
        let digits = (0..id.max(1).ilog2() / 4 + 1).rev().map(|place| id >> (4 * place) & 15);
        self.json_quote().raw("0x");
        self.buffer.extend(digits.map(|digit| b"0123456789abcdef"[digit as usize]));
        self.json_quote();
    }

    pub fn time(&mut self, unix_ms: i64) {
        if self.last_time.0 != unix_ms {
            self.last_time = (unix_ms, time_text(unix_ms));
        }
        self.json_quote();
        self.buffer.extend_from_slice(self.last_time.1.as_bytes());
        self.json_quote();
    }

    /// A name of our own, which needs no escaping.
    pub fn word(&mut self, word: &str) {
        self.json_quote().raw(word).json_quote();
    }

    /// A path or the like. A readable line quotes it only where it could be misread.
    pub fn text(&mut self, text: &[u8]) {
        let is_bare = |byte| is_plain(byte) & !matches!(byte, b' ' | b']' | b'}');
        if !self.style.json && !text.is_empty() && all(text, is_bare) {
            self.buffer.extend_from_slice(text);
        } else {
            self.quoted(text);
        }
    }

    /// Text that a readable line leaves unquoted. It escapes only bytes that are not UTF-8, and
    /// what a terminal would act on, apart from newlines and tabs.
    pub fn prose(&mut self, text: &[u8]) {
        if self.style.json {
            return self.quoted(text);
        } else if all(text, is_plain) {
            return self.exact(text);
        }
        for chunk in text.utf8_chunks() {
            for character in chunk.valid().chars() {
                if acts_on_terminal(character) && !matches!(character, '\n' | '\t') {
                    self.raw(&character.escape_default().to_string());
                } else {
                    self.raw(character.encode_utf8(&mut [0; 4]));
                }
            }
            self.buffer.extend(chunk.invalid().escape_ascii());
        }
    }

    /// Bytes as they are, which is not for a terminal.
    pub fn exact(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The `path` column, which JSON has even where there is no path.
    pub fn path(&mut self, path: Option<&[u8]>) {
        match path {
            Some(path) => self.column("path").text(path),
            None if self.style.json => self.column("path").null(),
            None => {}
        }
    }

    /// The `data` field, and those that tell how to read it.
    pub fn data(&mut self, data: Option<&[u8]>) {
        self.field("data");
        let Some(data) = data else {
            return self.null();
        };
        let Style { json, full } = self.style;
        let mut end = if json || full { data.len() } else { data.len().min(SHOWN_DATA_BYTES) };
        if all(data, is_plain) {
            self.raw("\"").buffer.extend_from_slice(&data[..end]);
            self.raw("\"");
        } else if let Some(text) = as_text(data) {
            end = text.floor_char_boundary(end);
            self.quoted(&data[..end]);
        } else if json {
            self.raw("\"").base64(data).raw("\"").field("encoding").word("base64");
        } else {
            self.raw("base64:").base64(&data[..end]);
        }
        if end < data.len() {
            self.raw("...(").number(data.len());
            self.raw("B)");
        }
    }

    fn base64(&mut self, bytes: &[u8]) -> &mut Self {
        let start = self.buffer.len();
        self.buffer.resize(start + bytes.len().div_ceil(3) * 4, 0);
        BASE64_STANDARD.encode_slice(bytes, &mut self.buffer[start..]).expect("there is room");
        self
    }

    fn quoted(&mut self, text: &[u8]) {
        self.raw("\"");
        if all(text, is_plain) {
            self.buffer.extend_from_slice(text);
        } else {
            push_escaped(&mut self.buffer, text);
        }
        self.raw("\"");
    }

    fn item(&mut self) {
        if !std::mem::take(&mut self.is_first) {
            self.buffer.push(if self.style.json { b',' } else { self.separator });
        }
    }

    fn json_quote(&mut self) -> &mut Self {
        if self.style.json { self.raw("\"") } else { self }
    }

    fn raw(&mut self, text: &str) -> &mut Self {
        self.buffer.extend_from_slice(text.as_bytes());
        self
    }
}

/// RFC 3339 in UTC, or the bare number if no calendar reaches it.
pub fn time_text(unix_ms: i64) -> String {
    jiff::Timestamp::from_millisecond(unix_ms)
        .map_or_else(|_| unix_ms.to_string(), |time| format!("{time:.3}"))
}

/// JSON's escapes, also for the characters that JSON allows but a terminal would act on.
pub fn push_escaped(out: &mut Vec<u8>, text: &[u8]) {
    for character in String::from_utf8_lossy(text).chars() {
        match character {
            '"' | '\\' => out.extend([b'\\', character as u8]),
            '\n' => out.extend(b"\\n"),
            '\r' => out.extend(b"\\r"),
            '\t' => out.extend(b"\\t"),
            _ if acts_on_terminal(character) => {
                out.extend(format!("\\u{:04x}", u32::from(character)).bytes());
            }
            _ => out.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
}

pub fn acts_on_terminal(character: char) -> bool {
    let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || character.is_control()
}

fn as_text(data: &[u8]) -> Option<&str> {
    let is_binary = |c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t');
    str::from_utf8(data).ok().filter(|text| !text.contains(is_binary))
}

fn is_plain(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\')
}

/// With no early exit, this compiles to vector instructions.
fn all(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    bytes.iter().fold(true, |all, &byte| all & test(byte))
}
