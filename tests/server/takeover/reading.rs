//! What ZooKeeper's own directories load to, whole and damaged.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value};
use zabra::proto::Zxid;
use zabra::tree::Lifetime;
use zabra::zookeeper::{Directory, Options, write_directory};
use zabra_wal::{Disk, MemDisk};

use super::fixture::*;

#[test]
fn every_fixture_loads_to_what_zookeeper_served() {
    for name in NAMES {
        let (loaded, facts) = (Files::of(name).load(), facts(name));
        let (state, tree) = (&loaded.state, loaded.state.tree());
        assert_is(state, name);
        assert!(state.is_imported() && loaded.warnings.is_empty());
        assert!(loaded.digests_checked > 100, "{loaded}");
        assert_eq!(state.zxid().0, facts["last_zxid"]);
        assert_eq!(state.sessions().iter().len(), sessions(name).len());
        for expected in sessions(name) {
            let session = state.sessions().get(expected.session).unwrap();
            assert_eq!(session.connect_response(None), expected);
        }
        let (mut containers, mut ttls) = (BTreeSet::new(), Map::new());
        for node in tree.reapable() {
            let path = String::from_utf8(node.path()).unwrap();
            match node.lifetime() {
                Lifetime::Ttl { ms } => drop(ttls.insert(path, ms.into())),
                _ => drop(containers.insert(path)),
            }
        }
        assert_eq!(Value::from(ttls), facts["ttl_ms"]);
        let expected = serde_json::from_value::<BTreeSet<String>>(facts["containers"].clone());
        assert_eq!(containers, expected.unwrap());
        for (parent, next) in facts["next_sequence"].as_object().unwrap() {
            assert_eq!(tree.find(parent.as_bytes()).unwrap().children_created(), *next);
        }
    }
}

#[test]
fn members_agree_whichever_snapshot_they_begin_from() {
    let member = Options { config_version: Some(Zxid::ZERO), ..options() };
    let newest = ["snapshot.30000038d", "snapshot.200000095"];
    let digests: BTreeSet<_> = (0..=2)
        .map(|removed| Files::of("ensemble").without(&newest[..removed]).directory())
        .map(|directory| directory.load(&member).unwrap().state.digest())
        .collect();
    assert_eq!(digests.len(), 1);
}

#[test]
fn older_files_replace_a_missing_or_damaged_snapshot() {
    assert_is(&Files::of("standalone").without(&["snapshot.7a"]).load().state, "standalone");
    assert_is(&Files::of("ensemble").without(&["snapshot.30000038d"]).load().state, "ensemble");
    let damages: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes[2000] ^= 4, |bytes| bytes.truncate(2000), Vec::clear];
    for (fixture, ending) in [("standalone", ""), ("gz", ".gz"), ("snappy", ".snappy")] {
        let name = format!("snapshot.7a{ending}");
        for damage in damages {
            let files = Files::of(fixture).with(&name, damage);
            let loaded = files.load();
            assert_is(&loaded.state, fixture);
            assert!(loaded.warnings[0].contains(&name));
            files.clone().without(&["log.1"]).assert_refused(options(), &[&name]);
            let later = ["log.5f", "log.7b", "log.9c", "log.ad", "log.ca", "log.ec"];
            files.without(&later).assert_refused(options(), &[&name]);
        }
    }
}

#[test]
fn purged_files_are_not_missed() {
    let purged = ["snapshot.0", "log.1", "log.13", "log.2b", "log.3e", "log.5f"];
    assert_is(&Files::of("standalone").without(&purged).load().state, "standalone");
}

#[test]
fn logs_without_a_snapshot_need_trust_and_the_whole_history() {
    let trusting = Options { trust_empty_snapshot: true, ..options() };
    let bare = Files::of("standalone").without(&["snapshot.0", "snapshot.7a"]);
    bare.assert_refused(options(), &["log.1", "snapshot.trust.empty"]);
    let emptied = bare.clone().with("snapshot.7a", Vec::clear);
    emptied.assert_refused(options(), &["snapshot.7a"]);
    for files in [&bare, &emptied] {
        assert_is(&files.directory().load(&trusting).unwrap().state, "standalone");
    }
    bare.without(&["log.1"]).assert_refused(trusting, &["log.13", "log.1 is missing"]);
}

#[test]
fn a_gap_or_a_wrong_checksum_is_refused_by_name() {
    let files = || Files::of("standalone");
    files().without(&["log.ad"]).assert_refused(options(), &["log.ca", "log.ad is missing"]);
    files().without(&["log.7b"]).assert_refused(options(), &["log.7b is missing"]);
    files().with("log.ad", |log| log[60] ^= 1).assert_refused(options(), &["log.ad", "checksum"]);
    let cut = files().with("log.ad", |log| drop_last_records(log, 1));
    cut.assert_refused(options(), &["log.ad"]);
    let fuzzy = Files::of("ensemble").without(&["log.30000038f"]);
    fuzzy.assert_refused(options(), &["snapshot.30000038d", "end at 0x30000038e"]);
    let epoch = Files::of("ensemble").with("currentEpoch", Vec::clear);
    epoch.assert_refused(options(), &["currentEpoch"]);
}

#[test]
fn a_wrong_digest_is_refused_unless_digests_are_off() {
    let in_log = Files::of("standalone").with("log.ad", |log| {
        let record = records(log)[0].clone();
        let mut payload = log[record.start + 12..record.end - 1].to_vec();
        *payload.last_mut().unwrap() ^= 1;
        log.splice(record, framed(&payload));
    });
    let in_snapshot = Files::of("standalone").with("snapshot.7a", |snapshot| {
        let seal = snapshot.len() - 13;
        snapshot[seal - 1] ^= 1;
        let checksum = simd_adler32::adler32(&&snapshot[..seal]);
        snapshot[seal + 4..seal + 8].copy_from_slice(&checksum.to_be_bytes());
    });
    for (files, name) in [(in_log, "log.ad"), (in_snapshot, "snapshot.7a")] {
        files.assert_refused(options(), &[name, "digest"]);
        let unchecked = files.directory().load(&Options { check_digests: false, ..options() });
        assert_is(&unchecked.unwrap().state, "standalone");
    }
}

#[test]
fn a_torn_tail_is_dropped_but_damage_that_looks_like_one_is_refused() {
    let files = Files::of("standalone");
    let (records, whole) = (records(&files.0["log.ec"]), files.load().state.zxid());
    let last = records.last().unwrap();
    for end in last.start + 8..last.end {
        for padded in [0, 4096] {
            let torn = files.clone().with("log.ec", |log| {
                log.truncate(end);
                log.resize(end + padded, 0);
            });
            let loaded = torn.load();
            assert_eq!(loaded.state.zxid().next(), whole);
            assert!(loaded.warnings[0].contains("log.ec"));
        }
    }
    let second = &records[1];
    for at in (second.start + 8..second.start + 12).chain([second.end - 1]) {
        files.clone().with("log.ec", |log| log[at] ^= 2).assert_refused(options(), &["log.ec"]);
    }
    let zeroed = files.clone().with("log.ec", |log| log[second.clone()].fill(0));
    zeroed.assert_refused(options(), &["log.ec"]);
    assert_eq!(files.with("log.1000", Vec::clear).load().state.zxid(), whole);
}

#[test]
fn no_flipped_bit_changes_the_tree_unnoticed() {
    let mut dice = ChaCha8Rng::seed_from_u64(1);
    for fixture in ["standalone", "gz", "snappy"] {
        let files = Files::of(fixture);
        let digest = files.load().state.digest();
        // The very last record may pass for a torn one.
        let names: Vec<_> = files.0.keys().filter(|name| *name != "log.ec").collect();
        for _ in 0..150 {
            let name = names[dice.random_range(0..names.len())];
            let at = dice.random_range(0..files.0[name].len().min(3000));
            let flipped =
                files.clone().with(name, |bytes| bytes[at] ^= 1 << dice.random_range(0..8));
            match flipped.directory().load(&options()) {
                Ok(loaded) => assert_eq!(loaded.state.digest(), digest, "{name} at {at}"),
                Err(error) => assert!(error.to_string().contains(name), "{error}: {name} at {at}"),
            }
        }
    }
}

#[test]
fn the_current_epoch_outranks_the_log() {
    let set = |files: Files, name, text: &str| files.with(name, |bytes| *bytes = text.into());
    let files = set(set(Files::of("ensemble"), "currentEpoch", "5"), "acceptedEpoch", "9\r\n");
    let loaded = files.load();
    assert_eq!((loaded.state.zxid(), loaded.accepted_epoch), (Zxid::new(5, 0), 9));
    assert_eq!(files.without(&["currentEpoch", "acceptedEpoch"]).load().accepted_epoch, 3);
}

#[test]
fn logs_beside_the_snapshots_are_not_overlooked() {
    let (data, logs) = (MemDisk::new("data"), MemDisk::new("logs"));
    Files::of("gz").0.iter().for_each(|(name, bytes)| data.replace_file(name, bytes).unwrap());
    let error = Directory::open(data, logs).unwrap().load(&options()).err().unwrap().to_string();
    assert!(error.contains("data/log.ec") && error.contains("dataLogDir"), "{error}");
}

#[test]
fn what_is_handed_back_loads_again() {
    for name in NAMES {
        let (state, disk) = (Files::of(name).load().state, MemDisk::new("back"));
        write_directory(&disk, &state, 8).unwrap();
        let again = Directory::open(disk.clone(), disk).unwrap().load(&options()).unwrap();
        assert_is(&again.state, name);
        assert_eq!((again.state.digest(), again.accepted_epoch), (state.digest(), 8));
    }
}
