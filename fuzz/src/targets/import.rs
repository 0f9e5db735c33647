//! ZooKeeper's files: a senseless snapshot and log under valid checksums, and then damage.
//!
//! Whatever loads must be a state that survives our own snapshot, and the way back.

use zabra::config::Config;
use zabra::proto::{Acl, Put};
use zabra::snapshot::{self, Capture, Loader};
use zabra::state::State;
use zabra::tree::PathHasher;
use zabra::zookeeper::{Directory, Options, write_directory};
use zabra_wal::{Disk, MemDisk};

use super::input::Input;

const OWNERS: [u64; 6] = [0, 0, 1, 1 << 63, 1 << 63 | 5, 0xff << 56 | 5];
const KINDS: [i32; 14] = [1, 2, 5, 7, 13, 14, 15, 16, 19, 20, 21, -1, -10, -11];

pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let options = Options {
        trust_empty_snapshot: input.flag(),
        emulate_353_ttl: input.flag(),
        ..Options::new(&Config::default(), PathHasher::new([1; 16]))
    };
    let disk = MemDisk::new("version-2");
    for (name, mut bytes) in [("snapshot.1", snapshot_file(input)), ("log.1", log_file(input))] {
        input.rarely_mangle(&mut bytes);
        disk.replace_file(name, &bytes).unwrap();
    }
    let load = |disk: MemDisk| Directory::open(disk.clone(), disk).unwrap().load(&options);
    let Ok(loaded) = load(disk) else { return };
    assert_survives_a_snapshot(&loaded.state, options.hasher);
    let back = MemDisk::new("back");
    write_directory(&back, &loaded.state, 0).unwrap();
    if let Ok(again) = load(back) {
        assert_eq!(again.state.tree().digest(), loaded.state.tree().digest());
    }
}

fn assert_survives_a_snapshot(state: &State, hasher: PathHasher) {
    let (mut capture, mut loader) = (Capture::begin(state), Loader::new(hasher));
    loader.feed(snapshot::HEADER).unwrap();
    while let Some(slice) = capture.next_slice(state) {
        loader.feed(snapshot::Packer::default().pack(&slice)).unwrap();
    }
    assert!(loader.finish().is_ok_and(|copy| copy.is_imported()));
}

fn snapshot_file(input: &mut Input<'_>) -> Vec<u8> {
    let mut out = b"ZKSN\0\0\0\x02".to_vec();
    out.put_i64(-1);
    out.put_list(0..input.below(3), |out, session| {
        out.put_u64(session as u64);
        out.put_i32(1000);
    });
    out.put_list([Acl::READ_ONLY], |out, acl| {
        out.put_i64(0);
        out.put_raw(acl.encoded());
    });
    for index in 0..=input.below(6) {
        out.put_bytes(if index == 0 { b"" } else { input.path() });
        out.put_nullable(input.data());
        out.put_i64(input.below(3) as i64 - 1);
        let zxid = input.below(3) as u64;
        [zxid, zxid, 0, 0].into_iter().for_each(|value| out.put_u64(value));
        (0..3).for_each(|_| out.put_i32(input.int(0)));
        out.put_u64(input.pick(&OWNERS));
        out.put_u64(zxid);
    }
    out.put_bytes(b"/");
    out.put_u64(simd_adler32::adler32(&&out[..]).into());
    out.put_bytes(b"/");
    out
}

fn log_file(input: &mut Input<'_>) -> Vec<u8> {
    let mut out = b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0".to_vec();
    for zxid in 1..=input.below(24) as u64 {
        let (mut payload, kind) = (Vec::new(), input.pick(&KINDS));
        payload.put_u64(input.below(3) as u64);
        payload.put_i32(1);
        payload.put_u64(if input.rarely() { input.near(zxid) } else { zxid });
        payload.put_i64(0);
        payload.put_i32(kind);
        put_body(input, kind, &mut payload);
        input.rarely_mangle(&mut payload);
        out.put_u64(simd_adler32::adler32(&&payload[..]).into());
        out.put_bytes(&payload);
        out.put_u8(0x42);
    }
    out
}

fn put_body(input: &mut Input<'_>, kind: i32, out: &mut Vec<u8>) {
    match kind {
        -1 | -10 => return out.put_i32(input.int(1)),
        -11 => return out.put_list(0..input.below(3), |out, _| out.put_bytes(input.path())),
        14 => {
            return out.put_list(0..input.below(4), |out, _| {
                let kind = input.pick(&[1, 2, 5, 13, 19, 21, -1]);
                out.put_i32(kind);
                out.put_frame(|out| put_body(input, kind, out));
            });
        }
        _ => out.put_bytes(input.path()),
    }
    if matches!(kind, 1 | 5 | 15 | 16 | 19 | 21) {
        out.put_nullable(input.data());
    }
    if matches!(kind, 1 | 7 | 15 | 19 | 21) {
        out.put_raw(&input.acl());
    }
    if matches!(kind, 1 | 15) {
        out.put_bool(input.flag());
    }
    if !matches!(kind, 2 | 20) {
        out.put_i32(input.int(1));
    }
    if kind == 21 {
        out.put_u64(input.near(5));
    }
}
