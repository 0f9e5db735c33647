//! Who may use the HTTP commands that change state or show data.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::config::Config;
use crate::state::{Credentials, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("this command needs the header `Authorization: digest USER:PASSWORD`")]
    Unidentified,
    #[error(
        "these are not the credentials of the super user \
         (DigestAuthenticationProvider.superDigest), nor of an identity that the ACL of / names \
         with all five permissions"
    )]
    Unprivileged,
}

/// Judges an `Authorization` header. `address` is the socket's, never one that a header claims,
/// and `certificate` is the subject that TLS has verified.
///
/// Neither an open root nor `skipACL` admits anyone, since any password makes some identity.
pub fn authorize(
    config: &Config,
    state: &State,
    header: Option<&[u8]>,
    address: IpAddr,
    certificate: Option<&str>,
) -> Result<(), Denial> {
    let mut parts = header.ok_or(Denial::Unidentified)?.splitn(2, |&byte| byte == b' ');
    let mut scheme = parts.next().unwrap_or_default().to_ascii_lowercase();
    let mut secret = parts.next().map(<[u8]>::to_vec);
    // HTTP's own form of the same thing, which can carry a password that is not ASCII.
    if scheme == b"basic" {
        scheme = b"digest".into();
        secret = secret.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    }
    let mut credentials = Credentials::new(address, false);
    if let Some(subject) = certificate.filter(|_| scheme == b"x509") {
        credentials.add_certificate(subject, &config.auth);
    }
    credentials
        .authenticate(
            Some(&scheme),
            secret.as_deref(),
            &config.auth,
            config.super_digest.as_deref(),
        )
        .map_err(|_| Denial::Unidentified)?;
    let root = state.tree().find(b"/").expect("the root cannot be deleted");
    let is_granted = credentials.identities().is_granted_all(&scheme, root.acl().list());
    if is_granted { Ok(()) } else { Err(Denial::Unprivileged) }
}
