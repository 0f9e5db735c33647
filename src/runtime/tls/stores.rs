//! Key stores and trust stores: PEM, PKCS12 and JKS files, each known by its first bytes.

use std::path::PathBuf;
use std::sync::Arc;

use p12_keystore::Pkcs12Archive;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::pem::Pem;

use super::trust::{MAX_CHAIN, parse};
use super::{der, jks};
use crate::config::{Store, StorePassword};
use crate::runtime::cli::read_small_file;

const MAX_STORE_BYTES: usize = 1 << 20;

/// Why a store cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{key} {path:?}: {problem}")]
pub struct StoreError {
    key: String,
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Problem {
    #[error("cannot read it: {0}; check the path")]
    Unreadable(String),
    #[error("cannot read its password from {0:?}: {1}; check the path")]
    UnreadablePassword(PathBuf, String),
    #[error("it is larger than 1 MiB; check the path")]
    TooLarge,
    #[error(
        "it is not a PEM, PKCS12 or JKS file; convert it with `keytool -importkeystore \
         -deststoretype PKCS12` or `openssl x509`"
    )]
    UnknownFormat,
    #[error("it is damaged or cut short; write it again")]
    Damaged,
    #[error("the password is wrong, or the file is damaged; check the password")]
    Password,
    #[error("it does not open as PKCS12 ({0}); check the password")]
    Pkcs12(String),
    #[error("its key is encrypted in OpenSSL's old way; convert it with `openssl pkcs8 -topk8`")]
    OldEncryption,
    #[error("it holds no private key; put the key and its certificate in this one file")]
    NoKey,
    #[error("it holds no certificate to trust; add the authority's certificate")]
    NoCertificate,
    #[error(
        "none of its certificates is for its key, or the key is of an unsupported kind; use RSA of \
         2048 to 4096 bits, EC on P-256 or P-384, or Ed25519, with its own certificate"
    )]
    UnusableKey,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Keys,
    Certificates,
}

#[derive(Default)]
pub(super) struct Contents {
    pub keys: Vec<PrivateKeyDer<'static>>,
    /// What the file vouches for as a trust store. As in Java, that takes in a key's own
    /// certificate, but not the rest of its chain.
    pub trusted: Vec<CertificateDer<'static>>,
    /// What the chains of its keys are made from.
    pub issuers: Vec<CertificateDer<'static>>,
}

/// A store's file and password as they were at one moment.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct StoreFile {
    store: Store,
    bytes: Vec<u8>,
    password: String,
}

fn error(store: &Store, problem: Problem) -> StoreError {
    StoreError { key: store.key.clone(), path: store.path.clone(), problem }
}

impl StoreFile {
    pub fn read(store: &Store) -> Result<Self, StoreError> {
        let bytes = read_small_file(&store.path)
            .map_err(|cause| error(store, Problem::Unreadable(cause.to_string())))?;
        if bytes.len() > MAX_STORE_BYTES {
            return Err(error(store, Problem::TooLarge));
        }
        let password = match &store.password {
            StorePassword::Given(password) => password.clone(),
            StorePassword::InFile(path) => {
                let text = read_small_file(path).map_err(|cause| {
                    error(store, Problem::UnreadablePassword(path.clone(), cause.to_string()))
                })?;
                String::from_utf8_lossy(&text).replace('\u{feff}', "")
            }
        };
        Ok(Self { store: store.clone(), bytes, password })
    }

    /// Adds the certificates of another file, for a key that is kept apart from them.
    pub fn keys_with(&self, more: Option<&Self>) -> Result<Vec<Arc<CertifiedKey>>, StoreError> {
        let mut contents = self.contents(Wanted::Keys)?;
        if let Some(more) = more {
            contents.issuers.extend(more.contents(Wanted::Certificates)?.issuers);
        }
        let certify = |key| certify(key, &contents.issuers).map(Arc::new);
        match Vec::from_iter(contents.keys.iter().filter_map(certify)) {
            _ if contents.keys.is_empty() => Err(error(&self.store, Problem::NoKey)),
            keys if keys.is_empty() => Err(error(&self.store, Problem::UnusableKey)),
            keys => Ok(keys),
        }
    }

    pub fn trusted(&self) -> Result<Vec<CertificateDer<'static>>, StoreError> {
        match self.contents(Wanted::Certificates)?.trusted {
            all if all.is_empty() => Err(error(&self.store, Problem::NoCertificate)),
            all if all.iter().any(|der| parse(der).is_err()) => {
                Err(error(&self.store, Problem::Damaged))
            }
            all => Ok(all),
        }
    }

    /// Spaces around a password are first taken as part of it, and then as a slip.
    fn contents(&self, wanted: Wanted) -> Result<Contents, StoreError> {
        let read = |password| match &self.bytes[..] {
            bytes if bytes.starts_with(&jks::MAGIC) => jks::read(bytes, password, wanted),
            bytes @ [0x30, 0x80..=0x84, ..] => read_pkcs12(bytes, password),
            bytes => read_pem(bytes, password, wanted),
        };
        let line = self.password.trim_end_matches(['\r', '\n']);
        let first = read(line);
        let retried =
            if line == line.trim() { first } else { first.or_else(|_| read(line.trim())) };
        retried.map_err(|problem| error(&self.store, problem))
    }
}

fn read_pkcs12(bytes: &[u8], password: &str) -> Result<Contents, Problem> {
    let archive = Pkcs12Archive::from_pkcs12(bytes, password)
        .map_err(|cause| Problem::Pkcs12(cause.to_string().escape_debug().to_string()))?;
    let mut contents = Contents::default();
    for bag in &archive.certs {
        let der = CertificateDer::from(bag.cert.as_der().to_vec());
        if bag.trusted || bag.local_key_id.is_some() || archive.keys.is_empty() {
            contents.trusted.push(der.clone());
        }
        contents.issuers.push(der);
    }
    let keys = archive.keys.iter().map(|bag| bag.key.as_der().to_vec());
    contents.keys = keys.map(|der| PrivateKeyDer::Pkcs8(der.into())).collect();
    Ok(contents)
}

fn read_pem(bytes: &[u8], password: &str, wanted: Wanted) -> Result<Contents, Problem> {
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "");
    // Files joined by a script may lack the line end at a seam.
    let text = text.replace("----------", "-----\n-----");
    let text: String = text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect();
    if !text.contains("-----BEGIN ") {
        return Err(if text.trim().is_empty() { Problem::Damaged } else { Problem::UnknownFormat });
    }
    if text.contains("\nProc-Type:") {
        return Err(Problem::OldEncryption);
    }
    let mut contents = Contents::default();
    for block in Pem::iter_from_buffer(text.as_bytes()) {
        let Pem { label, contents: der } = block.map_err(|_| Problem::Damaged)?;
        match &*label {
            "CERTIFICATE" => contents.trusted.push(der.into()),
            _ if wanted == Wanted::Certificates => {}
            "PRIVATE KEY" => contents.keys.push(PrivateKeyDer::Pkcs8(der.into())),
            "RSA PRIVATE KEY" => contents.keys.push(PrivateKeyDer::Pkcs1(der.into())),
            "EC PRIVATE KEY" => contents.keys.push(PrivateKeyDer::Sec1(der.into())),
            "ENCRYPTED PRIVATE KEY" => {
                let key = der::decrypt_key(&der, password).ok_or(Problem::Password)?;
                contents.keys.push(PrivateKeyDer::Pkcs8(key.into()));
            }
            _ => {}
        }
    }
    contents.issuers = contents.trusted.clone();
    Ok(contents)
}

/// Finds the key's certificate and those of its issuers, in whatever order the file has them.
fn certify(key: &PrivateKeyDer, all: &[CertificateDer<'static>]) -> Option<CertifiedKey> {
    let parsed: Vec<_> = all.iter().filter_map(|der| Some((der, parse(der).ok()?))).collect();
    let (signer, mut link) = parsed.iter().find_map(|link @ (_, certificate)| {
        let public = certificate.public_key();
        let completed = der::with_public_point(key, &public.subject_public_key.data);
        let signer = any_supported_type(completed.as_ref().unwrap_or(key)).ok()?;
        let is_its_own = signer.public_key()?.as_ref() == public.raw;
        is_its_own.then_some((signer, link))
    })?;
    let mut chain = vec![link.0.clone()];
    while chain.len() < MAX_CHAIN
        && let Some(issuer) = parsed.iter().find(|(der, issuer)| {
            issuer.subject() == link.1.issuer()
                && !chain.contains(der)
                && link.1.verify_signature(Some(issuer.public_key())).is_ok()
        })
    {
        chain.push(issuer.0.clone());
        link = issuer;
    }
    Some(CertifiedKey::new(chain, signer))
}
