//! `zoo.cfg` text to typed settings and membership.
//!
//! [`parse`] finds out what a configuration says, [`Parsed::honour`] decides whether this build
//! can do it, and [`load`] does both. Files arrive through the caller's `read` function.

mod auth;
mod dynamic;
mod ensemble;
mod entries;
mod http;
mod jaas;
mod keys;
mod login;
mod membership;
mod properties;
mod report;
mod server_line;
mod settings;
mod support;
mod tls;

use std::io;
use std::path::Path;

pub use auth::{AuditTarget, Auth, DigestAlgorithm, Kerberos, Mechanism, Schemes};
pub use dynamic::{Reconfig, point_to_dynamic_file};
use entries::Entries;
pub use http::Http;
pub use membership::{Endpoint, Group, Member, Membership, Role, ServerId};
pub use report::{ConfigError, Level, Notice};
pub use settings::{Config, DriverChoice};
pub use tls::{CIPHER_SUITES, ClientAuth, Store, StorePassword, Tls, TlsProfile, Transport};

type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<u8>>;

/// A configuration that this build can run.
#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    /// To be logged once at the start.
    pub notices: Vec<Notice>,
}

/// A well-formed configuration, which may still ask for something that this build lacks.
#[derive(Debug)]
pub struct Parsed {
    pub config: Config,
    /// The keys that have no field in `config`, and the notices so far.
    rest: Entries,
}

/// Reads `file`, then applies `overrides`: each is `key=value`, with or without `-D` in front.
/// With no file they apply to [`Config::default`].
pub fn load(
    file: Option<&Path>,
    overrides: &[String],
    read: impl Fn(&Path) -> io::Result<Vec<u8>>,
) -> Result<Loaded, ConfigError> {
    parse(file, overrides, &read)?.honour(&read)
}

/// The first half of [`load`].
pub fn parse(
    file: Option<&Path>,
    overrides: &[String],
    read: impl Fn(&Path) -> io::Result<Vec<u8>>,
) -> Result<Parsed, ConfigError> {
    let mut entries = Entries::gather(file, overrides, &read)?;
    let mut config = keys::settings(&mut entries)?;
    ensemble::place(&mut config, &mut entries, &read)?;
    config.tls = tls::settings(&config, &mut entries)?;
    config.auth = auth::settings(&mut entries, &config.tls)?;
    support::check_switches(&entries)?;
    Ok(Parsed { config, rest: entries })
}

impl Parsed {
    /// Refuses what would run with less protection than was asked for, and warns of the rest.
    pub fn honour(
        self,
        read: impl Fn(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Loaded, ConfigError> {
        let (loaded, verdict) = self.review(read);
        verdict.map(|()| loaded)
    }

    /// Like [`honour`](Self::honour), but a refusal comes with what was found before it.
    pub fn review(
        mut self,
        read: impl Fn(&Path) -> io::Result<Vec<u8>>,
    ) -> (Loaded, Result<(), ConfigError>) {
        let verdict = login::honour(&mut self.config, &mut self.rest, &read)
            .and_then(|()| support::honour(&self.config, &mut self.rest));
        (Loaded { config: self.config, notices: self.rest.notices }, verdict)
    }
}
