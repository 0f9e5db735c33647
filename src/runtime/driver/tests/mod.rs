//! One suite, run against both drivers on loopback.

mod harness;

use std::io::{Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::{Duration, Instant};

use self::harness::{Harness, PATIENCE, fill, noise, read_to_end, reset};
use super::buffer_pool::BUFFER_BYTES;
use super::{AnyDriver, Driver, OpenError, Token};
use crate::config::DriverChoice;
use crate::runtime::doorbell::Doorbell;

const A: Token = Token(0);
const B: Token = Token(u64::MAX);
/// More than the kernel buffers between two loopback sockets.
const LARGE: usize = 16 << 20;

macro_rules! on_both_drivers {
    ($($case:ident),* $(,)?) => {
        on_both_drivers!(@ uring, IoUring, $($case),*);
        on_both_drivers!(@ epoll, Epoll, $($case),*);
    };
    (@ $module:ident, $choice:ident, $($case:ident),*) => {
        mod $module {
            $(#[test]
            fn $case() {
                if let Some(harness) = super::Harness::open(super::DriverChoice::$choice) {
                    super::$case(harness);
                }
            })*
        }
    };
}

on_both_drivers!(
    echoes_and_hands_the_buffer_back,
    submit_starts_sends,
    large_send_reaches_a_slow_reader,
    large_input_arrives_in_order,
    pause_bounds_input_and_resume_loses_none,
    greedy_sender_does_not_starve_others,
    half_closed_peer_gets_its_answer,
    reset_fails_once,
    reset_fails_a_blocked_send,
    close_silences_operations_in_flight,
    close_drops_events_not_yet_reported,
    sent_bytes_survive_close_despite_unread_input,
    closed_socket_is_freed_when_the_peer_leaves,
    drop_with_operations_in_flight_closes_sockets,
    more_senders_than_pooled_buffers,
    unknown_tokens_are_ignored,
    doorbell_ends_every_wait,
    wait_times_out,
);

fn echoes_and_hands_the_buffer_back(mut h: Harness) {
    let mut peer = h.connect(B);
    for length in [1, 100, BUFFER_BYTES - 1, BUFFER_BYTES, BUFFER_BYTES + 1] {
        let message = noise(length);
        peer.write_all(&message).unwrap();
        let request = h.receive(B, length);
        let capacity = request.capacity();
        let returned = h.send(B, request);
        assert_eq!((returned.len(), returned.capacity()), (0, capacity));
        let mut reply = vec![0; length];
        peer.read_exact(&mut reply).unwrap();
        assert_eq!(reply, message);
    }
    assert!(h.send(B, Vec::new()).is_empty());
}

fn submit_starts_sends(mut h: Harness) {
    let mut peer = h.connect(A);
    h.driver.send(A, b"x".to_vec());
    h.driver.submit().unwrap();
    peer.read_exact(&mut [0]).unwrap();
    h.run_until(A, |seen| seen.sent.is_some());
}

fn large_send_reaches_a_slow_reader(mut h: Harness) {
    let peer = h.connect(A);
    h.driver.send(A, noise(LARGE));
    h.settle();
    assert!(h.seen(A).sent.is_none());
    let reader = thread::spawn(|| read_to_end(peer));
    h.run_until(A, |seen| seen.sent.is_some());
    h.driver.close(A);
    assert!(reader.join().unwrap() == noise(LARGE));
}

fn large_input_arrives_in_order(mut h: Harness) {
    let mut peer = h.connect(A);
    let writer = thread::spawn(move || peer.write_all(&noise(LARGE)).unwrap());
    h.run_until(A, |seen| seen.ended);
    writer.join().unwrap();
    assert!(h.seen(A).received == noise(LARGE));
}

fn pause_bounds_input_and_resume_loses_none(mut h: Harness) {
    let peer = h.connect(A);
    let input = noise(LARGE);
    let mut written = 0;
    // The first pause finds the socket idle, the second in the middle of a backlog.
    h.settle();
    for _ in 0..2 {
        h.driver.set_receiving(A, false);
        let before = h.seen(A).received.len();
        written += fill(&peer, &input[written..]);
        h.settle();
        let paused = h.seen(A).received.len();
        assert!(paused - before <= BUFFER_BYTES && paused < written);
        h.driver.set_receiving(A, true);
        h.run_until(A, |seen| seen.received.len() > paused);
    }
    drop(peer);
    h.run_until(A, |seen| seen.ended);
    assert!(h.seen(A).received == input[..written]);
}

fn greedy_sender_does_not_starve_others(mut h: Harness) {
    let (greedy, mut modest) = (h.connect(A), h.connect(B));
    let input = noise(LARGE);
    fill(&greedy, &input);
    modest.write_all(b"x").unwrap();
    h.run_until(B, |seen| !seen.received.is_empty());
    for _ in 0..8 {
        fill(&greedy, &input);
        h.seen(A).received.clear();
        h.turn(Duration::ZERO);
        assert!(h.seen(A).received.len() <= 512 << 10);
    }
}

fn half_closed_peer_gets_its_answer(mut h: Harness) {
    let mut peer = h.connect(A);
    peer.write_all(b"ruok\n").unwrap();
    peer.shutdown(Shutdown::Write).unwrap();
    h.run_until(A, |seen| seen.ended);
    assert_eq!(h.seen(A).received, b"ruok\n");
    h.driver.set_receiving(A, false);
    h.driver.set_receiving(A, true);
    h.send(A, b"imok".to_vec());
    h.driver.close(A);
    assert_eq!(read_to_end(peer), b"imok");
}

fn reset_fails_once(mut h: Harness) {
    reset(h.connect(A));
    h.run_until(A, |seen| seen.failed);
    h.driver.send(A, b"one".to_vec());
    h.driver.send(A, b"two".to_vec());
    h.settle();
    assert!(!h.seen(A).ended);
}

fn reset_fails_a_blocked_send(mut h: Harness) {
    let peer = h.connect(A);
    h.driver.set_receiving(A, false);
    h.driver.send(A, vec![0; LARGE]);
    h.settle();
    reset(peer);
    h.run_until(A, |seen| seen.failed);
    assert!(h.seen(A).sent.is_none());
}

fn close_silences_operations_in_flight(mut h: Harness) {
    let mut peer = h.connect(A);
    h.driver.send(A, noise(LARGE));
    h.settle();
    peer.write_all(b"late").unwrap();
    h.driver.close(A);
    let mut successor = h.connect(B);
    successor.write_all(b"new").unwrap();
    assert_eq!(h.receive(B, 3), b"new");
    let part = read_to_end(peer);
    assert!(part.len() < LARGE && noise(LARGE).starts_with(&part));
    h.settle();
    assert!(h.seen(A).is_nothing());
}

fn close_drops_events_not_yet_reported(mut h: Harness) {
    let _peer = h.connect(A);
    h.driver.send(A, b"x".to_vec());
    h.driver.submit().unwrap();
    h.driver.close(A);
    let _successor = h.connect(B);
    h.settle();
    assert!(h.seen(A).is_nothing() && h.seen(B).is_nothing());
}

fn sent_bytes_survive_close_despite_unread_input(mut h: Harness) {
    let mut peer = h.connect(A);
    // With so small a window, most of the answer is still on our side at the close.
    socket2::SockRef::from(&peer).set_recv_buffer_size(64 << 10).unwrap();
    let answer = noise(512 << 10);
    h.driver.set_receiving(A, false);
    peer.write_all(b"unread").unwrap();
    h.send(A, answer.clone());
    h.driver.close(A);
    h.settle();
    peer.write_all(b"ping").unwrap();
    h.settle();
    assert!(read_to_end(peer) == answer);
}

fn closed_socket_is_freed_when_the_peer_leaves(mut h: Harness) {
    let (ours, peer) = h.pair();
    let link = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&ours));
    let socket = std::fs::read_link(&link).unwrap();
    let is_open = || std::fs::read_link(&link).is_ok_and(|target| target == socket);
    h.driver.add(A, ours).unwrap();
    h.settle();
    h.driver.close(A);
    h.settle();
    assert!(is_open());
    drop(peer);
    let start = Instant::now();
    while is_open() {
        assert!(start.elapsed() < Duration::from_secs(9), "held until the linger ran out");
        h.settle();
    }
}

fn drop_with_operations_in_flight_closes_sockets(mut h: Harness) {
    let (blocked, idle) = (h.connect(A), h.connect(B));
    h.driver.send(A, noise(LARGE));
    h.settle();
    drop(h);
    let part = read_to_end(blocked);
    assert!(part.len() < LARGE && noise(LARGE).starts_with(&part));
    assert_eq!(read_to_end(idle), b"");
}

fn more_senders_than_pooled_buffers(mut h: Harness) {
    let mut peers: Vec<_> = (0..150).map(|n| (Token(n), h.connect(Token(n)))).collect();
    for round in 0..4 {
        let message = |token: Token| format!("{token:?} in round {round}").into_bytes();
        h.settle();
        // Each submission lets a receive take a buffer, and only a wait gives any back.
        for (token, peer) in &mut peers {
            peer.write_all(&message(*token)).unwrap();
            h.driver.send(*token, message(*token));
            h.driver.submit().unwrap();
        }
        for (token, peer) in &mut peers {
            let expected = message(*token);
            assert_eq!(h.receive(*token, expected.len()), expected);
            h.run_until(*token, |seen| seen.sent.take().is_some());
            let mut sent = vec![0; expected.len()];
            peer.read_exact(&mut sent).unwrap();
            assert_eq!(sent, expected);
        }
    }
}

fn unknown_tokens_are_ignored(mut h: Harness) {
    let _peer = h.connect(A);
    h.driver.close(A);
    for token in [A, B] {
        h.driver.set_receiving(token, true);
        h.driver.send(token, b"x".to_vec());
        h.driver.close(token);
        h.settle();
        assert!(h.seen(token).is_nothing());
    }
}

fn doorbell_ends_every_wait(mut h: Harness) {
    let start = Instant::now();
    for round in 0..20 {
        h.doorbell.prepare_to_sleep();
        let doorbell = h.doorbell.clone();
        let ringer = thread::spawn(move || {
            thread::sleep(Duration::from_millis(round % 2 * 2));
            doorbell.ring();
        });
        h.turn(PATIENCE);
        h.doorbell.awake();
        ringer.join().unwrap();
        assert!(start.elapsed() < PATIENCE);
    }
    h.doorbell.prepare_to_sleep();
    h.doorbell.ring();
    h.turn(Duration::MAX);
    wait_times_out(h);
}

fn wait_times_out(mut h: Harness) {
    let _idle = h.connect(A);
    h.settle();
    let (start, timeout) = (Instant::now(), Duration::from_millis(30));
    h.turn(timeout);
    assert!((timeout..PATIENCE).contains(&start.elapsed()));
}

#[test]
fn auto_prefers_io_uring_and_otherwise_says_why() {
    let open = |choice| AnyDriver::open(choice, Doorbell::new().unwrap().into());
    let auto = open(DriverChoice::Auto).unwrap();
    let expected = match open(DriverChoice::IoUring) {
        Ok(_) => ("io_uring", None),
        Err(OpenError::IoUring(reason)) => ("epoll", Some(reason.to_string())),
        Err(other) => panic!("{other}"),
    };
    assert_eq!((auto.name(), auto.fallback_reason().map(ToString::to_string)), expected);
}
