//! Snapshots: a file is loaded or refused, and a server can run on whatever was loaded.
//!
//! The file is written from an unchecked tree, so its digest fits whatever the nodes hold. It is
//! then damaged under its checksums, over them, or not at all.

use xxhash_rust::xxh3::xxh3_64;
use zabra::config::ServerId;
use zabra::proto::{List, Password, Put, SessionId, Zxid};
use zabra::snapshot::{Capture, HEADER, Loader, Packer, SnapshotError};
use zabra::state::{Session, Sessions, State};
use zabra::tree::{NodeImage, TreeBuilder};
use zabra_wal::Disk;

use super::clients::Clients;
use super::input::Input;
use super::server::{Server, empty_disks, hasher, standalone_config};

const NAMES: [&str; 8] = ["a", "b", "c", "quota", "a0000000000", "0000000000", "a/b", ""];
const ZXID: Zxid = Zxid::new(1, 9);
const SESSION: SessionId = SessionId(9);

pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let written = state(input);
    let file = file(input, &written);
    let whole = load(&file, usize::MAX);
    let in_pieces = load(&file, 1 + input.below(64) + file.len() / 16);
    assert_eq!(whole, in_pieces, "the size of the reads matters");
    let Ok((zxid, _)) = whole else { return };

    let disks = empty_disks();
    disks.state.replace_file(&format!("snapshot-{:016x}.snap", zxid.0), &file).unwrap();
    let mut server = Server::start(standalone_config(), disks, false).expect("it was loaded");
    // The contents may be such that the server has to stop.
    Clients::default().play(&mut server, input).ok();
}

fn load(file: &[u8], piece_bytes: usize) -> Result<(Zxid, u64), SnapshotError> {
    let mut loader = Loader::new(hasher());
    file.chunks(piece_bytes).try_for_each(|piece| loader.feed(piece))?;
    loader.finish().map(|state| (state.zxid(), state.digest()))
}

pub fn state(input: &mut Input<'_>) -> State {
    let mut tree = TreeBuilder::new(hasher());
    let mut nodes = Vec::new();
    let usual_names = ["", "zookeeper", "config"];
    for index in 0..usual_names.len() + input.below(12) {
        let usual = usual_names.get(index).copied().unwrap_or_else(|| input.pick(&NAMES));
        let name = if input.rarely() { input.bytes() } else { usual.as_bytes() };
        let acl = input.flag().then(|| input.acl());
        let image = match &acl {
            Some(acl) => unusual_image(input, name, acl),
            None => NodeImage::new(name, ZXID, 0),
        };
        if index == 0 {
            nodes.push(tree.add_root(image));
            continue;
        }
        let parent = if index < usual_names.len() { nodes[index - 1] } else { input.pick(&nodes) };
        nodes.push(tree.add(image));
        tree.link(nodes[index], parent);
    }
    let mut sessions = Sessions::default();
    for _ in 0..input.below(4) {
        sessions.put(Session {
            id: SessionId(input.near(SESSION.0)),
            password: Password::default(),
            timeout_ms: input.int(100),
            owner: ServerId(input.int(1) as u32),
            attached: input.zxid(ZXID),
            closing: input.flag(),
        });
    }
    State::from_parts(tree.finish().expect("all are linked"), sessions, input.zxid(ZXID))
}

fn unusual_image<'a, 'i: 'a>(
    input: &mut Input<'i>,
    name: &'a [u8],
    acl: &'a [u8],
) -> NodeImage<'a> {
    NodeImage {
        name,
        data: input.data(),
        acl: List::from_encoded(acl),
        lifetime: input.lifetime(SESSION),
        czxid: input.zxid(ZXID),
        mzxid: input.zxid(ZXID),
        pzxid: input.zxid(ZXID),
        ctime: input.near(0) as i64,
        mtime: input.near(0) as i64,
        version: input.int(0),
        aversion: input.int(0),
        children_created: input.int(0),
    }
}

pub fn file(input: &mut Input<'_>, state: &State) -> Vec<u8> {
    let mut file = HEADER.to_vec();
    let mut capture = Capture::begin(state);
    while let Some(mut slice) = capture.next_slice(state) {
        for _ in 0..input.pick(&[0, 0, 0, 0, 1, 1, 2, 4]) {
            input.mangle(&mut slice);
        }
        // The first eight bytes are the checksum of the rest.
        let mut block = Packer::default().pack(&slice)[8..].to_vec();
        input.rarely_mangle(&mut block);
        file.put_u64(xxh3_64(&block));
        file.put_raw(&block);
    }
    input.rarely_mangle(&mut file);
    file
}
