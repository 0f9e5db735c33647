//! The value of a `server.N` line:
//! `host:quorumPort:electionPort[|...][:role][;[clientHost:]clientPort]`.

use std::net::Ipv6Addr;

use super::ensemble::ALL_INTERFACES;
use super::entries::Entry;
use super::{ConfigError, Endpoint, Member, Role};

impl Member {
    /// Reads the value of a `server.N` line.
    pub fn parse(text: &str) -> Option<Self> {
        parse_member(text, ALL_INTERFACES)
    }
}

/// `default_host` completes a client port that comes without a host.
pub(super) fn member(entry: &Entry, default_host: &str) -> Result<Member, ConfigError> {
    let member = parse_member(&entry.value, default_host).ok_or_else(|| {
        entry.expected(
            "HOST:QUORUM_PORT:ELECTION_PORT[:participant|:observer][;[HOST:]CLIENT_PORT], \
             with ports from 1 to 65535 and IPv6 hosts in brackets",
        )
    })?;
    if member.addresses.iter().any(|(quorum, election)| quorum.port == *election) {
        return Err(entry.expected("two different ports"));
    }
    Ok(member)
}

fn parse_member(text: &str, default_host: &str) -> Option<Member> {
    let (peers, client) = text.split_once(';').unwrap_or((text, ""));
    let client = match client.trim() {
        "" => None,
        bare if !bare.contains(':') => {
            Some(Endpoint { host: default_host.into(), port: port(bare)? })
        }
        full => Some(endpoint(full)?),
    };
    let mut role = None;
    let mut addresses = Vec::new();
    for mut address in peers.split('|') {
        let (head, last) = address.rsplit_once(':')?;
        if let Some((_, named)) = Role::WORDS.iter().find(|w| last.trim().eq_ignore_ascii_case(w.0))
        {
            if role.replace(*named).is_some_and(|earlier| earlier != *named) {
                return None;
            }
            address = head;
        }
        let (quorum, election) = address.rsplit_once(':')?;
        addresses.push((endpoint(quorum)?, port(election)?));
    }
    addresses.sort_by(|(a, _), (b, _)| a.host.cmp(&b.host));
    Some(Member { addresses, role: role.unwrap_or(Role::Participant), client })
}

fn endpoint(text: &str) -> Option<Endpoint> {
    let (name, number) = text.rsplit_once(':')?;
    // Without brackets there is no telling where an IPv6 address ends.
    if name.contains(':') && !name.contains('[') {
        return None;
    }
    Some(Endpoint { host: host(name)?, port: port(number)? })
}

fn port(text: &str) -> Option<u16> {
    text.trim().parse().ok().filter(|port| *port != 0)
}

/// A name or an address literal. IPv6 comes back in its short form, so that spellings compare.
pub(super) fn host(text: &str) -> Option<String> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let is_name = |name: &str| {
        (1..=253).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'))
    };
    match bare.split_once('%') {
        Some((address, zone)) if is_name(zone) => {
            Some(format!("{}%{zone}", address.parse::<Ipv6Addr>().ok()?))
        }
        _ if is_name(bare) => Some(bare.into()),
        _ => Some(bare.parse::<Ipv6Addr>().ok()?.to_string()),
    }
}
