//! SASL, the schemes that a provider brings, enforcement, and the audit log.

mod audit;
mod logins;
mod peers;
mod schemes;
mod settings;

use zabra::proto::{
    Acl, AclEntry, Create, CreateMode, ErrorCode, OpCode, Perms, Put, Reader, Step,
};
use zabra::sasl::digest_md5::Client;

use crate::harness::{Raw, Server, create};

const SASL: &str = "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n\
                    java.security.auth.login.config=jaas.conf";
const JAAS: &str = r#"Server {
    org.apache.zookeeper.server.auth.DigestLoginModule required
    user_ann="ann's password"
    user_bob="bob's password"
    user_root="root's password"
    user_super="super's password";
};
"#;

fn server_with_sasl(settings: &str) -> Server {
    let mut server = Server::new(&format!("{SASL}\n{settings}"));
    server.write_file("jaas.conf", JAAS);
    server.start();
    server
}

fn logged_in(server: &Server, user: &str) -> Raw {
    let mut raw = Raw::open(server);
    let client = raw.send_password(user, &format!("{user}'s password"));
    client.finish(raw.reply().value()).unwrap();
    raw
}

impl Raw {
    /// Leaves the server's verdict unread.
    fn send_password(&mut self, user: &str, password: &str) -> Client {
        let challenge = self.call(OpCode::Sasl, |out| out.put_bytes(b""));
        let (client, token) = Client::respond(challenge.value(), user, password, [7; 30]).unwrap();
        self.send(OpCode::Sasl, |out| out.put_bytes(&token));
        client
    }

    fn send_auth(&mut self, scheme: &str, secret: &str) {
        self.send(OpCode::Auth, |out| {
            out.put_i32(0);
            out.put_bytes(scheme.as_bytes());
            out.put_bytes(secret.as_bytes());
        });
    }

    fn auth(&mut self, scheme: &str, secret: &str) -> Option<ErrorCode> {
        self.send_auth(scheme, secret);
        self.reply().error()
    }

    /// Creates a node that grants everything to one id.
    fn make_for(&mut self, path: &str, scheme: &str, id: &str) -> Option<ErrorCode> {
        let list = acl_for(scheme, id);
        let acl = Some(Acl::from_encoded(&list));
        self.write(Step::Create(Create { acl, ..create(path, CreateMode::Persistent) })).error()
    }

    fn may_read(&mut self, path: &str) -> bool {
        let error = self.read(OpCode::GetData, path, false).error();
        assert!(matches!(error, None | Some(ErrorCode::NoAuth)), "{error:?}");
        error.is_none()
    }

    /// Each as `scheme:id`.
    fn acl_ids(&mut self, path: &str) -> Vec<String> {
        let reply = self.call(OpCode::GetAcl, |out| out.put_bytes(path.as_bytes()));
        reply.value::<Acl>().iter().map(|e| joined(e.scheme.unwrap(), e.id.unwrap())).collect()
    }

    /// Each as `scheme:user`, but for the address.
    fn who_am_i(&mut self) -> Vec<String> {
        let reply = self.call(OpCode::WhoAmI, |_| {});
        let mut reader = Reader::new(&reply.body);
        let pairs = (0..reader.read::<i32>().unwrap())
            .map(|_| joined(reader.read().unwrap(), reader.read().unwrap()));
        pairs.filter(|pair| !pair.starts_with("ip:")).collect()
    }
}

fn joined(scheme: &[u8], id: &[u8]) -> String {
    format!("{}:{}", String::from_utf8_lossy(scheme), String::from_utf8_lossy(id))
}

fn acl_for(scheme: &str, id: &str) -> Vec<u8> {
    let entry =
        AclEntry { perms: Perms::ALL, scheme: Some(scheme.as_bytes()), id: Some(id.as_bytes()) };
    let mut list = Vec::new();
    list.put_list([entry], |out, entry| entry.encode(out));
    list
}
