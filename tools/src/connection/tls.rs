//! The options for TLS, and the configuration that they make.

use std::io;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use zabra::config::{Store, StorePassword};
use zabra::runtime::tls::rustls::pki_types::ServerName;
use zabra::runtime::tls::rustls::{ClientConfig, ClientConnection, StreamOwned};
use zabra::runtime::tls::{StoreError, client_config};

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsOptions {
    /// Connects over TLS, and trusts the certificates in this PEM, PKCS12 or JKS file
    #[arg(long, global = true, env = "ZABRA_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The certificate to show, and its key unless --tls-key is given
    #[arg(long, global = true, env = "ZABRA_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, global = true, env = "ZABRA_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// A file that holds the password of those of these files that have one
    #[arg(long, global = true, env = "ZABRA_TLS_PASSWORD_FILE", value_name = "FILE")]
    tls_password_file: Option<PathBuf>,
    /// Takes any trusted certificate for a server's, whatever host it names
    #[arg(long, global = true, env = "ZABRA_TLS_ANY_NAME")]
    tls_any_name: bool,
    #[arg(skip)]
    loaded: OnceLock<Result<Tls, StoreError>>,
}

#[derive(Clone)]
pub struct Tls(pub(super) Arc<ClientConfig>);

impl TlsOptions {
    /// `None` without `--tls-ca`.
    pub fn load(&self) -> Result<Option<Tls>> {
        let password = self.tls_password_file.clone();
        let password = password.map_or(StorePassword::Given(String::new()), StorePassword::InFile);
        let [trusted, certificate, key] = [
            ("--tls-ca", &self.tls_ca),
            ("--tls-cert", &self.tls_cert),
            ("--tls-key", &self.tls_key),
        ]
        .map(|(key, path)| {
            Some(Store { key: key.into(), path: path.clone()?, password: password.clone() })
        });
        let Some(trusted) = trusted else {
            ensure!(
                certificate.is_none() && key.is_none() && !self.tls_any_name,
                "TLS needs --tls-ca, a file of the certificates to trust"
            );
            return Ok(None);
        };
        let load = || {
            client_config(&trusted, certificate.as_ref(), key.as_ref(), !self.tls_any_name)
                .map(|config| Tls(Arc::new(config)))
        };
        Ok(Some(self.loaded.get_or_init(load).clone()?))
    }
}

impl Tls {
    /// `address` is the server's as the user wrote it, with its port.
    pub fn wrap(
        &self,
        stream: TcpStream,
        address: &str,
    ) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let connection = ClientConnection::new(self.0.clone(), server_name(address)?);
        Ok(StreamOwned::new(connection.map_err(io::Error::other)?, stream))
    }
}

pub(super) fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _port)| host);
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)
}
