//! `wal verify`, `wal stats` and `snapshot dump`.

use std::fs;

use serde_json::json;
use zabra::replica::storage::LogJob;
use zabra::state::{Change, TxnBody};

use crate::support::{DataDir, create, flip, run, zxid};

#[test]
fn verify_passes_a_sound_directory_wherever_its_log_is() {
    let dir = DataDir::filled();
    let report = ["41 transactions", "snapshot  0x10000000a, 14 nodes", "0x100000028, 44 nodes"];
    dir.run("wal verify").expect(0, &report);
    let elsewhere = tempfile::tempdir().unwrap();
    fs::rename(dir.root.path().join("wal"), elsewhere.path().join("wal")).unwrap();
    dir.run(&format!("wal verify --log-dir {}", elsewhere.path().display())).expect(0, &report);
}

#[test]
fn verify_names_each_damaged_file_even_those_a_start_would_skip() {
    let dir = DataDir::filled();
    let place = dir.damage_record(2);
    flip(&dir.snapshot_at(5), 40);
    flip(&dir.root.path().join("state/epoch"), 13);
    let names =
        [&place, "0000000100000005.snap\": it is damaged at offset 16", "epoch\" is missing"];
    dir.run("wal verify").expect(1, &names);
}

#[test]
fn verify_sees_a_log_that_no_snapshot_reaches() {
    let (dir, mut writer) = DataDir::new();
    writer.fill_through(30);
    writer.snapshot();
    writer.run(LogJob::Release(zxid(30)));
    dir.run("wal verify").expect(0, &[]);
    fs::remove_file(dir.snapshot_at(30)).unwrap();
    dir.run("wal verify").expect(1, &["no usable snapshot reaches"]);
}

#[test]
fn stats_count_by_operation_batch_path_and_session() {
    let (dir, mut writer) = DataDir::new();
    writer.fill_through(2);
    let set = |version| TxnBody::Change(Change::SetData { path: b"/n2", data: None, version });
    writer.append(&[set(1), set(2), set(3)]);
    let ran = dir.run("wal stats --top 1");
    let words = ran.out.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "zxids 0x100000000 to 0x100000005",
        "batches 4, the largest of 132 bytes",
        "median 1, p99 3, max 3",
        "3 0 96 setData",
        "count path 4 /n2 count session 6 0xff00000100000001",
    ] {
        assert!(words.contains(part), "{part:?} in {}", ran.out);
    }
}

#[test]
fn a_snapshot_is_dumped_in_path_order() {
    let (dir, mut writer) = DataDir::new();
    writer.append(&[TxnBody::OpenSession { timeout_ms: 4000, password: Default::default() }]);
    let paths = ["/b", "/a", "/a-", "/a/z", "/a/y"];
    writer.append(&paths.map(|path| TxnBody::Change(create(path, Some(b"v")))));
    writer.snapshot();
    let lines = dir.run("snapshot dump --json").json();
    assert_eq!(
        lines[0],
        json!({"type": "snapshot", "zxid": "0x100000006", "sessions": 1, "nodes": 9})
    );
    assert_eq!(lines[1]["session"], "0xff00000100000001");
    let order: Vec<_> = lines[2..8].iter().map(|line| line["path"].as_str().unwrap()).collect();
    assert_eq!(order, ["/", "/a", "/a/y", "/a/z", "/a-", "/b"]);
    let stat = json!({
        "czxid": "0x100000003", "mzxid": "0x100000003", "pzxid": "0x100000006",
        "ctime": "2020-01-01T00:00:02.000Z", "mtime": "2020-01-01T00:00:02.000Z",
        "version": 0, "cversion": 2, "aversion": 0,
        "ephemeralOwner": "0x0", "dataLength": 1, "numChildren": 2,
    });
    assert_eq!((&lines[3]["stat"], &lines[3]["data"]), (&stat, &json!("v")));
}

#[test]
fn a_damaged_snapshot_is_named_and_an_older_one_is_dumped() {
    let dir = DataDir::filled();
    flip(&dir.snapshot_at(10), 40);
    dir.run("snapshot dump").expect(1, &["000a.snap", "snapshot 0x100000005 "]);
    run("snapshot dump", &dir.snapshot_at(10)).expect(1, &["at offset 16"]);
}
