//! Decides whether a certificate is trusted.
//!
//! `webpki` judges all that it can. It is made for the web, and turns away kinds of certificate
//! that private authorities issue and Java accepts. Only those take the short walk below, which
//! refuses whatever it does not understand.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{
    CertificateDer, ServerName, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509Version};

use super::names::Hosts;

pub(super) const MAX_CHAIN: usize = 8;
/// Beyond this the authorities are not named to clients, whose handshakes have a size limit.
const MAX_HINT_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Trust {
    /// Each is trusted as it stands.
    certificates: Vec<CertificateDer<'static>>,
    /// Those of them that may vouch for others.
    anchors: Vec<TrustAnchor<'static>>,
    hints: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
    pub needs_client_certificate: bool,
    pub checks_server_name: bool,
}

#[derive(Clone, Copy)]
enum Side {
    Client,
    Server,
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, as ZooKeeper's clients do")]
pub(super) fn base_provider() -> CryptoProvider {
    ring::default_provider()
}

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, CertificateError> {
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(CertificateError::BadEncoding),
    }
}

pub(super) fn check_dates(of: &X509Certificate, now: UnixTime) -> Result<(), CertificateError> {
    match now.as_secs() as i64 {
        now if now < of.validity().not_before.timestamp() => Err(CertificateError::NotValidYet),
        now if now > of.validity().not_after.timestamp() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

fn may_issue(certificate: &X509Certificate) -> bool {
    let usage = certificate.key_usage();
    certificate.is_ca() && usage.is_ok_and(|usage| usage.is_none_or(|u| u.value.key_cert_sign()))
}

/// A version 1 certificate cannot say that it is an authority, so a trusted root is taken as one.
fn is_anchor(trusted: &X509Certificate) -> bool {
    may_issue(trusted)
        || trusted.version() == X509Version::V1 && trusted.subject() == trusted.issuer()
}

impl Trust {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let (mut anchors, mut hints) = (Vec::new(), Vec::new());
        for (der, parsed) in certificates.iter().filter_map(|der| Some((der, parse(der).ok()?))) {
            if is_anchor(&parsed) {
                anchors.extend(webpki::anchor_from_trusted_cert(der).map(|a| a.to_owned()));
                hints.push(parsed.subject().as_raw().to_vec());
            } else {
                hints.push(parsed.issuer().as_raw().to_vec());
            }
        }
        if hints.iter().map(Vec::len).sum::<usize>() > MAX_HINT_BYTES {
            hints.clear();
        }
        Self {
            certificates,
            anchors,
            hints: hints.into_iter().map(Into::into).collect(),
            algorithms: base_provider().signature_verification_algorithms,
            needs_client_certificate: true,
            checks_server_name: true,
        }
    }

    pub fn certificates(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        self.certificates.iter()
    }

    fn verify(
        &self,
        leaf: &CertificateDer,
        sent: &[CertificateDer],
        side: Side,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        use webpki::Error::*;
        let parsed = parse(leaf)?;
        check_dates(&parsed, now)?;
        if self.certificates.contains(leaf) {
            return check_purpose(&parsed, side);
        }
        let usage = match side {
            Side::Client => KeyUsage::client_auth(),
            Side::Server => KeyUsage::server_auth(),
        };
        let verdict = EndEntityCert::try_from(leaf).and_then(|leaf| {
            let all = self.algorithms.all;
            leaf.verify_for_usage(all, &self.anchors, sent, now, usage, None, None).map(drop)
        });
        match verdict {
            Ok(()) => Ok(()),
            Err(UnsupportedCertVersion | CaUsedAsEndEntity | RequiredEkuNotFoundContext(_)) => {
                check_purpose(&parsed, side)?;
                self.walk(&parsed, sent, now)
            }
            Err(UnknownIssuer) => Err(CertificateError::UnknownIssuer),
            Err(CertExpired { .. }) => Err(CertificateError::Expired),
            Err(other) => Err(CertificateError::Other(OtherError(Arc::new(other)))),
        }
    }

    /// Follows issuers from `leaf` to an anchor, through the certificates that came with it.
    fn walk(
        &self,
        leaf: &X509Certificate,
        sent: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let anchors = self.certificates.iter().filter_map(|der| parse(der).ok());
        let anchors: Vec<_> = anchors.filter(is_anchor).collect();
        let sent = sent.iter().take(MAX_CHAIN).filter_map(|der| parse(der).ok());
        let sent: Vec<_> = sent.filter(|c| may_issue(c) && check_dates(c, now).is_ok()).collect();
        let mut current = leaf;
        for below in 0..MAX_CHAIN as u32 {
            if !is_understood(current) {
                return Err(CertificateError::UnhandledCriticalExtension);
            }
            let issued = |issuer: &&X509Certificate| {
                let constraints = issuer.basic_constraints().ok().flatten();
                let longest = constraints.and_then(|c| c.value.path_len_constraint);
                issuer.subject().as_raw() == current.issuer().as_raw()
                    && longest.is_none_or(|longest| below <= longest)
                    && issuer.name_constraints().is_ok_and(|limits| limits.is_none())
                    && is_signed_by(current, issuer)
            };
            if anchors.iter().any(|anchor| issued(&anchor)) {
                return Ok(());
            }
            current = sent.iter().find(issued).ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer)
    }

    fn verify_tls12(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(known, _)| *known == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|a| key.verify_signature(*a, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }
}

fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(parse(certificate)?.public_key().raw.to_vec().into())
}

fn is_signed_by(certificate: &X509Certificate, issuer: &X509Certificate) -> bool {
    let algorithm = &certificate.signature_algorithm;
    ![OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&algorithm.algorithm)
        && *algorithm == certificate.signature
        && certificate.verify_signature(Some(issuer.public_key())).is_ok()
}

fn is_understood(certificate: &X509Certificate) -> bool {
    use ParsedExtension::*;
    certificate.extensions().iter().filter(|extension| extension.critical).all(|extension| {
        matches!(
            extension.parsed_extension(),
            BasicConstraints(_) | KeyUsage(_) | ExtendedKeyUsage(_) | SubjectAlternativeName(_)
        )
    })
}

fn check_purpose(leaf: &X509Certificate, side: Side) -> Result<(), CertificateError> {
    let usage = leaf.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    let is_meant = usage.is_none_or(|usage| match side {
        Side::Client => usage.value.any || usage.value.client_auth,
        Side::Server => usage.value.any || usage.value.server_auth,
    });
    if is_meant { Ok(()) } else { Err(CertificateError::InvalidPurpose) }
}

/// The methods that the two verifier traits share.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_tls12(message, certificate, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = public_key(certificate)?;
            verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Trust {
    handshake_signatures!();

    fn client_auth_mandatory(&self) -> bool {
        self.needs_client_certificate
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        sent: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(leaf, sent, Side::Client, now)?;
        Ok(ClientCertVerified::assertion())
    }
}

impl ServerCertVerifier for Trust {
    handshake_signatures!();

    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        sent: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(leaf, sent, Side::Server, now)?;
        let hosts = Hosts::of(&parse(leaf)?);
        if self.checks_server_name && !hosts.has(&name.to_str()) {
            let (expected, presented) = (name.to_owned(), vec![hosts.list()]);
            return Err(CertificateError::NotValidForNameContext { expected, presented }.into());
        }
        Ok(ServerCertVerified::assertion())
    }
}
