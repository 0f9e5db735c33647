//! The keys for authentication and the audit log. `login` adds what the JAAS file says.

use std::path::PathBuf;
use std::sync::Arc;

use super::entries::{Entries, Entry};
use super::{ConfigError, Tls};
use crate::sasl::digest_md5::Users;
use crate::sasl::{LocalRules, Naming, Secret};

const PROVIDER_PACKAGE: &str = "org.apache.zookeeper.server.auth.";
const AUDIT_CLASS: &str = "org.apache.zookeeper.audit.Slf4jAuditLogger";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Auth {
    pub schemes: Schemes,
    /// `DigestAuthenticationProvider.digestAlg`.
    pub digest_algorithm: DigestAlgorithm,
    /// `ensembleAuthName`. With none, every name passes.
    pub ensemble_names: Vec<String>,
    /// `X509AuthenticationProvider.superUser`.
    pub x509_super_user: Option<String>,
    /// A connection needs an identity of one of these schemes, if there are any.
    pub required_schemes: Vec<String>,

    /// From the JAAS file's section for the server. Without one, SASL is off.
    pub mechanism: Option<Mechanism>,
    pub naming: Naming,
    /// `superUser` and `superUser.*`.
    pub sasl_super_users: Vec<String>,
    /// `letAnySaslUserDoX`: an ACL id that stands for every SASL user.
    pub any_sasl_user: Option<String>,
    /// `allowSaslFailedClients`.
    pub allow_failed_sasl: bool,

    /// From the JAAS file's sections for peers, if `quorum.auth.*` needs it.
    pub peer_secret: Option<Secret>,
    pub audit: Option<AuditTarget>,
}

/// Which schemes exist, besides `world`, `auth` and `ip`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Schemes {
    pub digest: bool,
    pub sasl: bool,
    pub x509: bool,
    pub ensemble: bool,
}

impl Default for Schemes {
    fn default() -> Self {
        Self { digest: true, sasl: false, x509: false, ensemble: false }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DigestAlgorithm {
    Md5,
    #[default]
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
    Sha3_224,
    Sha3_256,
    Sha3_384,
    Sha3_512,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mechanism {
    DigestMd5(Arc<Users>),
    Kerberos(Kerberos),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kerberos {
    /// `None` for any principal in the keytab.
    pub principal: Option<String>,
    /// `None` for the system's keytab.
    pub keytab: Option<PathBuf>,
    /// `java.security.krb5.conf`.
    pub krb5_conf: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AuditTarget {
    StandardError,
    File(PathBuf),
}

impl Auth {
    pub fn requires_sasl(&self) -> bool {
        self.required_schemes.iter().any(|scheme| scheme == "sasl")
    }

    /// The name under which the server has logged in, if it has.
    pub fn principal(&self) -> Option<&str> {
        match &self.mechanism {
            Some(Mechanism::Kerberos(kerberos)) => kerberos.principal.as_deref(),
            _ => None,
        }
    }
}

pub(super) fn settings(entries: &mut Entries, tls: &Tls) -> Result<Auth, ConfigError> {
    let mut auth = Auth { schemes: schemes(entries, tls)?, ..Auth::default() };
    if let Some(entry) = entries.take_set("DigestAuthenticationProvider.digestAlg") {
        auth.digest_algorithm = digest_algorithm(&entry)?;
    }
    if let Some(entry) = entries.take_set("ensembleAuthName") {
        if !auth.schemes.ensemble {
            entries.warn(&entry, format_args!("no effect without {}", provider_line("Ensemble")));
        }
        auth.ensemble_names = list(&entry);
    }
    auth.x509_super_user =
        entries.take_set("X509AuthenticationProvider.superUser").map(|e| e.value);
    auth.required_schemes = required_schemes(entries, auth.schemes)?;

    let super_users =
        entries.take("superUser").into_iter().chain(entries.take_prefixed("superUser."));
    auth.sasl_super_users = super_users.map(|e| e.value).filter(|name| !name.is_empty()).collect();
    auth.any_sasl_user = entries.take_set("letAnySaslUserDoX").map(|entry| entry.value);
    auth.allow_failed_sasl = entries.switch("allowSaslFailedClients")?.unwrap_or(false);
    auth.naming.remove_host = exactly_true(entries, "kerberos.removeHostFromPrincipal")?;
    auth.naming.remove_realm = exactly_true(entries, "kerberos.removeRealmFromPrincipal")?;
    if let Some(entry) = entries.take("security.auth_to_local") {
        auth.naming.rules = LocalRules::parse(&entry.value).map_err(|rest| {
            entry.error(format_args!(
                "cannot read \"{rest:.200}\"; write DEFAULT or RULE:[PARTS:FORMAT](FILTER)s/FROM/TO/"
            ))
        })?;
    }
    auth.audit = audit(entries)?;
    Ok(auth)
}

impl Entries {
    /// An empty value counts as none.
    pub(super) fn take_set(&mut self, key: &'static str) -> Option<Entry> {
        self.take(key).filter(|entry| !entry.value.is_empty())
    }
}

/// The line that brings the scheme of a provider of ZooKeeper's.
pub(super) fn provider_line(kind: &str) -> String {
    let key = kind.to_lowercase();
    format!("authProvider.{key}={PROVIDER_PACKAGE}{kind}AuthenticationProvider")
}

/// A provider of any other class stays among the entries, and stops the start.
fn schemes(entries: &mut Entries, tls: &Tls) -> Result<Schemes, ConfigError> {
    let mut schemes = Schemes {
        x509: tls.clients.is_some(),
        digest: entries.switch("DigestAuthenticationProvider.enabled")?.unwrap_or(true),
        ..Schemes::default()
    };
    entries.by_key.retain(|key, entry| {
        let class = entry.value.strip_prefix(PROVIDER_PACKAGE);
        match class.filter(|_| key.starts_with("authProvider.")) {
            Some("DigestAuthenticationProvider") => schemes.digest = true,
            Some("SASLAuthenticationProvider") => schemes.sasl = true,
            Some("X509AuthenticationProvider") => schemes.x509 = true,
            Some("EnsembleAuthenticationProvider") => schemes.ensemble = true,
            Some("IPAuthenticationProvider") => {}
            _ => return true,
        }
        false
    });
    Ok(schemes)
}

fn digest_algorithm(entry: &Entry) -> Result<DigestAlgorithm, ConfigError> {
    use DigestAlgorithm::*;
    Ok(match entry.value.to_ascii_uppercase().replace('-', "").as_str() {
        "MD5" => Md5,
        "SHA" | "SHA1" => Sha1,
        "SHA224" => Sha224,
        "SHA256" => Sha256,
        "SHA384" => Sha384,
        "SHA512" => Sha512,
        "SHA3224" => Sha3_224,
        "SHA3256" => Sha3_256,
        "SHA3384" => Sha3_384,
        "SHA3512" => Sha3_512,
        _ => return Err(entry.expected("SHA1, SHA-N, SHA3-N (N is 224, 256, 384 or 512) or MD5")),
    })
}

fn list(entry: &Entry) -> Vec<String> {
    entry.value.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}

fn required_schemes(entries: &mut Entries, schemes: Schemes) -> Result<Vec<String>, ConfigError> {
    let listed = entries.take_set("enforce.auth.schemes");
    let mut switched_on = |key| -> Result<_, ConfigError> {
        let Some(entry) = entries.take(key) else { return Ok(None) };
        Ok(entry.switch()?.then_some(entry))
    };
    let (entry, required) = match (
        switched_on("sessionRequireClientSASLAuth")?,
        switched_on("enforce.auth.enabled")?,
        listed,
    ) {
        (Some(entry), ..) => (entry, vec!["sasl".into()]),
        (_, Some(_), Some(entry)) if !list(&entry).is_empty() => (entry.clone(), list(&entry)),
        (_, Some(entry), _) => {
            return Err(entry.error("needs enforce.auth.schemes, such as sasl or x509"));
        }
        (_, None, listed) => {
            listed.inspect(|entry| {
                entries.warn(entry, "no effect without enforce.auth.enabled=true")
            });
            return Ok(Vec::new());
        }
    };
    for scheme in &required {
        let remedy = match scheme.as_str() {
            "sasl" if !schemes.sasl => format!("add {}", provider_line("SASL")),
            "x509" if !schemes.x509 => "set secureClientPort".into(),
            "digest" if !schemes.digest => "remove DigestAuthenticationProvider.enabled".into(),
            "sasl" | "x509" | "digest" | "ip" => continue,
            _ => "name sasl, x509, digest or ip".into(),
        };
        return Err(
            entry.error(format_args!("no client can have the scheme {scheme:.40}; {remedy}"))
        );
    }
    Ok(required)
}

/// As in ZooKeeper, `TRUE` is not `true`. Reading it so would change every user's id.
fn exactly_true(entries: &mut Entries, key: &'static str) -> Result<bool, ConfigError> {
    let Some(entry) = entries.take_set(key) else { return Ok(false) };
    if entry.switch()? && entry.value != "true" {
        entries.warn(entry.expected("true in lower case"), "taken as false");
    }
    Ok(entry.value == "true")
}

fn audit(entries: &mut Entries) -> Result<Option<AuditTarget>, ConfigError> {
    let file = entries.path("audit.file")?;
    let class = entries.take_set("audit.impl.class");
    let name = entries.take_set("auditlog.file");
    if entries.switch("audit.enable")? != Some(true) {
        if file.is_some() {
            entries.warn("audit.file", "no effect without audit.enable=true");
        }
        return Ok(None);
    }
    if let Some(entry) = class.filter(|entry| entry.value != AUDIT_CLASS) {
        return Err(entry.error("a Java class cannot be loaded; remove this, and set audit.file"));
    }
    // Where ZooKeeper's own logging configuration puts it.
    let in_log_directory = entries.take_set("log.dir").map(|directory| {
        PathBuf::from(directory.value)
            .join(name.as_ref().map_or("zookeeper_audit.log", |n| &n.value))
    });
    Ok(Some(file.or(in_log_directory).map_or(AuditTarget::StandardError, AuditTarget::File)))
}
