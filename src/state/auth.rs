//! Who a connection is, and what an ACL lets it do.

use std::net::IpAddr;

use subtle::ConstantTimeEq;

use super::schemes::{
    AUTH, DIGEST, ENSEMBLE, IP, SASL, SUPER, WORLD, X509, digest_id_by, is_valid_id, parse_network,
    user_of,
};
use crate::config::{Auth, Schemes};
use crate::proto::{Acl, AclEntry, Decode, ErrorCode, Malformed, Perms, Put, Reader};
use crate::tree::SharedAcl;

/// Not a scheme: marks an id that the connection matches in `sasl` entries, but is not known by.
const SASL_ALIAS: &[u8] = b"sasl alias";

/// A connection's identities travel with each of its writes.
const MAX_IDENTITY_BYTES: usize = 64 * 1024;
/// An `auth` entry becomes one entry for each identity, so a list can grow a great deal.
const MAX_ACL_BYTES: usize = 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuthRefusal {
    Failed,
    /// The client means to reach another ensemble.
    WrongEnsemble,
}

/// The identities that a connection has gathered, in the form that [`Identities`] reads.
#[derive(Debug, Clone)]
pub struct Credentials {
    exempt: bool,
    pairs: Vec<u8>,
}

impl Credentials {
    /// With `skip_acl`, the connection passes every check.
    pub fn new(address: IpAddr, skip_acl: bool) -> Self {
        let mut credentials = Self { exempt: skip_acl, pairs: Vec::new() };
        credentials.add(IP, address.to_canonical().to_string().as_bytes());
        credentials
    }

    #[inline]
    pub fn identities(&self) -> Identities<'_> {
        Identities { exempt: self.exempt, pairs: &self.pairs }
    }

    /// Handles an auth request. Any password is accepted: a wrong one is just another identity.
    pub fn authenticate(
        &mut self,
        scheme: Option<&[u8]>,
        secret: Option<&[u8]>,
        auth: &Auth,
        super_digest: Option<&str>,
    ) -> Result<(), AuthRefusal> {
        match (scheme, secret) {
            (Some(IP), _) => {}
            (Some(X509), _) if self.identities().has_scheme(X509) => {}
            (Some(DIGEST), Some(secret)) if auth.schemes.digest => {
                let id = digest_id_by(auth.digest_algorithm, secret);
                if super_digest.is_some_and(|digest| digest.as_bytes().ct_eq(&id).into()) {
                    self.make_super();
                }
                self.add(DIGEST, &id);
            }
            (Some(ENSEMBLE), name) if auth.schemes.ensemble => {
                let (name, ours) = (name.unwrap_or_default(), &auth.ensemble_names);
                if !name.is_empty()
                    && !ours.is_empty()
                    && !ours.iter().any(|n| n.as_bytes() == name)
                {
                    return Err(AuthRefusal::WrongEnsemble);
                }
            }
            _ => return Err(AuthRefusal::Failed),
        }
        if self.pairs.len() > MAX_IDENTITY_BYTES { Err(AuthRefusal::Failed) } else { Ok(()) }
    }

    /// `user` has logged in by SASL.
    pub fn add_sasl_user(&mut self, user: &str, auth: &Auth) {
        if auth.sasl_super_users.iter().any(|name| name == user) {
            self.make_super();
        }
        // As in ZooKeeper, without its provider the identity shows no name and matches nothing.
        self.add(SASL, if auth.schemes.sasl { user.as_bytes() } else { b"" });
        if let Some(alias) = &auth.any_sasl_user {
            self.add(SASL_ALIAS, alias.as_bytes());
        }
    }

    /// The client has shown a trusted certificate for `subject`.
    pub fn add_certificate(&mut self, subject: &str, auth: &Auth) {
        if auth.x509_super_user.as_deref() == Some(subject) {
            self.make_super();
        }
        self.add(X509, subject.as_bytes());
    }

    fn make_super(&mut self) {
        self.exempt = true;
        self.add(SUPER, b"");
    }

    fn add(&mut self, scheme: &[u8], id: &[u8]) {
        if !self.identities().iter().any(|known| known == (scheme, id)) {
            self.pairs.put_bytes(scheme);
            self.pairs.put_bytes(id);
        }
    }
}

/// The identities with which one request is judged.
#[derive(Debug, Clone, Copy)]
pub struct Identities<'a> {
    exempt: bool,
    pairs: &'a [u8],
}

impl<'a> Identities<'a> {
    /// Each scheme with its id.
    fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut reader = Reader::new(self.pairs);
        std::iter::from_fn(move || Some((reader.read().ok()?, reader.read().ok()?)))
    }

    /// Each scheme with the part of its id that may be shown.
    pub fn users(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let shown = self.iter().filter(|(scheme, _)| *scheme != SASL_ALIAS);
        shown.map(|(scheme, id)| (scheme, if scheme == DIGEST { user_of(id) } else { id }))
    }

    pub fn address(self) -> Option<&'a [u8]> {
        self.iter().find(|(scheme, _)| *scheme == IP).map(|(_, id)| id)
    }

    pub fn has_scheme(self, scheme: &[u8]) -> bool {
        self.iter().any(|(own, _)| own == scheme)
    }

    /// Whether `acl` grants any of the `wanted` permissions.
    #[inline]
    pub fn may(self, wanted: Perms, acl: &SharedAcl) -> bool {
        acl.is_open() || self.exempt || self.match_any(wanted, acl.list())
    }

    #[inline]
    pub fn require(self, wanted: Perms, acl: &SharedAcl) -> Result<(), ErrorCode> {
        if self.may(wanted, acl) { Ok(()) } else { Err(ErrorCode::NoAuth) }
    }

    /// Whether this is the super user, or the entries of `scheme` in `acl` grant it everything.
    /// What `acl` grants to all the world proves nothing about who is asking.
    pub fn is_granted_all(self, scheme: &[u8], acl: Acl<'_>) -> bool {
        let own = acl.iter().filter(|entry| entry.scheme == Some(scheme) && self.matches(entry));
        let granted = own.fold(0, |granted, entry| granted | entry.perms.0);
        self.exempt || (scheme != WORLD && granted & Perms::ALL.0 == Perms::ALL.0)
    }

    fn match_any(self, wanted: Perms, acl: Acl<'_>) -> bool {
        acl.iter().any(|entry| entry.perms.intersects(wanted) && self.matches(&entry))
    }

    fn matches(self, entry: &AclEntry<'_>) -> bool {
        let (Some(scheme), Some(pattern)) = (entry.scheme, entry.id) else { return false };
        let mut ids = self.iter().filter(|(own, _)| *own == scheme).map(|(_, id)| id);
        match scheme {
            WORLD => true,
            IP => parse_network(pattern).is_some_and(|network| {
                ids.filter_map(parse_network).any(|address| network.contains(&address))
            }),
            SASL => ids.filter(|id| !id.is_empty()).any(|id| {
                id == pattern || id == SUPER || self.iter().any(|own| own == (SASL_ALIAS, pattern))
            }),
            _ => ids.any(|id| id == pattern),
        }
    }

    /// Checks the list of a create or setACL, and writes to `out` the one to store: without
    /// duplicates, and with the caller's identities in place of `auth`.
    pub(super) fn resolve<'o>(
        self,
        requested: Option<Acl<'_>>,
        schemes: Schemes,
        out: &'o mut Vec<u8>,
    ) -> Result<Acl<'o>, ErrorCode> {
        let requested = requested.ok_or(ErrorCode::InvalidAcl)?;
        if requested == Acl::OPEN {
            return Ok(Acl::OPEN);
        }
        let mut seen = std::collections::BTreeSet::new();
        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in requested.iter().filter(|e| seen.insert((e.perms.0, e.scheme, e.id))) {
            let first_new = entries.len();
            match (entry.scheme, entry.id) {
                (Some(AUTH), _) => entries.extend(
                    self.iter().filter(|(scheme, _)| schemes.names_users(scheme)).map(
                        |(scheme, id)| AclEntry { scheme: Some(scheme), id: Some(id), ..entry },
                    ),
                ),
                (Some(scheme), _) if !schemes.may_be_in_acl(scheme) => {}
                (Some(_), None) => return Err(ErrorCode::MarshallingError),
                (Some(scheme), Some(id)) if is_valid_id(scheme, id) => entries.push(entry),
                _ => {}
            }
            let added = &entries[first_new..];
            bytes += added.iter().map(|entry| entry.id.map_or(0, <[u8]>::len)).sum::<usize>();
            if added.is_empty() || bytes > MAX_ACL_BYTES {
                return Err(ErrorCode::InvalidAcl);
            }
        }
        if entries.is_empty() {
            return Err(ErrorCode::InvalidAcl);
        }
        out.clear();
        out.put_list(entries, |out, entry| entry.encode(out));
        Ok(Acl::from_encoded(out))
    }

    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_bool(self.exempt);
        out.put_bytes(self.pairs);
    }
}

impl<'a> Decode<'a> for Identities<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self { exempt: reader.read()?, pairs: reader.read()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::digest_id;

    const ALL_SCHEMES: Schemes = Schemes { digest: true, sasl: true, x509: true, ensemble: true };

    fn caller() -> Credentials {
        Credentials::new([10, 1, 2, 3].into(), false)
    }

    fn resolve(caller: &Credentials, entries: &[(&str, &str)]) -> Result<SharedAcl, ErrorCode> {
        let mut list = Vec::new();
        list.put_list(entries, |out, (scheme, id)| {
            let (scheme, id) = (Some(scheme.as_bytes()), Some(id.as_bytes()));
            AclEntry { perms: Perms::READ, scheme, id }.encode(out);
        });
        let requested = Some(Acl::from_encoded(&list));
        caller.identities().resolve(requested, ALL_SCHEMES, &mut Vec::new()).map(SharedAcl::new)
    }

    #[test]
    fn ids_are_validated_by_scheme() {
        let valid = [("digest", "u:x"), ("digest", ":x"), ("ip", "10.0.0.0/8"), ("ip", "::1/128")];
        let users = ["ann", "a/b/c", "zk/host@REALM"].map(|id| ("sasl", id));
        let subjects = ["CN=a", r#"cn=a\,b, O="c,d"+1.2.3=#00"#].map(|id| ("x509", id));
        for entry in valid.into_iter().chain(users).chain(subjects) {
            assert!(resolve(&caller(), &[entry]).is_ok(), "{entry:?}");
        }
        let digests = ["u", "u:", "a:b:c"].map(|id| ("digest", id));
        let addresses = ["10.0.0", "10.0.0.256", "10.0.0.1/33", "host"].map(|id| ("ip", id));
        let others = [("world", "me"), ("auth", ""), ("super", ""), ("nope", "x")];
        let names = [("sasl", "a@b@c"), ("sasl", "a/b/c@R"), ("ensemble", "main")];
        let subjects = ["ann", "CN=a,", "NAME=a", "CN=\"a", "CN=a\\"].map(|id| ("x509", id));
        for entry in digests.into_iter().chain(addresses).chain(others).chain(names).chain(subjects)
        {
            assert_eq!(
                resolve(&caller(), &[entry]).err(),
                Some(ErrorCode::InvalidAcl),
                "{entry:?}"
            );
        }
        assert_eq!(resolve(&caller(), &[]).err(), Some(ErrorCode::InvalidAcl));
    }

    #[test]
    fn an_address_matches_under_the_mask() {
        let caller = caller();
        let may_read =
            |id| caller.identities().may(Perms::READ, &resolve(&caller, &[("ip", id)]).unwrap());
        assert!(may_read("10.1.2.3") && may_read("10.9.9.9/8") && may_read("0.0.0.0/0"));
        assert!(!may_read("10.1.2.4") && !may_read("10.2.0.0/16") && !may_read("::/0"));
    }

    #[test]
    fn a_certificate_matches_by_its_whole_subject() {
        let auth = Auth { x509_super_user: Some("CN=root".into()), ..Auth::default() };
        let holder = |subject| {
            let mut holder = caller();
            assert!(holder.authenticate(Some(X509), None, &auth, None).is_err());
            holder.add_certificate(subject, &auth);
            assert!(holder.authenticate(Some(X509), None, &auth, None).is_ok());
            holder
        };
        let acl = resolve(&holder("CN=ann,O=a"), &[("auth", "")]).unwrap();
        let subjects = ["CN=ann,O=a", "CN=root", "CN=ann", "CN=root,O=a"];
        let may_read = subjects.map(|subject| holder(subject).identities().may(Perms::READ, &acl));
        assert_eq!(may_read, [true, true, false, false]);
    }

    #[test]
    fn auth_stands_for_the_callers_digests() {
        let mut bob = caller();
        bob.authenticate(Some(DIGEST), Some(b"bob:secret"), &Auth::default(), None).unwrap();
        let acl = resolve(&bob, &[("auth", ""), ("auth", "")]).unwrap();
        let ids: Vec<_> = acl.list().iter().map(|entry| entry.id.unwrap()).collect();
        assert_eq!(ids, [b"bob:fyVmFCwVbTJYrznoSu1koqYEYF0="]);
        assert!(bob.identities().may(Perms::READ, &acl));
        assert!(!bob.identities().may(Perms::WRITE, &acl));
        assert!(!caller().identities().may(Perms::READ, &acl));

        let mut admin = caller();
        let super_digest = String::from_utf8(digest_id(b"root:pw")).unwrap();
        admin
            .authenticate(Some(DIGEST), Some(b"root:pw"), &Auth::default(), Some(&super_digest))
            .unwrap();
        assert!(admin.identities().may(Perms::WRITE, &acl));
    }
}
