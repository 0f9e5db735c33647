//! Keys with their values and origins, gathered from a file and the command line, and the typed
//! reading of one value.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{ConfigError, Level, Notice, ReadFile, properties};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_KEY_BYTES: usize = 256;

/// One setting. It shows as its place and key, never its value, which may be a secret.
#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    /// The file and line, or `None` for the command line.
    origin: Option<(Rc<Path>, usize)>,
}

impl Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Some((file, line)) => write!(f, "{}:{line}: {}", file.display(), self.key),
            None => write!(f, "-D{}", self.key),
        }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Entry {
    fn from_argument(argument: &str) -> Result<Self, ConfigError> {
        let argument = argument.strip_prefix("-D").unwrap_or(argument).trim();
        let argument = argument.strip_prefix("zookeeper.").unwrap_or(argument);
        let (key, value) = argument.split_once('=').unwrap_or((argument, ""));
        let key = key.trim_end();
        // Whatever follows a mistyped separator may be a secret, so it is not part of the key.
        let name = key.split([':', ' ']).next().unwrap_or(key);
        let entry = Self { key: name.into(), value: value.trim().into(), origin: None };
        if name != key || name.is_empty() || name.len() > MAX_KEY_BYTES {
            return Err(entry.error("not a setting; write -Dkey=value"));
        }
        Ok(entry)
    }

    pub fn is_override(&self) -> bool {
        self.origin.is_none()
    }

    pub fn error(&self, problem: impl Display) -> ConfigError {
        ConfigError::new(self, problem)
    }

    /// Quotes the value, so it is only for keys that hold no secret.
    pub fn expected(&self, what: impl Display) -> ConfigError {
        let hint =
            if self.value.contains('#') { "; a comment needs a line of its own" } else { "" };
        self.error(format_args!("found \"{:.200}\"; write {what}{hint}", self.value))
    }

    /// Java's system properties take hexadecimal, and `jute.maxbuffer` is often written so.
    pub fn integer(&self) -> Option<i64> {
        match self.value.strip_prefix("0x") {
            Some(digits) => i64::from_str_radix(digits, 16).ok(),
            None => self.value.parse().ok(),
        }
    }

    pub fn number<T: TryFrom<i64>>(&self, range: RangeInclusive<i64>) -> Result<T, ConfigError> {
        let number = self.integer().filter(|n| range.contains(n)).and_then(|n| n.try_into().ok());
        number.ok_or_else(|| {
            self.expected(format_args!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, ConfigError> {
        let chosen = choices.iter().find(|(word, _)| self.value.eq_ignore_ascii_case(word));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| {
            self.expected(choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(" or "))
        })
    }

    pub fn switch(&self) -> Result<bool, ConfigError> {
        self.one_of(&[("true", true), ("false", false)])
    }

    /// The text of the file that this setting names.
    pub fn read_file(&self, path: &Path, read: ReadFile) -> Result<String, ConfigError> {
        read_text(path, read).map_err(|cause| {
            self.error(format_args!("cannot read {}: {cause}; check the path", path.display()))
        })
    }
}

/// Bytes that are not UTF-8 become U+FFFD, so that they do no harm in a comment.
pub(super) fn read_text(path: &Path, read: ReadFile) -> io::Result<String> {
    let bytes = read(path)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    // Files joined by a script keep a byte order mark at each seam.
    Ok(String::from_utf8_lossy(&bytes).replace('\u{feff}', ""))
}

/// The settings that nothing has taken yet.
#[derive(Debug, Default)]
pub(super) struct Entries {
    pub file: Option<PathBuf>,
    pub by_key: BTreeMap<String, Entry>,
    /// Every key asked for so far, from which a misspelt one gets its suggestion.
    pub asked: Vec<&'static str>,
    pub notices: Vec<Notice>,
}

impl Entries {
    pub fn gather(
        file: Option<&Path>,
        overrides: &[String],
        read: ReadFile,
    ) -> Result<Self, ConfigError> {
        let mut entries = Self { file: file.map(Into::into), ..Self::default() };
        if let Some(file) = file {
            let text = read_text(file, read).map_err(|cause| {
                entries.error(format_args!("cannot read it: {cause}; give the path of a zoo.cfg"))
            })?;
            entries.by_key = entries.parse_file(file, &text)?;
        }
        for argument in overrides {
            let entry = Entry::from_argument(argument)?;
            entries.by_key.insert(entry.key.clone(), entry);
        }
        Ok(entries)
    }

    pub fn parse_file(
        &mut self,
        file: &Path,
        text: &str,
    ) -> Result<BTreeMap<String, Entry>, ConfigError> {
        let file = Rc::<Path>::from(file);
        let mut by_key = BTreeMap::new();
        for (number, line) in properties::logical_lines(text) {
            let error = |problem| ConfigError::new(format!("{}:{number}", file.display()), problem);
            if line.contains(['\0', char::REPLACEMENT_CHARACTER]) {
                return Err(error("not UTF-8 text; save the file as UTF-8"));
            }
            let (key, value) = properties::split(&line);
            let key = properties::unescape(key).filter(|key| key.len() <= MAX_KEY_BYTES);
            let key = key.ok_or_else(|| error("not a setting; write key=value"))?;
            let mut entry =
                Entry { key, value: String::new(), origin: Some((file.clone(), number)) };
            let value = properties::unescape(value).ok_or_else(|| {
                entry.error(r"\u needs four hexadecimal digits; write a backslash as \\")
            })?;
            entry.value = value.trim().into();
            if let Some(earlier) = by_key.insert(entry.key.clone(), entry.clone())
                && earlier.value != entry.value
            {
                self.warn(earlier, format_args!("has no effect, as line {number} sets it again"));
            }
        }
        Ok(by_key)
    }

    /// An error that belongs to no single line.
    pub fn error(&self, problem: impl Display) -> ConfigError {
        ConfigError::new(self.file.as_deref().unwrap_or("command line".as_ref()).display(), problem)
    }

    pub fn warn(&mut self, place: impl Display, remark: impl Display) {
        self.notices.push(Notice::new(Level::Warning, place, remark));
    }

    pub fn take(&mut self, key: &'static str) -> Option<Entry> {
        self.asked.push(key);
        self.by_key.remove(key)
    }

    pub fn take_prefixed(&mut self, prefix: &str) -> Vec<Entry> {
        self.by_key.extract_if(.., |key, _| key.starts_with(prefix)).map(|(_, e)| e).collect()
    }

    pub fn number<T: TryFrom<i64>>(
        &mut self,
        key: &'static str,
        range: RangeInclusive<i64>,
    ) -> Result<Option<T>, ConfigError> {
        self.take(key).map(|entry| entry.number(range)).transpose()
    }

    pub fn switch(&mut self, key: &'static str) -> Result<Option<bool>, ConfigError> {
        self.take(key).map(|entry| entry.switch()).transpose()
    }

    pub fn path(&mut self, key: &'static str) -> Result<Option<PathBuf>, ConfigError> {
        let Some(entry) = self.take(key) else { return Ok(None) };
        if entry.value.is_empty() || entry.value.contains(char::is_control) {
            return Err(entry.expected("a path"));
        }
        if entry.value.contains(" #") || entry.value.starts_with(['"', '\'', '~', '$']) {
            self.warn(&entry, "taken literally: quotes, #, ~ and $ are part of the path");
        }
        Ok(Some(entry.value.into()))
    }
}
