//! From the name that a client has proved to its id in ACLs.

use regex_lite::Regex;

/// `user`, `user@REALM` or `user/host@REALM`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Principal<'a> {
    pub user: &'a str,
    pub host: Option<&'a str>,
    pub realm: Option<&'a str>,
}

impl<'a> Principal<'a> {
    /// As in ZooKeeper, any text without `@` is a plain user.
    pub fn parse(text: &'a str) -> Option<Self> {
        let Some((name, realm)) = text.split_once('@') else {
            return Some(Self { user: text, host: None, realm: None });
        };
        let (user, host) = name.split_once('/').map_or((name, None), |(u, host)| (u, Some(host)));
        let is_sound = is_simple(realm) && host.is_none_or(is_simple);
        is_sound.then_some(Self { user, host, realm: Some(realm) })
    }
}

fn is_simple(name: &str) -> bool {
    !name.contains(['/', '@'])
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Naming {
    /// `security.auth_to_local`.
    pub rules: LocalRules,
    /// The realm that the rule `DEFAULT` applies to.
    pub default_realm: Option<String>,
    /// `kerberos.removeHostFromPrincipal`.
    pub remove_host: bool,
    /// `kerberos.removeRealmFromPrincipal`.
    pub remove_realm: bool,
}

impl Naming {
    /// A name that no rule shortens stays whole, so that it cannot pass for one of another realm.
    pub fn id_of(&self, name: &str) -> String {
        self.shorten(name).unwrap_or_else(|| name.into())
    }

    fn shorten(&self, name: &str) -> Option<String> {
        let Principal { user, host, realm } = Principal::parse(name)?;
        let realm = realm?;
        let parts: Vec<_> = [realm, user].into_iter().chain(host).collect();
        let short = self.rules.parsed.iter().find_map(|rule| match rule {
            Rule::Default => (self.default_realm.as_deref() == Some(realm)).then(|| user.into()),
            Rule::Rewrite(rewrite) => rewrite.apply(&parts),
        });
        let mut id = short.filter(|short| is_simple(short) && !short.is_empty())?;
        id.extend(host.filter(|_| !self.remove_host).into_iter().flat_map(|host| ["/", host]));
        if !self.remove_realm {
            id.extend(["@", realm]);
        }
        Some(id)
    }
}

/// Each is `DEFAULT` or `RULE:[PARTS:FORMAT](FILTER)s/FROM/TO/g`. The first that applies decides.
#[derive(Debug, Clone)]
pub struct LocalRules {
    text: String,
    parsed: Vec<Rule>,
}

impl PartialEq for LocalRules {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for LocalRules {}

impl Default for LocalRules {
    fn default() -> Self {
        Self { text: "DEFAULT".into(), parsed: vec![Rule::Default] }
    }
}

impl LocalRules {
    /// The error is the text from the first faulty rule on.
    pub fn parse(text: &str) -> Result<Self, &str> {
        let (mut parsed, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let (rule, after) = match rest.strip_prefix("DEFAULT") {
                Some(after) => (Rule::Default, after),
                None => {
                    Rewrite::parse(rest).map(|(r, after)| (Rule::Rewrite(r), after)).ok_or(rest)?
                }
            };
            parsed.push(rule);
            rest = after.trim_start();
        }
        Ok(Self { text: text.into(), parsed })
    }
}

#[derive(Debug, Clone)]
enum Rule {
    Default,
    Rewrite(Rewrite),
}

#[derive(Debug, Clone)]
struct Rewrite {
    /// How many parts a name must have, not counting its realm.
    parts: usize,
    /// `$0` is the realm, `$1` the user, `$2` the host.
    format: String,
    filter: Option<Regex>,
    /// With its replacement, and how often it is made: once, or 0 for everywhere.
    substitution: Option<(Regex, String, usize)>,
}

impl Rewrite {
    fn parse(text: &str) -> Option<(Self, &str)> {
        let (head, mut rest) = text.strip_prefix("RULE:[")?.split_once(']')?;
        let (parts, format) = head.split_once(':')?;
        let parts = parts.parse().ok().filter(|&parts: &usize| parts < 10)?;
        fill(format, &vec![""; parts + 1])?;
        let mut rule = Self { parts, format: format.into(), filter: None, substitution: None };
        if let Some(after) = rest.strip_prefix('(') {
            let filter;
            (filter, rest) = after.split_once(')')?;
            rule.filter = Some(Regex::new(&format!("^(?:{filter})$")).ok()?);
        }
        if let Some(after) = rest.strip_prefix("s/") {
            let (from, after) = after.split_once('/')?;
            let (to, after) = after.split_once('/')?;
            let times;
            (times, rest) = after.strip_prefix('g').map_or((1, after), |after| (0, after));
            rule.substitution = Some((Regex::new(from).ok()?, from_java_replacement(to), times));
        }
        Some((rule, rest))
    }

    fn apply(&self, parts: &[&str]) -> Option<String> {
        let name = fill(&self.format, parts).filter(|_| parts.len() == self.parts + 1)?;
        if self.filter.as_ref().is_some_and(|filter| !filter.is_match(&name)) {
            return None;
        }
        Some(match &self.substitution {
            Some((from, to, times)) => from.replacen(&name, *times, to.as_str()).into(),
            None => name,
        })
    }
}

/// Replaces each `$N`. `None` if there is no such part.
fn fill(format: &str, parts: &[&str]) -> Option<String> {
    let mut pieces = format.split('$');
    let mut filled = String::from(pieces.next()?);
    for piece in pieces {
        let text = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let index: usize = piece[..piece.len() - text.len()].parse().ok()?;
        filled.extend([parts.get(index)?, text]);
    }
    Some(filled)
}

/// In Java `$1x` is a group and a letter, and a backslash quotes.
fn from_java_replacement(java: &str) -> String {
    let (mut ours, mut chars) = (String::new(), java.chars().peekable());
    while let Some(c) = chars.next() {
        if c == '\\' {
            ours.extend(chars.next().map(|quoted| quoted.to_string().replace('$', "$$")));
        } else if let Some(group) = chars.next_if(|next| c == '$' && next.is_ascii_digit()) {
            ours.extend(['$', '{', group, '}']);
        } else {
            ours.push(c);
        }
    }
    ours
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naming(rules: &str, remove_host: bool, remove_realm: bool) -> Naming {
        let (rules, default_realm) = (LocalRules::parse(rules).unwrap(), Some("HOME".into()));
        Naming { rules, default_realm, remove_host, remove_realm }
    }

    #[test]
    fn host_and_realm_go_only_from_names_that_a_rule_covers() {
        let id = |host, realm, name| naming("DEFAULT", host, realm).id_of(name);
        assert_eq!(id(false, false, "hbase/h1@HOME"), "hbase/h1@HOME");
        assert_eq!(id(true, false, "hbase/h1@HOME"), "hbase@HOME");
        assert_eq!(id(false, true, "hbase/h1@HOME"), "hbase/h1");
        assert_eq!(id(true, true, "hbase/h1@HOME"), "hbase");
        for whole in ["hbase/h1@AWAY", "hbase/h1", "a/b/c@HOME", "a@b@HOME"] {
            assert_eq!(id(true, true, whole), whole);
        }
    }

    #[test]
    fn the_first_rule_that_applies_decides() {
        let rules = r"RULE:[2:$1@$0](nn@.*)s/.*/hdfs/ RULE:[1:$1@$0](.*@AWAY)s/(.)[^@]*@.*/$1x\$/
                      RULE:[2:$2;$1](admin;.*)s/[;a]//g RULE:[2:$1@$0](bad@.*)DEFAULT";
        let naming = naming(rules, true, true);
        for (name, id) in [
            ("nn/h@AWAY", "hdfs"),
            ("xnn/h@AWAY", "xnn/h@AWAY"),
            ("ann@AWAY", "ax$"),
            ("ann/admin@HOME", "dminnn"),
            ("bad/h@HOME", "bad/h@HOME"),
            ("ann@HOME", "ann"),
        ] {
            assert_eq!(naming.id_of(name), id);
        }
    }

    #[test]
    fn a_faulty_rule_is_pointed_at() {
        for rule in ["RULE:[1:$2]", "RULE:[x:$1]", "RULE:[1:$1]([)", "RULE:[1:$1]s/a/", "default"] {
            assert_eq!(LocalRules::parse(&format!("DEFAULT {rule}")), Err(rule));
        }
    }
}
