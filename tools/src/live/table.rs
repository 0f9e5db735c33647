//! Aligned text for people.

use std::io::Write;
use std::time::Duration;

use tabwriter::TabWriter;

/// Takes rows of cells, the first being the heading.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = TabWriter::new(Vec::new());
    for row in rows {
        let cells: Vec<_> = row.iter().map(|cell| printable(cell)).collect();
        writeln!(writer, "{}", cells.join("\t")).expect("a Vec takes any write");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("a Vec takes any write")).into()
}

/// From names that are separated by commas.
pub fn heading(names: &str) -> Vec<String> {
    names.split(',').map(String::from).collect()
}

pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// For JSON: to the microsecond.
pub fn millis(duration: Option<Duration>) -> Option<f64> {
    duration.map(|duration| duration.as_micros() as f64 / 1e3)
}

pub fn millis_cell(millis: Option<f64>) -> String {
    cell(millis.map(|millis| format!("{millis:.*}ms", if millis < 10.0 { 2 } else { 0 })))
}

/// Text from a server, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let mut escaped = Vec::new();
    crate::output::push_escaped(&mut escaped, text.as_bytes());
    String::from_utf8_lossy(&escaped).into()
}
