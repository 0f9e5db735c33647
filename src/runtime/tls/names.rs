//! The names in a certificate: its subject as Java prints it, and the hosts that it is for.

use std::fmt::Write;
use std::net::IpAddr;

use x509_parser::asn1_rs::{Tag, ToDer};
use x509_parser::prelude::{AttributeTypeAndValue, GeneralName, X509Certificate, X509Name};

/// RFC 2253's keywords. Any other attribute appears as its number and its bytes.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// What `X500Principal.getName()` gives, which is what the ids of `x509` ACLs are compared with.
pub(super) fn rfc2253(name: &X509Name) -> String {
    let parts = name.iter().map(|part| Vec::from_iter(part.iter().map(attribute)).join("+"));
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts.join(",")
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let number = attribute.attr_type().to_id_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    let mut out = format!("{}=", keyword.unwrap_or(&number));
    let Some(text) = keyword.and(text(attribute)) else {
        out.push('#');
        for byte in attribute.attr_value().to_der_vec().unwrap_or_default() {
            write!(out, "{byte:02x}").expect("a String takes any write");
        }
        return out;
    };
    let inner = text.len() - text.trim_start_matches([' ', '\r']).len()
        ..text.trim_end_matches([' ', '\r']).len();
    for (at, c) in text.char_indices() {
        match c {
            '\0' => out.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}

/// `None` for bytes that are not text, so that no two subjects print alike by losing some.
fn text(attribute: &AttributeTypeAndValue) -> Option<String> {
    let bytes = attribute.as_slice();
    match attribute.attr_value().tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            String::from_utf8(bytes.to_vec()).ok()
        }
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => match bytes.as_chunks() {
            (pairs, []) => {
                String::from_utf16(&Vec::from_iter(pairs.iter().map(|p| u16::from_be_bytes(*p))))
                    .ok()
            }
            _ => None,
        },
        _ => None,
    }
}

/// The hosts that a certificate is for: its alternative names, or failing those its common name.
#[derive(Debug, Default)]
pub(super) struct Hosts {
    pub names: Vec<String>,
    addresses: Vec<IpAddr>,
}

impl Hosts {
    pub fn of(certificate: &X509Certificate) -> Self {
        let mut hosts = Self::default();
        let Ok(alternatives) = certificate.subject_alternative_name() else { return hosts };
        for name in alternatives.iter().flat_map(|extension| &extension.value.general_names) {
            match name {
                GeneralName::DNSName(name) => hosts.names.push(name.to_ascii_lowercase()),
                GeneralName::IPAddress(bytes) => hosts.addresses.extend(
                    <[u8; 4]>::try_from(*bytes)
                        .map(IpAddr::from)
                        .or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from)),
                ),
                _ => {}
            }
        }
        if hosts.names.is_empty()
            && hosts.addresses.is_empty()
            && let Some(name) = certificate.subject().iter_common_name().last().and_then(text)
        {
            match name.parse() {
                Ok(address) => hosts.addresses.push(address),
                Err(_) => hosts.names.push(name.to_ascii_lowercase()),
            }
        }
        hosts
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.to_canonical() == address.to_canonical())
    }

    /// A wildcard stands for all or part of the first label.
    pub fn has(&self, host: &str) -> bool {
        if let Ok(address) = host.parse() {
            return self.has_address(address);
        }
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        self.names.iter().any(|name| match name.trim_end_matches('.').split_once('*') {
            Some((before, after)) if !before.contains('.') && after.contains('.') => {
                let middle = host.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
                middle.is_some_and(|middle| !middle.contains('.'))
            }
            _ => name.trim_end_matches('.') == host,
        })
    }

    /// For messages.
    pub fn list(&self) -> String {
        let all = self.names.iter().cloned().chain(self.addresses.iter().map(IpAddr::to_string));
        format!("{:.300}", format!("{:?}", Vec::from_iter(all)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stays_within_the_first_label() {
        let names = ["*.zk.example", "db-*.example", "*", "a.*.example", "*.0.0.1"];
        let hosts = Hosts { names: names.map(String::from).into(), addresses: Vec::new() };
        for host in ["one.zk.example", "ONE.zk.example.", "db-2.example"] {
            assert!(hosts.has(host), "{host}");
        }
        for host in ["zk.example", "a.b.zk.example", "db.example", "a.b.example", "a", "127.0.0.1"]
        {
            assert!(!hosts.has(host), "{host}");
        }
    }
}
