//! Who the servers are, which of them this one is, and where it meets its clients.

use std::collections::BTreeMap;
use std::path::Path;

use super::entries::{Entries, Entry, read_text};
use super::server_line;
use super::{Config, ConfigError, Endpoint, Group, Membership, ReadFile, Reconfig, Role, ServerId};

const MAX_MEMBERS: usize = Membership::MAX_MEMBERS;
const MAX_ID: u32 = ServerId::NONE.0 - 1;
pub(super) const ALL_INTERFACES: &str = "0.0.0.0";
const MEMBERSHIP_PREFIXES: [&str; 3] = ["server.", "group.", "weight."];

/// The line that declares each server, for errors to point at.
type Lines = BTreeMap<ServerId, Entry>;

pub(super) fn place(
    config: &mut Config,
    entries: &mut Entries,
    read: ReadFile,
) -> Result<(), ConfigError> {
    // A file means what it means to ZooKeeper. Without one, the loopback default stands.
    let default_client = config.client_address.take().filter(|_| entries.file.is_none());
    let default_host = default_client.as_ref().map_or(ALL_INTERFACES, |client| &client.host);

    let mut membership = Membership::unaddressed([]);
    membership.version = merge_dynamic_file(entries, read)?;
    let several_addresses = entries.switch("multiAddress.enabled")?.unwrap_or(false);
    let lines = add_servers(&mut membership, entries, default_host, several_addresses)?;
    add_groups(&mut membership, entries, &lines)?;
    if let Some(entry) = entries.take("electionAlg") {
        entry.one_of(&[("3", ())])?;
    }

    let standalone_enabled = entries.take("standaloneEnabled");
    let is_enabled = entries.switch("reconfigEnabled")?.unwrap_or(false);
    config.reconfig = Reconfig {
        is_enabled,
        allows_one_voter: standalone_enabled.as_ref().is_some_and(|it| it.switch() == Ok(false)),
        allows_several_addresses: several_addresses,
        file: entries.file.clone().filter(|_| is_enabled),
    };
    config.standalone = is_standalone(&membership, standalone_enabled, &lines)?;
    if let Some(entry) = entries.take("leaderServes") {
        config.leader_serves = config.standalone || entry.value != "no";
        if !["yes", "no"].contains(&&*entry.value) {
            entries.warn(entry, "only \"no\" changes it, so the leader will serve clients");
        }
    }
    let own_id = if config.standalone {
        membership.voters().next()
    } else {
        config.id = read_id(&config.data_dir.join("myid"), &membership, read)?;
        Some(config.id)
    };
    let own = own_id.map(|id| (&membership.members[&id], &lines[&id]));
    if let Some(entry) = entries.take("peerType") {
        let role = entry.one_of(&Role::WORDS)?;
        if let Some((member, line)) = own.filter(|(member, _)| member.role != role) {
            entries.warn(entry, format_args!("overruled by {}: {}", line.key, member.role));
        }
    }
    let listed = own.and_then(|(member, line)| Some((member.client.as_ref()?, line)));
    config.client_address = client_address(entries, listed, default_client.as_ref())?;
    if !config.standalone {
        config.membership = membership;
    }
    Ok(())
}

impl Membership {
    /// Reads server, group and weight lines, and perhaps a version.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let mut entries = Entries::default();
        entries.by_key = entries.parse_file("the membership".as_ref(), text)?;
        let mut membership = Self::unaddressed([]);
        if let Some(entry) = entries.take("version") {
            let version = u64::from_str_radix(&entry.value, 16);
            membership.version = version.map_err(|_| entry.expected("a hexadecimal number"))?;
        }
        let lines = add_servers(&mut membership, &mut entries, ALL_INTERFACES, true)?;
        add_groups(&mut membership, &mut entries, &lines)?;
        match entries.by_key.values().next() {
            Some(stray) => Err(stray.error("only server, group and weight lines belong here")),
            None => Ok(membership),
        }
    }

    /// The reverse of [`config_text`](Self::config_text), for a text that names a voter.
    pub fn from_config_text(text: &[u8]) -> Option<Self> {
        Self::parse(str::from_utf8(text).ok()?).ok().filter(|it| it.is_quorum(|_| true))
    }
}

pub(super) fn is_membership_key(key: &str) -> bool {
    MEMBERSHIP_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// Adds the lines of `dynamicConfigFile` to `entries`, and returns the version in its name.
fn merge_dynamic_file(entries: &mut Entries, read: ReadFile) -> Result<u64, ConfigError> {
    let Some(pointer) = entries.take("dynamicConfigFile") else { return Ok(0) };
    if let Some(stray) =
        entries.by_key.values().find(|e| is_membership_key(&e.key) && !e.is_override())
    {
        return Err(stray.error("not allowed beside dynamicConfigFile; move it into that file"));
    }
    let path = Path::new(&pointer.value);
    for (key, entry) in entries.parse_file(path, &pointer.read_file(path, read)?)? {
        if !is_membership_key(&key) {
            return Err(entry.error("only server, group and weight lines belong here; remove it"));
        }
        entries.by_key.entry(key).or_insert(entry);
    }
    let suffix = pointer.value.rsplit_once(".dynamic.");
    Ok(suffix.and_then(|(_, digits)| u64::from_str_radix(digits, 16).ok()).unwrap_or(0))
}

fn add_servers(
    membership: &mut Membership,
    entries: &mut Entries,
    default_host: &str,
    several_addresses: bool,
) -> Result<Lines, ConfigError> {
    let mut lines = Lines::new();
    let mut owners = BTreeMap::new();
    for (number, entry) in numbered(entries, "server.")? {
        let id = ServerId(number);
        if lines.len() == MAX_MEMBERS {
            return Err(entry.error(format_args!("too many servers; list at most {MAX_MEMBERS}")));
        }
        let member = server_line::member(&entry, default_host)?;
        if member.addresses.len() > 1 && !several_addresses {
            return Err(entry.error("has several addresses; set multiAddress.enabled=true"));
        }
        for (address, _) in &member.addresses {
            if let Some(owner) = owners.insert(address.to_string().to_lowercase(), id) {
                return Err(entry.error(format_args!(
                    "{address} already belongs to server.{owner}; use another host or port"
                )));
            }
        }
        membership.members.insert(id, member);
        lines.insert(id, entry);
    }
    Ok(lines)
}

fn add_groups(
    membership: &mut Membership,
    entries: &mut Entries,
    lines: &Lines,
) -> Result<(), ConfigError> {
    let mut weights = numbered(entries, "weight.")?;
    let groups = numbered(entries, "group.")?;
    let mut ungrouped: Vec<_> = membership.voters().collect();
    for (number, entry) in &groups {
        let mut group = Group::new();
        for id in entry.value.split(':') {
            let id = parse_id(id).ok_or_else(|| entry.expected("server ids joined by colons"))?;
            let position = ungrouped.iter().position(|voter| *voter == id).ok_or_else(|| {
                entry.error(format_args!("{id} is no voter, or is in a group already; remove it"))
            })?;
            ungrouped.remove(position);
            let weight = weights.remove(&id.0).map(|entry| entry.number(0..=u32::MAX.into()));
            group.insert(id, weight.transpose()?.unwrap_or(1));
        }
        membership.groups.insert(*number, group);
    }
    if let (Some(id), false) = (ungrouped.first(), groups.is_empty()) {
        return Err(lines[id].error("this voter is in no group; add its id to a group line"));
    }
    if let Some(stray) = weights.values().next() {
        return Err(stray.error("this server is in no group; add it to one, or remove its weight"));
    }
    match groups.values().next() {
        Some(entry) if !membership.is_quorum(|_| true) => {
            Err(entry.error("every weight is 0, so no quorum can form; raise one"))
        }
        _ => Ok(()),
    }
}

/// The `<prefix>N` lines, by N.
fn numbered(entries: &mut Entries, prefix: &str) -> Result<BTreeMap<u32, Entry>, ConfigError> {
    let mut by_number = BTreeMap::new();
    for entry in entries.take_prefixed(prefix) {
        let ServerId(number) = parse_id(&entry.key[prefix.len()..]).ok_or_else(|| {
            entry.error(format_args!("write {prefix}N, with N from 0 to {MAX_ID}"))
        })?;
        if let Some(twin) = by_number.insert(number, entry) {
            return Err(twin.error(format_args!("another line is {prefix}{number}; remove one")));
        }
    }
    Ok(by_number)
}

fn parse_id(text: &str) -> Option<ServerId> {
    text.trim().parse().ok().filter(|id| *id <= MAX_ID).map(ServerId)
}

fn is_standalone(
    membership: &Membership,
    standalone_enabled: Option<Entry>,
    lines: &Lines,
) -> Result<bool, ConfigError> {
    let voters = membership.voters().count();
    let mut standalone = voters <= 1;
    if let Some(entry) = standalone_enabled
        && !entry.switch()?
    {
        if voters == 0 {
            return Err(entry.error("false needs a voter; add a server line, or remove this one"));
        }
        standalone = false;
    }
    match membership.observers().next() {
        Some(id) if standalone => Err(lines[&id].error(
            "an observer needs an ensemble; list two voters, or one with standaloneEnabled=false",
        )),
        _ => Ok(standalone),
    }
}

fn read_id(path: &Path, membership: &Membership, read: ReadFile) -> Result<ServerId, ConfigError> {
    let error = |problem: String| {
        let ids: Vec<_> = membership.members.keys().map(ServerId::to_string).collect();
        let remedy = format!("write this server's id in it, one of {}", ids.join(", "));
        ConfigError::new(path.display(), format_args!("{problem}; {remedy}"))
    };
    let text = read_text(path, read).map_err(|cause| error(format!("cannot read it: {cause}")))?;
    parse_id(&text)
        .filter(|id| membership.members.contains_key(id))
        .ok_or_else(|| error(format!("\"{:.40}\" matches no server line", text.trim())))
}

/// Joins `clientPort` and `clientPortAddress` with the address `listed` on the server's own line.
fn client_address(
    entries: &mut Entries,
    listed: Option<(&Endpoint, &Entry)>,
    default: Option<&Endpoint>,
) -> Result<Option<Endpoint>, ConfigError> {
    let mut address = listed.map(|(address, _)| address).or(default).cloned();
    let must_agree = |entry: &Entry, differs: &dyn Fn(&Endpoint) -> bool| match listed {
        Some((listed, line)) if differs(listed) && (line.is_override() || !entry.is_override()) => {
            Err(entry.error(format_args!(
                "disagrees with {listed} on the {} line; make them equal, or remove one",
                line.key
            )))
        }
        _ => Ok(()),
    };
    // In a file, ZooKeeper takes port 0 for no port. On the command line it asks for a free one.
    if let Some(entry) = entries.take("clientPort").filter(|e| e.is_override() || e.value != "0") {
        let port = entry.number(0..=u16::MAX.into())?;
        must_agree(&entry, &|listed| listed.port != port)?;
        let host = address.map_or(ALL_INTERFACES.into(), |address| address.host);
        address = Some(Endpoint { host, port });
    }
    if let Some(entry) = entries.take("clientPortAddress") {
        let host = server_line::host(&entry.value)
            .ok_or_else(|| entry.expected("a host name or an address, without a port"))?;
        let address = address.as_mut().ok_or_else(|| entry.error("has no port; add clientPort"))?;
        let given = Endpoint { host, port: address.port };
        let line_names_host = listed.is_some() && !address.is_wildcard() && default.is_none();
        if !line_names_host || entry.is_override() {
            *address = given;
        } else if !given.is_wildcard() {
            // Whether a name means the same as another host takes a resolver to know.
            must_agree(&entry, &|listed| listed.ip().zip(given.ip()).is_some_and(|(a, b)| a != b))?;
        }
    }
    Ok(address)
}
