//! Rewrites private keys into the forms that the libraries take.

use p12_keystore::Pkcs12Archive;
use pkcs8::der::asn1::{AnyRef, OctetStringRef};
use pkcs8::der::{Decode, Encode, Reader, SliceReader, Tag, TagNumber};
use pkcs8::{ObjectIdentifier, PrivateKeyInfoRef};
use rustls::pki_types::PrivateKeyDer;

const EC_KEY: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
const ENCRYPTED_KEY_BAG: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.2");

fn wrap(tag: Tag, parts: &[&[u8]]) -> Option<Vec<u8>> {
    AnyRef::new(tag, &parts.concat()).ok()?.to_der().ok()
}

fn explicit(number: u32, inner: &[u8]) -> Option<Vec<u8>> {
    wrap(Tag::ContextSpecific { constructed: true, number: TagNumber(number) }, &[inner])
}

/// Decrypts a PKCS#8 key as the only bag of a PKCS#12 file. That reader knows both PBES2 and the
/// older PBE-SHA1-3DES, which is the one that Java 8 needs, and it bounds the work of either.
pub(super) fn decrypt_key(encrypted: &[u8], password: &str) -> Option<Vec<u8>> {
    let typed = |oid: ObjectIdentifier, value: &[u8]| {
        wrap(Tag::Sequence, &[&oid.to_der().ok()?, &explicit(0, value)?])
    };
    let list_of_one =
        |item: &[u8]| typed(DATA, &wrap(Tag::OctetString, &[&wrap(Tag::Sequence, &[item])?])?);
    let contents = list_of_one(&list_of_one(&typed(ENCRYPTED_KEY_BAG, encrypted)?)?)?;
    let file = wrap(Tag::Sequence, &[&3u8.to_der().ok()?, &contents])?;
    let archive = Pkcs12Archive::from_pkcs12(&file, password).ok()?;
    Some(archive.keys.first()?.key.as_der().to_vec())
}

/// Java writes an EC key without its public point, which `ring` insists on and then checks.
/// `None` for keys of other kinds.
pub(super) fn with_public_point(
    key: &PrivateKeyDer,
    point: &[u8],
) -> Option<PrivateKeyDer<'static>> {
    let sec1 = match key {
        PrivateKeyDer::Sec1(key) => key.secret_sec1_der(),
        _ => {
            let info = PrivateKeyInfoRef::from_der(key.secret_der()).ok()?;
            (info.algorithm.oid == EC_KEY).then_some(info.private_key.as_bytes())?
        }
    };
    let mut fields = SliceReader::new(AnyRef::from_der(sec1).ok()?.value()).ok()?;
    let version = fields.decode::<u8>().ok()?.to_der().ok()?;
    let scalar = fields.decode::<&OctetStringRef>().ok()?.to_der().ok()?;
    let point = explicit(1, &wrap(Tag::BitString, &[&[0], point])?)?;
    Some(PrivateKeyDer::Sec1(wrap(Tag::Sequence, &[&version, &scalar, &point])?.into()))
}
