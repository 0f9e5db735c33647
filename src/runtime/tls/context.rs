//! Makes rustls configurations from stores, and makes them again when the files change.

use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::server::{ClientHello, NoClientAuth, ResolvesServerCert, ServerSessionMemoryCache};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ServerConfig, SignatureScheme, SupportedProtocolVersion};

use super::names::rfc2253;
use super::stores::{StoreError, StoreFile};
use super::trust::{Trust, base_provider, parse};
use crate::config::{CIPHER_SUITES, ClientAuth, Store, TlsProfile};
use crate::runtime::failure::Failure;
use crate::runtime::spawn;

/// The files are read this often. A change counts once two readings agree.
const RELOAD_INTERVAL: Duration = Duration::from_millis(500);
const RESUMABLE_SESSIONS: usize = 4096;

/// One port's settings, with what its stores last held.
pub(in crate::runtime) struct Context {
    pub profile: TlsProfile,
    /// Who connects, for messages.
    pub users: &'static str,
    current: Mutex<Configs>,
}

#[derive(Clone)]
pub(super) struct Configs {
    pub server: Arc<ServerConfig>,
    /// Leaves the server's name to its user, who knows its address too.
    pub client: Arc<ClientConfig>,
    pub keys: Arc<Keys>,
    pub trust: Arc<Trust>,
}

type Files = (StoreFile, Option<StoreFile>);

impl Context {
    pub(super) fn load(users: &'static str, profile: TlsProfile) -> Result<Arc<Self>, Failure> {
        let files = read_files(&profile)?;
        let current = Mutex::new(configs(users, &profile, &files)?);
        let context = Arc::new(Self { profile, users, current });
        if context.profile.reloads {
            let context = context.clone();
            spawn("zabra-tls-files", move || context.follow_files(files))?;
        }
        Ok(context)
    }

    pub(super) fn configs(&self) -> Configs {
        self.current.lock().expect("a panic stops the server").clone()
    }

    /// Reads by path, so that it sees a file replaced through a rename or a symbolic link.
    fn follow_files(&self, first: Files) {
        let (mut judged, mut seen) = (Ok(first.clone()), Ok(first));
        loop {
            sleep(RELOAD_INTERVAL);
            let before = std::mem::replace(&mut seen, read_files(&self.profile));
            if seen != before || seen == judged {
                continue;
            }
            judged = before;
            match judged.clone().and_then(|files| configs(self.users, &self.profile, &files)) {
                Ok(configs) => {
                    *self.current.lock().expect("a panic stops the server") = configs;
                    tracing::info!("reloaded the certificates for {}", self.users);
                    self.out_of_date().iter().for_each(|text| tracing::warn!("{text}"));
                }
                Err(error) => {
                    tracing::warn!("keeping the old certificates for {}: {error}", self.users);
                }
            }
        }
    }
}

fn read_files(profile: &TlsProfile) -> Result<Files, StoreError> {
    let trust = profile.trust_store.as_ref().map(StoreFile::read);
    Ok((StoreFile::read(&profile.key_store)?, trust.transpose()?))
}

/// A new configuration has no sessions to resume, so nobody gets past a changed trust store.
fn configs(users: &str, profile: &TlsProfile, files: &Files) -> Result<Configs, StoreError> {
    let keys = Arc::new(Keys(files.0.keys_with(None)?));
    let trusted = files.1.as_ref().map(StoreFile::trusted).transpose()?.unwrap_or_default();
    let asks = profile.client_auth != ClientAuth::None && !trusted.is_empty();
    let mut trust = Trust::new(trusted);
    trust.needs_client_certificate = profile.client_auth == ClientAuth::Need;
    trust.checks_server_name = false;
    let trust = Arc::new(trust);
    for own in keys.leaves().filter_map(|der| parse(der).ok()) {
        let (subject, until) = (rfc2253(own.subject()), own.validity().not_after);
        tracing::info!("the certificate for {users} is {subject:?}, until {until}");
    }

    let (provider, versions) = provider(&profile.cipher_suites);
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .expect("each version has a suite")
        .with_client_cert_verifier(if asks { trust.clone() } else { Arc::new(NoClientAuth) })
        .with_cert_resolver(keys.clone());
    server.ignore_client_order = true;
    server.session_storage = ServerSessionMemoryCache::new(RESUMABLE_SESSIONS);
    server.send_tls13_tickets = 1;
    let mut client = client(&profile.cipher_suites, trust.clone(), keys.clone());
    client.resumption = Resumption::disabled();
    Ok(Configs { server: Arc::new(server), client: Arc::new(client), keys, trust })
}

/// A client's configuration, which trusts what a server with these stores would.
///
/// `key` may hold its own `certificate`, or the other way round.
pub fn client_config(
    trusted: &Store,
    certificate: Option<&Store>,
    key: Option<&Store>,
    checks_server_name: bool,
) -> Result<ClientConfig, StoreError> {
    let mut trust = Trust::new(StoreFile::read(trusted)?.trusted()?);
    trust.checks_server_name = checks_server_name;
    let apart = key.and(certificate).map(StoreFile::read).transpose()?;
    let keys = key.or(certificate).map(|key| StoreFile::read(key)?.keys_with(apart.as_ref()));
    let keys = Keys(keys.transpose()?.unwrap_or_default());
    Ok(client(&CIPHER_SUITES, Arc::new(trust), Arc::new(keys)))
}

fn client(suites: &[&str], trust: Arc<Trust>, keys: Arc<Keys>) -> ClientConfig {
    let (provider, versions) = provider(suites);
    ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .expect("each version has a suite")
        .dangerous()
        .with_custom_certificate_verifier(trust)
        .with_client_cert_resolver(keys)
}

fn provider(names: &[&str]) -> (Arc<CryptoProvider>, Vec<&'static SupportedProtocolVersion>) {
    let find = |name: &&str| {
        let java_name = |rustls_name: &str| rustls_name.replace("TLS13_", "TLS_");
        let mut all = ring::ALL_CIPHER_SUITES.iter().copied();
        let found = all.find(|suite| suite.suite().as_str().is_some_and(|s| java_name(s) == *name));
        found.expect("the settings name only suites that exist")
    };
    let cipher_suites: Vec<_> = names.iter().map(find).collect();
    let versions = cipher_suites.iter().map(|suite| suite.version()).collect();
    (Arc::new(CryptoProvider { cipher_suites, ..base_provider() }), versions)
}

/// A store may hold an RSA key and an EC key. The first that the other end can verify is used.
#[derive(Debug)]
pub(super) struct Keys(Vec<Arc<CertifiedKey>>);

impl Keys {
    pub fn leaves(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        self.0.iter().map(|certified| &certified.cert[0])
    }

    fn choose(&self, schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.iter().find(|certified| certified.key.choose_scheme(schemes).is_some()).cloned()
    }
}

impl ResolvesServerCert for Keys {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.choose(hello.signature_schemes())
    }
}

impl ResolvesClientCert for Keys {
    fn resolve(&self, _: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.choose(schemes)
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}
