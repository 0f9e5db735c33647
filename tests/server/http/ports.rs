//! Where HTTP listens, and its limits.

use std::fs;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use zabra::admin::Figures;

use super::{SUPER, status, with_super_user};
use crate::harness::{Nodes, PATIENCE, Server, free_address, wait_until};

fn announced(server: &Server) -> Option<SocketAddr> {
    serde_json::from_str::<Figures>(&server.word("zabr")).unwrap().http_address
}

fn dial(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(server.http_address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// What comes back until the server closes the connection.
fn answer_to(mut stream: TcpStream, request: &str) -> String {
    stream.write_all(request.as_bytes()).ok();
    let mut bytes = Vec::new();
    let ending = io::copy(&mut stream, &mut bytes).map_err(|error| error.kind());
    assert!(matches!(ending, Ok(_) | Err(io::ErrorKind::ConnectionReset)), "{ending:?}");
    String::from_utf8(bytes).unwrap()
}

#[test]
fn a_given_port_that_is_taken_stops_the_start_and_the_default_does_not() {
    let mut server = Server::new("");
    let taken = server.http_address;
    let default = SocketAddr::new(taken.ip(), 8080);
    // If the default cannot be bound, something else holds it, which does as well.
    let _held = (TcpListener::bind(taken).unwrap(), TcpListener::bind(default));
    server.assert_refuses_to_start(1, &[&taken.to_string(), "admin.serverPort"]);

    let config = fs::read_to_string(server.path("zoo.cfg")).unwrap();
    server.write_file("zoo.cfg", &config.replace("admin.serverPort", "#"));
    server.start();
    assert!(server.wait_for_log(&format!("{default} is in use")).contains("WARN"));
    let address = announced(&server).filter(|address| *address != default).unwrap();
    assert_eq!(status(address, "/live"), 200);
}

#[test]
fn the_metrics_port_has_no_commands_and_needs_no_admin_port() {
    let address = free_address();
    let (host, port) = (address.ip(), address.port());
    let server = Server::standalone(&format!(
        "admin.enableServer=false\nmetricsProvider.httpHost={host}\nmetricsProvider.httpPort={port}"
    ));
    let statuses = ["/metrics", "/ready", "/commands/ruok"].map(|path| status(address, path));
    assert_eq!(statuses, [200, 200, 404]);
    assert!(announced(&server).is_none() && TcpStream::connect(server.http_address).is_err());
}

#[test]
fn slow_and_oversized_requests_are_cut_off() {
    let server = Server::standalone("admin.idleTimeout=1000\nadmin.commandURL=/zk/");
    let send = |request: &str| answer_to(dial(&server), request);
    assert_eq!(send("GET /live HT"), "");
    assert!(send("\0\0\0,\r\n\r\n").starts_with("HTTP/1.1 400"));
    let long = format!("GET /live HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(100_000));
    assert!(!send(&long).starts_with("HTTP/1.1 200"));
    let upload = "POST /zk/restore HTTP/1.1\r\nContent-Length: 9000000000\r\n\r\nx";
    assert!(send(upload).starts_with("HTTP/1.1 501"));
    assert_eq!(status(server.http_address, "/zk/snapshot?streaming=perhaps"), 400);
}

#[test]
fn a_caller_that_stops_reading_a_snapshot_is_dropped() {
    let server = Server::standalone(&format!("admin.idleTimeout=2000\n{}", with_super_user()));
    let (client, mut data) = (server.client(), vec![0; 1_000_000]);
    // More than the sockets' buffers hold, even when compressed.
    for index in 0..12 {
        ChaCha8Rng::seed_from_u64(index).fill_bytes(&mut data);
        client.make(&format!("/{index}"), &data);
    }
    let mut stream = dial(&server);
    write!(stream, "GET /commands/snapshot HTTP/1.1\r\n{}: {}\r\n\r\n", SUPER.0, SUPER.1).unwrap();
    stream.peek(&mut [0]).unwrap();
    wait_until("the server lets go of the file", || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
        let mut files = descriptors.flat_map(|descriptor| fs::read_link(descriptor.path()));
        files.all(|file| file.extension() != Some("snap".as_ref()))
    });
    let mut received = Vec::new();
    io::copy(&mut stream, &mut received).ok();
    assert!(received.starts_with(b"HTTP/1.1 200") && received.len() < 12 * data.len());
}

#[test]
fn one_address_holds_only_so_many_connections() {
    let server = Server::standalone("admin.idleTimeout=600000");
    let is_served = || answer_to(dial(&server), "GET /live HTTP/1.0\r\n\r\n").ends_with("live\n");
    let held = [(); 16].map(|()| dial(&server));
    assert!(!is_served());
    assert_eq!(server.word("ruok"), "imok");
    drop(held);
    wait_until("there is room again", is_served);
}
