//! ACLs, authentication and the super user.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha1::{Digest, Sha1};
use zabra::proto::{self, Create, ErrorCode, OpCode, Put, Step};
use zookeeper_client::{Acl, Acls, AddWatchMode, AuthId, Client, CreateMode, Error, Permission};

use crate::harness::{Ensemble, Nodes, PERSISTENT, Raw, Server, Wait, create};

pub fn digest_id(user: &str) -> String {
    format!("{user}:{}", BASE64_STANDARD.encode(Sha1::digest(format!("{user}:password"))))
}

fn log_in(server: &Server, user: &str) -> Client {
    let client = server.client();
    client.auth("digest", format!("{user}:password").as_bytes()).wait().unwrap();
    client
}

pub fn all_for(scheme: &str, id: &str) -> Acl {
    Acl::new(Permission::ALL, AuthId::new(scheme, id))
}

pub fn for_anyone(permission: Permission) -> Acl {
    Acl::new(permission, AuthId::anyone())
}

fn make(client: &Client, path: &str, acl: &[Acl]) -> Result<(), Error> {
    client.create(path, b"x", &CreateMode::Persistent.with_acls(Acls::new(acl))).wait().map(drop)
}

#[test]
fn each_permission_allows_only_its_own_operation() {
    use Permission as P;
    let server = Server::standalone("");
    let client = server.client();
    for (index, permission) in
        [P::READ, P::WRITE, P::CREATE, P::DELETE, P::ADMIN].iter().enumerate()
    {
        let (path, acl) = (format!("/{index}"), [for_anyone(*permission)]);
        client.make(&path, b"");
        client.make(&format!("{path}/old"), b"");
        assert_eq!(client.set_acl(&path, &acl, Some(0)).wait().unwrap().aversion, 1);
        let errors = [
            client.get_data(&path).wait().err(),
            client.set_data(&path, b"", None).wait().err(),
            client.create(&format!("{path}/new"), b"", &PERSISTENT).wait().err(),
            client.delete(&format!("{path}/old"), None).wait().err(),
            client.set_acl(&path, &acl, None).wait().err(),
        ];
        assert_eq!(errors, std::array::from_fn(|at| (at != index).then_some(Error::NoAuth)));
    }
}

#[test]
fn digest_admits_its_user_and_the_super_user_whose_digest_is_never_shown() {
    let super_id = digest_id("super");
    let server =
        Server::standalone(&format!("DigestAuthenticationProvider.superDigest={super_id}"));
    let owner = log_in(&server, "ann");
    make(&owner, "/own", &[all_for("digest", &digest_id("ann"))]).unwrap();
    assert_eq!(owner.read("/own"), b"x");
    assert_eq!(log_in(&server, "super").read("/own"), b"x");
    assert!(owner.list_auth_users().wait().unwrap().iter().any(|it| it.user() == "ann"));

    let impostor = server.client();
    impostor.auth("digest", b"super:guess").wait().unwrap();
    for other in [server.client(), log_in(&server, "bob"), impostor] {
        assert_eq!(other.get_data("/own").wait(), Err(Error::NoAuth));
    }
    let shown = ["conf", "envi", "mntr", "cons", "dump"].map(|word| server.word(word)).concat();
    assert!(!(shown + &server.log()).contains(&super_id["super:".len()..]));
}

#[test]
fn ip_admits_by_address_and_by_network() {
    let server = Server::standalone("");
    let client = server.client();
    let users = client.list_auth_users().wait().unwrap();
    assert_eq!(users[0].scheme(), "ip");
    let cases = [(users[0].user(), true), ("127.0.0.0/8", true), ("192.0.2.0/24", false)];
    for (index, (id, is_admitted)) in cases.into_iter().enumerate() {
        let path = format!("/{index}");
        make(&client, &path, &[all_for("ip", id)]).unwrap();
        assert_eq!(client.get_data(&path).wait().err(), (!is_admitted).then_some(Error::NoAuth));
    }
}

#[test]
fn auth_becomes_the_callers_ids_on_every_replica_and_duplicates_merge() {
    let ensemble = Ensemble::of(3, "");
    let (_, [follower, _]) = ensemble.roles();
    let (auth, read) = (all_for("auth", ""), for_anyone(Permission::READ));
    let acl = [auth, read.clone(), read.clone()];
    assert_eq!(make(&ensemble[follower].client(), "/a", &acl), Err(Error::InvalidAcl));
    make(&log_in(&ensemble[follower], "ann"), "/a", &acl).unwrap();
    for client in ensemble.running().map(|server| log_in(server, "ann")) {
        assert!(client.stat("/a").is_some());
        let (stored, _) = client.get_acl("/a").wait().unwrap();
        assert_eq!(stored, [all_for("digest", &digest_id("ann")), read.clone()]);
    }
}

#[test]
fn null_empty_and_malformed_acls_are_refused_even_with_skip_acl() {
    for settings in ["", "skipACL=yes"] {
        let server = Server::standalone(settings);
        let mut raw = Raw::open(&server);
        for acl in [None, Some(proto::Acl::from_encoded(&[0; 4]))] {
            let request = Create { acl, ..create("/a", proto::CreateMode::Persistent) };
            assert_eq!(raw.write(Step::Create(request)).error(), Some(ErrorCode::InvalidAcl));
        }
        let client = server.client();
        let malformed = [
            ("ip", "1.2.3"),
            ("ip", "1.2.3.4/99"),
            ("digest", "ann"),
            ("world", "all"),
            ("no", "x"),
        ];
        for (scheme, id) in malformed {
            assert_eq!(make(&client, "/a", &[all_for(scheme, id)]), Err(Error::InvalidAcl), "{id}");
        }
        make(&client, "/a", &[all_for("ip", "192.0.2.1")]).unwrap();
        assert_eq!(client.get_data("/a").wait().is_ok(), !settings.is_empty());
    }
}

#[test]
fn get_acl_and_exists_need_permission_and_hashes_are_masked_without_admin() {
    let server = Server::standalone("");
    let (owner, other) = (log_in(&server, "ann"), server.client());
    let own = all_for("digest", &digest_id("ann"));
    make(&owner, "/readable", &[own.clone(), for_anyone(Permission::READ)]).unwrap();
    make(&owner, "/hidden", std::slice::from_ref(&own)).unwrap();
    assert_eq!(other.check_stat("/hidden").wait(), Err(Error::NoAuth));
    assert_eq!(other.get_acl("/hidden").wait(), Err(Error::NoAuth));
    assert_eq!(other.get_acl("/readable").wait().unwrap().0[0].id(), "ann:x");
    assert_eq!(owner.get_acl("/readable").wait().unwrap().0[0], own);
}

#[test]
fn a_write_pipelined_behind_a_set_acl_obeys_the_new_acl() {
    let ensemble = Ensemble::of(3, "");
    for (index, client) in ensemble.running().map(Server::client).enumerate() {
        let path = format!("/{index}");
        client.make(&path, b"");
        let forbid = client.set_acl(&path, &[for_anyone(Permission::ADMIN)], None);
        let forbidden = client.set_data(&path, b"forbidden", None);
        let allow = client.set_acl(&path, &Acls::anyone_all(), None);
        let allowed = client.set_data(&path, b"allowed", None);
        assert_eq!(forbidden.wait(), Err(Error::NoAuth));
        assert_eq!(allowed.wait().unwrap().version, 1);
        assert!(forbid.wait().is_ok() && allow.wait().is_ok());
    }
}

#[test]
fn a_recursive_watch_says_nothing_of_nodes_that_its_holder_may_not_read() {
    let server = Server::standalone("");
    let (owner, other) = (log_in(&server, "ann"), server.client());
    let mut watcher = other.watch("/", AddWatchMode::PersistentRecursive).wait().unwrap();
    make(&owner, "/secret", &Acls::creator_all()).unwrap();
    owner.put("/secret", b"y");
    owner.delete("/secret", None).wait().unwrap();
    owner.make("/public", b"");
    assert_eq!(watcher.changed().wait().path, "/public");
}

#[test]
fn nothing_runs_that_is_queued_behind_a_failed_authentication() {
    let server = Server::standalone("");
    let mut raw = Raw::open(&server);
    let mut frames = Vec::new();
    proto::put_request(&mut frames, -4, OpCode::Auth, |out| {
        out.put_i32(0);
        out.put_bytes(b"no-such-scheme");
        out.put_bytes(b"ann");
    });
    let step = Step::Create(create("/queued", proto::CreateMode::Persistent));
    proto::put_request(&mut frames, 1, step.opcode(), |out| step.encode(out));
    raw.send_bytes(&frames);
    assert_eq!(raw.reply().error(), Some(ErrorCode::AuthFailed));
    raw.assert_closed();
    assert_eq!(server.client().stat("/queued"), None);
}
