//! Finds what ZooKeeper lets pass in a server's stores, and these handshakes do not.

use std::net::{IpAddr, ToSocketAddrs};

use rustls::pki_types::{CertificateDer, UnixTime};

use super::Contexts;
use super::context::Context;
use super::handshake::MAX_RESOLVED_NAMES;
use super::names::{Hosts, rfc2253};
use super::trust::{check_dates, parse};
use crate::config::{Config, Level, Notice, Store};

/// A trust store may be a system's, with many old roots.
const MAX_LISTED: usize = 8;

impl Contexts {
    /// None of these stops a start, since the files can be replaced under a running server.
    pub fn review(&self, config: &Config) -> Vec<Notice> {
        let contexts = [self.clients.as_ref(), self.peers.as_ref().or(self.admin.as_ref())];
        let dates = contexts.into_iter().flatten().flat_map(|context| context.out_of_date());
        let mut notices: Vec<_> =
            dates.map(|text| Notice { level: Level::Warning, text }).collect();
        if let Some(peers) = self.peers.as_ref().filter(|peers| peers.profile.verifies_servers)
            && let Some(member) = config.membership.members.get(&config.id)
        {
            for (own, _) in &member.addresses {
                notices.extend(peers.compare_with(&own.host));
            }
        }
        notices
    }
}

impl Context {
    /// Java looks at no dates of a certificate that is itself in the trust store.
    pub(super) fn out_of_date(&self) -> Vec<String> {
        let configs = self.configs();
        let stores = [
            (Some(&self.profile.key_store), list_out_of_date(configs.keys.leaves())),
            (self.profile.trust_store.as_ref(), list_out_of_date(configs.trust.certificates())),
        ];
        let describe = |(store, listed): (Option<&Store>, Option<String>)| {
            Some(format!(
                "{}: out of date: {}. A server or client that shows such a certificate as its own \
                 is refused, though ZooKeeper takes one that is in its trust store; renew it",
                store?.key, listed?
            ))
        };
        stores.into_iter().filter_map(describe).collect()
    }

    /// What peers that have this server's settings will make of its certificates.
    fn compare_with(&self, host: &str) -> Option<Notice> {
        let keys = self.configs().keys;
        let mut named = keys.leaves().filter_map(|der| Some(Hosts::of(&parse(der).ok()?)));
        let hosts = named.find(|hosts| !self.is_for(hosts, host))?;
        let (level, finding) = match host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            true => (Level::Info, "If their lines give this server another host, its peers"),
            false => (Level::Warning, "Its peers"),
        };
        let text = format!(
            "{}: the certificate is for {}, but this server's own line has {host:?}. {finding} \
             will refuse it, though ZooKeeper 3.9 by default compares no names. Issue one for \
             that host, or set on every server ssl.quorum.allowReverseDnsLookup=true (if a name \
             in it resolves to that host) or ssl.quorum.hostnameVerification=false",
            self.profile.key_store.key,
            hosts.list()
        );
        Some(Notice { level, text })
    }

    fn is_for(&self, hosts: &Hosts, host: &str) -> bool {
        let resolve = |name: &str| {
            let found = (name, 0).to_socket_addrs().into_iter().flatten();
            Vec::from_iter(found.map(|found| found.ip().to_canonical()))
        };
        let names = || hosts.names.iter().filter(|n| !n.contains('*')).take(MAX_RESOLVED_NAMES);
        hosts.has(host)
            || resolve(host).into_iter().any(|address| {
                hosts.has_address(address)
                    || self.profile.resolves_names && names().any(|n| resolve(n).contains(&address))
            })
    }
}

fn list_out_of_date<'a>(all: impl Iterator<Item = &'a CertificateDer<'static>>) -> Option<String> {
    let parsed = all.filter_map(|der| parse(der).ok());
    let mut stale = parsed.filter(|it| check_dates(it, UnixTime::now()).is_err()).map(|it| {
        let (from, until) = (it.validity().not_before, it.validity().not_after);
        format!("{:?} (valid from {from} until {until})", rfc2253(it.subject()))
    });
    let listed = Vec::from_iter(stale.by_ref().take(MAX_LISTED)).join(", ");
    match stale.count() {
        0 => Some(listed).filter(|listed| !listed.is_empty()),
        more => Some(format!("{listed} and {more} more")),
    }
}
