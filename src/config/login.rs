//! What the JAAS file means: how clients log in, and the secret that peers share.

use std::collections::BTreeSet;
use std::path::Path;

use super::auth::{Kerberos, Mechanism, provider_line};
use super::entries::{Entries, Entry, read_text};
use super::jaas::{self, Module, Section};
use super::{Config, ConfigError, Level, Notice, ReadFile};
use crate::sasl::digest_md5::Users;
use crate::sasl::{Principal, Secret};

const FILE_KEY: &str = "java.security.auth.login.config";
const REQUIRE_KEY: &str = "quorum.auth.serverRequireSasl";
/// A password below this length can be guessed from one recorded handshake.
const STRONG_PASSWORD_BYTES: usize = 16;

struct JaasFile {
    /// The setting that names it.
    entry: Entry,
    sections: Vec<Section>,
}

impl JaasFile {
    fn read(entries: &mut Entries, read: ReadFile) -> Result<Option<Self>, ConfigError> {
        let Some(entry) = entries.take_set(FILE_KEY) else { return Ok(None) };
        let path = Path::new(entry.value.trim_start_matches('=').trim_start_matches("file:"));
        let sections = jaas::parse(&entry.read_file(path, read)?).map_err(|error| {
            ConfigError::new(format!("{}:{}", path.display(), error.line), error.problem)
        })?;
        Ok(Some(Self { entry, sections }))
    }

    /// The modules of a section, with each `${property}` replaced. None if it is missing.
    fn modules(&self, name: &str, entries: &Entries) -> Result<Vec<Module>, ConfigError> {
        let expand = |(option, value): &(String, String)| match expanded(value, entries) {
            Some(value) => Ok((option.clone(), value)),
            None => Err(self.entry.error(format_args!(
                "{option} in the section {name} has a ${{property}} that is not set; set it with -D"
            ))),
        };
        let section = self.sections.iter().filter(|section| section.name == name);
        let modules = section.flat_map(|section| &section.modules).map(|module| {
            let options = module.options.iter().map(expand).collect::<Result<_, _>>()?;
            Ok(Module { class: module.class.clone(), options })
        });
        modules.collect()
    }
}

fn expanded(mut rest: &str, entries: &Entries) -> Option<String> {
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once("${")
        && let Some((property, after)) = after.split_once('}')
    {
        let key = property.strip_prefix("zookeeper.").unwrap_or(property);
        text.extend([before, if key == "/" { key } else { &entries.by_key.get(key)?.value }]);
        rest = after;
    }
    Some(text + rest)
}

pub(super) fn honour(
    config: &mut Config,
    entries: &mut Entries,
    read: ReadFile,
) -> Result<(), ConfigError> {
    let file = JaasFile::read(entries, read)?;
    clients(config, file.as_ref(), entries, read)?;
    peers(config, file.as_ref(), entries)?;
    // A property that the file refers to is not an unknown key.
    let modules = file.iter().flat_map(|file| &file.sections).flat_map(|section| &section.modules);
    for (_, value) in modules.flat_map(|module| &module.options) {
        entries.by_key.retain(|key, _| {
            super::support::is_known(key) || !value.contains(&format!("${{{key}}}"))
        });
    }
    Ok(())
}

fn section_name(entries: &mut Entries, key: &'static str, default: &str) -> String {
    entries.take_set(key).map_or(default.into(), |entry| entry.value)
}

/// Launchers name a JAAS file by habit. Only a section for the server switches SASL on.
fn clients(
    config: &mut Config,
    file: Option<&JaasFile>,
    entries: &mut Entries,
    read: ReadFile,
) -> Result<(), ConfigError> {
    let auth = &mut config.auth;
    let name = section_name(entries, "sasl.serverconfig", "Server");
    let super_password = entries.take_set("SASLAuthenticationProvider.superPassword");
    let modules = file.map_or(Ok(Vec::new()), |file| file.modules(&name, entries))?;
    let Some(JaasFile { entry, .. }) = file.filter(|_| !modules.is_empty()) else {
        if auth.required_schemes == ["sasl"] {
            return Err(entries.error(format_args!(
                "clients must log in by SASL, and none can; set {FILE_KEY} to a JAAS file that \
                 has a {name} section"
            )));
        }
        return Ok(());
    };
    if !auth.schemes.sasl {
        let line = provider_line("SASL");
        entries
            .warn(entry, format_args!("clients can log in, but ACLs cannot name them; add {line}"));
    }
    let krb5_conf = entries.path("java.security.krb5.conf")?;
    auth.naming.default_realm =
        entries.take_set("java.security.krb5.realm").map(|entry| entry.value).or_else(|| {
            let path = krb5_conf.as_deref().unwrap_or("/etc/krb5.conf".as_ref());
            default_realm(&read_text(path, read).ok()?)
        });

    if let Some(module) = modules.iter().find(|module| module.class.ends_with(".Krb5LoginModule")) {
        if !cfg!(feature = "kerberos") {
            return Err(entry.error(format_args!(
                "its {name} section asks for Kerberos, which this build lacks; install \
                 libkrb5-dev and libclang-dev, and run `cargo build --release --features kerberos`"
            )));
        }
        let principal = module.option("principal").ok_or_else(|| {
            entry.error(format_args!("its {name} section needs principal=\"zookeeper/HOST@REALM\""))
        })?;
        let default_realm = &mut auth.naming.default_realm;
        let principal = match (Principal::parse(principal).and_then(|p| p.realm), &default_realm) {
            _ if principal == "*" => None,
            (None, Some(realm)) => Some(format!("{principal}@{realm}")),
            (Some(realm), None) => {
                *default_realm = Some(realm.into());
                Some(principal.into())
            }
            _ => Some(principal.into()),
        };
        let keytab = module.option("keyTab").map(|path| path.trim_start_matches("file:").into());
        auth.mechanism = Some(Mechanism::Kerberos(Kerberos { principal, keytab, krb5_conf }));
        return Ok(());
    }
    // ZooKeeper runs the modules only to log itself in, and these have nothing to do for that.
    let is_passive = |class: &str| {
        [".DigestLoginModule", ".PlainLoginModule", ".ScramLoginModule"]
            .iter()
            .any(|end| class.ends_with(end))
    };
    if let Some(module) = modules.iter().find(|module| !is_passive(&module.class)) {
        return Err(entry.error(format_args!(
            "the login module {:.200} cannot be loaded; use \
             org.apache.zookeeper.server.auth.DigestLoginModule or \
             com.sun.security.auth.module.Krb5LoginModule",
            module.class
        )));
    }
    let mut users = users(&modules);
    match (super_password, users.get_mut("super")) {
        (Some(password), Some(listed)) => *listed = Secret(password.value),
        (Some(password), None) => entries.warn(password, "no effect without user_super in JAAS"),
        (None, _) => {}
    }
    if users.is_empty() {
        let remark = format!("nobody can log in; add user_NAME=\"PASSWORD\" to its {name} section");
        entries.warn(entry, remark);
    }
    auth.mechanism = Some(Mechanism::DigestMd5(users.into()));
    Ok(())
}

fn users(modules: &[Module]) -> Users {
    let options = modules.iter().flat_map(|module| &module.options);
    let user = |(option, password): &(String, String)| {
        Some((option.strip_prefix("user_")?.into(), Secret(password.clone())))
    };
    options.filter_map(user).collect()
}

fn default_realm(krb5_conf: &str) -> Option<String> {
    let mut settings = krb5_conf.lines().filter_map(|line| line.split_once('='));
    let (_, realm) = settings.find(|(key, _)| key.trim() == "default_realm")?;
    Some(realm.trim().trim_matches('"').into())
}

/// Peers do not speak SASL, so `quorum.auth.*` is met by any other way to authenticate them.
fn peers(
    config: &mut Config,
    file: Option<&JaasFile>,
    entries: &mut Entries,
) -> Result<(), ConfigError> {
    let learner = section_name(entries, "quorum.auth.learner.saslLoginContext", "QuorumLearner");
    let server = section_name(entries, "quorum.auth.server.saslLoginContext", "QuorumServer");
    let (mut asked, mut is_required) = (None, false);
    for key in [REQUIRE_KEY, "quorum.auth.enableSasl", "quorum.auth.learnerRequireSasl"] {
        if let Some(entry) = entries.take(key)
            && entry.switch()?
        {
            is_required |= key == REQUIRE_KEY;
            asked.get_or_insert(entry);
        }
    }
    let Some(asked) = asked.filter(|_| !config.standalone) else { return Ok(()) };
    let met = |entries: &mut Entries, means: &str| {
        entries.notices.push(Notice::new(Level::Info, &asked, format!("met by {means}")));
    };
    if config.quorum_secret_file.is_some() {
        met(entries, "quorum.secretFile");
        return Ok(());
    }

    // Each server knows its own password and those of all who may call it, so all get one set.
    let mut passwords = BTreeSet::new();
    if let Some(file) = file {
        passwords.extend(users(&file.modules(&server, entries)?).into_values().map(|p| p.0));
        let learners = file.modules(&learner, entries)?;
        passwords.extend(learners.iter().filter_map(|m| m.option("password")).map(String::from));
    }
    let secret = Vec::from_iter(passwords).join("\n");
    if secret.trim().is_empty() {
        // An authority may have certified many more hosts than SASL would have let in.
        if config.tls.authenticates_peers() && !is_required {
            met(entries, "sslQuorum");
            return Ok(());
        }
        return Err(asked.error(format_args!(
            "servers cannot use Kerberos between them, and no DIGEST password is in a {learner} \
             or {server} section of the JAAS file. sslQuorum alone would let in any certificate \
             of its authority; {}",
            super::support::SECRET_REMEDY
        )));
    }
    if secret.len() < STRONG_PASSWORD_BYTES {
        let remark =
            format!("the password in {learner} is short; use {STRONG_PASSWORD_BYTES} bytes");
        entries.warn(&asked, remark);
    }
    met(entries, &format!("the passwords in {learner} and {server}, which all servers must share"));
    config.auth.peer_secret = Some(Secret(secret));
    Ok(())
}
