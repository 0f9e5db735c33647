use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

fn new_tree() -> Tree {
    Tree::new(PathHasher::new([7; 16]))
}

fn create(tree: &mut Tree, path: &[u8], change: impl FnOnce(&mut NodeImage<'_>)) -> NodeId {
    let (parent, name) = path::split(path).unwrap();
    let parent = tree.find(parent).unwrap().id();
    let mut image = NodeImage::new(name, Zxid(1), 5);
    change(&mut image);
    tree.insert(tree.hasher().key(path), parent, image)
}

fn delete(tree: &mut Tree, path: &[u8]) {
    let id = tree.find(path).unwrap().id();
    tree.remove(tree.hasher().key(path), id, Zxid(2));
}

#[test]
fn a_fresh_tree_has_zookeepers_stats() {
    let tree = new_tree();
    assert_eq!(tree.find(b"/").unwrap().stat().cversion, -1);
    assert_eq!(tree.find(b"").unwrap().descendants(), 3);
    assert_eq!(tree.find(path::SYSTEM).unwrap().stat().cversion, -2);
    assert_eq!(tree.find(path::CONFIG).unwrap().stat().aversion, -1);
    assert_eq!(tree.find(path::QUOTA).unwrap().data(), Some(&[][..]));
    for missing in ["/zookeeper/", "zookeeper", "//zookeeper", "/quota"] {
        assert!(tree.find(missing.as_bytes()).is_none(), "{missing}");
    }
}

#[test]
fn an_acl_is_freed_with_its_last_user() {
    let mut tree = new_tree();
    let restricted = Acl::from_encoded(b"\0\0\0\x01\0\0\0\x03\0\0\0\x02ip\0\0\0\x03::1");
    let before = tree.acl_count();
    let a = create(&mut tree, b"/a", |image| image.acl = restricted);
    create(&mut tree, b"/b", |image| image.acl = restricted);
    assert_eq!(tree.acl_count(), before + 1);
    tree.set_acl(a, Acl::OPEN, 1);
    assert_eq!(tree.find(b"/b").unwrap().acl().list(), restricted);
    delete(&mut tree, b"/b");
    assert_eq!(tree.acl_count(), before);
}

#[test]
fn depth_costs_no_stack() {
    let mut tree = new_tree();
    let mut path = Vec::new();
    for _ in 0..2_000 {
        path.extend_from_slice(b"/d");
        create(&mut tree, &path, |_| {});
    }
    assert_eq!(tree.find(&path).unwrap().path(), path);
    assert_eq!(tree.find(b"/d").unwrap().descendants(), 1_999);
}

#[test]
fn random_changes_agree_with_a_map() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut tree = new_tree();
    let empty_bytes = tree.payload_bytes();
    let mut model = BTreeMap::<Vec<u8>, Option<Vec<u8>>>::new();
    for step in 0..40_000u32 {
        let path = format!("/{}", random.random_range(0..3_000)).into_bytes();
        let longest = [8, 8, 300, 1_500][random.random_range(0..4)];
        let len = random.random_range(0..longest);
        let data = (len != 1).then(|| step.to_be_bytes().into_iter().cycle().take(len).collect());
        let data: Option<Vec<u8>> = data;
        if tree.find(&path).is_none() {
            let lifetime = Lifetime::Ephemeral(SessionId(1 + u64::from(step % 3)));
            let id = create(&mut tree, &path, |image| image.lifetime = lifetime);
            tree.set_data(id, data.as_deref(), 0, Zxid(1), 5);
            model.insert(path, data);
        } else if random.random_bool(0.3) {
            delete(&mut tree, &path);
            model.remove(&path);
        } else {
            tree.set_data(tree.find(&path).unwrap().id(), data.as_deref(), 1, Zxid(3), 6);
            model.insert(path, data);
        }
    }
    let kept = (1..=3).flat_map(|session| tree.ephemerals(SessionId(session)));
    let found: BTreeMap<_, _> = kept.map(|n| (n.path(), n.data().map(<[u8]>::to_vec))).collect();
    assert_eq!(found, model);
    let bytes: usize = model.values().flatten().map(Vec::len).sum();
    assert_eq!(tree.find(b"/").unwrap().descendant_bytes(), bytes as i64);
    assert_eq!(tree.find(b"/").unwrap().children().len(), model.len() + 1);

    for path in model.keys() {
        delete(&mut tree, path);
    }
    assert_eq!((tree.node_count(), tree.ephemeral_count()), (4, 0));
    assert_eq!(tree.payload_bytes(), empty_bytes);
    assert!(tree.slot_end() <= 3_004, "slots are reused");
}
