//! Both halves of DIGEST-MD5 (RFC 2831), for authentication alone.
//!
//! The client sends an empty token, the server a challenge, the client its response, and the
//! server a proof that it knows the password too.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use super::directives::{Directives, put_quoted};
use super::{Conversation, LoginFailure, Secret, Step};

/// Every ZooKeeper server goes by these, whatever its host is called.
const REALM: &str = "zk-sasl-md5";
const URI: &str = "zookeeper/zk-sasl-md5";
const FIRST_USE: &str = "00000001";

/// Passwords by user name.
pub type Users = BTreeMap<String, Secret>;

pub struct Server {
    users: Arc<Users>,
    nonce: String,
    has_challenged: bool,
}

impl Server {
    /// `random` must be unpredictable, and new for each login.
    pub fn new(users: Arc<Users>, random: [u8; 30]) -> Self {
        Self { users, nonce: BASE64_STANDARD_NO_PAD.encode(random), has_challenged: false }
    }

    fn verify(&self, response: &Directives<'_>) -> Result<Step, LoginFailure> {
        let exchange = Exchange {
            realm: response.required("realm")?,
            nonce: response.required("nonce")?,
            client_nonce: response.required("cnonce")?,
            uri: response.required("digest-uri")?,
            acting_as: response.optional("authzid")?,
        };
        if exchange.nonce != self.nonce.as_bytes()
            || response.required("nc")? != FIRST_USE.as_bytes()
        {
            return Err("the response is to another challenge".into());
        }
        if exchange.realm != REALM.as_bytes() || !exchange.uri.eq_ignore_ascii_case(URI.as_bytes())
        {
            return Err(LoginFailure(format!("the response is not for the service {URI}")));
        }
        if response.optional("qop")?.is_some_and(|qop| qop != b"auth") {
            return Err("the client asks for a security layer, and only TLS gives one".into());
        }
        let name = response.required("username")?;
        // Without `charset`, the RFC means ISO 8859-1, but some clients send UTF-8 regardless.
        let name = str::from_utf8(name)
            .map_or_else(|_| name.iter().copied().map(char::from).collect(), String::from);

        // An unknown user takes the same work as a known one.
        let password = self.users.get(&name);
        let text = password.map_or("", |password| &password.0);
        let given = response.required("response")?;
        // Not every client shortens to ISO 8859-1 what fits it, as the RFC says to.
        let keys = [
            exchange.key(&narrowed(&name), &narrowed(text)),
            exchange.key(name.as_bytes(), text.as_bytes()),
        ];
        let key = keys.iter().find(|key| exchange.response(key).as_bytes().ct_eq(given).into());
        match (password, key) {
            (None, _) => Err(LoginFailure(format!("there is no user {name:?}"))),
            (_, None) => Err(LoginFailure(format!("the password for {name:?} is wrong"))),
            (_, Some(key)) => {
                let proof = format!("rspauth={}", exchange.proof(key));
                Ok(Step::Done { name, last_token: Some(proof.into()) })
            }
        }
    }
}

impl Conversation for Server {
    fn step(&mut self, token: &[u8]) -> Result<Step, LoginFailure> {
        if std::mem::replace(&mut self.has_challenged, true) {
            return self.verify(&Directives::parse(token)?);
        }
        // A first token that is not empty tries to reuse an earlier nonce, and gets a new one.
        let nonce = &self.nonce;
        let text = format!(r#"realm="{REALM}",nonce="{nonce}",charset=utf-8,algorithm=md5-sess"#);
        Ok(Step::Challenge(text.into()))
    }
}

/// A client that has answered a challenge, and waits for the server's proof.
pub struct Client {
    proof: String,
}

impl Client {
    /// Returns the token that answers `challenge`. `random` must be unpredictable.
    pub fn respond(
        challenge: &[u8],
        user: &str,
        password: &str,
        random: [u8; 30],
    ) -> Result<(Self, Vec<u8>), LoginFailure> {
        let challenge = Directives::parse(challenge)?;
        let client_nonce = BASE64_STANDARD_NO_PAD.encode(random);
        let exchange = Exchange {
            realm: challenge.all("realm").next().unwrap_or_default(),
            nonce: challenge.required("nonce")?,
            client_nonce: client_nonce.as_bytes(),
            uri: URI.as_bytes(),
            acting_as: None,
        };
        let key = exchange.key(&narrowed(user), &narrowed(password));
        let mut token = Vec::new();
        put_quoted(&mut token, "username", user.as_bytes());
        put_quoted(&mut token, "realm", exchange.realm);
        put_quoted(&mut token, "nonce", exchange.nonce);
        put_quoted(&mut token, "cnonce", exchange.client_nonce);
        put_quoted(&mut token, "digest-uri", exchange.uri);
        let response = exchange.response(&key);
        token.extend(format!("nc={FIRST_USE},qop=auth,charset=utf-8,response={response}").bytes());
        Ok((Self { proof: exchange.proof(&key) }, token))
    }

    /// Checks the server's last token.
    pub fn finish(self, token: &[u8]) -> Result<(), LoginFailure> {
        let is_proved = Directives::parse(token)?.required("rspauth")?.ct_eq(self.proof.as_bytes());
        if is_proved.into() { Ok(()) } else { Err("the server does not know the password".into()) }
    }
}

/// What both sides hash, besides the user and the password.
struct Exchange<'a> {
    realm: &'a [u8],
    nonce: &'a [u8],
    client_nonce: &'a [u8],
    uri: &'a [u8],
    acting_as: Option<&'a [u8]>,
}

impl Exchange<'_> {
    /// The RFC's `HEX(H(A1))`.
    fn key(&self, user: &[u8], password: &[u8]) -> String {
        let secret = hash(&[user, self.realm, password]);
        let mut parts = vec![&secret[..], self.nonce, self.client_nonce];
        parts.extend(self.acting_as);
        hex(hash(&parts))
    }

    fn response(&self, key: &str) -> String {
        self.sign(key, b"AUTHENTICATE")
    }

    fn proof(&self, key: &str) -> String {
        self.sign(key, b"")
    }

    fn sign(&self, key: &str, method: &[u8]) -> String {
        let target = hex(hash(&[method, self.uri]));
        let [key, count, target] = [key, FIRST_USE, &target].map(str::as_bytes);
        hex(hash(&[key, self.nonce, count, self.client_nonce, b"auth", target]))
    }
}

fn hash(parts: &[&[u8]]) -> [u8; 16] {
    Md5::digest(parts.join(&b':')).into()
}

fn hex(hash: [u8; 16]) -> String {
    format!("{:032x}", u128::from_be_bytes(hash))
}

/// In ISO 8859-1 if all of it fits that, and otherwise in UTF-8.
fn narrowed(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const USERS: [(&str, &str); 3] = [("ann", "secret"), ("j\"ö\\rg", "pässword"), ("李", "密码")];

    fn challenged(seed: u8) -> (Server, Vec<u8>) {
        let users = USERS.map(|(user, password)| (user.into(), Secret(password.into())));
        let mut server = Server::new(Arc::new(users.into()), [seed; 30]);
        let Ok(Step::Challenge(challenge)) = server.step(b"") else { panic!("no challenge") };
        (server, challenge)
    }

    #[test]
    fn the_example_of_the_rfc_gives_its_values() {
        let exchange = Exchange {
            realm: b"elwood.innosoft.com",
            nonce: b"OA6MG9tEQGm2hh",
            client_nonce: b"OA6MHXh6VqTrRk",
            uri: b"imap/elwood.innosoft.com",
            acting_as: None,
        };
        let key = exchange.key(b"chris", b"secret");
        assert_eq!(exchange.response(&key), "d388dad90d4bbd760a152321f2143af7");
        assert_eq!(exchange.proof(&key), "ea40f60335c427b5527b84dbabcdfffd");
    }

    #[test]
    fn each_side_proves_the_password_to_the_other() {
        for (user, password) in USERS {
            let (mut server, challenge) = challenged(1);
            let respond = || Client::respond(&challenge, user, password, [2; 30]).unwrap();
            let (client, response) = respond();
            let Ok(Step::Done { name, last_token }) = server.step(&response) else { panic!() };
            assert_eq!(name, user);
            assert_eq!(client.finish(&last_token.unwrap()), Ok(()));
            assert!(respond().0.finish(b"rspauth=ea40f60335c427b5527b84dbabcdfffd").is_err());
        }
    }

    #[test]
    fn wrong_replayed_and_cut_responses_fail() {
        let (_, challenge) = challenged(1);
        let respond =
            |user, password| Client::respond(&challenge, user, password, [2; 30]).unwrap();
        for (user, password) in [("ann", "Secret"), ("ann", ""), ("bob", ""), ("", "")] {
            assert!(challenged(1).0.step(&respond(user, password).1).is_err(), "{user}");
        }
        let (_, sound) = respond("ann", "secret");
        assert!(challenged(3).0.step(&sound).is_err());
        assert!(challenged(1).0.step(&[&sound[..], b",username=root"].concat()).is_err());
        assert!(challenged(1).0.step(&[b" ,\r\n", &sound[..], b" , "].concat()).is_ok());
        for len in 0..sound.len() {
            assert!(challenged(1).0.step(&sound[..len]).is_err(), "{len}");
        }
    }
}
