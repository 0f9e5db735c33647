//! The options that put connections under TLS.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use zabra::config::{Store, StorePassword};
use zabra::runtime::tls::client_config;
use zabra::runtime::tls::rustls::ClientConfig;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsArgs {
    /// Use TLS, and trust these certificates (PEM, PKCS12 or JKS)
    #[arg(long, value_name = "FILE", requires = "servers")]
    tls_ca: Option<PathBuf>,

    /// The certificate to present, with its key unless --tls-key is given
    #[arg(long, value_name = "FILE", requires = "tls_ca")]
    tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// A file that holds the password of the files above
    #[arg(long, value_name = "FILE", requires = "tls_ca")]
    tls_password_file: Option<PathBuf>,

    /// Accept a trusted certificate that does not name the server
    #[arg(long, requires = "tls_ca")]
    tls_any_name: bool,
}

impl TlsArgs {
    pub fn config(&self) -> Result<Option<Arc<ClientConfig>>> {
        let password = match &self.tls_password_file {
            Some(file) => StorePassword::InFile(file.clone()),
            None => StorePassword::Given(String::new()),
        };
        let store = |option: &str, path: &Option<PathBuf>| {
            Some(Store { key: option.into(), path: path.clone()?, password: password.clone() })
        };
        let Some(trusted) = store("--tls-ca", &self.tls_ca) else { return Ok(None) };
        let certificate = store("--tls-cert", &self.tls_cert);
        let key = store("--tls-key", &self.tls_key);
        let config =
            client_config(&trusted, certificate.as_ref(), key.as_ref(), !self.tls_any_name)?;
        Ok(Some(Arc::new(config)))
    }
}
