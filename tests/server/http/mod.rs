//! The HTTP port.

mod access;
mod commands;
mod metrics;
mod ports;

use std::net::SocketAddr;

use serde_json::Value;
use ureq::Agent;
use ureq::http::{Request, Response};

use crate::access::digest_id;
use crate::harness::{PATIENCE, Server};

const SUPER: (&str, &str) = ("Authorization", "digest super:password");

fn with_super_user() -> String {
    format!("DigestAuthenticationProvider.superDigest={}", digest_id("super"))
}

#[track_caller]
fn fetch(
    address: SocketAddr,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
) -> Response<Vec<u8>> {
    let settings = Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = Agent::from(settings.timeout_global(Some(PATIENCE)).build());
    let request = Request::builder().method(method).uri(format!("http://{address}{path}"));
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    agent.run(request.body(()).unwrap()).unwrap().map(|mut body| body.read_to_vec().unwrap())
}

#[track_caller]
fn status(address: SocketAddr, path: &str) -> u16 {
    fetch(address, "GET", path, &[]).status().as_u16()
}

#[track_caller]
fn call(server: &Server, method: &str, command: &str, headers: &[(&str, &str)]) -> (u16, Value) {
    let response = fetch(server.http_address, method, &format!("/commands/{command}"), headers);
    (response.status().as_u16(), serde_json::from_slice(response.body()).unwrap())
}

/// As the super user, expecting success.
#[track_caller]
fn run(server: &Server, command: &str) -> Value {
    let (status, fields) = call(server, "GET", command, &[SUPER]);
    assert_eq!((status, fields.get("error")), (200, Some(&Value::Null)), "{command}");
    fields
}
