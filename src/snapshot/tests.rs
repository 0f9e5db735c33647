use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::proto::Step;
use crate::state::State;
use crate::state::testing::{HASH_KEY, Machine, create, frame_of};
use crate::tree::{NodeId, PathHasher};

fn load(file: &[u8]) -> Result<State, SnapshotError> {
    let mut loader = Loader::new(PathHasher::new(HASH_KEY));
    file.chunks(1_000).try_for_each(|piece| loader.feed(piece))?;
    loader.finish()
}

/// Everything in the state, without relying on its digest.
fn describe(state: &State) -> BTreeMap<Vec<u8>, String> {
    let tree = state.tree();
    let nodes = (0..tree.slot_end()).filter_map(|slot| tree.occupant(NodeId(slot))).map(|node| {
        assert_eq!(tree.find(&node.path()).map(|found| found.id()), Some(node.id()));
        (
            node.path(),
            format!(
                "{:?}",
                (node.image(), node.stat(), node.descendants(), node.descendant_bytes())
            ),
        )
    });
    let sessions = state.sessions().iter().map(|s| (s.id.to_string().into(), format!("{s:?}")));
    nodes.chain(sessions).collect()
}

#[test]
fn a_snapshot_under_writes_is_exact_at_its_start() {
    for seed in 0..8 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut machine = Machine::new();
        let mut sessions = [machine.plan_open(), machine.plan_open()];
        // Ballast in low slots makes the scan take several slices to reach the busy nodes.
        let ballast = crate::proto::Create { data: Some(&[7; 50_000]), ..create(b"/ballast", 2) };
        for _ in 0..16 {
            machine.plan_request(sessions[0], &frame_of(Step::Create(ballast)));
        }
        (0..500).for_each(|_| machine.plan_random(&mut random, &mut sessions));
        machine.apply_all(&mut ());

        let (expected, payload) = (describe(&machine.state), machine.state.tree().payload_bytes());
        let mut capture = Capture::begin(&machine.state);
        let (mut file, mut packer) = (HEADER.to_vec(), Packer::default());
        while let Some(slice) = capture.next_slice(&machine.state) {
            file.extend(packer.pack(&slice));
            for _ in 0..random.random_range(0..100) {
                machine.plan_random(&mut random, &mut sessions);
            }
            machine.apply_all(&mut capture);
        }
        let loaded = load(&file).unwrap();
        assert!(describe(&loaded) == expected, "seed {seed}");
        assert!(describe(&machine.state) != expected);
        assert_eq!((loaded.zxid(), loaded.tree().payload_bytes()), (capture.zxid(), payload));

        let mut checker = Loader::new(PathHasher::new(HASH_KEY)).without_data();
        checker.feed(&file).unwrap();
        let checked = checker.finish().unwrap();
        assert_eq!(checked.tree().node_count(), loaded.tree().node_count());
        assert_eq!(checked.tree().node(NodeId::ROOT).descendant_bytes(), 0);
    }
}

#[test]
fn any_flipped_bit_or_missing_end_is_damage() {
    let state = Machine::new().state;
    let slice = Capture::begin(&state).next_slice(&state).unwrap();
    let file = [HEADER, Packer::default().pack(&slice)].concat();
    assert_eq!(load(&file).unwrap().digest(), state.digest());
    let is_damage = |file: &[u8]| matches!(load(file), Err(SnapshotError::Damaged { .. }));
    for offset in 0..file.len() {
        assert!(is_damage(&file[..offset]), "cut at {offset}");
        let mut flipped = file.clone();
        flipped[offset] ^= 1 << (offset % 8);
        assert!(is_damage(&flipped), "flip at {offset}");
    }
}

#[test]
fn a_newer_format_is_not_taken_for_damage() {
    let file = b"ZABRASNP\0\0\0\x02\xff\xff\xff\xfd";
    assert_eq!(load(file).err(), Some(SnapshotError::UnknownVersion(2)));
}

#[test]
fn slices_of_any_length_come_back_whether_or_not_they_were_compressed() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let noise = |len| (0..len).map(|_| random.random()).collect::<Vec<u8>>();
    let mut slices: Vec<_> = (0..800).chain([300_000]).map(noise).collect();
    slices.extend(vec![vec![7; 10_000]; 20]);
    let (mut packer, mut unpacker) = (Packer::default(), Unpacker::default());
    unpacker.feed(HEADER, |_| Ok(())).unwrap();
    let mut last_len = 0;
    for slice in &slices {
        let (block, mut unpacked) = (packer.pack(slice), None);
        let keep = |bytes: &[u8]| {
            unpacked = Some(bytes.to_vec());
            Ok(())
        };
        unpacker.feed(block, keep).unwrap();
        assert_eq!(unpacked.as_ref(), Some(slice));
        last_len = block.len();
    }
    assert!(last_len < 200, "compression has not resumed");
}

#[test]
fn checking_without_the_data_still_finds_a_wrong_byte_in_it() {
    let mut machine = Machine::new();
    let session = machine.plan_open();
    let node = crate::proto::Create { data: Some(&[0xab; 5_000]), ..create(b"/a", 0) };
    machine.plan_request(session, &frame_of(Step::Create(node)));
    machine.apply_all(&mut ());
    let mut slice = Capture::begin(&machine.state).next_slice(&machine.state).unwrap();
    let middle = slice.len() / 2;
    assert_eq!(std::mem::replace(&mut slice[middle], 0), 0xab);
    let mut checker = Loader::new(PathHasher::new(HASH_KEY)).without_data();
    checker.feed(&[HEADER, Packer::default().pack(&slice)].concat()).unwrap();
    assert!(checker.finish().is_err_and(|error| error.to_string().contains("digest")));
}
