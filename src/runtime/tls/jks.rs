//! Reads Java's JKS files.

use pkcs8::der::asn1::{AnyRef, OctetStringRef};
use pkcs8::der::{Decode, Reader, SliceReader};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha1::{Digest, Sha1};
use subtle::ConstantTimeEq;

use super::stores::{Contents, Problem, Wanted};

pub(super) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DIGEST_BYTES: usize = 20;
/// The format mixes this phrase into its checksum.
const CHECKSUM_SALT: &[u8] = b"Mighty Aphrodite";
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;

struct Fields<'a> {
    rest: &'a [u8],
    version: u32,
}

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], Problem> {
        self.rest.split_off(..length).ok_or(Problem::Damaged)
    }

    fn number(&mut self, bytes: usize) -> Result<u32, Problem> {
        Ok(self.take(bytes)?.iter().fold(0, |number, &byte| number << 8 | u32::from(byte)))
    }

    fn sized(&mut self, length_bytes: usize) -> Result<&'a [u8], Problem> {
        let length = self.number(length_bytes)?;
        self.take(length as usize)
    }

    fn certificate(&mut self) -> Result<CertificateDer<'static>, Problem> {
        if self.version == 2 {
            let _kind = self.sized(2)?;
        }
        Ok(self.sized(4)?.to_vec().into())
    }
}

pub(super) fn read(file: &[u8], password: &str, wanted: Wanted) -> Result<Contents, Problem> {
    let password: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let (body, checksum) = file.split_last_chunk::<DIGEST_BYTES>().ok_or(Problem::Damaged)?;
    let mut fields = Fields { rest: body, version: 0 };
    fields.take(MAGIC.len())?;
    fields.version = fields.number(4)?;
    let mut contents = Contents::default();
    for _ in 0..fields.number(4)? {
        let (kind, _alias, _created) = (fields.number(4)?, fields.sized(2)?, fields.take(8)?);
        match kind {
            KEY_ENTRY => {
                let protected = fields.sized(4)?;
                let chain = (0..fields.number(4)?).map(|_| fields.certificate());
                let chain = chain.collect::<Result<Vec<_>, _>>()?;
                contents.trusted.extend(chain.first().cloned());
                contents.issuers.extend(chain);
                if wanted == Wanted::Keys {
                    contents.keys.push(unprotect(protected, &password)?);
                }
            }
            CERTIFICATE_ENTRY => contents.trusted.push(fields.certificate()?),
            _ => return Err(Problem::Damaged),
        }
    }
    // Certificates are not secret, and Java too reads them when it is given no password.
    if !password.is_empty() && sha1(&[&password, CHECKSUM_SALT, body]) != *checksum {
        return Err(Problem::Password);
    }
    Ok(contents)
}

fn sha1(parts: &[&[u8]]) -> [u8; DIGEST_BYTES] {
    parts.iter().fold(Sha1::new(), Digest::chain_update).finalize().into()
}

/// A protected key is a salt, the key under a stream of chained digests, and a digest of the key.
fn unprotect(protected: &[u8], password: &[u8]) -> Result<PrivateKeyDer<'static>, Problem> {
    let split = || {
        let mut fields = SliceReader::new(AnyRef::from_der(protected).ok()?.value()).ok()?;
        let _algorithm: AnyRef = fields.decode().ok()?;
        let data = fields.decode::<&OctetStringRef>().ok()?.as_bytes();
        let (salt, rest) = data.split_first_chunk::<DIGEST_BYTES>()?;
        rest.split_last_chunk::<DIGEST_BYTES>().map(|(key, check)| (*salt, key.to_vec(), check))
    };
    let (mut stream, mut key, check) = split().ok_or(Problem::Damaged)?;
    for block in key.chunks_mut(DIGEST_BYTES) {
        stream = sha1(&[password, &stream]);
        block.iter_mut().zip(stream).for_each(|(byte, mask)| *byte ^= mask);
    }
    let is_right = bool::from(sha1(&[password, &key]).ct_eq(check));
    is_right.then(|| PrivateKeyDer::Pkcs8(key.into())).ok_or(Problem::Password)
}
