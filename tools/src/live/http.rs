//! Calls the commands of a server's HTTP port, as an operator.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{Agent, Body};
use zabra::config::Transport;

use super::survey::{DEFAULT_TIMEOUT, Member};
use super::table::printable;
use super::words::Answer;
use crate::connection::{Bridge, Connection, Destination};

/// The server gives up first: on a snapshot after an hour, and on all else much sooner.
pub const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(3660);

pub struct HttpPort {
    agent: Agent,
    name: String,
    url: String,
    authorization: Option<String>,
    /// With TLS, `url` leads here.
    bridge: Option<Bridge>,
}

impl HttpPort {
    /// Finds the port, and makes sure that it is this member's before any password goes there.
    pub fn of(member: &Member, connection: &Connection) -> Result<Self> {
        let name = member.name();
        let (figures, route) = match &member.answer {
            Answer::Zabra(figures, route) => (figures, route),
            Answer::Summary(_) => bail!("{name} is not a Zabra server; use its own tools for this"),
            Answer::None(cause) => bail!("{name} cannot be asked: {cause}"),
        };
        let tls = connection.tls.load()?;
        // Only the members in `--server` have answered over TLS. Anyone may have given the rest.
        ensure!(
            tls.is_none() || member.is_named,
            "{name} was found without TLS, so it is sent no credentials; name its TLS port in \
             --server"
        );
        let tls = tls.filter(|_| figures.http_transport != Transport::Plain);
        ensure!(
            tls.is_some() || figures.http_transport != Transport::Tls,
            "{name} serves HTTP only over TLS; give --tls-ca, and its TLS port in --server"
        );
        let authorization = match connection.credentials()? {
            Some(credentials) => format!("Basic {}", BASE64_STANDARD.encode(credentials)),
            None if tls.is_some() => "x509".into(),
            None => bail!(
                "this needs the super user's credentials, or those of one who has all permissions \
                 on /; put USER:PASSWORD in ZABRA_AUTH or an --auth-file"
            ),
        };
        let Some(bound) = figures.http_address else {
            bail!("{name} has no HTTP port; remove admin.enableServer=false from its settings");
        };
        ensure!(
            !bound.ip().is_loopback() || route.is_on_this_host(),
            "{name} serves HTTP only on its own host; run this there, or set admin.serverAddress"
        );
        let address = match bound.ip().is_unspecified() {
            true => SocketAddr::new(route.server.ip(), bound.port()),
            false => bound,
        };
        let settings = Agent::config_builder().proxy(None).max_redirects(0);
        let settings = settings.http_status_as_error(false).timeout_connect(Some(DEFAULT_TIMEOUT));
        let open_bridge = |tls| {
            let (address, name) = (address.to_string(), member.address.clone().unwrap_or_default());
            Bridge::open(Destination {
                address,
                name,
                tls: Some(tls),
                login: None,
                timeout: DEFAULT_TIMEOUT,
            })
        };
        let bridge = tls.map(open_bridge).transpose()?;
        let way_in = bridge.as_ref().map_or(address, |bridge| bridge.address);
        let url = format!("http://{way_in}/{}", figures.command_url.trim_start_matches('/'));
        let agent = settings.build().into();
        let mut port = Self { agent, name, url, authorization: None, bridge };
        let there = port.call::<Value>(Method::GET, "figures", DEFAULT_TIMEOUT)?;
        ensure!(
            there["instance"] == figures.instance,
            "another server than {} answers at {address}; run this on that server's host",
            port.name
        );
        port.authorization = Some(authorization);
        Ok(port)
    }

    /// Runs `command`, which may have a query, and reads its JSON.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        command: &str,
        timeout: Duration,
    ) -> Result<T> {
        let body = self.send(method, command, timeout)?.into_body().read_to_vec();
        let fields = body.ok().and_then(|body| serde_json::from_slice(&body).ok());
        fields.with_context(|| format!("the answer of {} is not understood; try again", self.name))
    }

    /// Any status but 200 is an error. `timeout` includes reading the body.
    pub fn send(&self, method: Method, command: &str, timeout: Duration) -> Result<Response<Body>> {
        let Self { agent, name, url, authorization, bridge } = self;
        let mut request = Request::builder().method(method).uri(format!("{url}/{command}"));
        if let Some(authorization) = authorization {
            request = request.header("Authorization", authorization);
        }
        let request = request
            .body(&[][..])
            .with_context(|| format!("{name} gave a bad URL; check admin.commandURL"))?;
        let request = agent.configure_request(request).timeout_global(Some(timeout)).build();
        let mut response = agent.run(request).map_err(|error| {
            if let Some(trouble) = bridge.as_ref().and_then(Bridge::take_trouble) {
                return trouble.into();
            }
            let url = printable(url);
            anyhow!("cannot reach {name} at {url}: {error}; check its admin.serverAddress")
        })?;
        let status = response.status();
        if status == StatusCode::OK {
            return Ok(response);
        }
        let body = response.body_mut().read_to_vec().unwrap_or_default();
        let fields: Value = serde_json::from_slice(&body).unwrap_or_default();
        let cause = printable(fields["error"].as_str().unwrap_or(status.as_str()));
        let remedy = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "check ZABRA_AUTH or --auth-file",
            _ => "see `zabractl status`",
        };
        bail!("{name} refuses: {cause}; {remedy}")
    }
}
