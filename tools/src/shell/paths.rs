//! Node paths as users write them, and as servers want them.

use anyhow::{Result, ensure};
use zabra::proto::path;

/// The full path that `text` means when it is typed in `directory`.
pub fn resolve(directory: &str, text: &str) -> Result<String> {
    // An unset variable in a script must not come to mean the whole tree.
    ensure!(!text.is_empty(), "the path is empty; write one such as /app/config");
    let start = if text.starts_with('/') { "" } else { directory };
    let mut names = Vec::new();
    for name in start.split('/').chain(text.split('/')) {
        match name {
            "" | "." => {}
            ".." => _ = names.pop(),
            _ => names.push(name),
        }
    }
    let full = format!("/{}", names.join("/"));
    ensure!(
        path::is_valid(full.as_bytes()),
        "{text:?} is no path: leave out control characters, private-use ones and any above U+FFEF"
    );
    Ok(full)
}

pub fn child(parent: &str, name: &str) -> String {
    [if parent == "/" { "" } else { parent }, "/", name].concat()
}

/// The root is its own parent.
pub fn parent(path: &str) -> &str {
    &path[..path.rfind('/').unwrap_or(0).max(1)]
}

pub fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `path`, with `root` in the place of `/`.
pub fn graft(root: &str, path: &str) -> String {
    if path == "/" { root.into() } else { child(root, &path[1..]) }
}

/// The reverse of [`graft`], if `path` is `root` or below it.
pub fn within<'a>(root: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(root.trim_end_matches('/'))?;
    if path == root { Some("/") } else { rest.starts_with('/').then_some(rest) }
}
