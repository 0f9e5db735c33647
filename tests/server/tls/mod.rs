//! TLS: certificates made on the spot, a server that has them, and a client.

mod clients;
mod http;
mod peers;
mod settings;
mod stores;
mod trust;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use zabra::config::{Store, StorePassword};
use zabra::proto::{ConnectRequest, OpCode, Reader, ReplyHeader, put_request};
use zabra::runtime::tls::client_config;

use crate::harness::{PATIENCE, Server, free_address};

type Stream = StreamOwned<ClientConnection, TcpStream>;

/// A key, and its certificate followed by those of its issuers.
pub struct Holder {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
    chain: String,
}

fn plan(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts = Vec::from_iter(hosts.iter().map(ToString::to_string));
    let mut plan = CertificateParams::new(hosts).unwrap();
    plan.distinguished_name = DistinguishedName::new();
    plan.distinguished_name.push(DnType::CommonName, name);
    plan
}

fn authority_plan(name: &str) -> CertificateParams {
    let mut plan = plan(name, &[]);
    plan.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    plan
}

impl Holder {
    fn self_signed(plan: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = plan.self_signed(&key).unwrap().pem();
        Self { issuer: Issuer::new(plan, key), chain: certificate.clone(), certificate }
    }

    pub fn authority() -> Self {
        Self::self_signed(authority_plan("authority"))
    }

    fn sign(&self, plan: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = plan.signed_by(&key, &self.issuer).unwrap().pem();
        Self {
            issuer: Issuer::new(plan, key),
            chain: certificate.clone() + &self.chain,
            certificate,
        }
    }

    fn issue(&self, name: &str, hosts: &[&str]) -> Self {
        self.sign(plan(name, hosts))
    }

    fn key_store(&self) -> String {
        self.issuer.key().serialize_pem() + &self.chain
    }

    /// The configuration of a client that trusts this certificate, and shows that of `holder`.
    fn trusted_by(&self, holder: Option<&Self>) -> Arc<ClientConfig> {
        let home = tempfile::tempdir().unwrap();
        let write = |name, text: &str| {
            std::fs::write(home.path().join(name), text).unwrap();
            store(&home.path().join(name), "")
        };
        let own = holder.map(|holder| write("own", &holder.key_store()));
        let trusted = write("trusted", &self.certificate);
        client_config(&trusted, own.as_ref(), None, true).unwrap().into()
    }

    /// Gives the server its stores, under the keys that begin with `prefix`.
    pub fn equip(&self, server: &Server, prefix: &str, hosts: &[&str]) {
        server.write_file(&format!("{prefix}key.pem"), &self.issue("server", hosts).key_store());
        server.write_file(&format!("{prefix}trust.pem"), &self.certificate);
        server.configure(&format!(
            "{prefix}keyStore.location={prefix}key.pem\n\
             {prefix}trustStore.location={prefix}trust.pem"
        ));
    }
}

fn store(path: &Path, password: &str) -> Store {
    Store {
        key: "store".into(),
        path: path.into(),
        password: StorePassword::Given(password.into()),
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tls").join(name)
}

/// A server that is not yet started, with its secure port.
fn secure_server(authority: &Holder, settings: &str) -> (Server, SocketAddr) {
    let (server, secure) = (Server::new(""), free_address());
    let (host, port) = (secure.ip(), secure.port());
    authority.equip(&server, "ssl.", &["localhost"]);
    server
        .configure(&format!("secureClientPortAddress={host}\nsecureClientPort={port}\n{settings}"));
    (server, secure)
}

fn started(authority: &Holder, settings: &str) -> (Server, SocketAddr) {
    let (mut server, secure) = secure_server(authority, settings);
    server.start();
    (server, secure)
}

fn dial(address: SocketAddr, config: &Arc<ClientConfig>) -> Stream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_nodelay(true).unwrap();
    let name = "localhost".try_into().unwrap();
    StreamOwned::new(ClientConnection::new(config.clone(), name).unwrap(), socket)
}

/// Fails unless the server ends the stream with the alert that TLS has for it.
fn say(address: SocketAddr, config: &Arc<ClientConfig>, text: &str) -> io::Result<String> {
    let (mut stream, mut answer) = (dial(address, config), String::new());
    stream.write_all(text.as_bytes())?;
    stream.read_to_string(&mut answer).map(|_| answer)
}

#[derive(Debug)]
struct Session(Stream);

impl Session {
    fn open(address: SocketAddr, config: &Arc<ClientConfig>) -> io::Result<Self> {
        let (mut session, mut frame) = (Self(dial(address, config)), Vec::new());
        ConnectRequest { timeout_ms: 40_000, ..Default::default() }.encode(&mut frame);
        session.0.write_all(&frame)?;
        session.frame().map(|_| session)
    }

    fn frame(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame).map(|()| frame)
    }

    fn send(&mut self, opcode: OpCode, body: impl FnOnce(&mut Vec<u8>)) {
        let mut frame = Vec::new();
        put_request(&mut frame, 1, opcode, body);
        self.0.write_all(&frame).unwrap();
    }

    /// The body, or the error code.
    fn reply(&mut self) -> Result<Vec<u8>, i32> {
        let frame = self.frame().unwrap();
        let mut reader = Reader::new(&frame);
        let header: ReplyHeader = reader.read().unwrap();
        if header.error == 0 { Ok(reader.rest().to_vec()) } else { Err(header.error) }
    }

    fn call(&mut self, opcode: OpCode, body: impl FnOnce(&mut Vec<u8>)) -> Result<Vec<u8>, i32> {
        self.send(opcode, body);
        self.reply()
    }

    /// Its `x509` identity.
    fn subject(&mut self) -> Option<String> {
        let body = self.call(OpCode::WhoAmI, |_| {}).unwrap();
        let mut reader = Reader::new(&body);
        let count: i32 = reader.read().unwrap();
        let mut text = || String::from_utf8_lossy(reader.read::<&[u8]>().unwrap()).into_owned();
        (0..count).map(|_| (text(), text())).find(|(scheme, _)| scheme == "x509").map(|(_, id)| id)
    }
}
