//! Frames that are malformed, unknown or merely unusual.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use zabra::proto::{
    ConnectRequest, CreateMode, ErrorCode, MultiHeader, OpCode, Put, Step, put_request,
};

use crate::harness::{Nodes, Raw, Server, create};

on_each_runtime!(a_malformed_frame_costs_only_its_connection);

fn frame(xid: i32, opcode: i32, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_frame(|out| {
        out.put_i32(xid);
        out.put_i32(opcode);
        out.put_raw(body);
    });
    out
}

fn a_malformed_frame_costs_only_its_connection(runtime: &str) {
    let server = Server::standalone(runtime);
    let mut bystander = Raw::open(&server);
    let frames: [&[u8]; 5] = [
        b"\xff\xff\xff\xff",
        b"\x7f\xff\xff\xff",
        b"\0\0\0\0",
        b"\0\0\0\x03abc",
        b"GET / HTTP/1.1\r\n\r\n",
    ];
    for bytes in frames {
        for mut raw in [Raw::over(server.dial().unwrap()), Raw::open(&server)] {
            raw.send_bytes(bytes);
            raw.assert_closed();
            bystander.ping();
        }
    }
    bystander.make("/unharmed", CreateMode::Ephemeral);
}

#[test]
fn a_body_that_ends_early_gets_an_error_and_keeps_its_connection() {
    let server = Server::standalone("");
    let mut raw = Raw::open(&server);
    for opcode in [OpCode::Create, OpCode::GetData, OpCode::Multi, OpCode::SetWatches] {
        let reply = raw.call(opcode, |out| out.put_i32(1_000));
        assert_eq!(reply.error(), Some(ErrorCode::MarshallingError), "{opcode:?}");
    }
    raw.ping();
}

#[test]
fn unknown_opcodes_and_misplaced_steps_get_an_error_and_leave_a_sound_log() {
    let mut server = Server::standalone("");
    let keepers_own = 500;
    for opcode in [9_999, keepers_own, OpCode::Check as i32] {
        let mut raw = Raw::open(&server);
        raw.send_bytes(&frame(7, opcode, b"\0\0\0\x01/\xff\xff\xff\xff"));
        let reply = raw.reply();
        assert_eq!((reply.header.xid, reply.error()), (7, Some(ErrorCode::Unimplemented)));
    }
    let reply = Raw::open(&server).call(OpCode::Multi, |out| {
        MultiHeader::step(OpCode::Create).encode(out);
        Step::Create(create("/half", CreateMode::Persistent)).encode(out);
        MultiHeader::step(OpCode::Sync).encode(out);
        out.put_bytes(b"/");
        MultiHeader::END.encode(out);
    });
    assert_eq!(reply.error(), Some(ErrorCode::MarshallingError));

    server.kill();
    server.start();
    // ClickHouse looks for /keeper to learn which of its own opcodes it may send.
    assert_eq!(server.client().children("/"), ["zookeeper"]);
}

#[test]
fn mutated_requests_are_answered_or_refused_and_leave_a_sound_log() {
    let mut server = Server::standalone("extendedTypesEnabled=true");
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut raw = Raw::open(&server);
    for index in 0..1_000 {
        let mut body = Vec::new();
        Step::Create(create(&format!("/{}", index % 9), CreateMode::Persistent)).encode(&mut body);
        let at = random.random_range(0..body.len());
        body[at] = [0, 1, 5, 0xff, random.random()][random.random_range(0..5)];
        let opcode = random.random_range(1..23) + [0, 0, 0, 85][random.random_range(0..4)];
        raw.send_bytes(&frame(index, opcode, &body));
        if raw.next_reply().is_none() {
            raw = Raw::open(&server);
        }
    }
    let names = server.client().children("/");
    assert!(names.len() > 1, "some were valid");
    server.kill();
    server.start();
    assert_eq!(server.client().children("/"), names);
}

#[test]
fn the_read_only_byte_is_answered_only_if_it_was_sent() {
    let server = Server::standalone("");
    for read_only in [None, Some(false)] {
        let raw = Raw::greet(&server, ConnectRequest { read_only, ..Default::default() }).unwrap();
        assert_eq!(raw.session.read_only, read_only);
    }
}

#[test]
fn the_opcode_decides_what_a_request_is_and_any_xid_is_echoed() {
    let server = Server::standalone("");
    for close_xid in [5, i32::MAX] {
        let mut raw = Raw::open(&server);
        let step = Step::Create(create("/mine-", CreateMode::EphemeralSequential));
        for xid in [i32::MAX, i32::MIN, -2, -4, -8, 0] {
            raw.send_as(xid, step.opcode(), |out| step.encode(out));
            let reply = raw.reply();
            assert_eq!((reply.header.xid, reply.error()), (xid, None));
        }
        raw.send_as(close_xid, OpCode::CloseSession, |_| {});
        assert_eq!(raw.reply().header.xid, close_xid);
        raw.assert_closed();
        assert_eq!(server.client().children("/"), ["zookeeper"]);
    }
}

#[test]
fn a_request_that_arrives_byte_by_byte_is_served() {
    let server = Server::standalone("");
    let (mut raw, mut bystander) = (Raw::open(&server), Raw::open(&server));
    let (step, mut bytes) = (Step::Create(create("/slow", CreateMode::Persistent)), Vec::new());
    put_request(&mut bytes, 1, step.opcode(), |out| step.encode(out));
    for byte in bytes {
        raw.send_bytes(&[byte]);
        bystander.ping();
    }
    assert_eq!(raw.reply().value::<&[u8]>(), b"/slow");
}
