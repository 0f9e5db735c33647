//! What the server tells a service manager.

use std::os::unix::net::UnixDatagram;

use crate::harness::{Ensemble, PATIENCE};

#[test]
fn it_is_ready_once_its_ports_are_open_even_without_a_quorum() {
    let mut ensemble = Ensemble::new(1..=3, "");
    let server = &mut ensemble[0];
    let manager = UnixDatagram::bind(server.path("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut message = [0; 64];
        let len = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    server.environment.push(("NOTIFY_SOCKET", server.path("notify").into()));
    server.spawn();
    assert_eq!(next(), "READY=1\n");
    assert_eq!((server.word("ruok").as_str(), server.mode()), ("imok", None));
    server.terminate();
    assert_eq!(next(), "STOPPING=1\n");
}
