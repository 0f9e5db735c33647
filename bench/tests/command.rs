//! The command as a user runs it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread;

use zabra::proto::{ConnectResponse, SessionId};
use zabra_launcher::{Addresses, Ensemble};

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
fn workloads_count_their_operations_and_leave_no_znode() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = Path::new(env!("CARGO_BIN_EXE_zabra-bench"));
    let addresses = Addresses::private(1).unwrap();
    let mut ensemble = Ensemble::new(program, scratch.path(), &addresses, "minSessionTimeout=500");
    ensemble.start(|| Ok(())).unwrap();
    let server = ensemble.members[0].addresses.client;
    let node_count = || {
        let (mut socket, mut status) = (TcpStream::connect(server).unwrap(), String::new());
        socket.write_all(b"srvr").unwrap();
        socket.read_to_string(&mut status).unwrap();
        status.lines().find(|line| line.starts_with("Node count")).unwrap().to_owned()
    };
    let at_first = node_count();
    for (arguments, operations) in [
        ("set-get --keys 250 --count 500 --digest --nesting 3 --parents 7", 500),
        ("multi --keys 50 --steps 70 --count 20", 20),
        ("list --keys 250 --count 20", 20),
        ("sequential --count 250", 250),
        ("delete --count 250 --threads 2", 250),
        ("churn --count 1250 --connections 1", 1250),
        ("watches --keys 70 --connections 3", 210),
        ("recursive --keys 70 --connections 3 --parents 2", 210),
        ("expiry --keys 2 --connections 5 --session-timeout 2", 10),
    ] {
        let output = bench(&format!("{arguments} --json --server {server}")).output().unwrap();
        assert!(output.status.success(), "{arguments}: {output:?}");
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["operations"], operations, "{arguments}");
        assert_eq!(node_count(), at_first, "{arguments}");
    }
}

#[test]
fn workloads_pass_on_a_throw_away_ensemble() {
    for (arguments, at_least) in [
        ("set --keys 50 --count 1000 --threads 3", 1000),
        ("get --keys 50 --count 200 --rate 2000", 200),
        ("mix --keys 50 --count 2000 --connections 3", 2000),
        ("fill --count 100 --value-size 100000", 100),
        ("watch --connections 70 --warm-up 0 --duration 0.5", 1),
        ("lock --warm-up 0 --duration 1", 1),
        ("sessions --connections 3 --warm-up 0 --duration 0.3", 1),
    ] {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let output = bench(arguments).arg("--json").env("TMPDIR", scratch.path()).output().unwrap();
        assert!(output.status.success(), "{arguments}: {output:?}");
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(report["operations"].as_u64() >= Some(at_least), "{arguments}: {report}");
        assert_eq!(scratch.path().read_dir().unwrap().count(), 0, "{arguments} left files");
    }
}
