//! Clients that ask too much. None may crash the server or starve a bystander.

use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit, setrlimit};
use zabra::proto::CreateMode::{Ephemeral, Persistent};
use zabra::proto::{
    ConnectRequest, Create, CreateMode, NodeRead, OpCode, Put, Stat, Step, put_request,
};

use crate::harness::{Ensemble, Nodes, Pulse, Raw, Server, Wait, create, set_data, wait_until};

const MEGABYTE: usize = 1_000_000;

on_each_runtime!(
    a_client_that_never_reads_costs_bounded_memory,
    many_large_requests_at_once_are_all_served,
    idle_and_half_open_connections_hinder_nobody_and_are_closed,
    a_server_whose_descriptors_run_out_keeps_serving_and_recovers,
);

/// The usual sizes suit a debug build, and the usual limit of 1024 open files.
fn size(usual: usize, full: usize) -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    if std::env::var_os("ZABRA_TEST_FULL_SIZE").is_some() { full } else { usual }
}

fn create_many(raw: &mut Raw, count: usize, mode: CreateMode, path: impl Fn(usize) -> String) {
    const PIPELINE: usize = 500;
    for first in (0..count).step_by(PIPELINE) {
        let (indexes, mut frames) = (first..count.min(first + PIPELINE), Vec::new());
        for path in indexes.clone().map(&path) {
            // The replies must fit in the server's buffer, since none is read until all is sent.
            let step = Step::Create(Create { opcode: OpCode::Create, ..create(&path, mode) });
            put_request(&mut frames, 1, step.opcode(), |out| step.encode(out));
        }
        raw.send_bytes(&frames);
        indexes.for_each(|_| assert_eq!(raw.reply().error(), None));
    }
}

fn a_client_that_never_reads_costs_bounded_memory(runtime: &str) {
    let server = Server::standalone(runtime);
    let (pulse, client) = (Pulse::start(&server), server.client());
    client.make("/big", &[1; MEGABYTE]);
    let mut frames = Vec::new();
    for xid in 0..2_000 {
        let read = NodeRead { path: b"/big", watch: false };
        put_request(&mut frames, xid, OpCode::GetData, |out| read.encode(out));
    }
    let mut hoarders: Vec<_> = (0..size(2, 200)).map(|_| Raw::open(&server)).collect();
    hoarders.iter_mut().for_each(|raw| raw.send_bytes(&frames));
    // Each of these gives the server a turn in which to do the hoarders' bidding.
    for _ in 0..500 {
        client.put("/", b"small");
    }
    assert!(server.peak_memory_bytes() < size(200, 1_500) * MEGABYTE);

    drop(hoarders.split_off(1));
    assert_eq!(client.read("/big").len(), MEGABYTE);
    for xid in 0..50 {
        assert_eq!(hoarders[0].reply().header.xid, xid);
    }
    pulse.finish(&server);
}

#[test]
fn a_write_goes_ahead_although_the_replies_before_it_are_unread() {
    // More than the sockets hold, and less than the limit on unsent replies.
    const READS: usize = 7;
    let server = Server::standalone("");
    let (client, mut raw) = (server.client(), Raw::open(&server));
    client.make("/big", &[1; MEGABYTE]);
    for _ in 0..READS {
        raw.send(OpCode::GetData, |out| NodeRead { path: b"/big", watch: false }.encode(out));
    }
    let step = set_data("/big", b"small");
    raw.send(step.opcode(), |out| step.encode(out));
    wait_until("the write is applied", || client.read("/big") == b"small");

    (0..READS).for_each(|_| assert_eq!(raw.reply().value::<i32>() as usize, MEGABYTE));
    assert_eq!(raw.reply().value::<Stat>().version, 1);
}

fn many_large_requests_at_once_are_all_served(runtime: &str) {
    let server = Server::standalone(runtime);
    let (pulse, client) = (Pulse::start(&server), server.client());
    client.make("/big", b"");
    let (step, mut frame) = (set_data("/big", &[1; MEGABYTE]), Vec::new());
    put_request(&mut frame, 1, step.opcode(), |out| step.encode(out));
    let senders: Vec<_> = (0..size(24, 2_000)).map(|_| Raw::open(&server)).collect();
    let (count, frame) = (senders.len(), &frame);
    thread::scope(|scope| {
        for mut raw in senders {
            scope.spawn(move || {
                raw.send_bytes(frame);
                assert_eq!(raw.reply().error(), None);
            });
        }
    });
    assert_eq!(client.stat("/big").unwrap().version as usize, count);
    pulse.finish(&server);
}

#[test]
fn announcing_a_large_request_allocates_nothing_for_it() {
    let server = Server::standalone("jute.maxbuffer=0x10000000");
    let pulse = Pulse::start(&server);
    let mut announcers: Vec<_> = (0..size(50, 2_000)).map(|_| Raw::open(&server)).collect();
    announcers.iter_mut().for_each(|raw| raw.send_bytes(b"\x10\0\0\0\0\0\0\x01\0\0\0\x05"));
    server.client().make("/small", b"");
    assert!(server.peak_memory_bytes() < 200 * MEGABYTE);
    pulse.finish(&server);
}

fn idle_and_half_open_connections_hinder_nobody_and_are_closed(runtime: &str) {
    let server = Server::standalone(&format!("{runtime}\nnio.sessionlessCnxnTimeout=2000"));
    let (pulse, count) = (Pulse::start(&server), size(60, 5_000));
    let mut idle: Vec<_> = (0..count).map(|_| Raw::open(&server)).collect();
    let mut unfinished: Vec<_> =
        (0..2 * count).map(|_| Raw::over(server.dial().unwrap())).collect();
    unfinished[count..].iter_mut().for_each(|raw| raw.send_bytes(b"\0\0\0\x2d\0\0"));
    server.client().make("/served", b"");

    unfinished.iter_mut().for_each(Raw::assert_closed);
    idle.iter_mut().for_each(Raw::ping);
    drop((idle, unfinished));
    wait_until("their descriptors are freed", || server.metric("open_file_descriptor_count") < 50);
    pulse.finish(&server);
}

#[test]
fn a_storm_of_reconnects_that_reread_and_then_expire_together_starves_nobody() {
    let ensemble = Ensemble::of(3, "");
    let (pulse, client) = (Pulse::start(&ensemble[0]), ensemble[0].client());
    client.make("/tree", b"");
    create_many(&mut Raw::open(&ensemble[0]), 100, Persistent, |index| format!("/tree/{index}"));
    let new = ConnectRequest { timeout_ms: 40_000, ..Default::default() };
    let mut requests = vec![new; size(150, 5_000)];
    for (round, server) in [1, 0, 2, 0].map(|index| &ensemble[index]).into_iter().enumerate() {
        let greet = |&request| Raw::begin_greeting(server, request).unwrap();
        let mut storm: Vec<_> = requests.iter().map(greet).collect();
        for (index, raw) in storm.iter_mut().enumerate() {
            assert!(raw.finish_greeting());
            assert!(round == 0 || raw.session.session == requests[index].session);
            requests[index] = Raw::resumption(raw.session);
            raw.send(OpCode::GetChildren, |out| {
                NodeRead { path: b"/tree", watch: true }.encode(out)
            });
        }
        storm.iter_mut().for_each(|raw| assert_eq!(raw.reply().value::<i32>(), 100));
    }

    let timeout_ms = Duration::from_secs(2).as_millis() as i32;
    let shorten = |&request| Raw::greet(&ensemble[0], ConnectRequest { timeout_ms, ..request });
    assert!(requests.iter().map(shorten).all(|raw| raw.is_some()));
    wait_until("they expire", || ensemble[0].metric("global_sessions") <= 3);
    pulse.finish(&ensemble[0]);
}

#[test]
fn clients_cannot_take_the_descriptors_that_the_log_needs() {
    let mut server = Server::new(crate::durability::FREQUENT_SNAPSHOTS);
    server.configure("io.threads=1\nnio.sessionlessCnxnTimeout=60000");
    server.open_file_limit = Some(100);
    server.start();
    let (pulse, client) = (Pulse::start(&server), server.client());
    let flood: Vec<_> = (0..150).map(|_| server.dial().unwrap()).collect();
    server.wait_for_log("the limit on open files is reached");
    crate::durability::outrun_the_log(&client, &[&server]);
    drop(flood);
    Raw::open(&server).ping();
    pulse.finish(&server);
}

fn a_server_whose_descriptors_run_out_keeps_serving_and_recovers(runtime: &str) {
    let server = Server::standalone(runtime);
    let (pulse, client) = (Pulse::start(&server), server.client());
    client.make("/a", b"");
    wait_until("the next segment is ready", || server.segments().len() > 1);
    let limit = Some(server.metric("open_file_descriptor_count") + 10);
    prlimit(Some(server.pid()), Resource::Nofile, Rlimit { current: limit, maximum: limit })
        .unwrap();
    let flood: Vec<_> = (0..50).map(|_| server.dial().unwrap()).collect();
    server.wait_for_log("cannot accept connections");
    assert_eq!(client.put("/a", b"1").version, 1);
    drop(flood);
    Raw::open(&server).ping();
    pulse.finish(&server);
}

#[test]
fn the_limits_on_connections_are_kept_and_named() {
    for key in ["maxClientCnxns", "maxCnxns"] {
        let server = Server::standalone(&format!("{key}=3"));
        let mut admitted: Vec<_> = (0..3).map(|_| Raw::open(&server)).collect();
        assert!(Raw::greet(&server, ConnectRequest::default()).is_none());
        server.wait_for_log(&format!("{key} is reached"));
        admitted.pop();
        Raw::open(&server).ping();
    }
}

#[test]
fn a_very_deep_path_is_served_and_survives_a_snapshot() {
    let depth = size(1_500, 10_000);
    let mut server = Server::standalone(&format!("snapCount={}", depth - 10));
    let (pulse, mut raw) = (Pulse::start(&server), Raw::open(&server));
    raw.call(OpCode::AddWatch, |out| {
        out.put_bytes(b"/d");
        out.put_i32(1);
    });
    for level in 1..=depth {
        raw.make(&"/d".repeat(level), Persistent);
    }
    assert_eq!(raw.take_events().len(), depth);
    wait_until("there is a snapshot", || !server.snapshots().is_empty());
    pulse.finish(&server);

    server.kill();
    server.start();
    let client = server.client();
    assert_eq!(client.count_descendants_number("/d").wait(), Ok(depth - 1));
    assert_eq!(client.delete(&"/d".repeat(depth), None).wait(), Ok(()));
}

#[test]
fn a_very_wide_directory_is_listed_and_survives_a_restart() {
    let count = size(20_000, 1_000_000);
    let mut server = Server::standalone("");
    let (pulse, mut raw) = (Pulse::start(&server), Raw::open(&server));
    raw.make("/wide", Persistent);
    create_many(&mut raw, count, Persistent, |index| format!("/wide/child-{index}"));
    for _ in 0..3 {
        assert_eq!(raw.read(OpCode::GetChildren, "/wide", false).value::<i32>() as usize, count);
    }
    pulse.finish(&server);

    server.kill();
    server.start();
    let stat: Stat = Raw::open(&server).read(OpCode::Exists, "/wide", false).value();
    assert_eq!(stat.num_children as usize, count);
}

#[test]
fn a_session_whose_ephemerals_exceed_one_transaction_closes_and_all_can_restart() {
    let (count, name_len) = (size(12_000, 1_000_000), size(400, 20));
    let mut ensemble = Ensemble::of(3, "");
    let (leader, [follower, _]) = ensemble.roles();
    let (pulse, mut raw) = (Pulse::start(&ensemble[leader]), Raw::open(&ensemble[follower]));
    let epoch = raw.make("/held", Persistent).header.zxid.epoch();
    create_many(&mut raw, count, Ephemeral, |index| format!("/held/{index:0name_len$}"));
    let closed = raw.call(OpCode::CloseSession, |_| {});
    assert_eq!((closed.error(), closed.header.zxid.epoch()), (None, epoch));
    let assert_gone = |server: &Server| {
        let stat = server.client().stat("/held").unwrap();
        assert_eq!((stat.num_children, stat.cversion as usize), (0, 2 * count));
    };
    ensemble.running().for_each(assert_gone);
    pulse.finish(&ensemble[leader]);

    ensemble.kill();
    ensemble.start();
    ensemble.running().for_each(assert_gone);
}

#[test]
fn listing_many_watches_in_a_loop_starves_nobody() {
    let count = size(5_000, 1_000_000);
    let server = Server::standalone("");
    let (pulse, mut raw) = (Pulse::start(&server), Raw::open(&server));
    for first in (0..count).step_by(1_000) {
        let paths: Vec<_> = (first..first + 1_000).map(|index| format!("/{index}")).collect();
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        crate::watches::restore(&mut raw, Default::default(), [&[], &paths, &[], &[], &[]]);
    }
    for word in ["wchp", "wchc"].repeat(2) {
        assert_eq!(server.word(word).lines().filter(|line| line.contains('/')).count(), count);
    }
    pulse.finish(&server);
}
