//! The commands that read and write ZooKeeper's files.

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

use crate::support::{DataDir, flip, run};

/// A `dataDir` that ZooKeeper wrote, with a `zoo.cfg` in it.
fn unpack(fixture: &str, settings: &str) -> TempDir {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/zookeeper");
    let packed = File::open(fixtures.join(fixture).join("data.tar.gz")).unwrap();
    let home = tempfile::tempdir().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(packed)).unpack(&home).unwrap();
    let config = format!("dataDir={}\nclientPort=2181\n{settings}", home.path().display());
    fs::write(home.path().join("zoo.cfg"), config).unwrap();
    home
}

#[test]
fn the_check_lists_differences_and_counts_and_writes_nothing() {
    let home = unpack("standalone", "oraclePath=/x\njute.maxbuffer=65536");
    let ran = run("migrate check", &home.path().join("zoo.cfg"));
    let differences = ["oraclePath", "extendedTypesEnabled", "jute.maxbuffer"];
    ran.expect(0, &differences);
    ran.expect(0, &["snapshot.7a", "digests checked", "6 containers", "would start"]);
    assert_eq!(fs::read_dir(&home).unwrap().count(), 2);
}

#[test]
fn the_check_names_every_refusal() {
    let members = "server.1=192.0.2.1:2888:3888\nserver.2=192.0.2.2:2888:3888\n\
                   server.3=192.0.2.3:2888:3888\ninitLimit=5\nsyncLimit=2";
    let home = unpack("ensemble", members);
    let check = || run("migrate check", &home.path().join("zoo.cfg"));
    check().expect(1, &["quorum.secretFile", "imports", "would not start"]);
    flip(&home.path().join("version-2/log.30000038f"), 60);
    check().expect(1, &["quorum.secretFile", "log.30000038f"]);
    run("migrate check", home.path()).expect(2, &["zoo.cfg"]);
}

#[test]
fn zookeepers_logs_are_dumped_and_filtered() {
    let home = unpack("ensemble", "");
    let all = run("wal dump --json", home.path()).json();
    assert_eq!(all[0]["zxid"], "0x100000001");
    assert_eq!(all.last().unwrap()["zxid"], "0x3000005a3");
    for op in ["createSession", "closeSession", "create", "setACL", "multi", "reconfig", "other"] {
        assert!(all.iter().any(|txn| txn["op"] == op), "{op}");
    }
    let range = run("wal dump --from 0x30000038e --to 0x30000038f", home.path());
    assert_eq!(range.counters(), [0x38e, 0x38f]);
    let one = home.path().join("version-2/log.100000001");
    run("wal dump --op create --path /epoch-1/ttl/long", &one).expect(0, &["ttlMs=630720000000"]);
    flip(&one, 60);
    run("wal dump", home.path())
        .expect(1, &["log.100000001\" is damaged at offset 16", "0x3000005a3"]);
}

#[test]
fn zookeepers_snapshots_are_dumped() {
    for (fixture, name) in [("standalone", "7a"), ("gz", "7a.gz"), ("snappy", "7a.snappy")] {
        let home = unpack(fixture, "");
        let ran = run("snapshot dump", home.path());
        ran.expect(0, &["snapshot 0x7a", "node /in-snapshot/ttl/long mode=ttl", "server=null"]);
        let file = home.path().join(format!("version-2/snapshot.{name}"));
        assert_eq!(run("snapshot dump", &file).out, ran.out);
        flip(&file, 500);
        run("snapshot dump", home.path()).expect(1, &[name, "snapshot 0x0"]);
    }
}

#[test]
fn the_way_back_takes_the_whole_log_and_overwrites_nothing() {
    let dir = DataDir::filled();
    let (before, theirs) = (dir.contents(), dir.root.path().join("version-2"));
    dir.run("migrate back").expect(0, &["reaches 0x100000028", "Nothing was written"]);
    let in_place = format!("migrate back {}", dir.root.path().display());
    dir.run(&in_place).expect(0, &["44 nodes, up to 0x100000028"]);
    run("snapshot dump", &theirs).expect(0, &["node /n40 "]);
    for name in ["currentEpoch", "acceptedEpoch"] {
        assert_eq!(fs::read(theirs.join(name)).unwrap(), b"1");
    }
    dir.run(&in_place).expect(2, &["not empty"]);
    assert!(dir.contents() == before);
    dir.damage_record(20);
    dir.run("migrate back").expect(2, &["damaged"]);
}
