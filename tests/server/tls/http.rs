//! TLS on the HTTP port.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Holder, say};
use crate::harness::Server;

fn get(path: &str, authorization: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nAuthorization: {authorization}\r\n\r\n"
    )
}

fn started(authority: &Holder, settings: &str) -> Server {
    let mut server = Server::new(settings);
    authority.equip(&server, "ssl.quorum.", &["localhost"]);
    server.start();
    server
}

#[test]
fn plain_requests_are_answered_only_on_a_unified_port() {
    let authority = Holder::authority();
    for (key, takes_plain) in [("admin.forceHttps", false), ("admin.portUnification", true)] {
        let (server, request) = (started(&authority, &format!("{key}=true")), get("/live", "ip"));
        let answer = say(server.http_address, &authority.trusted_by(None), &request).unwrap();
        assert!(answer.ends_with("live\n"), "{answer}");

        let (mut plain, mut answer) =
            (TcpStream::connect(server.http_address).unwrap(), Vec::new());
        plain.write_all(request.as_bytes()).unwrap();
        plain.read_to_end(&mut answer).ok();
        assert_eq!(answer.ends_with(b"live\n"), takes_plain);
    }
}

#[test]
fn a_certificate_authorises_only_its_own_subject() {
    let authority = Holder::authority();
    let server = started(
        &authority,
        "admin.portUnification=true\nadmin.needClientAuth=true\n\
         X509AuthenticationProvider.superUser=CN=admin",
    );
    let request = get("/commands/stat_reset", "x509 CN=admin");
    let status = |name: Option<&str>| {
        let holder = name.map(|name| authority.issue(name, &[]));
        let answer = say(server.http_address, &authority.trusted_by(holder.as_ref()), &request);
        answer.ok().map(|answer| answer[9..12].parse::<u16>().unwrap())
    };
    assert_eq!([Some("admin"), Some("user"), None].map(status), [Some(200), Some(403), None]);

    let (mut plain, mut start) = (TcpStream::connect(server.http_address).unwrap(), [0; 12]);
    plain.write_all(request.as_bytes()).unwrap();
    plain.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"HTTP/1.1 401");
}
