//! The names of the ACL schemes, and the form of each one's ids.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use sha1::Digest;

use crate::config::{DigestAlgorithm, Schemes};
use crate::proto::AclEntry;
use crate::sasl::Principal;

pub(super) const WORLD: &[u8] = b"world";
pub(super) const AUTH: &[u8] = b"auth";
pub(super) const DIGEST: &[u8] = b"digest";
pub(super) const IP: &[u8] = b"ip";
pub(super) const SASL: &[u8] = b"sasl";
pub(super) const X509: &[u8] = b"x509";
pub(super) const ENSEMBLE: &[u8] = b"ensemble";
pub(super) const SUPER: &[u8] = b"super";
const ANYONE: &[u8] = b"anyone";

/// The attributes that Java knows by name in a distinguished name.
const X500_KEYWORDS: &str = "CN C L S ST O OU T IP STREET DC DNQUALIFIER DNQ SURNAME GIVENNAME \
                             INITIALS GENERATION EMAIL EMAILADDRESS UID SERIALNUMBER";

impl Schemes {
    /// Whether the scheme is switched on, and its identities say who someone is.
    pub(super) fn names_users(self, scheme: &[u8]) -> bool {
        match scheme {
            DIGEST => self.digest,
            SASL => self.sasl,
            X509 => self.x509,
            _ => false,
        }
    }

    pub(super) fn may_be_in_acl(self, scheme: &[u8]) -> bool {
        matches!(scheme, WORLD | IP) || self.names_users(scheme)
    }
}

pub(super) fn user_of(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == b':').next().unwrap_or_default()
}

/// `user:password` becomes `user:base64(sha1(user:password))`.
pub fn digest_id(secret: &[u8]) -> Vec<u8> {
    digest_id_by(DigestAlgorithm::Sha1, secret)
}

pub(super) fn digest_id_by(algorithm: DigestAlgorithm, secret: &[u8]) -> Vec<u8> {
    fn hash<D: Digest>(text: &str) -> String {
        BASE64_STANDARD.encode(D::digest(text))
    }
    let hash = match algorithm {
        DigestAlgorithm::Md5 => hash::<md5::Md5>,
        DigestAlgorithm::Sha1 => hash::<sha1::Sha1>,
        DigestAlgorithm::Sha224 => hash::<sha2::Sha224>,
        DigestAlgorithm::Sha256 => hash::<sha2::Sha256>,
        DigestAlgorithm::Sha384 => hash::<sha2::Sha384>,
        DigestAlgorithm::Sha512 => hash::<sha2::Sha512>,
        DigestAlgorithm::Sha3_224 => hash::<sha3::Sha3_224>,
        DigestAlgorithm::Sha3_256 => hash::<sha3::Sha3_256>,
        DigestAlgorithm::Sha3_384 => hash::<sha3::Sha3_384>,
        DigestAlgorithm::Sha3_512 => hash::<sha3::Sha3_512>,
    };
    let secret = String::from_utf8_lossy(secret);
    [user_of(secret.as_bytes()), b":", hash(&secret).as_bytes()].concat()
}

/// The entry's id as shown to those who may not administer the node: without a password's hash.
pub fn masked_id(entry: &AclEntry<'_>) -> Vec<u8> {
    let id = entry.id.unwrap_or_default();
    if entry.scheme == Some(DIGEST) { [user_of(id), b":x"].concat() } else { id.to_vec() }
}

pub(super) fn is_valid_id(scheme: &[u8], id: &[u8]) -> bool {
    match scheme {
        WORLD => id == ANYONE,
        IP => parse_network(id).is_some(),
        // Two parts, counted as Java's `split` does: empty ones at the end do not count.
        DIGEST => {
            let end = id.iter().rposition(|&byte| byte != b':').map_or(0, |last| last + 1);
            id[..end].iter().filter(|&&byte| byte == b':').count() == 1
        }
        SASL => Principal::parse(&String::from_utf8_lossy(id)).is_some(),
        X509 => is_distinguished_name(&String::from_utf8_lossy(id)),
        _ => false,
    }
}

/// `TYPE=value`, joined by `,`, `;` or `+`, which quotes or a backslash make plain text.
fn is_distinguished_name(name: &str) -> bool {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let attributes = name.split(|c| {
        let is_plain = std::mem::take(&mut is_escaped);
        is_escaped = !is_plain && c == '\\';
        is_quoted ^= !is_plain && c == '"';
        !is_plain && !is_quoted && matches!(c, ',' | ';' | '+')
    });
    let mut types = attributes.map(|attribute| attribute.split_once('=').map(|(name, _)| name));
    let are_known = types.all(|name| name.is_some_and(is_attribute_type));
    name.is_empty() || (are_known && !is_quoted && !is_escaped)
}

fn is_attribute_type(name: &str) -> bool {
    let name = name.trim().to_ascii_uppercase();
    let oid = name.strip_prefix("OID.").unwrap_or(&name);
    let is_number = |arc: &str| !arc.is_empty() && arc.bytes().all(|byte| byte.is_ascii_digit());
    X500_KEYWORDS.split(' ').any(|keyword| keyword == name)
        || (oid.contains('.') && oid.split('.').all(is_number))
}

/// `address` or `address/bits`. As in ZooKeeper, an IPv4 address may have leading zeros.
pub(super) fn parse_network(text: &[u8]) -> Option<IpNet> {
    let text = str::from_utf8(text).ok()?;
    let (address, bits) = text.split_once('/').map_or((text, None), |(a, bits)| (a, Some(bits)));
    let address = if address.contains(':') {
        IpAddr::V6(address.parse().ok().filter(|_| !address.contains('.'))?)
    } else {
        let mut parts = address.split('.').map(|part| part.parse::<u8>().ok());
        let octets = [parts.next()??, parts.next()??, parts.next()??, parts.next()??];
        parts.next().is_none().then_some(IpAddr::from(octets))?
    };
    match bits {
        Some(bits) => IpNet::new(address, bits.parse().ok()?).ok(),
        None => Some(address.into()),
    }
}
