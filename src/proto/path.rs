//! What makes a path valid, and how it splits.

pub const ROOT: &[u8] = b"/";
pub const SYSTEM: &[u8] = b"/zookeeper";
pub const QUOTA: &[u8] = b"/zookeeper/quota";
pub const CONFIG: &[u8] = b"/zookeeper/config";

/// The parent's path and the last name, if there is a slash to split at.
#[inline]
pub fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let slash = path.iter().rposition(|&byte| byte == b'/')?;
    Some((if slash == 0 { ROOT } else { &path[..slash] }, &path[slash + 1..]))
}

/// Whether a node may have this path.
pub fn is_valid(path: &[u8]) -> bool {
    let Some(names) = path.strip_prefix(ROOT) else { return false };
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..");
    names.is_empty() || (names.split(|&byte| byte == b'/').all(is_name) && is_allowed_text(names))
}

/// ZooKeeper judges UTF-16 units and forbids surrogates, so nothing above U+FFFF is allowed.
fn is_allowed_text(text: &[u8]) -> bool {
    let is_allowed = |c| matches!(c, ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{f900}'..='\u{ffef}');
    str::from_utf8(text).is_ok_and(|text| text.chars().all(is_allowed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validity_follows_zookeeper() {
        for path in ["/", "/a", "/a/b", "/...", "/.a", "/a b", "/zoë", "/\u{f900}"] {
            assert!(is_valid(path.as_bytes()), "{path:?}");
        }
        let bad = ["", "a", "//", "/a/", "/a//b", "/.", "/a/..", "/\0", "/\u{7f}", "/\u{9f}"];
        for path in bad.into_iter().chain(["/\u{e000}", "/\u{fff0}", "/\u{1f600}"]) {
            assert!(!is_valid(path.as_bytes()), "{path:?}");
        }
        assert!(!is_valid(b"/\xff"));
    }

    #[test]
    fn the_root_is_the_parent_of_a_top_level_name() {
        assert_eq!(split(b"/a"), Some((ROOT, &b"a"[..])));
        assert_eq!(split(b"/a/b"), Some((&b"/a"[..], &b"b"[..])));
        assert_eq!(split(b"a"), None);
    }
}
