//! Just enough of the JAAS login file's syntax to tell which sections it has.

/// Whether `name {` occurs outside comments and strings.
pub(super) fn has_section(mut text: &str, name: &str) -> bool {
    let mut previous = "";
    while let Some(first) = text.chars().next() {
        let after = &text[first.len_utf8()..];
        text = match first {
            '/' if after.starts_with('*') => {
                after[1..].split_once("*/").map_or("", |(_, rest)| rest)
            }
            '/' if after.starts_with('/') => after.trim_start_matches(|c| c != '\n' && c != '\r'),
            '{' if previous.eq_ignore_ascii_case(name) => return true,
            '"' => {
                let mut escaped = false;
                let end = after.find(|c| {
                    // Java ends an unclosed string with its line.
                    let ends = c == '\n' || (c == '"' && !escaped);
                    escaped = c == '\\' && !escaped;
                    ends
                });
                previous = &after[..end.unwrap_or(after.len())];
                after.get(previous.len() + 1..).unwrap_or("")
            }
            _ if is_word(first) => {
                previous = text.split(|c| !is_word(c)).next().unwrap_or(text);
                &text[previous.len()..]
            }
            _ => after,
        };
    }
    false
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | '$')
}
