//! Dynamic membership: its settings, and the text of the files in which a server records it.

use std::path::{Path, PathBuf};

use super::ensemble::is_membership_key;
use super::{Config, Endpoint, Membership, properties};

/// The settings that bear on changing the membership of a running ensemble.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reconfig {
    /// `reconfigEnabled`.
    pub is_enabled: bool,
    /// `standaloneEnabled=false`: one voter is an ensemble too.
    pub allows_one_voter: bool,
    /// `multiAddress.enabled`.
    pub allows_several_addresses: bool,
    /// The zoo.cfg to keep up to date. Set only where reconfig is enabled.
    pub file: Option<PathBuf>,
}

impl Config {
    /// Without this, peers may only be on loopback.
    pub fn authenticates_peers(&self) -> bool {
        self.quorum_secret_file.is_some()
            || self.auth.peer_secret.is_some()
            || self.tls.authenticates_peers()
    }

    /// Where this server meets its clients under `membership`, which may have moved it.
    pub fn client_address_in(&self, membership: &Membership) -> Option<Endpoint> {
        let listed = |it: &Membership| it.members.get(&self.id)?.client.clone();
        let (before, bound) = (listed(&self.membership), self.client_address.clone());
        match (listed(membership).filter(|now| Some(now) != before.as_ref()), bound) {
            (None, bound) => bound,
            // A bare port leaves `clientPortAddress` in force.
            (Some(now), Some(bound))
                if now.is_wildcard() && before.is_none_or(|before| before.is_wildcard()) =>
            {
                Some(Endpoint { port: now.port, ..bound })
            }
            (now, _) => now,
        }
    }
}

impl Membership {
    /// The contents of a dynamic config file: sorted, and with the version in its name only.
    pub fn dynamic_text(&self) -> String {
        let text = self.config_text();
        let mut lines: Vec<_> = text.lines().filter(|line| is_membership_key(line)).collect();
        lines.sort_unstable();
        lines.join("\n")
    }
}

/// The settings of the zoo.cfg `text`, with a pointer to `dynamic_file` in place of the membership.
/// `client` is the client address on the server's own line, which the file must not contradict.
pub fn point_to_dynamic_file(text: &str, dynamic_file: &Path, client: Option<&Endpoint>) -> String {
    let is_outdated = |key: &str| match key {
        "dynamicConfigFile" | "peerType" => true,
        "clientPort" => client.is_some(),
        // Beside a bare port it still says where to listen.
        "clientPortAddress" => client.is_some_and(|client| !client.is_wildcard()),
        _ => is_membership_key(key),
    };
    let lines = properties::logical_lines(&text.replace('\u{feff}', ""));
    let kept = lines.into_iter().map(|(_, line)| line).filter(|line| {
        !properties::unescape(properties::split(line).0).is_some_and(|key| is_outdated(&key))
    });
    let path = dynamic_file.to_string_lossy().replace('\\', r"\\");
    kept.chain([format!("dynamicConfigFile={path}")]).map(|line| line + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewritten_file_keeps_all_but_what_the_membership_says() {
        let text = "\u{feff}# ours\r\ndataDir = /d\r\nclientPort=1\nclientPortAddress=::1\n\
                    clientPortListenBacklog=9\nserver.1=a:\\\n  2:3\nweight.1 1\npeerType=observer";
        let rewrite = |client: Option<&str>| {
            let client = client.map(|host| Endpoint { host: host.into(), port: 1 });
            let text = point_to_dynamic_file(text, "/z.dynamic.a".as_ref(), client.as_ref());
            let end = "clientPortListenBacklog=9\ndynamicConfigFile=/z.dynamic.a\n";
            text.strip_prefix("dataDir = /d\n")?.strip_suffix(end).map(String::from)
        };
        assert_eq!(rewrite(None).unwrap(), "clientPort=1\nclientPortAddress=::1\n");
        assert_eq!(rewrite(Some("0.0.0.0")).unwrap(), "clientPortAddress=::1\n");
        assert_eq!(rewrite(Some("a")).unwrap(), "");
    }
}
