//! The configuration: any text is loaded or refused, in lines that are safe to print.
//!
//! The input is `zoo.cfg`, `myid`, the overrides and every other file, with a form feed between.

use std::io::ErrorKind;
use std::path::Path;

use zabra::config::{Loaded, load};
use zabra::{frontend, replica};

pub fn run(bytes: &[u8]) {
    let mut parts = bytes.splitn(4, |&byte| byte == b'\x0c');
    let (main, id, overrides, other) = (parts.next(), parts.next(), parts.next(), parts.next());
    let overrides = String::from_utf8_lossy(overrides.unwrap_or_default());
    let overrides: Vec<_> = overrides.lines().map(String::from).collect();
    let file = (main != Some(b"")).then_some(Path::new("zoo.cfg"));
    let read = |path: &Path| {
        let found = match path {
            _ if Some(path) == file => main,
            _ if path.ends_with("myid") => id,
            _ => other,
        };
        found.map(Vec::from).ok_or(ErrorKind::NotFound.into())
    };
    let lines = match load(file, &overrides, read) {
        Err(error) => vec![error.to_string()],
        Ok(Loaded { config, notices }) => {
            assert!(config.membership.members.contains_key(&config.id));
            assert!(config.membership.is_quorum(|_| true), "no quorum is possible");
            assert!(!config.membership.is_quorum(|_| false), "nobody is a quorum");
            assert!(!replica::Settings::from(&config).tick.is_zero());
            assert!(!frontend::Settings::from(&config).session_timeouts.is_empty());
            notices.iter().map(ToString::to_string).collect()
        }
    };
    for line in lines {
        assert!(!line.contains(char::is_control), "{line:?} is not one printable line");
    }
}
