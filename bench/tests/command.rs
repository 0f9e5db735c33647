//! The command as a user runs it.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use zabra::proto::{ConnectResponse, SessionId};

fn bench(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zabra-bench"));
    command.args(arguments.split_whitespace());
    command
}

#[track_caller]
fn assert_fails(arguments: &str, reason: &str) {
    let output = bench(arguments).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert!(message.lines().next().is_some_and(|line| line.contains(reason)), "{message}");
}

/// The address of a server that gives one client `greeting`, and then only listens.
fn server_saying(greeting: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let (mut client, _) = listener.accept()?;
        client.write_all(&greeting)?;
        client.read_to_end(&mut Vec::new())
    });
    address
}

#[test]
fn bad_arguments_are_explained() {
    assert_fails("--server localhost", "write HOST:PORT");
    assert_fails("--duration nan", "number of seconds");
    assert_fails("lock --rate 5", "--rate has no meaning");
    assert_fails("--threads 2 --connections 1", "lower --threads");
}

#[test]
fn an_absent_server_is_named() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    assert_fails(&format!("--server {address}"), &format!("cannot connect to {address}"));
}

#[test]
fn another_protocol_is_recognised() {
    let address = server_saying(b"HTTP/1.1 400 Bad Request\r\n\r\n".into());
    assert_fails(&format!("--server {address}"), "not in ZooKeeper's protocol");
}

#[test]
fn a_silent_server_is_given_up_on() {
    let mut grant = Vec::new();
    ConnectResponse { timeout_ms: 30_000, session: SessionId(1), ..Default::default() }
        .encode(&mut grant);
    assert_fails(&format!("--server {} --timeout 0.2", server_saying(grant)), "no reply for 200ms");
}

#[test]
fn every_workload_passes_on_a_throw_away_ensemble() {
    for (arguments, at_least) in [
        ("set --keys 50 --count 1000 --threads 3", 1000),
        ("get --keys 50 --count 200 --rate 2000", 200),
        ("mix --keys 50 --count 2000 --connections 3", 2000),
        ("fill --count 100 --value-size 100000", 100),
        ("watch --connections 70 --warm-up 0 --duration 0.5", 1),
        ("lock --warm-up 0 --duration 1", 1),
    ] {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let output = bench(arguments).arg("--json").env("TMPDIR", scratch.path()).output().unwrap();
        assert!(output.status.success(), "{arguments}: {output:?}");
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(report["operations"].as_u64() >= Some(at_least), "{arguments}: {report}");
        assert_eq!(scratch.path().read_dir().unwrap().count(), 0, "{arguments} left files");
    }
}
