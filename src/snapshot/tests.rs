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
        let mut file = HEADER.to_vec();
        while let Some(slice) = capture.next_slice(&machine.state) {
            file.extend(pack(&slice));
            for _ in 0..random.random_range(0..100) {
                machine.plan_random(&mut random, &mut sessions);
            }
            machine.apply_all(&mut capture);
        }
        let loaded = load(&file).unwrap();
        assert!(describe(&loaded) == expected, "seed {seed}");
        assert!(describe(&machine.state) != expected);
        assert_eq!((loaded.zxid(), loaded.tree().payload_bytes()), (capture.zxid(), payload));
    }
}

#[test]
fn any_flipped_bit_or_missing_end_is_damage() {
    let state = Machine::new().state;
    let file = [&HEADER[..], &pack(&Capture::begin(&state).next_slice(&state).unwrap())].concat();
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
