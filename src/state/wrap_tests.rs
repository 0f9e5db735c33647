//! Counters at the end of their range, which no client could bring there in a test's time.

use super::testing::{HASH_KEY, Machine, create, frame_of};
use super::*;
use crate::proto::{Reader, ReplyHeader, Stat, Step};
use crate::tree::{NodeImage, TreeBuilder};

fn machine_with(root: NodeImage<'_>) -> Machine {
    let mut builder = TreeBuilder::new(PathHasher::new(HASH_KEY));
    builder.add_root(root);
    let mut machine = Machine::new();
    machine.state = State::from_parts(builder.finish().unwrap(), Sessions::default(), Zxid::ZERO);
    machine
}

/// The bodies of the replies. All steps are planned before any is applied, as in a pipeline.
fn run(machine: &mut Machine, steps: &[Step<'_>]) -> Vec<Vec<u8>> {
    let session = machine.plan_open();
    for &step in steps {
        machine.plan_request(session, &frame_of(step));
    }
    let body = |reply: &Vec<u8>| {
        let mut reader = Reader::new(&reply[4..]);
        assert_eq!(reader.read::<ReplyHeader>().unwrap().error, 0);
        reader.rest().to_vec()
    };
    machine.apply_all(&mut ())[1..].iter().map(body).collect()
}

#[test]
fn a_version_wraps_to_the_most_negative() {
    let root = NodeImage { version: i32::MAX - 1, ..NodeImage::new(b"", Zxid::ZERO, 0) };
    let mut machine = machine_with(root);
    assert_eq!(machine.state.tree().highest_counter(), i32::MAX - 1);
    let set = |version| Step::SetData { path: Some(b"/"), data: None, version };
    let replies = run(&mut machine, &[i32::MAX - 1, i32::MAX, i32::MIN].map(set));
    let versions = replies.iter().map(|body| Reader::new(body).read::<Stat>().unwrap().version);
    assert!(versions.eq([i32::MAX, i32::MIN, i32::MIN + 1]));
    assert_eq!(machine.state.tree().highest_counter(), i32::MAX);
}

#[test]
fn a_sequence_number_wraps_to_the_most_negative() {
    let root = NodeImage { children_created: i32::MAX - 1, ..NodeImage::new(b"", Zxid::ZERO, 0) };
    let mut machine = machine_with(root);
    let replies = run(&mut machine, &[Step::Create(create(b"/n", 2)); 4]);
    let paths = replies.iter().map(|body| Reader::new(body).read::<&[u8]>().unwrap());
    let expected = ["/n2147483646", "/n2147483647", "/n-2147483648", "/n-2147483647"];
    assert!(paths.eq(expected.map(str::as_bytes)));
    assert_eq!(machine.state.tree().highest_counter(), i32::MAX);
}
