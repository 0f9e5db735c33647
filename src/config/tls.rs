//! The keys of TLS: which ports speak it, and with which stores.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::entries::{Entries, Entry};
use super::{Config, ConfigError, Endpoint, server_line};

/// By their Java names. Those of TLS 1.3 name no key exchange.
pub const CIPHER_SUITES: [&str; 9] = [
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tls {
    /// `secureClientPort` and `secureClientPortAddress`.
    pub secure_address: Option<Endpoint>,
    /// What `clientPort` takes.
    pub client_port: Transport,
    pub peer_port: Transport,
    pub admin_port: Transport,
    /// `sslQuorum`: whether this server calls its peers over TLS.
    pub dials_with_tls: bool,
    /// `admin.needClientAuth`.
    pub admin_needs_certificate: bool,
    /// `ssl.*`, if a port uses them.
    pub clients: Option<TlsProfile>,
    /// `ssl.quorum.*`, likewise. The HTTP port has these too.
    pub quorum: Option<TlsProfile>,
}

/// What a port takes from its callers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Plain,
    Either,
    Tls,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsProfile {
    pub key_store: Store,
    pub trust_store: Option<Store>,
    pub client_auth: ClientAuth,
    /// Of [`CIPHER_SUITES`], in order of preference. They imply the protocol versions.
    pub cipher_suites: Vec<&'static str>,
    /// `hostnameVerification`.
    pub verifies_servers: bool,
    /// `clientHostnameVerification`.
    pub verifies_callers: bool,
    /// `allowReverseDnsLookup`: whether any name in a certificate will do that resolves to the
    /// address of its holder.
    pub resolves_names: bool,
    pub handshake_timeout: Duration,
    pub reloads: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Want,
    Need,
}

/// A file of keys or certificates.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Store {
    /// The setting that names it, for messages.
    pub key: String,
    pub path: PathBuf,
    pub password: StorePassword,
}

#[derive(Clone, PartialEq, Eq)]
pub enum StorePassword {
    Given(String),
    InFile(PathBuf),
}

impl fmt::Debug for StorePassword {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given(_) => f.write_str("<masked>"),
            Self::InFile(path) => path.fmt(f),
        }
    }
}

impl Tls {
    /// Whether nobody can speak as a peer without a trusted certificate.
    pub fn authenticates_peers(&self) -> bool {
        self.peer_port == Transport::Tls
            && self.quorum.as_ref().is_some_and(|quorum| quorum.client_auth == ClientAuth::Need)
    }
}

/// The keys under one prefix.
struct Keys {
    prefix: &'static str,
    stores: [[&'static str; 4]; 2],
    others: [&'static str; 8],
    refused: [&'static str; 4],
    unused: [&'static str; 2],
}

macro_rules! keys {
    ($prefix:literal) => {
        Keys {
            prefix: $prefix,
            stores: [
                keys!($prefix: "keyStore.location" "keyStore.password" "keyStore.passwordPath"
                    "keyStore.type"),
                keys!($prefix: "trustStore.location" "trustStore.password"
                    "trustStore.passwordPath" "trustStore.type"),
            ],
            others: keys!($prefix: "clientAuth" "protocol" "enabledProtocols" "ciphersuites"
                "hostnameVerification" "clientHostnameVerification" "allowReverseDnsLookup"
                "handshakeDetectionTimeoutMillis"),
            refused: keys!($prefix: "crl" "ocsp" "context.supplier.class" "authProvider"),
            unused: keys!($prefix: "sslProvider" "tcnative.ocsp.stapling"),
        }
    };
    ($prefix:literal: $($key:literal)*) => { [$(concat!($prefix, $key)),*] };
}

/// Call once the server's place in its ensemble is known.
pub(super) fn settings(config: &Config, entries: &mut Entries) -> Result<Tls, ConfigError> {
    let mut is_on = |key| Ok::<_, ConfigError>(entries.switch(key)? == Some(true));
    let transport = |tls_only, either| match (tls_only, either) {
        (true, _) => Transport::Tls,
        (false, true) => Transport::Either,
        (false, false) => Transport::Plain,
    };
    let dials_with_tls = is_on("sslQuorum")? && !config.standalone;
    let takes_either = is_on("portUnification")? && !config.standalone;
    let mut tls = Tls {
        client_port: transport(false, is_on("client.portUnification")?),
        peer_port: transport(dials_with_tls && !takes_either, takes_either),
        admin_port: transport(is_on("admin.forceHttps")?, is_on("admin.portUnification")?),
        dials_with_tls,
        secure_address: secure_address(entries)?,
        ..Tls::default()
    };
    if let Some(entry) = entries.take("admin.needClientAuth") {
        tls.admin_needs_certificate = entry.switch()?;
        if tls.admin_needs_certificate && tls.admin_port == Transport::Plain {
            return Err(entry.error("the HTTP port has no TLS; add admin.forceHttps=true"));
        }
    }

    let has_clients = tls.secure_address.is_some() || tls.client_port != Transport::Plain;
    let has_peers = tls.peer_port != Transport::Plain;
    let has_quorum = has_peers || tls.admin_port != Transport::Plain;
    let (clients, quorum) = (keys!("ssl."), keys!("ssl.quorum."));
    tls.clients = clients.profile(entries, has_clients, "client.certReload", false)?;
    tls.quorum = quorum.profile(entries, has_quorum, "sslQuorumReloadCertFiles", true)?;
    let asks_clients = tls.clients.as_ref().is_some_and(|p| p.client_auth == ClientAuth::Need);
    for (keys, profile, is_needed) in [
        (clients, &tls.clients, asks_clients),
        (quorum, &tls.quorum, has_peers || tls.admin_needs_certificate),
    ] {
        if is_needed && profile.as_ref().is_some_and(|profile| profile.trust_store.is_none()) {
            return Err(entries.error(format_args!(
                "{}: missing; set it to a file of the certificates to trust",
                keys.stores[1][0]
            )));
        }
    }
    Ok(tls)
}

fn secure_address(entries: &mut Entries) -> Result<Option<Endpoint>, ConfigError> {
    // In a file 0 stands for no port. On the command line it asks for a free one.
    let is_off = |e: &Entry| matches!(&*e.value, "" | "-1") || e.value == "0" && !e.is_override();
    let port = entries.take("secureClientPort").filter(|entry| !is_off(entry));
    let port = port.map(|entry| entry.number(0..=u16::MAX.into())).transpose()?;
    let host = match entries.take("secureClientPortAddress") {
        Some(entry) if port.is_none() => {
            return Err(entry.error("has no port; add secureClientPort"));
        }
        Some(entry) => server_line::host(&entry.value)
            .ok_or_else(|| entry.expected("a host name or an address, without a port"))?,
        None if entries.file.is_some() => "0.0.0.0".into(),
        None => "127.0.0.1".into(),
    };
    Ok(port.map(|port| Endpoint { host, port }))
}

impl Keys {
    fn profile(
        &self,
        entries: &mut Entries,
        is_used: bool,
        reload_key: &'static str,
        verifies_callers: bool,
    ) -> Result<Option<TlsProfile>, ConfigError> {
        let reloads = entries.switch(reload_key)? != Some(false);
        self.unused.iter().for_each(|key| drop(entries.take(key)));
        if !is_used {
            let all = self.stores.iter().flatten().chain(&self.others).chain(&self.refused);
            let given = all.copied().filter(|key| entries.take_set(key).is_some());
            let given = given.collect::<Vec<_>>().join(", ");
            if !given.is_empty() {
                entries.warn(given, "no effect, as no port of this server has that TLS turned on");
            }
            return Ok(None);
        }
        self.refuse_unsupported(entries)?;
        let [auth, protocol, protocols, suites, servers, callers, resolves, timeout] = self.others;
        let key_store = store(entries, self.stores[0])?.ok_or_else(|| {
            entries.error(format_args!(
                "{}keyStore.location: missing; set it to a file of this server's key and certificate",
                self.prefix
            ))
        })?;
        let choices =
            [("need", ClientAuth::Need), ("want", ClientAuth::Want), ("none", ClientAuth::None)];
        let client_auth = entries.take_set(auth).map(|e| e.one_of(&choices)).transpose()?;
        let verifies_servers = entries.switch(servers)? != Some(false);
        let timeout_ms = entries.number(timeout, 1..=i32::MAX.into())?;
        Ok(Some(TlsProfile {
            key_store,
            trust_store: store(entries, self.stores[1])?,
            client_auth: client_auth.unwrap_or(ClientAuth::Need),
            cipher_suites: cipher_suites(entries, [protocol, protocols, suites])?,
            verifies_servers,
            verifies_callers: entries.switch(callers)?.unwrap_or(verifies_callers)
                && verifies_servers,
            resolves_names: entries.switch(resolves)? == Some(true),
            handshake_timeout: Duration::from_millis(timeout_ms.unwrap_or(10_000)),
            reloads,
        }))
    }

    fn refuse_unsupported(&self, entries: &mut Entries) -> Result<(), ConfigError> {
        let [crl, ocsp, supplier, provider] = self.refused.map(|key| entries.take_set(key));
        for entry in [crl, ocsp].into_iter().flatten() {
            if entry.switch()? {
                return Err(entry.error(
                    "checking for revoked certificates is not implemented; remove this setting to \
                     run without, and withdraw a certificate by changing the trust store",
                ));
            }
        }
        match supplier.or(provider.filter(|entry| entry.value != "x509")) {
            Some(entry) => Err(entry.error("Java classes cannot be loaded; remove this setting")),
            None => Ok(()),
        }
    }
}

fn store(entries: &mut Entries, keys: [&'static str; 4]) -> Result<Option<Store>, ConfigError> {
    let [location, password, password_path, kind] = keys;
    let given = entries.take(password).map(|entry| entry.value).unwrap_or_default();
    // The file itself shows which of these it is. Java, too, reads JKS and PKCS12 for one another.
    if let Some(entry) = entries.take_set(kind) {
        entry.one_of(&[("PEM", ()), ("PKCS12", ()), ("JKS", ())])?;
    }
    let mut path = |key| {
        entries.by_key.retain(|name, entry| name != key || !entry.value.is_empty());
        entries.path(key)
    };
    let password = path(password_path)?.map_or(StorePassword::Given(given), StorePassword::InFile);
    Ok(path(location)?.map(|path| Store { key: location.into(), path, password }))
}

fn cipher_suites(
    entries: &mut Entries,
    keys: [&'static str; 3],
) -> Result<Vec<&'static str>, ConfigError> {
    const PROTOCOLS: [&str; 2] = ["TLSv1.2", "TLSv1.3"];
    let [newest, protocols, suites] = keys.map(|key| entries.take_set(key));
    let protocols = match (&protocols, &newest) {
        (Some(entry), _) => supported(entries, entry, &PROTOCOLS)?,
        (None, Some(entry)) => {
            PROTOCOLS[..entry.one_of(&[("TLSv1.3", 2), ("TLSv1.2", 1), ("TLS", 2)])?].to_vec()
        }
        (None, None) => PROTOCOLS.to_vec(),
    };
    let mut chosen = match &suites {
        Some(entry) => supported(entries, entry, &CIPHER_SUITES)?,
        None => CIPHER_SUITES.to_vec(),
    };
    chosen.retain(|suite| protocols.contains(&PROTOCOLS[usize::from(!suite.contains("_WITH_"))]));
    match suites {
        Some(entry) if chosen.is_empty() => Err(entry.error(format_args!(
            "none of these belongs to {}; add one that does, or enable the other protocol",
            protocols[0]
        ))),
        _ => Ok(chosen),
    }
}

/// Those of the entry's list that are `known`. Leaving the others out only narrows what is offered.
fn supported(
    entries: &mut Entries,
    entry: &Entry,
    known: &[&'static str],
) -> Result<Vec<&'static str>, ConfigError> {
    let (mut found, mut unknown) = (Vec::new(), Vec::new());
    for name in entry.value.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        match known.iter().find(|known| known.eq_ignore_ascii_case(name)) {
            Some(known) => found.push(*known),
            None => unknown.push(name),
        }
    }
    if found.is_empty() {
        return Err(entry.expected(format_args!("one or more of {}", known.join(","))));
    }
    if !unknown.is_empty() {
        entries.warn(entry, format_args!("{:.1000} will not be offered", unknown.join(", ")));
    }
    Ok(found)
}
