//! Replays the fuzzers' corpus, which includes every input that once found a bug.

#[path = "../fuzz/src/targets/mod.rs"]
mod targets;

use std::path::Path;

fn replay(target: &str, run: fn(&[u8])) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/corpus").join(target);
    let inputs: Vec<_> = corpus.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!inputs.is_empty(), "{corpus:?} is empty");
    let fails =
        |path: &&_| std::panic::catch_unwind(|| run(&std::fs::read(path).unwrap())).is_err();
    let failed: Vec<_> = inputs.iter().filter(fails).collect();
    assert!(failed.is_empty(), "these inputs fail: {failed:#?}");
}

#[test]
fn client() {
    replay("client", targets::client::run);
}

#[test]
fn config() {
    replay("config", targets::config::run);
}

#[test]
fn import() {
    replay("import", targets::import::run);
}

#[test]
fn log() {
    replay("log", targets::log::run);
}

#[test]
fn peer() {
    replay("peer", targets::peer::run);
}

#[test]
fn snapshot() {
    replay("snapshot", targets::snapshot::run);
}
